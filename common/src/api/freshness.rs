//! Stale heights, their causes, and the check that reads apply to them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Result, bail,
    span::{Ranges, Span},
};

const MAX_CAUSES_IN_ERROR: usize = 3;

/// Why a span is stale, or why a backfill would run it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// Never committed: not yet run, failed or interrupted.
    Missing,
    /// The code, parameters, filters or columns differ from those that wrote the span.
    #[serde(rename = "recipe_changed")]
    PipelineChanged,
    /// A saved function that the span called has a new version.
    FunctionChanged,
    /// A package that the span imported has another version.
    PackageChanged,
    /// Rows that the span read have changed.
    InputChanged,
    /// Rows that the span read are stale.
    InputStale,
    /// The span has no row positions, which a merge of several triggers or writers needs. It is readable.
    Unordered,
    /// The backfill was submitted with `force`.
    Forced,
}

/// Heights of one table that are stale for one reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StaleCause {
    pub heights: Ranges,
    pub reason: Reason,
    /// The input table, saved function, package or column that the reason refers to.
    pub source: Option<String>,
    /// The table to backfill first: this table, or for `input_stale` an upstream table.
    pub repair_table: String,
    /// The heights of `repair_table` to backfill.
    pub repair_heights: Ranges,
    /// The cause and the repair, as a sentence.
    pub message: String,
}

/// Returns the union of the causes' heights.
pub fn get_stale_heights(causes: &[StaleCause]) -> Ranges {
    causes.iter().flat_map(|cause| cause.heights.iter()).collect()
}

/// Checks that no height in `heights` is stale.
///
/// # Errors
/// Returns `Stale`, with the heights, the causes and the backfill that repairs them.
pub fn check_freshness(table_name: &str, causes: &[StaleCause], heights: Span) -> Result<()> {
    let mut relevant: Vec<_> = causes.iter().filter(|cause| cause.heights.overlaps(heights)).collect();
    if relevant.is_empty() {
        return Ok(());
    }
    // Upstream tables must be repaired first.
    relevant.sort_by_key(|cause| cause.reason != Reason::InputStale);
    let stale_heights: Ranges = get_stale_heights(causes).iter_within(heights).collect();
    let messages: Vec<_> = relevant.iter().take(MAX_CAUSES_IN_ERROR).map(|cause| cause.message.as_str()).collect();
    bail!(
        Stale,
        "{table_name} is stale in blocks {stale_heights}. {} To read stale rows anyway, pass allow_stale=True \
         (--allow-stale)",
        messages.join(" ")
    )
}
