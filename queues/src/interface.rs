//! The interface that every queue implements.

use std::time::Duration;

use blockx_common::{Result, task::Lane};

/// A queue of task ids for each lane. It may lose, duplicate or reorder ids, because the ledger decides what runs.
pub trait Queue: Send + Sync {
    /// Publishes `task_ids` to `lane`, and returns once the queue has accepted them.
    fn publish(&self, lane: Lane, task_ids: &[String]) -> Result<()>;

    /// Dequeues up to `max_count` ids from `lane`, waiting up to `timeout` for the first.
    fn receive(&self, lane: Lane, max_count: usize, timeout: Duration) -> Result<Vec<String>>;

    /// Requeues the ids that were prefetched for this consumer, so that other consumers can receive them.
    fn release_prefetched(&self, _lane: Lane) {}

    /// Returns an upper bound on the number of ids waiting in `lane`, which is 0 if the lane is empty.
    fn get_depth(&self, lane: Lane) -> Result<usize>;
}
