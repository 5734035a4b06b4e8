//! Splits the body of an HTTP response into JSON-RPC response objects.
//!
//! A result can be megabytes long, and its caller parses it. This module only matches brackets to find its end.

use std::ops::Range;

use jiter::{Jiter, Peek};
use memchr::{memchr_iter, memchr3_iter};

/// The byte range in the body of each member of one response object. A null `id` or `error` counts as missing.
#[derive(Debug, Default, PartialEq)]
pub struct ResponseRanges {
    pub id: Option<Range<usize>>,
    pub result: Option<Range<usize>>,
    pub error: Option<Range<usize>>,
}

/// Returns the response objects in `body`, or `None` unless it is a JSON object or an array of objects.
pub fn split_responses(body: &str) -> Option<Vec<ResponseRanges>> {
    let mut cursor = Cursor { body: body.as_bytes(), offset: 0 };
    let mut responses = Vec::new();
    if body.trim_start().starts_with('[') {
        let mut next_element = cursor.advance_parser(|parser| parser.next_array().ok())?;
        while next_element.is_some() {
            responses.push(cursor.read_response()?);
            next_element = cursor.advance_parser(|parser| parser.array_step().ok())?;
        }
    } else {
        responses.push(cursor.read_response()?);
    }
    cursor.advance_parser(|parser| parser.finish().ok())?;
    Some(responses)
}

/// A member of a response object.
enum Member {
    Id,
    Result,
    Error,
    Other,
}

impl Member {
    fn from_key(key: &str) -> Self {
        match key {
            "id" => Self::Id,
            "result" => Self::Result,
            "error" => Self::Error,
            _ => Self::Other,
        }
    }
}

struct Cursor<'a> {
    body: &'a [u8],
    offset: usize,
}

impl Cursor<'_> {
    /// Calls `read` with a parser at the current offset, and moves the offset past the bytes that `read` consumed.
    fn advance_parser<T>(&mut self, read: impl FnOnce(&mut Jiter) -> Option<T>) -> Option<T> {
        let mut parser = Jiter::new(&self.body[self.offset..]);
        let value = read(&mut parser)?;
        self.offset += parser.current_index();
        Some(value)
    }

    fn read_response(&mut self) -> Option<ResponseRanges> {
        let mut ranges = ResponseRanges::default();
        let mut next_member = self.advance_parser(|parser| Some(parser.next_object().ok()?.map(Member::from_key)))?;
        while let Some(member) = next_member {
            let value_type = self.advance_parser(|parser| parser.peek().ok())?;
            let start = self.offset;
            match value_type {
                Peek::Array => self.offset += find_container_length(&self.body[start..], b'[', b']')?,
                Peek::Object => self.offset += find_container_length(&self.body[start..], b'{', b'}')?,
                _ => self.advance_parser(|parser| parser.next_skip().ok())?,
            }
            let range = Some(start..self.offset);
            match member {
                Member::Result => ranges.result = range,
                Member::Id if value_type != Peek::Null => ranges.id = range,
                Member::Error if value_type != Peek::Null => ranges.error = range,
                _ => {}
            }
            next_member = self.advance_parser(|parser| Some(parser.next_key().ok()?.map(Member::from_key)))?;
        }
        Some(ranges)
    }
}

/// Returns the length in bytes of the array or object at the start of `json`, or `None` if it is not closed.
fn find_container_length(json: &[u8], open_bracket: u8, close_bracket: u8) -> Option<usize> {
    let mut depth = 0_usize;
    let mut is_in_string = false;
    let mut scanned_end = 0;
    for index in memchr3_iter(open_bracket, close_bracket, b'\\', json) {
        // The range is inverted if the byte at `index` is escaped by a backslash.
        let Some(skipped_bytes) = json.get(scanned_end..index) else { continue };
        is_in_string ^= memchr_iter(b'"', skipped_bytes).count() % 2 == 1;
        scanned_end = index + 1;
        match json[index] {
            b'\\' => scanned_end += 1,
            _ if is_in_string => {}
            byte if byte == open_bracket => depth += 1,
            _ if depth == 1 => return Some(index + 1),
            _ => depth -= 1,
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use serde_json::{Value, json};

    use super::*;

    const SPECIAL_CHARACTERS: [char; 8] = ['"', '\\', '[', ']', '{', '}', 'é', '\n'];

    fn generate_text(rng: &mut Rng) -> String {
        let length = rng.usize(..80);
        (0..length).map(|_| if rng.u8(..12) == 0 { SPECIAL_CHARACTERS[rng.usize(..8)] } else { 'a' }).collect()
    }

    fn generate_value(rng: &mut Rng, max_depth: u32) -> Value {
        let variant_count = if max_depth == 0 { 3 } else { 6 };
        match rng.u8(..variant_count) {
            0 => Value::Null,
            1 => rng.i64(..).into(),
            2 => generate_text(rng).into(),
            3 => (0..rng.usize(..4)).map(|_| (generate_text(rng), generate_value(rng, max_depth - 1))).collect(),
            _ => (0..rng.usize(..4)).map(|_| generate_value(rng, max_depth - 1)).collect(),
        }
    }

    #[test]
    fn ranges_match_a_full_parser_and_truncated_body_is_rejected() {
        for seed in 0..2000 {
            let rng = &mut Rng::with_seed(seed);
            let generate_response =
                |id| json!({"x": generate_value(rng, 2), "result": generate_value(rng, 4), "error": null, "id": id});
            let responses: Vec<_> = (0..3).map(generate_response).collect();
            let body = if rng.bool() { format!("{:#}\n", json!(responses)) } else { json!(responses).to_string() };
            let parse_range =
                |range: Option<Range<usize>>| range.map(|range| serde_json::from_str::<Value>(&body[range]).unwrap());

            let all_ranges = split_responses(&body).unwrap();
            assert_eq!(all_ranges.len(), responses.len(), "seed {seed}");
            for (ranges, expected) in all_ranges.into_iter().zip(&responses) {
                assert_eq!(parse_range(ranges.id).as_ref(), Some(&expected["id"]), "seed {seed}");
                assert_eq!(parse_range(ranges.result).as_ref(), Some(&expected["result"]), "seed {seed}");
                assert_eq!(ranges.error, None, "seed {seed}");
            }

            let truncated_length = body.floor_char_boundary(rng.usize(..body.len() - 1));
            assert_eq!(split_responses(&body[..truncated_length]), None, "seed {seed}");
        }
    }
}
