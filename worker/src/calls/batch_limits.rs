//! Adapts the number of calls in a batch to the speed of the function.

use std::time::Duration;

/// The limits on the size of a batch.
pub struct BatchLimits {
    /// The target compute time of a batch, which excludes waits for reads.
    target_duration: Duration,
    /// Fast calls may be followed by slow ones, so a batch has at most this many times the calls of the previous one.
    max_growth_factor: usize,
    max_call_count: usize,
}

impl BatchLimits {
    /// Long enough to amortize a round trip to the executor, and short enough that slow calls use every executor.
    pub const COMPUTE_BOUND: Self =
        Self { target_duration: Duration::from_millis(20), max_growth_factor: 16, max_call_count: 8192 };

    /// A round trip to a node is longer, and each growth step costs one. At most 2048 calls can wait concurrently.
    pub const NODE_BOUND: Self =
        Self { target_duration: Duration::from_millis(200), max_growth_factor: 2048, max_call_count: 2048 };

    /// Returns the size that replaces `current_size` after a batch of `call_count` calls took `compute_time`.
    pub fn get_next_size(&self, current_size: usize, call_count: usize, compute_time: Duration) -> usize {
        let target_size = call_count as f64 * self.target_duration.as_secs_f64() / compute_time.as_secs_f64().max(1e-6);
        let max_size = (self.max_growth_factor * call_count).max(current_size).min(self.max_call_count);
        (target_size as usize).clamp(1, max_size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fast_calls_grow_the_batch_by_a_bounded_factor() {
        assert_eq!(BatchLimits::COMPUTE_BOUND.get_next_size(1, 1, Duration::ZERO), 16);
        assert_eq!(BatchLimits::COMPUTE_BOUND.get_next_size(4096, 4096, Duration::ZERO), 8192);
        assert_eq!(BatchLimits::NODE_BOUND.get_next_size(1, 1, Duration::ZERO), 2048);
    }

    #[test]
    fn small_fast_batch_keeps_the_current_size() {
        assert_eq!(BatchLimits::COMPUTE_BOUND.get_next_size(4096, 1, Duration::ZERO), 4096);
    }

    #[test]
    fn slow_calls_shrink_the_batch_to_one_call() {
        assert_eq!(BatchLimits::COMPUTE_BOUND.get_next_size(4096, 10, Duration::from_secs(10)), 1);
    }
}
