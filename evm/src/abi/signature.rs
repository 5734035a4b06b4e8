//! Solidity signatures of functions and events.

use alloy_dyn_abi::{DynSolType, Specifier};
use alloy_json_abi::{Event, Function};

const MAX_SIGNATURE_BYTES: usize = 8192;
/// Bounds the recursion depth of alloy's parser, which recurses at every bracket.
const MAX_BRACKETS: usize = 100;
const MAX_HEAD_WORDS: usize = 1 << 20;
const MAX_TOPICS: usize = 4;
const MAX_QUOTED_CHARS: usize = 200;
const FUNCTION_EXAMPLE: &str = "balanceOf(address)(uint256)";
const EVENT_EXAMPLE: &str = "Transfer(address indexed from, address indexed to, uint256 value)";

/// The reason why a signature is invalid.
#[derive(Debug, PartialEq, Eq)]
pub struct SignatureError(String);

impl std::fmt::Display for SignatureError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

type Result<T> = std::result::Result<T, SignatureError>;

/// A function's selector and parameter types.
pub struct FunctionSignature {
    pub selector: [u8; 4],
    pub inputs: Vec<DynSolType>,
    pub outputs: Vec<DynSolType>,
}

/// An event's topic and parameters.
pub struct EventSignature {
    /// The hash of the signature as `0x` text, or `None` for an anonymous event.
    pub topic0: Option<String>,
    /// Each parameter's name, type, and whether it is indexed.
    pub params: Vec<(String, DynSolType, bool)>,
}

fn create_syntax_error(text: &str, example: &str) -> SignatureError {
    let prefix: String = text.chars().take(MAX_QUOTED_CHARS).collect();
    let ellipsis = if prefix.len() < text.len() { "…" } else { "" };
    SignatureError(format!("cannot read the signature {:?}; write it like {example:?}", prefix + ellipsis))
}

/// Checks the size limits, collapses whitespace, and removes the names of struct members, which alloy's parser rejects.
fn normalize_signature(text: &str) -> Result<String> {
    const DELIMITERS: [char; 3] = ['(', ')', ','];
    if text.len() > MAX_SIGNATURE_BYTES || text.matches(['(', '[']).count() > MAX_BRACKETS {
        return Err(SignatureError(format!(
            "a signature has at most {MAX_SIGNATURE_BYTES} characters and {MAX_BRACKETS} brackets"
        )));
    }
    let mut normalized = String::new();
    let mut depth = 0;
    for segment in text.trim().trim_end_matches(';').split_inclusive(DELIMITERS) {
        let (content, delimiter) = segment.split_at(segment.trim_end_matches(DELIMITERS).len());
        // After a tuple's closing parenthesis, only an array suffix can still be part of the type.
        let follows_complete_type = normalized.ends_with(')') && !content.starts_with('[');
        let mut tokens: Vec<_> = content.split_whitespace().collect();
        let is_struct_member = depth >= 2;
        if is_struct_member {
            let type_token_count = if follows_complete_type { 0 } else { 1 };
            tokens.truncate(type_token_count);
        }
        if follows_complete_type && !tokens.is_empty() {
            normalized.push(' ');
        }
        normalized.push_str(&tokens.join(" "));
        normalized.push_str(delimiter);
        match delimiter {
            "(" => depth += 1,
            ")" => depth -= 1,
            _ => {}
        }
    }
    Ok(normalized)
}

/// Returns the number of words in the fixed-size part of `abi_type`, where a dynamic array counts as one.
///
/// Returns `None` if the count is 0 or above [`MAX_HEAD_WORDS`], for `abi_type` or for any type nested in it.
fn count_head_words(abi_type: &DynSolType) -> Option<usize> {
    let word_count = match abi_type {
        DynSolType::FixedArray(element_type, length) => count_head_words(element_type)?.checked_mul(*length)?,
        DynSolType::Array(element_type) => {
            count_head_words(element_type)?;
            1
        }
        DynSolType::Tuple(member_types) => member_types.iter().map(count_head_words).sum::<Option<usize>>()?,
        _ => 1,
    };
    (1..=MAX_HEAD_WORDS).contains(&word_count).then_some(word_count)
}

/// Returns the type of `parameter`, or `None` if the type is unknown, empty or too large.
fn resolve_type(parameter: &impl Specifier<DynSolType>) -> Option<DynSolType> {
    parameter.resolve().ok().filter(|abi_type| count_head_words(abi_type).is_some())
}

impl FunctionSignature {
    /// Parses `name(inputs)(outputs)`, or a Solidity function declaration.
    ///
    /// # Errors
    /// Fails if `text` is malformed or too long, or has an invalid type.
    pub fn parse(text: &str) -> Result<Self> {
        let create_error = || create_syntax_error(text, FUNCTION_EXAMPLE);
        let function = Function::parse(&normalize_signature(text)?).map_err(|_| create_error())?;
        let inputs = function.inputs.iter().map(resolve_type).collect::<Option<_>>().ok_or_else(create_error)?;
        let outputs = function.outputs.iter().map(resolve_type).collect::<Option<_>>().ok_or_else(create_error)?;
        Ok(Self { selector: function.selector().0, inputs, outputs })
    }
}

impl EventSignature {
    /// Parses a Solidity event declaration. An unnamed parameter is named by its index: `arg0`, `arg1` and so on.
    ///
    /// # Errors
    /// Fails if `text` is malformed or too long, has an invalid type or a duplicate name, or needs over four topics.
    pub fn parse(text: &str) -> Result<Self> {
        let create_error = || create_syntax_error(text, EVENT_EXAMPLE);
        let event = Event::parse(&normalize_signature(text)?).map_err(|_| create_error())?;
        let mut params: Vec<(String, _, _)> = Vec::new();
        for (index, parameter) in event.inputs.iter().enumerate() {
            let name = if parameter.name.is_empty() { format!("arg{index}") } else { parameter.name.clone() };
            if params.iter().any(|(other_name, ..)| *other_name == name) {
                return Err(SignatureError(format!("the event has two parameters named {name:?}")));
            }
            let abi_type = resolve_type(parameter).ok_or_else(create_error)?;
            params.push((name, abi_type, parameter.indexed));
        }
        let topic0 = (!event.anonymous).then(|| event.selector().to_string());
        let signature = Self { topic0, params };
        let topic_count = signature.count_topics();
        if topic_count > MAX_TOPICS {
            let message = format!("a log has at most four topics, and {} would need {topic_count}", event.name);
            return Err(SignatureError(message));
        }
        Ok(signature)
    }

    /// Returns the number of topics in a log of this event.
    pub fn count_topics(&self) -> usize {
        let indexed_count = self.params.iter().filter(|(.., is_indexed)| *is_indexed).count();
        usize::from(self.topic0.is_some()) + indexed_count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equivalent_signatures_have_the_same_selector() {
        for text in ["balanceOf(address)(uint256)", "function balanceOf(address owner) external view returns (uint);"] {
            let signature = FunctionSignature::parse(text).unwrap();
            assert_eq!(signature.selector, [0x70, 0xa0, 0x82, 0x31]);
            assert_eq!(signature.outputs, [DynSolType::Uint(256)]);
        }
        let event = EventSignature::parse("event Transfer(address indexed from, address indexed, uint value)").unwrap();
        assert_eq!(event.topic0.unwrap(), "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef");
        assert_eq!(event.params[1].0, "arg1");
    }

    #[test]
    fn normalization_removes_only_the_names_of_struct_members() {
        let normalized = normalize_signature("f((uint a, (bool b)[] c, (int d) e) outer,\n address to);").unwrap();
        assert_eq!(normalized, "f((uint,(bool)[],(int)) outer,address to)");
    }

    #[test]
    fn empty_oversized_and_unknown_types_are_rejected() {
        for text in ["f(())", "f(uint256[0])", "f(uint8[4294967296][4294967296])", "f(uint7)", &"f(".repeat(5000)] {
            assert!(FunctionSignature::parse(text).is_err(), "{text}");
        }
    }
}
