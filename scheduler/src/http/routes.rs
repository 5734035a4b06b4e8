//! Declares each endpoint once, for both the router and the OpenAPI document.

use std::sync::Arc;

use axum::{
    Router,
    body::Bytes,
    extract::{
        Path, RawQuery, State,
        rejection::{BytesRejection, PathRejection},
    },
    http::{HeaderMap, Method, Uri},
    response::IntoResponse,
    routing::{MethodFilter, get, on},
};
use blockx_common::{Error, Result, bail, code::hash_sha256, error::parse_json};
use blockx_coordinator::with_request_id;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

use super::{
    big_integers::{decode_request, encode_response},
    handler::{ApiError, ServiceState, build_json_response, get_idempotency_key, run_blocking},
    openapi::OpenApiBuilder,
};
use crate::SchedulerService;

/// The query or body type of an endpoint that takes none.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Empty {}

/// Implements an endpoint. It may block. The `String` is the path's parameter, or empty if the path has none.
pub type Handler<Query, Body, Output> = fn(&SchedulerService, String, Query, Body) -> Result<Output>;

type PathParameter = Result<Option<Path<String>>, PathRejection>;

/// A router under construction, and its OpenAPI document.
pub struct Routes {
    router: Router<Arc<SchedulerService>>,
    openapi: OpenApiBuilder,
}

impl Routes {
    pub fn new() -> Self {
        Self { router: Router::new(), openapi: OpenApiBuilder::new() }
    }

    /// Routes `method` and `path` to `handler`, and documents the endpoint with `summary` and the handler's types.
    pub fn add<Query, Body, Output>(
        &mut self,
        method: Method,
        path: &str,
        summary: &str,
        handler: Handler<Query, Body, Output>,
    ) where
        Query: DeserializeOwned + JsonSchema + 'static,
        Body: DeserializeOwned + JsonSchema + 'static,
        Output: Serialize + JsonSchema + 'static,
    {
        let has_body = Body::schema_name() != Empty::schema_name();
        self.openapi.add_operation::<Query, Body, Output>(&method, path, summary, has_body);
        let handle_request = async move |State(service): ServiceState,
                                         path_parameter: PathParameter,
                                         RawQuery(query): RawQuery,
                                         uri: Uri,
                                         headers: HeaderMap,
                                         body: Result<Bytes, BytesRejection>| {
            let body = match body {
                Ok(body) => body,
                Err(rejection) => {
                    return (rejection.status(), ApiError(Error::invalid(rejection.body_text()))).into_response();
                }
            };
            let request_id = get_idempotency_key(&headers).map(|key| compute_request_id(key, uri.path(), &body));
            let call_handler = move || {
                let path_parameter = parse_path_parameter(path_parameter)?;
                let query = parse_query(&query.unwrap_or_default())?;
                let body = parse_body(has_body.then_some(&body[..]))?;
                encode_response(&handler(&service, path_parameter, query, body)?)
            };
            let result = run_blocking(move || with_request_id(request_id, call_handler)).await;
            result.map(build_json_response).into_response()
        };
        let method_filter = MethodFilter::try_from(method).unwrap_or(MethodFilter::GET);
        self.router = std::mem::take(&mut self.router).route(path, on(method_filter, handle_request));
    }

    /// Returns the router, which also serves `/openapi.json` with `description` as the introduction.
    pub fn into_router(self, description: &str) -> Router<Arc<SchedulerService>> {
        let document = self.openapi.build(description).to_string();
        self.router.route("/openapi.json", get(async move || build_json_response(document.clone())))
    }
}

/// Returns the id by which the ledger deduplicates a request. The same key with another path or body gives another id.
fn compute_request_id(idempotency_key: &str, path: &str, body: &[u8]) -> String {
    hash_sha256(json!([idempotency_key, path, hash_sha256(body)]).to_string().as_bytes())
}

fn parse_path_parameter(parameter: PathParameter) -> Result<String> {
    match parameter {
        Ok(Some(Path(value))) => Ok(value),
        Ok(None) => Ok(String::new()),
        Err(rejection) => Err(Error::invalid(rejection.body_text())),
    }
}

fn parse_query<Query: DeserializeOwned>(query: &str) -> Result<Query> {
    serde_urlencoded::from_str(query).map_err(|error| Error::invalid(format!("the query: {error}")))
}

/// Parses a JSON object. `body` is `None` for an endpoint that takes no body.
fn parse_body<Body: DeserializeOwned>(body: Option<&[u8]>) -> Result<Body> {
    let body_json = match body {
        Some(body) => decode_request(body)?,
        None => "{}".to_owned(),
    };
    if !body_json.trim_start().starts_with('{') {
        bail!("the body must be a JSON object");
    }
    parse_json("the body", &body_json)
}
