//! The retry loop.

use std::time::{Duration, Instant};

use blockx_common::{Error, Result};

/// The delays between tries. Each is twice the previous one, up to a maximum.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    initial_delay: Duration,
    max_delay: Duration,
}

impl Backoff {
    /// Retries immediately.
    pub const NONE: Self = Self::constant(Duration::ZERO);

    /// Waits `delay` before every retry.
    pub const fn constant(delay: Duration) -> Self {
        Self::exponential(delay, delay)
    }

    /// Waits `initial_delay` before the first retry, and doubles the delay up to `max_delay`.
    pub const fn exponential(initial_delay: Duration, max_delay: Duration) -> Self {
        Self { initial_delay, max_delay }
    }

    /// Returns the delay after `try_count` failed tries.
    pub fn get_delay(self, try_count: u32) -> Duration {
        let factor = 2u32.saturating_pow(try_count.saturating_sub(1));
        self.initial_delay.saturating_mul(factor).min(self.max_delay)
    }
}

/// The input of the decision whether to retry.
pub struct FailedTry<'a> {
    /// The error of the latest try.
    pub error: &'a Error,
    /// The number of tries so far, starting at 1.
    pub try_count: u32,
    /// The time since the first try started.
    pub elapsed: Duration,
}

/// Calls `operation` until it succeeds or `should_retry` returns false.
///
/// # Errors
/// Returns the error of the last try.
pub fn retry<T>(
    backoff: Backoff,
    mut should_retry: impl FnMut(&FailedTry) -> bool,
    mut operation: impl FnMut() -> Result<T>,
) -> Result<T> {
    let start_time = Instant::now();
    let mut try_count = 0u32;
    loop {
        let error = match operation() {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        try_count = try_count.saturating_add(1);
        if !should_retry(&FailedTry { error: &error, try_count, elapsed: start_time.elapsed() }) {
            return Err(error);
        }
        std::thread::sleep(backoff.get_delay(try_count));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delay_doubles_up_to_the_maximum() {
        let backoff = Backoff::exponential(Duration::from_millis(5), Duration::from_millis(30));
        let delays = [1, 2, 3, 4, u32::MAX].map(|try_count| backoff.get_delay(try_count).as_millis());
        assert_eq!(delays, [5, 10, 20, 30, 30]);
    }

    #[test]
    fn returns_the_first_success_or_the_last_error() {
        let run = |max_try_count| {
            let mut results = [Err(Error::fault("first")), Err(Error::fault("second")), Ok(7)].into_iter();
            retry(Backoff::NONE, |failure| failure.try_count < max_try_count, || results.next().unwrap())
        };
        assert_eq!(run(2), Err(Error::fault("second")));
        assert_eq!(run(3), Ok(7));
    }
}
