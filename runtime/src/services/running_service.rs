//! The handle of a started scheduler or worker.

use std::time::Duration;

use crate::thread_group::ThreadGroup;

/// How long a thread may outlast its grace period before shutdown continues without it.
const JOIN_TIMEOUT: Duration = Duration::from_secs(3);

/// Threads that stop together, and the time that they have to finish their work.
pub(super) struct ShutdownStage {
    pub threads: ThreadGroup,
    pub grace_period: Duration,
}

/// A started scheduler or worker. Dropping it stops its threads without waiting for them.
pub struct RunningService {
    /// The stages stop in order, so that a worker can still commit while it finishes its tasks.
    pub(super) stages: Vec<ShutdownStage>,
    /// The socket address on which a scheduler listens. `None` for a worker.
    pub address: Option<String>,
}

impl RunningService {
    /// Whether a thread has exited. Before [`Self::stop`], an exit is a failure.
    pub fn has_failed(&self) -> bool {
        self.stages.iter().any(|stage| stage.threads.has_exited_thread())
    }

    /// Stops every thread, and blocks until they have exited or timed out.
    pub fn stop(&self) {
        for stage in &self.stages {
            stage.threads.stop_and_wait(stage.grace_period + JOIN_TIMEOUT);
        }
    }
}
