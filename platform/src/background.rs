//! The async runtime for the network libraries, and an interruptible sleep for background threads.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use blockx_common::Result;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};

const STOP_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Returns this process's Tokio runtime, and starts it on first use.
///
/// A forked child inherits none of its parent's threads, so it starts its own runtime.
pub fn get_async_runtime() -> Result<&'static Runtime> {
    static CURRENT: Mutex<Option<(u32, &'static Runtime)>> = Mutex::new(None);
    let process_id = std::process::id();
    let mut current = CURRENT.lock();
    if let Some((owner_process_id, runtime)) = *current
        && owner_process_id == process_id
    {
        return Ok(runtime);
    }
    let runtime = Builder::new_multi_thread().enable_all().thread_name("blockx-io").build()?;
    let runtime: &'static Runtime = Box::leak(Box::new(runtime));
    *current = Some((process_id, runtime));
    Ok(runtime)
}

/// Sleeps for `duration`, or until `stop_flag` is set. Returns false if `stop_flag` is set.
pub fn sleep_unless_stopped(stop_flag: &AtomicBool, duration: Duration) -> bool {
    let deadline = Instant::now() + duration;
    while !stop_flag.load(Relaxed) && Instant::now() < deadline {
        let remaining = deadline.saturating_duration_since(Instant::now());
        std::thread::sleep(remaining.min(STOP_POLL_INTERVAL));
    }
    !stop_flag.load(Relaxed)
}
