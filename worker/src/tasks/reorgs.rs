//! Detects a reorg by comparing the ledger's block hashes with a node's.

use blockx_chain::node::{Node, RequestOptions};
use blockx_common::{Result, api::Ledger};

const MAX_HEADERS_PER_REQUEST: u32 = 256;

/// Rolls the chain's tables back to the highest recorded block that `node` also has.
///
/// The search descends from the highest recorded block at or below `height`. Returns the last height that is kept, or
/// `None` if no recorded block is orphaned.
pub fn roll_back_orphaned_blocks(
    ledger: &dyn Ledger,
    node: &Node,
    height: i64,
    options: RequestOptions,
) -> Result<Option<i64>> {
    let mut lowest_orphan: Option<(i64, String)> = None;
    let mut max_height = height;
    let mut header_count = 1;
    let common_height = 'search: loop {
        let recorded_blocks = ledger.list_block_hashes(node.chain.clone(), max_height, header_count)?;
        let Some(&(lowest_height, _)) = recorded_blocks.last() else {
            break None;
        };
        let heights: Vec<_> = recorded_blocks.iter().map(|(height, _)| *height).collect();
        let headers = node.fetch_headers(&heights, options)?;
        for ((height, recorded_hash), header) in recorded_blocks.into_iter().zip(headers) {
            match header {
                Some(header) if header.hash == recorded_hash => break 'search Some(height),
                Some(_) => lowest_orphan = Some((height, recorded_hash)),
                // A lagging node lacks the block, which proves nothing. A shorter fork also differs at a lower height.
                None => {}
            }
        }
        max_height = lowest_height - 1;
        header_count = (header_count * 4).min(MAX_HEADERS_PER_REQUEST);
    };
    let Some((orphan_height, orphan_hash)) = lowest_orphan else { return Ok(None) };
    // Without a common block, the fork precedes every recorded block, so all of them are rolled back.
    let rollback_height = common_height.unwrap_or(orphan_height - 1);
    tracing::info!(chain = node.chain, height = rollback_height, "reorg");
    ledger.roll_back(node.chain.clone(), rollback_height, (orphan_height, orphan_hash))?;
    Ok(Some(rollback_height))
}
