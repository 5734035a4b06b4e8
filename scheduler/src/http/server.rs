//! Builds the router, checks the token and accepts connections.

use std::{net::TcpListener, sync::Arc};

use axum::{
    Router,
    extract::{DefaultBodyLimit, Request, State},
    http::{StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
    serve::ListenerExt,
};
use blockx_common::{Error, ErrorKind, Result, task::MAX_TASK_BYTES};
use blockx_platform::background;
use subtle::ConstantTimeEq;
use tokio::task::JoinHandle;

use super::{
    api, console, files,
    handler::{ApiError, ServiceState, run_blocking},
    rpc,
};
use crate::{SchedulerService, metrics::render_metrics};

/// Fits the largest task or result, and the rest of the request.
const MAX_BODY_BYTES: usize = MAX_TASK_BYTES + (32 << 20);

/// Serves `service` on `listener` in the background, until the returned handle is aborted.
pub fn start_server(service: Arc<SchedulerService>, listener: TcpListener) -> Result<JoinHandle<()>> {
    let router = build_router(service);
    let runtime = background::get_async_runtime()?;
    let _runtime_guard = runtime.enter();
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?.tap_io(|socket| {
        // A failure only adds latency.
        socket.set_nodelay(true).ok();
    });
    Ok(runtime.spawn(async {
        if let Err(error) = axum::serve(listener, router).await {
            tracing::error!(%error, "the server failed");
        }
    }))
}

fn build_router(service: Arc<SchedulerService>) -> Router {
    Router::new()
        .route("/rpc/{method}", post(rpc::handle_call))
        .route("/files/{*key}", get(files::handle_download).put(files::handle_upload))
        .route("/", get(async || console::render_page(StatusCode::OK)))
        .merge(api::build_router())
        .method_not_allowed_fallback(async || {
            (StatusCode::METHOD_NOT_ALLOWED, ApiError(Error::invalid("this path does not support that HTTP method")))
        })
        .fallback(async || ApiError(Error::new(ErrorKind::NotFound, "there is no endpoint at this path")))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        // A layer applies only to the routes above it.
        .layer(middleware::from_fn_with_state(service.clone(), require_token))
        .route("/healthz", get(async || "ok\n"))
        .route("/metrics", get(handle_metrics))
        .with_state(service)
}

/// Responds with 401 unless the request has the scheduler's bearer token.
async fn require_token(State(service): ServiceState, request: Request, next: Next) -> Response {
    let authorization = request.headers().get(header::AUTHORIZATION);
    let request_token = authorization.and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    if request_token.is_some_and(|token| token.ct_eq(service.token.expose().as_bytes()).into()) {
        return next.run(request).await;
    }
    if request.uri().path() == "/" {
        return console::render_page(StatusCode::UNAUTHORIZED);
    }
    let error = ApiError(Error::invalid("the scheduler's token is missing or wrong; set BLOCKX_TOKEN"));
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], error).into_response()
}

async fn handle_metrics(State(service): ServiceState) -> Result<Response, ApiError> {
    let text = run_blocking(move || render_metrics(&service)).await?;
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response())
}
