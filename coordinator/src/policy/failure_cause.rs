//! The key by which failures are grouped.

use blockx_common::{outcome::Failure, truncate_text};

/// Returns a description that is equal for one exception at one line, whatever values its message contains.
pub fn get_failure_cause(failure: &Failure) -> String {
    let traceback = failure.call.as_ref().and_then(|call| call.traceback.as_deref()).unwrap_or_default();
    if let Some(frame) = traceback.lines().map(str::trim).rfind(|line| line.starts_with("File \"")) {
        let exception_type = failure.message.split(':').next().unwrap_or_default();
        return format!("{} at {}", truncate_text(exception_type, 80), truncate_text(&frame["File ".len()..], 300));
    }
    // Messages put the offending value after a semicolon.
    let words = failure.message.split(';').next().unwrap_or_default().split(' ').take(40);
    let mut words: Vec<_> =
        words.map(|word| if word.starts_with(|c: char| c.is_ascii_digit()) { "…" } else { word }).collect();
    words.dedup();
    truncate_text(&words.join(" "), 300)
}
