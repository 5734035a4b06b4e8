//! The lanes that tasks are queued on.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A class of tasks with its own queue, so that bundles never delay low-latency tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Lane {
    /// Single blocks, call lists and synchronous calls.
    Block,
    /// Whole or partial bundles.
    Bundle,
}

impl Lane {
    /// Every lane.
    pub const ALL: [Lane; 2] = [Lane::Block, Lane::Bundle];

    /// Returns the lane called `name`. An unknown name gives [`Lane::Bundle`].
    pub fn from_name(name: &str) -> Self {
        if name == Self::Block.name() { Self::Block } else { Self::Bundle }
    }

    /// Returns the lane as it is spelled in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Block => "block",
            Self::Bundle => "bundle",
        }
    }
}
