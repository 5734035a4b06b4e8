//! The interface that every cache implements.

use std::time::Duration;

/// The size of the largest value that [`Cache::put`] stores.
pub const MAX_VALUE_BYTES: usize = 16 << 20;

/// A cache that may evict any entry at any time. Its methods never fail: a backend error is a cache miss.
pub trait Cache: Send + Sync {
    /// Returns the value of each of `keys`, in order, with `None` for a miss.
    fn get(&self, keys: &[String]) -> Vec<Option<Vec<u8>>>;

    /// Stores `(key, value)` entries for up to `ttl`. Skips values larger than [`MAX_VALUE_BYTES`].
    fn put(&self, entries: Vec<(String, Vec<u8>)>, ttl: Duration);

    /// Returns whether other machines see the same entries.
    fn is_shared(&self) -> bool;

    /// Deduplicates work: returns true to the first caller that claims `key` within `ttl`.
    ///
    /// Returns true to every caller while the backend is unavailable.
    fn try_claim(&self, key: &str, ttl: Duration) -> bool;
}
