//! Starts, pools and communicates with executor processes.

mod command;
mod pool;
mod process;

pub use command::ExecutorCommand;
pub use pool::{Assignment, Executor, ExecutorPool};
pub use process::TransferError;
