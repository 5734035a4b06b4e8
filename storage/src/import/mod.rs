//! Loads chain data into the chain's source tables, in one commit.
//!
//! The input is a set of height-ordered streams, and `importer` passes it through these steps:
//!
//! 1. `convert` converts the values to the table's column types.
//! 2. [`deduplicate`] sorts each block, merges duplicate rows and assigns ids.
//! 3. `headers` fills in block hashes and timestamps from the block table.
//! 4. `data_loss_check` rejects the import if it would remove stored data.

mod convert;
mod data_loss_check;
pub mod deduplicate;
mod headers;
mod importer;

pub use importer::{Import, ImportSummary, Source};
