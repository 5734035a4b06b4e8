//! Text for error messages.

/// Returns the first `max_chars` characters of `text`, followed by `…` if `text` is longer.
pub fn truncate_text(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn truncates_at_a_character_boundary() {
        assert_eq!(truncate_text("héllo", 2), "hé…");
        assert_eq!(truncate_text("héllo", 5), "héllo");
    }
}
