//! Sends one batch of JSON-RPC calls as an HTTP request, and matches the responses to the calls.

use std::{
    fmt::Write,
    sync::Arc,
    time::{Duration, SystemTime},
};

use blockx_common::{Result, bail, secret::Secret};
use blockx_platform::http;

use super::{
    batch_response::{self, ResponseRanges},
    error::{RpcError, RpcErrorKind},
    request::{JsonResult, Request, Response},
};

const RESPONSE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// The HTTP connection pool of one node.
pub struct HttpTransport {
    chain: String,
    url: Secret,
    agent: ureq::Agent,
}

impl HttpTransport {
    pub fn new(chain: String, url: Secret) -> Self {
        Self { chain, url, agent: http::create_agent() }
    }

    /// Sends `requests` in one HTTP request, and returns a response for each. A network error becomes the response of
    /// every call. `on_retry_after` receives the value of a `Retry-After` header before the body is read.
    ///
    /// # Errors
    /// Returns `Invalid` if the node denies access.
    pub fn post_batch<'a>(
        &self,
        requests: impl ExactSizeIterator<Item = &'a Request>,
        on_retry_after: impl FnOnce(Duration),
    ) -> Result<Vec<Response>> {
        let call_count = requests.len();
        let request_body = encode_requests(requests)?;
        let http_request = self.agent.post(self.url.expose()).config().timeout_global(Some(RESPONSE_TIMEOUT)).build();
        let http_response = http_request.content_type("application/json").send(request_body);
        if let Ok(http_response) = &http_response
            && let Some(delay) = parse_retry_after(http_response.headers())
        {
            on_retry_after(delay);
        }
        match http_response.and_then(http::read_response) {
            Ok((status, body)) => {
                decode_responses(&self.chain, status, String::from_utf8(body).unwrap_or_default(), call_count)
            }
            Err(error) => Ok(vec![Err(RpcError::new(RpcErrorKind::Unreachable, error)); call_count]),
        }
    }
}

/// Returns the HTTP body for `requests`. The id of a call is its index. A single call is not wrapped in an array,
/// because some providers reject all batches.
fn encode_requests<'a>(requests: impl ExactSizeIterator<Item = &'a Request>) -> Result<String> {
    let is_batch = requests.len() != 1;
    let mut body = String::with_capacity(256 * requests.len());
    if is_batch {
        body.push('[');
    }
    for (id, Request { method, params }) in requests.enumerate() {
        if id > 0 {
            body.push(',');
        }
        write!(body, r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":[{params}]}}"#)?;
    }
    if is_batch {
        body.push(']');
    }
    Ok(body)
}

/// Returns the response to each of `call_count` calls from an HTTP response with `status` and `body`.
fn decode_responses(chain: &str, status: u16, body: String, call_count: usize) -> Result<Vec<Response>> {
    use RpcErrorKind::{RateLimited, TooLarge, Unsupported};

    let body = Arc::new(body);
    let has_denied_status = matches!(status, 401 | 403);
    // A single object in response to a batch applies to the whole batch, whatever its id is.
    let has_call_ids = call_count == 1 || body.trim_start().starts_with('[');
    let response_ranges = batch_response::split_responses(&body);
    let mut responses: Vec<Option<Response>> = vec![None; call_count];
    for ResponseRanges { id, result, error } in response_ranges.iter().flatten() {
        let response = match (error, result) {
            (Some(error), _) => Err(RpcError::parse(&body[error.clone()], status)),
            (None, Some(result)) => Ok(JsonResult::new(body.clone(), result.clone())),
            (None, None) => continue,
        };
        let call_index = id.clone().and_then(|range| body[range].trim_matches('"').parse::<usize>().ok());
        if let Some(call_index) = call_index.filter(|&index| has_call_ids && index < call_count) {
            responses[call_index] = Some(response);
        } else if let Err(error) = response
            && (!has_denied_status || matches!(error.kind, RateLimited | TooLarge | Unsupported))
        {
            return Ok(vec![Err(error.into_batch_error(call_count)); call_count]);
        }
    }
    // Some providers also use these statuses for rate limits and for methods outside the account's plan.
    let proves_access =
        |response: &Response| matches!(response, Ok(_) | Err(RpcError { kind: Unsupported | RateLimited, .. }));
    if has_denied_status && !responses.iter().flatten().any(proves_access) {
        bail!("the {chain} node refused access (HTTP {status}); check its URL and key");
    }
    let create_missing_response = || Err(RpcError::from_http_status(status, &body, response_ranges.is_some()));
    Ok(responses.into_iter().map(|response| response.unwrap_or_else(create_missing_response)).collect())
}

/// Parses the `Retry-After` header, which is a number of seconds or an HTTP date.
fn parse_retry_after(headers: &ureq::http::HeaderMap) -> Option<Duration> {
    let value = headers.get("retry-after")?.to_str().ok()?.trim();
    let delay = match value.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok()?,
        Err(_) => httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok()?,
    };
    Some(delay.min(MAX_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the result text or the error kind of each call.
    fn decode_outcomes(status: u16, body: &str, call_count: usize) -> Vec<Result<String, RpcErrorKind>> {
        let responses = decode_responses("dev", status, body.into(), call_count).unwrap();
        let to_outcome = |response: Response| match response {
            Ok(result) => Ok(result.as_str().to_owned()),
            Err(error) => Err(error.kind),
        };
        responses.into_iter().map(to_outcome).collect()
    }

    #[test]
    fn single_call_is_not_wrapped_in_an_array() {
        let request = Request { method: "m", params: "1".into() };
        let call = |id: usize| format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"m","params":[1]}}"#);
        assert_eq!(encode_requests([&request].into_iter()).unwrap(), call(0));
        assert_eq!(encode_requests([&request, &request].into_iter()).unwrap(), format!("[{},{}]", call(0), call(1)));
    }

    #[test]
    fn responses_are_matched_to_calls_by_id() {
        let outcomes = decode_outcomes(200, r#"[{"id":"2","result":null},{"id":0,"result":7}]"#, 3);
        assert_eq!(outcomes, [Ok("7".to_owned()), Err(RpcErrorKind::BatchRejected), Ok("null".to_owned())]);
    }

    #[test]
    fn single_error_object_applies_to_the_whole_batch() {
        let outcomes = decode_outcomes(403, r#"{"id":0,"error":{"message":"rate limit"}}"#, 2);
        assert_eq!(outcomes, [Err(RpcErrorKind::RateLimited), Err(RpcErrorKind::RateLimited)]);
    }

    #[test]
    fn denied_access_fails_the_request() {
        assert!(decode_responses("dev", 401, r#"{"error":{"message":"bad key"}}"#.into(), 2).is_err());
    }
}
