//! The HTTP client of a scheduler.

use std::time::Duration;

use blockx_common::{Error, ErrorKind, Result, api::Transport, bail, secret::Secret};
use blockx_platform::{
    http,
    retry::{Backoff, FailedTry, retry},
};
use ureq::{Agent, Body, RequestBuilder, http::Response};

const RETRY_BACKOFF: Backoff = Backoff::exponential(Duration::from_millis(5), Duration::from_millis(500));

/// Returns whether to retry a request, given how long the scheduler has been unavailable.
pub type RetryPolicy = Box<dyn Fn(Duration) -> bool + Send + Sync>;

/// Sends requests to a scheduler, and retries them during an outage.
///
/// Every RPC has an idempotency key, so a retry has no second effect.
pub struct SchedulerClient {
    pub(super) agent: Agent,
    /// The scheduler's URL, without a trailing slash.
    pub(super) base_url: String,
    authorization_header: String,
    retry_policy: RetryPolicy,
}

impl SchedulerClient {
    /// Creates a client without sending a request.
    ///
    /// # Errors
    /// Returns `Invalid` if `token` is `None`, or if `url` is not HTTP(S) or has a password or a query.
    pub fn new(url: &str, token: Option<&Secret>, retry_policy: RetryPolicy) -> Result<Self> {
        if !is_valid_scheduler_url(url) {
            bail!(
                "BLOCKX_URL must be a scheduler's address, such as http://127.0.0.1:8470; the token goes in BLOCKX_TOKEN"
            );
        }
        let Some(token) = token else { bail!("BLOCKX_URL is set, so BLOCKX_TOKEN must hold that scheduler's token") };
        Ok(Self {
            agent: http::create_agent(),
            base_url: url.trim_end_matches('/').to_owned(),
            authorization_header: format!("Bearer {}", token.expose()),
            retry_policy,
        })
    }

    pub(super) fn add_authorization<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        request.header("authorization", &self.authorization_header)
    }

    /// Calls `send_request`, and again after an `Unavailable` error if the retry policy allows. Returns the body.
    pub(super) fn send_with_retries(
        &self,
        send_request: impl Fn() -> Result<Response<Body>, ureq::Error>,
    ) -> Result<Vec<u8>> {
        let should_retry =
            |failure: &FailedTry| failure.error.kind == ErrorKind::Unavailable && (self.retry_policy)(failure.elapsed);
        retry(RETRY_BACKOFF, should_retry, || match send_request().and_then(http::read_response) {
            Ok((..300, body)) => Ok(body),
            Ok((status, body)) => Err(parse_error_response(&self.base_url, status, &body)),
            Err(error) => bail!(Unavailable, "cannot reach the scheduler at {}: {error}", self.base_url),
        })
    }
}

impl Transport for SchedulerClient {
    fn call(&self, method: &str, arguments: &str) -> Result<String> {
        let url = format!("{}/rpc/{method}", self.base_url);
        let timeout = get_response_timeout(method, arguments.len());
        let request_id = blockx_common::generate_ordered_id();
        let body = self.send_with_retries(|| {
            let request = self.agent.post(&url).config().timeout_recv_response(Some(timeout)).build();
            self.add_authorization(request).header(http::IDEMPOTENCY_KEY_HEADER, &request_id).send(arguments)
        })?;
        Ok(String::from_utf8(body)?)
    }
}

fn is_valid_scheduler_url(url: &str) -> bool {
    url::Url::parse(url)
        .is_ok_and(|url| ["http", "https"].contains(&url.scheme()) && url.password().is_none() && url.query().is_none())
}

/// Returns the scheduler's own error if `body` is one. Any other body comes from a proxy or another kind of server.
fn parse_error_response(base_url: &str, status: u16, body: &[u8]) -> Error {
    match (serde_json::from_slice::<Error>(body), status) {
        (Ok(error), _) => Error::new(error.kind, error.message),
        (Err(_), 408 | 429 | 500..) => {
            Error::new(ErrorKind::Unavailable, format!("the scheduler at {base_url} returned HTTP {status}"))
        }
        (Err(_), _) => Error::invalid(format!("{base_url} returned HTTP {status}; is it a BlockX scheduler?")),
    }
}

fn get_response_timeout(method: &str, argument_bytes: usize) -> Duration {
    let seconds = match method {
        // A lost response must time out before the lease or the worker registration that the call renews.
        "renew_leases" | "register_worker" | "deregister_worker" => 2,
        "back_up_ledger" | "collect_garbage" | "get_file_usage" => 1800,
        _ => 45 + argument_bytes as u64 / 100_000,
    };
    Duration::from_secs(seconds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scheduler_url_is_http_without_password_or_query() {
        assert!(is_valid_scheduler_url("http://127.0.0.1:8470"));
        assert!(is_valid_scheduler_url("https://scheduler.example/blockx/"));
        for url in ["127.0.0.1:8470", "ftp://host", "http://user:password@host", "http://host/?token=1"] {
            assert!(!is_valid_scheduler_url(url), "{url}");
        }
    }

    #[test]
    fn error_kind_comes_from_the_body_or_else_the_status() {
        let get_kind = |status, body: &str| parse_error_response("http://host", status, body.as_bytes()).kind;
        assert_eq!(get_kind(500, r#"{"kind": "internal", "message": "panic"}"#), ErrorKind::Internal);
        assert_eq!(get_kind(502, "Bad Gateway"), ErrorKind::Unavailable);
        assert_eq!(get_kind(429, ""), ErrorKind::Unavailable);
        assert_eq!(get_kind(404, "<html>"), ErrorKind::Invalid);
    }
}
