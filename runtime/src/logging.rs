//! Logging to standard error. The first initialization in a process takes effect, and later ones are ignored.

use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*, registry};

/// Logs one JSON object per line at level `INFO`, with the task and attempt of each event.
pub fn init_for_service() {
    let layer = fmt::layer().json().flatten_event(true).with_span_list(false).with_writer(std::io::stderr);
    registry().with(layer).with(build_target_filter(Level::INFO)).try_init().ok();
}

/// Logs warnings and errors as plain text.
pub fn init_for_driver() {
    let layer = fmt::layer().without_time().with_target(false).with_writer(std::io::stderr);
    registry().with(layer).with(build_target_filter(Level::WARN)).try_init().ok();
}

/// Enables only BlockX's crates, because libraries may log URLs that contain credentials.
fn build_target_filter(level: Level) -> Targets {
    Targets::new().with_target("blockx", level).with_target("_native", level)
}
