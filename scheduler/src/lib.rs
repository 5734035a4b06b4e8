//! Turns submissions into jobs in the ledger, dispatches ready tasks to the queues, and serves the HTTP API.

pub mod backups;
mod dispatcher;
pub mod http;
mod job_planner;
mod metrics;
mod scheduler;
mod service;

pub use dispatcher::Dispatcher;
pub use scheduler::Scheduler;
pub use service::SchedulerService;
