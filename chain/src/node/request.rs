//! JSON-RPC requests and their results.

use std::{ops::Range, sync::Arc};

use blockx_common::Result;
use serde::Deserialize;

use super::error::RpcError;

/// One JSON-RPC call.
pub struct Request {
    pub method: &'static str,
    /// The JSON of the `params` array, without the enclosing brackets.
    pub params: String,
}

/// The outcome of one [`Request`].
pub type Response = Result<JsonResult, RpcError>;

/// The unparsed `result` of one call. All results of a batch share one response body.
#[derive(Clone)]
pub struct JsonResult {
    body: Arc<String>,
    range: Range<usize>,
}

impl JsonResult {
    pub(super) fn new(body: Arc<String>, range: Range<usize>) -> Self {
        Self { body, range }
    }

    /// Returns the JSON text of the result.
    pub fn as_str(&self) -> &str {
        &self.body[self.range.clone()]
    }

    /// Deserializes the result. `T` may borrow from the response body.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        Ok(jiter::serde::from_str(self.as_str())?)
    }

    /// Like [`Self::parse`] but slower. `T` may contain `RawValue`s, which can nest as deeply as EVM calls do.
    pub fn parse_with_raw_values<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        Ok(serde_json::from_str(self.as_str())?)
    }
}

/// Returns an error if the caller has been cancelled.
pub type CancellationCheck<'a> = &'a (dyn Fn() -> Result<()> + Sync);

/// The options that apply to all requests of one caller.
#[derive(Clone, Copy)]
pub struct RequestOptions<'a> {
    /// Polled while a request waits. An error aborts the request and is returned to the caller.
    pub check_cancelled: CancellationCheck<'a>,
    /// The maximum number of calls per second, across all processes that share the ledger. Every call in a batch
    /// counts.
    pub rate_limit: Option<u32>,
    /// When the concurrency limit is reached, requests with a lower rank are sent first.
    pub rank: i64,
}

/// Returns `height` as a JSON-RPC block parameter: a quoted hex quantity.
pub fn format_height_param(height: i64) -> String {
    format!("\"{height:#x}\"")
}
