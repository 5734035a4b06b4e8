//! The ledger: the only source of truth about tables, spans, staleness, tasks, leases and write jobs.
//!
//! [`Coordinator`] opens a transaction and calls a module of `operations`. Operations read and write through `store`,
//! which has one module for each SQL table, and leave decisions to the pure functions in `policy`.

mod config;
mod coordinator;
mod database;
mod job_spec;
mod ledger_api;
mod migrations;
mod operations;
mod policy;
mod request_id;
mod sql;
mod store;
mod transaction;

pub use config::CoordinatorConfig;
pub use coordinator::Coordinator;
pub use job_spec::{JobKind, JobSpec, NewJob, Target};
pub use operations::{advance_live::MAX_LIVE_BLOCKS, live_status::START_UNKNOWN};
pub use policy::retry::RetryLimits;
pub use request_id::with_request_id;
pub use store::{attempts::AttemptEnd, counters::Sample};

/// The ledger's file name in a home.
pub const LEDGER_FILE: &str = "ledger.sqlite";
