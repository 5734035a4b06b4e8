//! The head polling task (`ChainHeadResultHandler`): returns a chain's head, after rolling back any orphaned blocks.

use std::time::{Duration, Instant};

use blockx_chain::{ingest::Head, node::RequestOptions};
use blockx_common::{Result, task::Plugin};
use serde::Deserialize;
use serde_json::json;

use super::{reorgs::roll_back_orphaned_blocks, standalone::run_standalone_task};
use crate::attempt::{Attempt, AttemptError, TaskOutput};

/// If the head does not change in this time, the task returns no result, which releases its permits.
const POLL_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HeadConfig {
    chain: String,
    /// If set, the task waits for a head with a different hash.
    #[serde(default, rename = "seen")]
    previous_hash: Option<String>,
    /// The rate limit for requests to the node.
    #[serde(default)]
    rate: Option<u32>,
    /// If set, the result reports whether the node can trace this block, or the head if that is lower.
    #[serde(default, rename = "trace")]
    trace_height: Option<i64>,
}

pub fn run_head_task(attempt: &Attempt, plugin: &Plugin) -> Result<TaskOutput, AttemptError> {
    run_standalone_task(attempt, plugin, poll_head)
}

fn poll_head(attempt: &Attempt, config: HeadConfig) -> Result<TaskOutput> {
    let node = attempt.resources.chain_reader.nodes.get_node(&config.chain)?;
    let ledger = &*attempt.storage().ledger;
    let options = RequestOptions {
        check_cancelled: &|| attempt.check_cancelled(),
        rank: attempt.node_request_rank,
        rate_limit: config.rate,
    };

    let start_time = Instant::now();
    let mut latest = node.fetch_latest_header(options)?;
    while config.previous_hash.as_ref() == Some(&latest.hash) {
        std::thread::sleep(attempt.resources.settings.nodes.poll_interval);
        if start_time.elapsed() >= POLL_TIMEOUT {
            return Ok(TaskOutput::default());
        }
        latest = node.fetch_latest_header(options)?;
    }
    let Head { latest, finalized_height: finalized } = node.fetch_head(latest, options)?;

    // Usually the last recorded block is the head or its parent, which rules out a reorg without another request.
    let rollback_height = match ledger.list_block_hashes(node.chain.clone(), latest.height, 1)?.first() {
        Some((_, hash)) if *hash != latest.hash && *hash != latest.parent_hash => {
            roll_back_orphaned_blocks(ledger, &node, latest.height, options)?
        }
        _ => None,
    };
    let can_trace = match config.trace_height {
        Some(height) => Some(node.can_trace(height.max(1).min(latest.height), options)?),
        None => None,
    };
    TaskOutput::from_result(&json!({
        "height": latest.height,
        "hash": latest.hash,
        "finalized": finalized,
        "rolled_back_to": rollback_height,
        "can_trace": can_trace,
    }))
}
