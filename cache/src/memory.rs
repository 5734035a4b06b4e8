//! A size-bounded cache in this process's memory.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use quick_cache::{OptionsBuilder, Weighter, unsync};

use crate::{Cache, MAX_VALUE_BYTES};

const CAPACITY_BYTES: u64 = 64 << 20;
/// The share of the capacity for frequently read entries. The remainder keeps recent entries until their first read.
/// An entry heavier than this share is rejected, so the share must exceed [`MAX_VALUE_BYTES`].
const HOT_ALLOCATION: f64 = 0.5;
const ENTRY_OVERHEAD_BYTES: usize = 100;

struct Entry {
    value: Vec<u8>,
    expires_at: Instant,
}

impl Entry {
    fn is_live(&self) -> bool {
        Instant::now() < self.expires_at
    }
}

struct EntryWeighter;

impl Weighter<String, Entry> for EntryWeighter {
    fn weight(&self, key: &String, entry: &Entry) -> u64 {
        (key.len() + entry.value.len() + ENTRY_OVERHEAD_BYTES) as u64
    }
}

/// A [`Cache`] of up to 64 MiB that is private to this process.
pub struct MemoryCache {
    /// Not sharded, because a shard's part of the capacity could be smaller than [`MAX_VALUE_BYTES`].
    entries: Mutex<unsync::Cache<String, Entry, EntryWeighter>>,
}

impl Default for MemoryCache {
    fn default() -> Self {
        let options = OptionsBuilder::new()
            .weight_capacity(CAPACITY_BYTES)
            .hot_allocation(HOT_ALLOCATION)
            .build()
            .expect("weight_capacity, the only required option, is set");
        let entries = unsync::Cache::with_options(options, EntryWeighter, Default::default(), Default::default());
        Self { entries: Mutex::new(entries) }
    }
}

impl Cache for MemoryCache {
    fn get(&self, keys: &[String]) -> Vec<Option<Vec<u8>>> {
        let entries = self.entries.lock();
        let get_value = |key: &String| {
            let entry = entries.get(key)?;
            entry.is_live().then(|| entry.value.clone())
        };
        keys.iter().map(get_value).collect()
    }

    fn put(&self, new_entries: Vec<(String, Vec<u8>)>, ttl: Duration) {
        let mut entries = self.entries.lock();
        let expires_at = Instant::now() + ttl;
        for (key, value) in new_entries {
            if value.len() <= MAX_VALUE_BYTES {
                entries.insert(key, Entry { value, expires_at });
            }
        }
    }

    fn try_claim(&self, key: &str, ttl: Duration) -> bool {
        let mut entries = self.entries.lock();
        if entries.get(key).is_some_and(Entry::is_live) {
            return false;
        }
        entries.insert(key.to_owned(), Entry { value: Vec::new(), expires_at: Instant::now() + ttl });
        true
    }

    fn is_shared(&self) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn full_cache_admits_largest_value_and_stays_within_capacity() {
        let cache = MemoryCache::default();
        for index in 0..10 {
            let key = index.to_string();
            cache.put(vec![(key.clone(), vec![0; MAX_VALUE_BYTES])], Duration::from_secs(600));
            assert!(cache.get(&[key])[0].is_some(), "value {index} was rejected");
            assert!(cache.entries.lock().weight() <= CAPACITY_BYTES);
        }
    }
}
