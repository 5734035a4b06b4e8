//! A scheduler's API and table files, over HTTP.

mod client;
mod store;

pub use client::SchedulerClient;
pub use store::RemoteStore;
