//! Adaptive limits on batch size and concurrency.
//!
//! A limit is halved when the provider rejects a request, and raised gradually while requests succeed.

use std::{
    collections::BTreeMap,
    thread::{self, Thread},
    time::{Duration, Instant},
};

use blockx_common::Result;
use parking_lot::Mutex;

use super::{error::RpcErrorKind, request::CancellationCheck};

const CANCELLATION_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The limits are raised after this many consecutive successful batches.
const SUCCESSES_PER_INCREASE: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// The maximum number of calls in one HTTP request.
    pub batch_size: usize,
    /// The maximum number of HTTP requests in flight.
    pub concurrency: usize,
}

/// The order in which waiting threads get permits, lowest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Priority {
    /// The `rank` of the caller's `RequestOptions`.
    pub rank: i64,
    /// When the caller started. Serving the oldest caller first staggers the callers' CPU work, which keeps the node
    /// busy.
    pub start_time: Instant,
}

/// A priority-ordered semaphore for the HTTP requests to one node.
pub struct Throttle {
    max_limits: Limits,
    state: Mutex<State>,
}

struct State {
    limits: Limits,
    in_flight_count: usize,
    consecutive_successes: usize,
    paused_until: Instant,
    /// Incremented when concurrency is reduced, so that requests that were already in flight do not reduce it again.
    generation: u64,
    /// The threads that wait for a permit, by priority and sequence number.
    waiters: BTreeMap<(Priority, u64), Thread>,
    next_sequence_number: u64,
}

impl State {
    fn has_capacity(&self) -> bool {
        self.in_flight_count < self.limits.concurrency
    }

    /// Adds the current thread to `waiters`, and returns its key.
    fn add_waiter(&mut self, priority: Priority) -> (Priority, u64) {
        let key = (priority, self.next_sequence_number);
        self.next_sequence_number += 1;
        self.waiters.insert(key, thread::current());
        key
    }

    fn wake_next_waiter(&self) {
        if self.has_capacity()
            && let Some(waiter) = self.waiters.values().next()
        {
            waiter.unpark();
        }
    }
}

/// Allows one HTTP request to be in flight until it is released or dropped.
pub struct Permit<'a> {
    throttle: &'a Throttle,
    /// The batch size limit at the time of acquisition.
    pub max_batch_size: usize,
    generation: u64,
}

impl Throttle {
    /// Creates a throttle that starts at `max_limits` and never exceeds them.
    pub fn new(max_limits: Limits) -> Self {
        let state = State {
            limits: max_limits,
            in_flight_count: 0,
            consecutive_successes: 0,
            paused_until: Instant::now(),
            generation: 0,
            waiters: BTreeMap::new(),
            next_sequence_number: 0,
        };
        Self { max_limits, state: Mutex::new(state) }
    }

    pub fn get_limits(&self) -> Limits {
        self.state.lock().limits
    }

    /// Grants no permit for at least `duration`.
    pub fn pause_for(&self, duration: Duration) {
        let mut state = self.state.lock();
        state.paused_until = state.paused_until.max(Instant::now() + duration);
    }

    /// Sleeps until the current pause, if any, ends.
    pub fn wait_until_resumed(&self, check_cancelled: CancellationCheck) -> Result<()> {
        let remaining = self.state.lock().paused_until.saturating_duration_since(Instant::now());
        sleep_unless_cancelled(remaining, check_cancelled)
    }

    /// Blocks until the throttle has capacity, is not paused, and has no waiter ahead of `priority`.
    ///
    /// # Errors
    /// Returns the error of `check_cancelled`.
    pub fn acquire_permit(&self, priority: Priority, check_cancelled: CancellationCheck) -> Result<Permit<'_>> {
        let mut waiter_key = None;
        loop {
            let cancellation = check_cancelled();
            let mut state = self.state.lock();
            let key = *waiter_key.get_or_insert_with(|| state.add_waiter(priority));
            if let Err(error) = cancellation {
                state.waiters.remove(&key);
                state.wake_next_waiter();
                return Err(error);
            }
            let is_first = state.waiters.keys().next() == Some(&key);
            if is_first && state.has_capacity() && Instant::now() >= state.paused_until {
                state.waiters.remove(&key);
                state.in_flight_count += 1;
                state.wake_next_waiter();
                let max_batch_size = state.limits.batch_size;
                return Ok(Permit { throttle: self, max_batch_size, generation: state.generation });
            }
            drop(state);
            thread::park_timeout(CANCELLATION_POLL_INTERVAL);
        }
    }
}

impl Permit<'_> {
    /// Releases the permit, and adjusts the limits to the `error_kinds` that a batch of `call_count` calls returned.
    pub fn release(self, call_count: usize, error_kinds: &[RpcErrorKind]) {
        use RpcErrorKind::{BatchRejected, RateLimited, TooLarge, Unreachable};

        let is_rate_limited = error_kinds.contains(&RateLimited);
        let is_batch_too_large =
            call_count > 1 && error_kinds.iter().any(|kind| matches!(kind, TooLarge | BatchRejected | Unreachable));
        let mut state = self.throttle.state.lock();
        // Without concurrency, one batch alone has exceeded the provider's limit on calls per second.
        let is_batch_over_rate_limit = call_count > 1 && is_rate_limited && state.limits.concurrency == 1;
        if is_batch_too_large || is_batch_over_rate_limit {
            state.limits.batch_size = state.limits.batch_size.min(call_count / 2);
        }
        if is_rate_limited && state.generation == self.generation {
            state.limits.concurrency = state.in_flight_count.min(state.limits.concurrency).div_ceil(2);
            state.generation += 1;
        }
        if is_rate_limited || is_batch_too_large {
            state.consecutive_successes = 0;
        } else {
            state.consecutive_successes += 1;
        }
        if state.consecutive_successes >= SUCCESSES_PER_INCREASE {
            state.consecutive_successes = 0;
            let max_limits = self.throttle.max_limits;
            let limits = &mut state.limits;
            limits.batch_size = (limits.batch_size + limits.batch_size.div_ceil(4)).min(max_limits.batch_size);
            limits.concurrency = (limits.concurrency + 1).min(max_limits.concurrency);
        }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let mut state = self.throttle.state.lock();
        state.in_flight_count -= 1;
        state.wake_next_waiter();
    }
}

/// Sleeps for `duration`, or until `check_cancelled` returns an error.
pub fn sleep_unless_cancelled(duration: Duration, check_cancelled: CancellationCheck) -> Result<()> {
    let deadline = Instant::now() + duration;
    loop {
        let remaining = deadline.saturating_duration_since(Instant::now());
        if remaining.is_zero() {
            return Ok(());
        }
        check_cancelled()?;
        thread::sleep(remaining.min(CANCELLATION_POLL_INTERVAL));
    }
}

#[cfg(test)]
mod tests {
    use blockx_common::Error;

    use super::*;

    fn acquire_with_rank(throttle: &Throttle, rank: i64) -> Permit<'_> {
        throttle.acquire_permit(Priority { rank, start_time: Instant::now() }, &|| Ok(())).unwrap()
    }

    #[test]
    fn permits_are_granted_by_rank_and_cancelled_waiter_is_removed() {
        let throttle = &Throttle::new(Limits { batch_size: 1, concurrency: 1 });
        let granted_ranks = &Mutex::new(Vec::new());
        let first_permit = acquire_with_rank(throttle, 9);
        let top_priority = Priority { rank: 0, start_time: Instant::now() };
        assert!(throttle.acquire_permit(top_priority, &|| Err(Error::invalid("cancelled"))).is_err());
        thread::scope(|scope| {
            for rank in [3, 1, 4, 2] {
                scope.spawn(move || {
                    let _permit = acquire_with_rank(throttle, rank);
                    granted_ranks.lock().push(rank);
                });
            }
            while throttle.state.lock().waiters.len() < 4 {
                thread::yield_now();
            }
            drop(first_permit);
        });
        assert_eq!(*granted_ranks.lock(), [1, 2, 3, 4]);
    }

    #[test]
    fn concurrent_rate_limit_errors_halve_concurrency_once() {
        let throttle = Throttle::new(Limits { batch_size: 8, concurrency: 4 });
        let permits: Vec<_> = (0..4).map(|_| acquire_with_rank(&throttle, 0)).collect();
        for permit in permits {
            permit.release(8, &[RpcErrorKind::RateLimited]);
        }
        assert_eq!(throttle.get_limits(), Limits { batch_size: 8, concurrency: 2 });
    }

    #[test]
    fn batch_size_is_halved_on_rejection_and_raised_after_successes() {
        let throttle = Throttle::new(Limits { batch_size: 8, concurrency: 1 });
        acquire_with_rank(&throttle, 0).release(8, &[RpcErrorKind::TooLarge]);
        assert_eq!(throttle.get_limits().batch_size, 4);
        for _ in 0..SUCCESSES_PER_INCREASE {
            acquire_with_rank(&throttle, 0).release(4, &[]);
        }
        assert_eq!(throttle.get_limits(), Limits { batch_size: 5, concurrency: 1 });
    }
}
