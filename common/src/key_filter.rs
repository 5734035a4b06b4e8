//! Hashed row ids, which decide whether an upsert affects a span that made lookups.

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A filter of more ids than this matches every id.
pub const MAX_FILTER_IDS: usize = 1 << 17;
/// An upsert of more ids than this counts as an upsert of every id.
pub const MAX_UPSERTED_IDS: usize = 1 << 18;

/// Hashes a row id. The ledger stores prefixes of these hashes, so the algorithm must never change.
#[inline]
pub fn hash_id(id: &str) -> u64 {
    xxhash_rust::xxh3::xxh3_64(id.as_bytes())
}

/// The ids that a span looked up in one table, misses included. It has no false negatives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct KeyFilter {
    /// The number of leading hash bits that are kept. With 0, the filter matches every id.
    prefix_bits: u32,
    /// Sorted and distinct.
    prefixes: Vec<u64>,
    /// The latest time bucket that was read, in microseconds. `i64::MAX` for a table without buckets.
    latest_time: i64,
}

/// Returns the prefix length for `id_count` ids. The false positive rates are at most 2^-38, 2^-22 and 2^-14.
fn get_prefix_bits(id_count: usize) -> u32 {
    match id_count {
        ..=1024 => 48,
        1025..=16_384 => 36,
        16_385..=MAX_FILTER_IDS => 31,
        _ => 0,
    }
}

fn truncate_prefix(prefix: u64, from_bits: u32, to_bits: u32) -> u64 {
    prefix.checked_shr(from_bits - to_bits).unwrap_or(0)
}

impl KeyFilter {
    /// Builds a filter from [`hash_id`] values.
    pub fn new(hashes: Vec<u64>, latest_time: i64) -> Self {
        let mut filter = Self { prefix_bits: u64::BITS, prefixes: hashes, latest_time };
        filter.normalize_prefixes();
        filter
    }

    /// Builds a filter that matches every id up to `latest_time`.
    pub fn match_all(latest_time: i64) -> Self {
        Self { prefix_bits: 0, prefixes: vec![0], latest_time }
    }

    /// Adds the ids of `other`.
    pub fn merge(&mut self, other: &Self) {
        self.truncate_prefixes(other.prefix_bits);
        let prefix_bits = self.prefix_bits;
        let added = other.prefixes.iter().map(|&prefix| truncate_prefix(prefix, other.prefix_bits, prefix_bits));
        self.prefixes.extend(added);
        self.latest_time = self.latest_time.max(other.latest_time);
        self.normalize_prefixes();
    }

    fn normalize_prefixes(&mut self) {
        // The stable sort merges presorted runs in linear time.
        self.prefixes.sort();
        self.prefixes.dedup();
        self.truncate_prefixes(get_prefix_bits(self.prefixes.len()));
    }

    fn truncate_prefixes(&mut self, prefix_bits: u32) {
        if prefix_bits >= self.prefix_bits {
            return;
        }
        for prefix in &mut self.prefixes {
            *prefix = truncate_prefix(*prefix, self.prefix_bits, prefix_bits);
        }
        self.prefixes.dedup();
        self.prefix_bits = prefix_bits;
    }

    /// Whether a lookup in this filter may have read a row that `upserted` changes.
    pub fn matches(&self, upserted: &UpsertedKeys) -> bool {
        let get_prefix = |hash| truncate_prefix(hash, u64::BITS, self.prefix_bits);
        let keys = &upserted.0;
        if keys.len() <= self.prefixes.len() {
            return keys.iter().any(|&(hash, time)| {
                time <= self.latest_time && self.prefixes.binary_search(&get_prefix(hash)).is_ok()
            });
        }
        self.prefixes.iter().any(|&prefix| {
            let start = keys.partition_point(|&(hash, _)| get_prefix(hash) < prefix);
            let mut candidates = keys[start..].iter().take_while(|&&(hash, _)| get_prefix(hash) == prefix);
            candidates.any(|&(_, time)| time <= self.latest_time)
        })
    }

    /// Encodes the filter for the ledger: the prefix length, the latest time and varint prefix deltas.
    pub fn to_bytes(&self) -> Vec<u8> {
        let previous_prefixes = std::iter::once(&0).chain(&self.prefixes);
        let deltas: Vec<u64> = self.prefixes.iter().zip(previous_prefixes).map(|(next, last)| next - last).collect();
        // Serializing integers into a vector cannot fail.
        postcard::to_stdvec(&(self.prefix_bits, self.latest_time, deltas)).unwrap_or_default()
    }

    /// Decodes the result of [`Self::to_bytes`].
    ///
    /// # Errors
    /// Fails if `bytes` is not a valid filter.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (prefix_bits, latest_time, mut prefixes): (u32, i64, Vec<u64>) = postcard::from_bytes(bytes)?;
        if prefix_bits > u64::BITS {
            return Err(Error::fault(format!("invalid key filter: prefix_bits={prefix_bits}")));
        }
        let mut total = 0u64;
        for prefix in &mut prefixes {
            total = total.saturating_add(*prefix);
            *prefix = total;
        }
        Ok(Self { prefix_bits, prefixes, latest_time })
    }
}

impl From<KeyFilter> for String {
    fn from(filter: KeyFilter) -> Self {
        faster_hex::hex_string(&filter.to_bytes())
    }
}

impl TryFrom<String> for KeyFilter {
    type Error = Error;

    fn try_from(hex: String) -> Result<Self> {
        let mut bytes = vec![0; hex.len() / 2];
        faster_hex::hex_decode(hex.as_bytes(), &mut bytes)?;
        Self::from_bytes(&bytes)
    }
}

/// The rows that one upsert without a block height changes: each id's hash and earliest time bucket, sorted by hash.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UpsertedKeys(Vec<(u64, i64)>);

impl UpsertedKeys {
    /// Takes pairs of a [`hash_id`] value and a time bucket, which is 0 for a table without buckets.
    ///
    /// Returns `None` for more than [`MAX_UPSERTED_IDS`] distinct ids.
    pub fn new(mut keys: Vec<(u64, i64)>) -> Option<Self> {
        keys.sort_unstable();
        keys.dedup_by_key(|(hash, _)| *hash);
        (keys.len() <= MAX_UPSERTED_IDS).then_some(Self(keys))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_filter(ids: std::ops::Range<u32>, latest_time: i64) -> KeyFilter {
        KeyFilter::new(ids.map(|id| hash_id(&id.to_string())).collect(), latest_time)
    }

    fn create_upsert(ids: std::ops::Range<u32>, time: i64) -> UpsertedKeys {
        UpsertedKeys::new(ids.map(|id| (hash_id(&id.to_string()), time)).collect()).unwrap()
    }

    #[test]
    fn stored_encoding_is_stable() {
        assert_eq!(hash_id(""), 0x2d06_8005_38d3_94c2);
        assert_eq!(String::from(KeyFilter::new(vec![3 << 16, 1 << 16], 5)), "300a020102");
    }

    #[test]
    fn merged_filters_have_no_false_negatives_at_any_size() {
        let mut random = fastrand::Rng::with_seed(1);
        for id_count in [1, 600, 9_000, 60_000, 140_000] {
            let mut filter = create_filter(0..id_count, i64::MAX);
            filter.merge(&create_filter(id_count..2 * id_count, i64::MAX));
            let filter = KeyFilter::try_from(String::from(filter)).unwrap();
            for _ in 0..50 {
                let id = random.u32(0..2 * id_count);
                assert!(filter.matches(&create_upsert(id..id + 1, 0)), "id={id}, id_count={id_count}");
            }
            assert!(filter.matches(&create_upsert(2 * id_count - 1..2 * id_count + 2000, 0)));
            let matches_unread_ids = filter.matches(&create_upsert(1_000_000..1_000_020, 0));
            assert_eq!(matches_unread_ids, 2 * id_count as usize > MAX_FILTER_IDS, "id_count={id_count}");
        }
    }

    #[test]
    fn upsert_after_latest_read_time_does_not_match() {
        for filter in [create_filter(0..3, 100), KeyFilter::match_all(100)] {
            for ids in [1..2, 0..10] {
                assert!(filter.matches(&create_upsert(ids.clone(), 100)));
                assert!(!filter.matches(&create_upsert(ids, 101)));
            }
            assert!(!filter.matches(&create_upsert(0..0, 0)));
        }
    }
}
