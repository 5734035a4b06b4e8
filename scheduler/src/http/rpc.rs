//! `/rpc/{method}`: the internal API of drivers and workers, which must have the scheduler's version of BlockX.

use axum::{
    extract::{Path, State},
    http::HeaderMap,
    response::Response,
};
use blockx_common::{
    Result,
    api::{call_fleet, call_jobs, call_ledger},
    bail, truncate_text,
};
use blockx_coordinator::with_request_id;

use super::handler::{ApiError, ServiceState, build_json_response, get_idempotency_key};
use crate::SchedulerService;

/// Calls the API method named `method` with the request body as its JSON arguments.
pub async fn handle_call(
    State(service): ServiceState,
    Path(method): Path<String>,
    headers: HeaderMap,
    arguments: String,
) -> Result<Response, ApiError> {
    let request_id = get_idempotency_key(&headers).map(|key| format!("{} {method}", truncate_text(key, 64)));
    let call = move || call_method(&service, &method, &arguments);
    // Unlike `spawn_blocking`, this stays on the current thread, which saves two thread switches on each call.
    let result_json = tokio::task::block_in_place(|| with_request_id(request_id, call))?;
    Ok(build_json_response(result_json))
}

fn call_method(service: &SchedulerService, method: &str, arguments: &str) -> Result<String> {
    call_ledger(&*service.coordinator, method, arguments)
        .or_else(|| call_jobs(&service.scheduler, method, arguments))
        .or_else(|| call_fleet(service, method, arguments))
        .unwrap_or_else(|| bail!("this scheduler has no method {:?}", truncate_text(method, 80)))
}
