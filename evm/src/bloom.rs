//! Log blooms, with which a block header reveals that a reply omits logs.

use std::{borrow::Cow, collections::HashMap, fmt};

use alloy_primitives::{B256, Bloom, keccak256};

use crate::hex;

/// The number of leading bytes of an item's hash that select its bits.
const HASH_PREFIX_BYTES: usize = 6;

/// An address or topic is not hex of at most 32 bytes.
#[derive(Debug)]
pub struct InvalidBloomItem;

impl fmt::Display for InvalidBloomItem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a log's address or topic is not hex of at most 32 bytes")
    }
}

impl std::error::Error for InvalidBloomItem {}

/// Builds blooms. It caches the hash of each item, because a few contracts and topics account for most logs.
#[derive(Default)]
pub struct BloomBuilder<'a> {
    hash_prefixes: HashMap<Cow<'a, str>, [u8; HASH_PREFIX_BYTES], foldhash::fast::RandomState>,
}

impl<'a> BloomBuilder<'a> {
    /// Returns the bloom of `items`, which are addresses and topics as hex text.
    pub fn build(&mut self, items: impl IntoIterator<Item = Cow<'a, str>>) -> Result<Bloom, InvalidBloomItem> {
        let mut bloom = Bloom::ZERO;
        for item in items {
            let hash_prefix = match self.hash_prefixes.get(&item) {
                Some(hash_prefix) => *hash_prefix,
                None => {
                    let hash_prefix = hash_item(&item).ok_or(InvalidBloomItem)?;
                    self.hash_prefixes.insert(item, hash_prefix);
                    hash_prefix
                }
            };
            bloom.m3_2048_hashed(&B256::right_padding_from(&hash_prefix));
        }
        Ok(bloom)
    }
}

fn hash_item(item: &str) -> Option<[u8; HASH_PREFIX_BYTES]> {
    let digits = item.get(2..).unwrap_or_default();
    let mut buffer = [0; 32];
    let bytes = buffer.get_mut(..digits.len() / 2)?;
    hex::decode_digits(digits, bytes)?;
    keccak256(bytes).first_chunk().copied()
}

/// Parses a `logsBloom` field. Returns `None` if the chain keeps no usable bloom: the field is absent, or all ones.
pub fn parse(text: &str) -> Option<Bloom> {
    text.parse().ok().filter(|bloom| *bloom != Bloom::repeat_byte(0xff))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_the_reference_implementation() {
        let items = [vec![0x11; 20], vec![0x22; 32], vec![0x11; 20]];
        let mut expected = Bloom::ZERO;
        for item in &items {
            expected.m3_2048(item);
        }
        let actual = BloomBuilder::default().build(items.iter().map(|item| hex::encode(item).into()));
        assert_eq!(actual.unwrap(), expected);
    }
}
