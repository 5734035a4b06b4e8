//! The ledger's reports on table activity and task failures.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FinishedTask, StaleCause};
use crate::{
    ids::JobId,
    span::{Ranges, Span},
    task::Task,
};

/// The heights of a table that are stale, in progress or failed.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Activity")]
pub struct TableActivity {
    /// The heights that reads reject by default.
    pub stale: Ranges,
    /// Why those heights are stale, and which backfill repairs them.
    pub stale_causes: Vec<StaleCause>,
    pub running: Ranges,
    /// Submitted, and not yet running.
    pub queued: Ranges,
    /// Where the latest run failed.
    pub failed: Ranges,
    /// Each span that has bad rows, with their count.
    pub bad_rows: Vec<(Span, u64)>,
}

/// Failed tasks with the same cause. A task whose heights a later run wrote is excluded.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FailureGroup {
    pub cause: String,
    /// The target table of the tasks.
    pub table: Option<String>,
    pub count: u64,
    pub heights: Ranges,
    pub jobs: Vec<JobId>,
    /// The failed task with the lowest heights in the latest job.
    pub example: FinishedTask,
}

/// A finished task with its original definition.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Submitted")]
pub struct SubmittedTask {
    pub task: Task,
    /// The version of the function registry that the task used.
    pub registry_version: i64,
    pub finished: FinishedTask,
}
