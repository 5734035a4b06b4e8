//! The server-side commands: `blockx scheduler`, `serve`, `worker` and `restore`.

mod registration;
mod restore;
mod running_service;
mod scheduler;
mod worker;

pub use restore::restore_ledger;
pub use running_service::RunningService;
pub use scheduler::start_scheduler;
pub use worker::start_worker;
