//! Keeps a worker in its scheduler's list of workers.

use std::{sync::Arc, time::Duration};

use blockx_common::api::{Environment, Fleet};
use blockx_platform::background::sleep_unless_stopped;
use blockx_worker::Worker;

use crate::thread_group::ThreadGroup;

const REGISTRATION_INTERVAL: Duration = Duration::from_secs(2);

/// Starts a thread that registers `worker` with `scheduler` periodically, and deregisters it when `threads` stop.
pub fn start_registration_loop(
    threads: &mut ThreadGroup,
    scheduler: Arc<dyn Fleet>,
    worker: Arc<Worker>,
    environment: Environment,
) {
    threads.spawn(move |stop_flag| {
        let mut delay = Duration::ZERO;
        while sleep_unless_stopped(stop_flag, delay) {
            // Errors are ignored: only the list of workers depends on this, and the heartbeat logs an outage.
            scheduler.register_worker(Some(worker.get_info(environment.clone()))).ok();
            delay = REGISTRATION_INTERVAL;
        }
        scheduler.deregister_worker(worker.name().to_owned()).ok();
    });
}
