//! What every BlockX process needs from the operating system: the home directory, settings, threads, HTTP and retries.

pub mod background;
pub mod home;
pub mod http;
pub mod priority;
pub mod retry;
pub mod settings;
