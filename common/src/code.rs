//! A function's code, and references to functions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Result, bail, truncate_text};

/// The maximum total size of a function's source text.
pub const MAX_CODE_BYTES: usize = 16 << 20;

/// The operations on source text that only CPython performs exactly.
pub struct PythonParser {
    /// Removes comments and formatting. The result is the same on every Python version.
    pub normalize_source: fn(&str) -> Result<String>,
    /// Applies the running Python's `ast.unparse`, from which ledger format 2 derived its fingerprints.
    pub unparse_source: fn(&str) -> Result<String>,
    /// Lists the absolute names of the imported modules.
    pub list_imports: fn(&str) -> Result<Vec<String>>,
}

/// Set by the wheel's native module. Without it, source text is fingerprinted verbatim.
pub static PARSER: std::sync::OnceLock<PythonParser> = std::sync::OnceLock::new();

/// Python source with the entry point `_`: one text, or the parts captured from a callable.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Code {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub source_code: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<CodePart>,
}

/// Statements that run in the namespace `module`. `file` and `line` are used only in tracebacks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Part")]
pub struct CodePart {
    pub module: String,
    pub source: String,
    #[serde(default)]
    pub file: Option<String>,
    #[serde(default)]
    pub line: u32,
}

impl Code {
    /// Whether there is neither source text nor a part.
    pub fn is_empty(&self) -> bool {
        self.source_code.is_empty() && self.parts.is_empty()
    }

    /// Checks the structure and the size of the code.
    ///
    /// # Errors
    /// Returns `Invalid` unless exactly one of `source_code` and `parts` is set, within [`MAX_CODE_BYTES`].
    pub fn validate(&self) -> Result<()> {
        if self.source_code.is_empty() == self.parts.is_empty() {
            bail!("a function's code needs either sourceCode or parts");
        }
        let byte_count: usize = self.iter_sources().map(|(_, source)| source.len()).sum();
        if byte_count > MAX_CODE_BYTES {
            bail!("a function's code and constants hold at most {} MiB", MAX_CODE_BYTES >> 20);
        }
        Ok(())
    }

    /// Returns the SHA-256 of the source text, or of the module names and sources of the parts.
    pub fn compute_digest(&self) -> String {
        if self.parts.is_empty() {
            return hash_sha256(self.source_code.as_bytes());
        }
        let parts: Vec<_> = self.parts.iter().map(|part| (&part.module, &part.source)).collect();
        hash_sha256(serde_json::json!(parts).to_string().as_bytes())
    }

    /// Returns a hash of the code that is independent of comments, formatting and the Python version.
    pub fn compute_fingerprint(&self) -> String {
        self.hash_sources(PARSER.get().map(|parser| parser.normalize_source))
    }

    /// Returns the fingerprint that ledger format 2 stored for this code under the running Python.
    pub fn get_format_2_fingerprint(&self) -> String {
        self.hash_sources(PARSER.get().map(|parser| parser.unparse_source))
    }

    /// Returns the names of the modules that the code imports. A part that does not parse contributes none.
    pub fn list_imports(&self) -> Vec<String> {
        let Some(parser) = PARSER.get() else { return Vec::new() };
        self.iter_sources().flat_map(|(_, source)| (parser.list_imports)(source).unwrap_or_default()).collect()
    }

    /// Checks that `source_code` parses.
    pub fn check_syntax(&self) -> Result<()> {
        if let Some(parser) = PARSER.get() {
            (parser.normalize_source)(&self.source_code)?;
        }
        Ok(())
    }

    /// Yields the module name and source of each part, then `source_code` with an empty module name.
    fn iter_sources(&self) -> impl Iterator<Item = (&str, &str)> {
        self.parts.iter().map(|part| (&*part.module, &*part.source)).chain([("", &*self.source_code)])
    }

    fn hash_sources(&self, normalize: Option<fn(&str) -> Result<String>>) -> String {
        let normalize = |source: &str| normalize.and_then(|normalize| normalize(source).ok());
        let sources = self.iter_sources().map(|(module, source)| (module, normalize(source).unwrap_or(source.into())));
        hash_sha256(serde_json::json!(sources.collect::<Vec<_>>()).to_string().as_bytes())
    }
}

/// Returns the SHA-256 of `bytes` as lower-case hex.
pub fn hash_sha256(bytes: &[u8]) -> String {
    faster_hex::hex_string(&Sha256::digest(bytes))
}

/// Returns the id under which an unsaved function with this code `digest` is reported.
pub fn format_inline_function_id(digest: &str) -> String {
    format!("inline-{}", &digest[..8])
}

/// Checks that `id` is valid for a saved function.
///
/// # Errors
/// Returns `Invalid`, with the naming rule.
pub fn check_function_id(id: &str) -> Result<()> {
    let has_valid_characters = id.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:".contains(c));
    if id.is_empty() || id.len() > 128 || !has_valid_characters || id.starts_with("inline-") {
        bail!(
            "function id {:?} must be up to 128 letters, digits and _-./: and not start with \"inline-\"",
            truncate_text(id, 140)
        );
    }
    Ok(())
}

/// A task's reference to a function: the id of a saved function, or inline code.
pub enum FunctionRef<'a> {
    Saved(&'a str),
    Inline(&'a Code),
}

impl<'a> FunctionRef<'a> {
    /// Creates a reference from exactly one of `id` and `code`. An empty value counts as absent.
    ///
    /// # Errors
    /// Returns `Invalid` if both or neither are given, or if `code` is invalid.
    pub fn new(id: Option<&'a str>, code: Option<&'a Code>) -> Result<Self> {
        match (id.filter(|id| !id.is_empty()), code.filter(|code| !code.is_empty())) {
            (Some(id), None) => Ok(Self::Saved(id)),
            (None, Some(code)) => {
                code.validate()?;
                Ok(Self::Inline(code))
            }
            (Some(_), Some(_)) => bail!("give a function id or code, not both"),
            (None, None) => bail!("give a function id or code"),
        }
    }
}
