//! A scalar field of a JSON-RPC result, borrowed from the response body where possible.

use std::{borrow::Cow, fmt};

use blockx_columnar::scalar::ScalarRef;
use blockx_common::{Error, Result, truncate_text};
use blockx_evm::hex;
use serde::{Deserialize, Deserializer, de};

/// The text of a JSON string. A JSON number or boolean, which some nodes send in place of a quantity, is converted to
/// hex. A null or missing field is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Field<'a>(pub Cow<'a, str>);

struct FieldVisitor;

impl<'de> de::Visitor<'de> for FieldVisitor {
    type Value = Cow<'de, str>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a string or a quantity")
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(text.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(text.to_owned().into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
        Ok(format!("{number:#x}").into())
    }

    // jiter reports every integer that fits in 64 bits as signed.
    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Self::Value, E> {
        let Ok(unsigned) = u64::try_from(number) else {
            return Err(E::invalid_value(de::Unexpected::Signed(number), &self));
        };
        self.visit_u64(unsigned)
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<Self::Value, E> {
        self.visit_u64(flag.into())
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok("".into())
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Field<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(FieldVisitor).map(Self)
    }
}

impl Field<'_> {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether the field is null, missing or an empty string.
    pub fn is_absent(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns `fallback` if this field is absent.
    pub fn or<'s>(&'s self, fallback: &'s Self) -> &'s Self {
        if self.is_absent() { fallback } else { self }
    }

    pub fn eq_ignore_case(&self, other: &str) -> bool {
        // The exact comparison is faster, and usually succeeds.
        self.0 == other || self.0.eq_ignore_ascii_case(other)
    }

    /// Whether the field is present and has a value other than `expected`.
    pub fn conflicts_with(&self, expected: &str) -> bool {
        !self.is_absent() && !self.eq_ignore_case(expected)
    }

    /// Returns the text, or null if the field is absent.
    pub fn to_text_or_null(&self) -> ScalarRef<'_> {
        if self.is_absent() { ScalarRef::Null } else { ScalarRef::Text(&self.0) }
    }

    /// Returns the hex text of a byte string, which is `0x` if the field is absent.
    pub fn to_hex_or_empty(&self) -> ScalarRef<'_> {
        ScalarRef::Text(if self.is_absent() { "0x" } else { &self.0 })
    }

    /// Parses a required quantity of up to 63 bits.
    pub fn parse_i64(&self) -> Result<i64> {
        hex::parse_i64(&self.0).ok_or_else(|| self.create_quantity_error())
    }

    /// Parses an optional quantity of up to 256 bits. `digit_buffer` receives the decimal text of one over 63 bits.
    pub fn parse_u256_or_null<'d>(&self, digit_buffer: &'d mut String) -> Result<ScalarRef<'d>> {
        if self.is_absent() {
            return Ok(ScalarRef::Null);
        }
        if let Some(number) = hex::parse_i64(&self.0) {
            return Ok(ScalarRef::Int(number));
        }
        let number = hex::parse_u256(&self.0).ok_or_else(|| self.create_quantity_error())?;
        *digit_buffer = number.to_string();
        Ok(ScalarRef::Big(digit_buffer))
    }

    /// Parses an optional quantity for a 64-bit column. Returns null for a value over 63 bits.
    pub fn parse_i64_or_null(&self) -> Result<ScalarRef<'static>> {
        // Some chains store a key in the upper bits of a nonce, or use `u64::MAX` as a gas limit.
        Ok(match self.parse_u256_or_null(&mut String::new())? {
            ScalarRef::Int(number) => ScalarRef::Int(number),
            _ => ScalarRef::Null,
        })
    }

    fn create_quantity_error(&self) -> Error {
        Error::fault(format!("{:?} is not a hex quantity", truncate_text(&self.0, 80)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_field(json: &str) -> Field<'_> {
        jiter::serde::from_str(json).unwrap()
    }

    #[test]
    fn numbers_and_booleans_are_converted_to_hex() {
        assert_eq!(parse_field("255").as_str(), "0xff");
        assert_eq!(parse_field("true").as_str(), "0x1");
        assert!(parse_field("null").is_absent());
    }

    #[test]
    fn quantity_over_63_bits_is_big_or_null() {
        let field = Field("0xffffffffffffffff".into());
        assert!(field.parse_i64().is_err());
        assert!(field.parse_i64_or_null().unwrap() == ScalarRef::Null);
        assert!(field.parse_u256_or_null(&mut String::new()).unwrap() == ScalarRef::Big("18446744073709551615"));
    }

    #[test]
    fn absent_field_conflicts_with_nothing() {
        assert!(!Field::default().conflicts_with("0xab"));
        assert!(!Field("0xAB".into()).conflicts_with("0xab"));
        assert!(Field("0xac".into()).conflicts_with("0xab"));
    }
}
