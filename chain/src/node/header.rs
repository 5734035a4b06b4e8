//! Block headers.

use blockx_common::{Result, bail};
use serde::de::IgnoredAny;

use super::{
    request::{JsonResult, Request},
    result_types::Block,
};

/// The length of `0x` and 64 hex digits.
const HASH_TEXT_LENGTH: usize = 66;

/// The fields of a block header that identify the block and validate its contents. Hashes are lower-case hex.
#[derive(Clone, Debug)]
pub struct Header {
    pub height: i64,
    pub hash: String,
    pub parent_hash: String,
    pub timestamp_seconds: i64,
    pub(crate) logs_bloom: String,
}

/// The head of a chain.
pub struct Head {
    pub latest: Header,
    /// The highest block that can no longer be reorganized. It can exceed `latest.height`, which was fetched earlier.
    pub finalized_height: i64,
}

impl Header {
    /// Returns the request for a header. `block_param` is the JSON of a height, or of a tag such as `"latest"`.
    pub(crate) fn build_request(block_param: &str) -> Request {
        Request { method: "eth_getBlockByNumber", params: format!("{block_param},false") }
    }

    /// Parses the result of [`Self::build_request`]. Returns `None` if the node does not have the block.
    pub(crate) fn parse(result: &JsonResult) -> Result<Option<Self>> {
        let block = result.parse::<Option<Block<IgnoredAny>>>()?;
        block.as_ref().map(Self::from_block).transpose()
    }

    pub(crate) fn from_block<T>(block: &Block<T>) -> Result<Self> {
        if block.hash.as_str().len() != HASH_TEXT_LENGTH {
            bail!(Fault, "block {} has no valid hash", block.number.as_str());
        }
        Ok(Self {
            height: block.number.parse_i64()?,
            hash: block.hash.as_str().to_ascii_lowercase(),
            parent_hash: block.parent_hash.as_str().to_ascii_lowercase(),
            timestamp_seconds: block.timestamp.parse_i64()?,
            logs_bloom: block.logs_bloom.as_str().to_owned(),
        })
    }

    /// Checks that this header has `expected_height`, and that it is the child of `previous` if their heights are
    /// adjacent.
    ///
    /// # Errors
    /// Returns a `Fault` if either check fails.
    pub fn check_height_and_parent(&self, expected_height: i64, previous: Option<&Header>) -> Result<()> {
        let height = self.height;
        if height != expected_height {
            bail!(Fault, "the response for block {expected_height} contains block {height}");
        }
        if previous.is_some_and(|previous| previous.height + 1 == height && previous.hash != self.parent_hash) {
            bail!(Fault, "the parent hash of block {height} is not the hash of block {}", height - 1);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_header(height: i64, hash: &str, parent_digits: &str) -> Header {
        Header {
            height,
            hash: hash.into(),
            parent_hash: format!("0x{parent_digits}"),
            timestamp_seconds: 0,
            logs_bloom: String::new(),
        }
    }

    #[test]
    fn parent_hash_is_checked_only_against_the_adjacent_block() {
        let header = create_header(5, "0x05", "04");
        assert!(header.check_height_and_parent(5, Some(&create_header(4, "0x04", "03"))).is_ok());
        assert!(header.check_height_and_parent(5, Some(&create_header(4, "0xff", "03"))).is_err());
        assert!(header.check_height_and_parent(5, Some(&create_header(3, "0xff", "02"))).is_ok());
        assert!(header.check_height_and_parent(6, None).is_err());
    }
}
