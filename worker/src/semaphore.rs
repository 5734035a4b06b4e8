//! A counting semaphore whose waits can be cancelled.

use std::time::Duration;

use blockx_common::Result;
use crossbeam_channel::{Receiver, Sender, bounded};

const CANCELLATION_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// A bounded channel that holds one message for each acquired permit.
pub struct Semaphore {
    sender: Sender<()>,
    receiver: Receiver<()>,
}

/// One slot of a [`Semaphore`], released on drop.
pub struct Permit<'a>(&'a Semaphore);

impl Semaphore {
    pub fn new(capacity: usize) -> Self {
        let (sender, receiver) = bounded(capacity);
        Self { sender, receiver }
    }

    /// Waits for a permit, and calls `check_cancelled` periodically during the wait.
    ///
    /// # Errors
    /// Returns the first error of `check_cancelled`.
    pub fn acquire(&self, check_cancelled: impl Fn() -> Result<()>) -> Result<Permit<'_>> {
        while self.sender.send_timeout((), CANCELLATION_CHECK_INTERVAL).is_err() {
            check_cancelled()?;
        }
        Ok(Permit(self))
    }

    /// Acquires every available permit. Waits up to `timeout` for the first one.
    pub fn acquire_available(&self, timeout: Duration) -> Vec<Permit<'_>> {
        let mut permits = Vec::new();
        if self.sender.send_timeout((), timeout).is_ok() {
            permits.push(Permit(self));
        }
        while self.sender.try_send(()).is_ok() {
            permits.push(Permit(self));
        }
        permits
    }

    pub fn capacity(&self) -> usize {
        self.sender.capacity().unwrap_or(0)
    }

    pub fn count_acquired(&self) -> usize {
        self.sender.len()
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.0.receiver.recv().ok();
    }
}

#[cfg(test)]
mod tests {
    use blockx_common::Error;

    use super::*;

    #[test]
    fn dropping_a_permit_releases_its_slot() {
        let semaphore = Semaphore::new(2);
        let cancel = || Err(Error::invalid("cancelled"));
        let permits = [semaphore.acquire(cancel).unwrap(), semaphore.acquire(cancel).unwrap()];
        assert!(semaphore.acquire(cancel).is_err());
        drop(permits);
        assert!(semaphore.acquire(cancel).is_ok());
    }

    #[test]
    fn acquire_available_returns_the_remaining_permits() {
        let semaphore = Semaphore::new(3);
        let _first_permit = semaphore.acquire(|| Ok(())).unwrap();
        let remaining_permits = semaphore.acquire_available(Duration::ZERO);
        assert_eq!(remaining_permits.len(), 2);
        assert_eq!(semaphore.count_acquired(), 3);
        assert!(semaphore.acquire_available(Duration::ZERO).is_empty());
    }
}
