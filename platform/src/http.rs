//! The HTTP client configuration for schedulers, object stores and nodes.

use std::{io::Read, time::Duration};

use ureq::{
    Agent, Body,
    http::Response,
    tls::{RootCerts, TlsConfig},
};

const MAX_BODY_BYTES: u64 = 1 << 30;
const MAX_IDLE_CONNECTIONS: usize = 256;

/// Creates a client that trusts the system's certificates, follows no redirect, and treats no status as an error.
pub fn create_agent() -> Agent {
    let seconds = |seconds| Some(Duration::from_secs(seconds));
    Agent::config_builder()
        .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
        .http_status_as_error(false)
        .max_redirects(0)
        .max_idle_connections(MAX_IDLE_CONNECTIONS)
        .max_idle_connections_per_host(MAX_IDLE_CONNECTIONS)
        .user_agent(concat!("blockx/", env!("CARGO_PKG_VERSION")))
        .timeout_connect(seconds(5))
        .timeout_send_request(seconds(30))
        .timeout_send_body(seconds(1800))
        .timeout_recv_response(seconds(600))
        .timeout_recv_body(seconds(300))
        .build()
        .into()
}

/// Returns the status code and the body of `response`.
///
/// # Errors
/// Fails if the transfer fails or the body exceeds 1 GiB.
pub fn read_response(response: Response<Body>) -> Result<(u16, Vec<u8>), ureq::Error> {
    let status = response.status().as_u16();
    let body = response.into_body();
    let capacity = body.content_length().unwrap_or(0).min(MAX_BODY_BYTES / 16);
    let mut bytes = Vec::with_capacity(capacity as usize);
    body.into_with_config().limit(MAX_BODY_BYTES).reader().read_to_end(&mut bytes)?;
    Ok((status, bytes))
}

/// The request header whose value is the same in every retry of one request.
pub const IDEMPOTENCY_KEY_HEADER: &str = "idempotency-key";
