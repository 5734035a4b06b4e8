//! JSON that is passed on without being parsed.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::Result;

/// One valid JSON value, as text. It can be very large, so clones share it. It stays boxed, as unboxing would copy it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct RawJson(Arc<Box<RawValue>>);

impl RawJson {
    /// Serializes `value`.
    pub fn from_value(value: &impl Serialize) -> Result<Self> {
        Ok(Self(serde_json::value::to_raw_value(value)?.into()))
    }

    /// Wraps `text` after validating it.
    ///
    /// # Errors
    /// Fails if `text` is not one JSON value.
    pub fn from_text(text: String) -> Result<Self> {
        Ok(Self(RawValue::from_string(text)?.into()))
    }

    /// Wraps `text` without validating it.
    ///
    /// # Safety
    /// `text` must be one JSON value, with no surrounding whitespace.
    pub unsafe fn from_text_unchecked(text: String) -> Self {
        // SAFETY: by the contract above.
        Self(unsafe { RawValue::from_string_unchecked(text) }.into())
    }

    /// Returns the JSON text.
    pub fn as_str(&self) -> &str {
        self.0.get()
    }
}
