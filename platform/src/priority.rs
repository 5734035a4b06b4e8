//! CPU scheduling priority, which lets live blocks, synchronous calls and services preempt bundle tasks.
//!
//! Only Linux has per-thread priorities, so elsewhere these functions do nothing. They ignore errors, because a
//! failure only increases latency.

use std::time::Duration;

/// Gives about a third of the default CPU share, which is enough that other programs cannot starve a backfill.
const NICE_INCREMENT: i32 = 5;
/// From Linux 6.12, a waking thread immediately preempts a thread that requested a longer time slice than its own.
const LONG_TIME_SLICE: Duration = Duration::from_millis(10);
const DEFAULT_TIME_SLICE: Duration = Duration::ZERO;
/// The thread id by which the scheduling system calls refer to their caller.
const CURRENT_THREAD: u32 = 0;

/// Lowers the priority of `process_id`, or if that is `None`, of the current thread and the threads that it spawns.
pub fn lower_priority(process_id: Option<u32>) {
    let thread_id = process_id.unwrap_or(CURRENT_THREAD);
    set_scheduling_attributes(thread_id, std::process::id(), NICE_INCREMENT, LONG_TIME_SLICE);
}

/// Restores the current thread's default time slice, which shortens its wake-up latency. Its nice value is unchanged.
///
/// Use this for a low-priority thread that is mostly blocked, and that other threads wait for.
pub fn reset_time_slice() {
    set_scheduling_attributes(CURRENT_THREAD, CURRENT_THREAD, 0, DEFAULT_TIME_SLICE);
}

/// Gives `thread_id` the attributes of `base_thread_id`, with `nice_increment` added and with `time_slice`.
#[cfg(target_os = "linux")]
fn set_scheduling_attributes(thread_id: u32, base_thread_id: u32, nice_increment: i32, time_slice: Duration) {
    let size = size_of::<libc::sched_attr>() as u32;
    // SAFETY: all zeroes is a valid `sched_attr`, and both system calls receive a valid pointer to one, with its size.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, base_thread_id, &raw mut attributes, size, 0) == 0 {
            attributes.sched_nice += nice_increment;
            attributes.sched_runtime = time_slice.as_nanos() as u64;
            libc::syscall(libc::SYS_sched_setattr, thread_id, &raw const attributes, 0);
        }
    }
}

#[cfg(not(target_os = "linux"))]
fn set_scheduling_attributes(_thread_id: u32, _base_thread_id: u32, _nice_increment: i32, _time_slice: Duration) {}
