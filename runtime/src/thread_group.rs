//! Background threads that share one stop flag.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

const JOIN_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A set of threads that stop together. Dropping the group sets the stop flag, and does not wait for the threads.
#[derive(Default)]
pub struct ThreadGroup {
    pub stop_flag: Arc<AtomicBool>,
    handles: Vec<JoinHandle<()>>,
}

impl ThreadGroup {
    /// Runs `thread_main` on a new thread, with the stop flag as its argument.
    pub fn spawn(&mut self, thread_main: impl FnOnce(&AtomicBool) + Send + 'static) {
        let stop_flag = self.stop_flag.clone();
        self.handles.push(thread::spawn(move || thread_main(&stop_flag)));
    }

    /// Whether any thread has exited. Before the stop flag is set, an exit is a failure.
    pub fn has_exited_thread(&self) -> bool {
        self.handles.iter().any(JoinHandle::is_finished)
    }

    /// Sets the stop flag and waits for the threads. Threads that outlast `timeout` run until the process exits.
    pub fn stop_and_wait(&self, timeout: Duration) {
        self.stop_flag.store(true, Relaxed);
        let start_time = Instant::now();
        while !self.handles.iter().all(JoinHandle::is_finished) && start_time.elapsed() < timeout {
            thread::sleep(JOIN_POLL_INTERVAL);
        }
    }
}

impl Drop for ThreadGroup {
    fn drop(&mut self) {
        self.stop_flag.store(true, Relaxed);
    }
}
