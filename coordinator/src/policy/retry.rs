//! Whether and when a task runs again after an attempt ends without an outcome.

/// Why an attempt ended without an outcome. Each reason has its own count and limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetryReason {
    /// An executor death or another fault that may be the task's own.
    Fault,
    /// A service or the disk was unavailable.
    Outage,
    LostLease,
    /// Rows that the attempt read changed before its commit.
    InputChanged,
}

/// For each [`RetryReason`], the count at which a task fails.
#[derive(Clone, Copy, Debug)]
pub struct RetryLimits {
    pub faults: i64,
    pub outages: i64,
    pub lost_leases: i64,
    pub input_changes: i64,
}

impl Default for RetryLimits {
    fn default() -> Self {
        Self { faults: 3, outages: 8, lost_leases: 10, input_changes: 13 }
    }
}

impl RetryLimits {
    /// Returns the backoff in milliseconds after the `count`th occurrence of `reason`, or `None` if the task fails.
    pub fn get_backoff_ms(&self, reason: RetryReason, count: i64) -> Option<i64> {
        let (limit, first_backoff_ms, max_backoff_ms) = match reason {
            RetryReason::Fault => (self.faults, 20, 10_000),
            RetryReason::Outage => (self.outages, 100, 10_000),
            RetryReason::LostLease => (self.lost_leases, 0, 0),
            RetryReason::InputChanged => (self.input_changes, 10, 2_000),
        };
        let backoff_ms: i64 = first_backoff_ms << (count - 1).clamp(0, 10);
        (count < limit).then_some(backoff_ms.min(max_backoff_ms))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_backoffs(reason: RetryReason) -> Vec<i64> {
        (1..).map_while(|count| RetryLimits::default().get_backoff_ms(reason, count)).collect()
    }

    #[test]
    fn backoff_doubles_up_to_its_maximum_and_ends_at_the_limit() {
        assert_eq!(list_backoffs(RetryReason::Fault), [20, 40]);
        assert_eq!(list_backoffs(RetryReason::Outage), [100, 200, 400, 800, 1600, 3200, 6400]);
        assert_eq!(list_backoffs(RetryReason::LostLease), [0; 9]);
        assert_eq!(
            list_backoffs(RetryReason::InputChanged),
            [10, 20, 40, 80, 160, 320, 640, 1280, 2000, 2000, 2000, 2000]
        );
    }

    #[test]
    fn large_counts_do_not_overflow() {
        let limits = RetryLimits { outages: 8640, ..RetryLimits::default() };
        assert_eq!(limits.get_backoff_ms(RetryReason::Outage, 8000), Some(10_000));
    }
}
