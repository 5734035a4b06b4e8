//! The JSON format of tasks and backfills.

mod backfill;
mod configs;
mod definition;
mod lane;

pub use backfill::*;
pub use configs::*;
pub use definition::*;
pub use lane::*;
