//! Endpoints that save functions and call them synchronously.

use std::time::{Duration, Instant};

use axum::http::Method;
use blockx_columnar::plan;
use blockx_common::{
    Result,
    api::Ledger,
    bail,
    code::Code,
    generate_random_id,
    ids::TaskId,
    outcome::{Failure, FailureCode, Outcome},
    task::{BLOCK_BUILDER, CALL_LIST_BUILDER, Plugin, RETURN_VALUE_WRITER, SYNC_CALL_ID_PREFIX, Task},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    SchedulerService,
    http::routes::{Empty, Routes},
};

/// Added to the request's timeout, because the task's own timeout does not count its time in the queue.
const QUEUE_TIME_ALLOWANCE: Duration = Duration::from_secs(1);
const PROGRESS_WAIT_MS: u64 = 250;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(rename = "Call")]
struct CallRequest {
    /// The id of a saved function. Exactly one of `functionId` and `code` is required.
    #[serde(default)]
    function_id: Option<String>,
    #[serde(default)]
    code: Option<Code>,
    /// With `row`, the argument `"${<table>}"` is replaced by the row, and an empty list passes only the row.
    #[serde(default)]
    args: Vec<Value>,
    /// A stored row to pass to the function. The call runs at that row's block.
    #[serde(default)]
    row: Option<RowReference>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Row")]
struct RowReference {
    table: String,
    block: i64,
    id: String,
    /// The Solidity event signature with which to decode the row.
    #[serde(default)]
    event: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Arguments")]
struct CallArguments {
    #[serde(default)]
    args: Vec<Value>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Called")]
struct CallResponse {
    /// The function's return value. Null if the call failed.
    result: Value,
    /// The text that the function printed.
    output: String,
    failure: Option<Failure>,
}

pub fn register_routes(routes: &mut Routes) {
    routes.add(
        Method::GET,
        "/v1/functions",
        "List the current version of each saved function.",
        |service, _, _: Empty, _: Empty| service.coordinator.list_functions(),
    );
    routes.add(Method::GET, "/v1/functions/{id}", "Get a saved function.", |service, id, _: Empty, _: Empty| {
        service.coordinator.get_function(id, None)
    });
    routes.add(
        Method::PUT,
        "/v1/functions/{id}",
        "Save a version of a function.",
        |service, id, _: Empty, code: Code| service.coordinator.save_function(id, code),
    );
    routes.add(
        Method::POST,
        "/v1/functions/{id}/call",
        "Call a saved function. The call cannot write to tables.",
        |service, id, _: Empty, CallArguments { args }| {
            call_function(service, CallRequest { function_id: Some(id), code: None, args, row: None })
        },
    );
    routes.add(
        Method::POST,
        "/v1/calls",
        "Call inline code or a saved function with arguments or a stored row.",
        |service, _, _: Empty, request: CallRequest| call_function(service, request),
    );
}

/// Runs the call as a task, and blocks until the task finishes or times out.
fn call_function(service: &SchedulerService, request: CallRequest) -> Result<CallResponse> {
    if request.function_id.is_some() == request.code.is_some() {
        bail!("give either functionId or code");
    }
    if let Some(function_id) = &request.function_id {
        // An unknown function is a 404 response, not a failed task.
        service.coordinator.get_function(function_id.clone(), None)?;
    }
    let task = build_call_task(&request, service.sync_call_timeout)?;
    let outcome = run_task(service, task)?;
    let mut return_values: Vec<Value> = match &outcome.result {
        Some(result) => serde_json::from_str(result.as_str())?,
        None => Vec::new(),
    };
    if let Some(row) = &request.row
        && return_values.is_empty()
        && outcome.failure.is_none()
    {
        bail!(NotFound, "{} has no such row {:?} at block {}", row.table, row.id, row.block);
    }
    let result = return_values.pop().unwrap_or_default();
    Ok(CallResponse { result, output: outcome.output, failure: outcome.failure })
}

/// Returns a task that makes one call and returns its value without writing.
fn build_call_task(request: &CallRequest, timeout: Duration) -> Result<Task> {
    let CallRequest { function_id, code, args, row } = request;
    let function_call_config = match row {
        None => Plugin::new(CALL_LIST_BUILDER, &json!({"function": function_id, "code": code, "callList": [args]}))?,
        Some(row) => {
            let trigger = json!({
                "table": row.table,
                "functionId": function_id,
                "code": code,
                "params": args,
                "operator": plan::create_equality_filter("id", &row.id),
                "event": row.event,
            });
            Plugin::new(BLOCK_BUILDER, &json!({"block": {"height": row.block}, "triggerSources": [trigger]}))?
        }
    };
    let timeout_ms = Some(timeout.as_millis() as u64);
    Ok(Task {
        id: TaskId(format!("{SYNC_CALL_ID_PREFIX}{}", generate_random_id())),
        function_call_config,
        result_handler: Some(Plugin { r#type: RETURN_VALUE_WRITER.into(), config: None }),
        task_timeout_ms: timeout_ms,
        call_timeout_ms: timeout_ms,
    })
}

/// Submits `task` and waits for its outcome. After the synchronous call timeout, cancels it and returns a failure.
fn run_task(service: &SchedulerService, task: Task) -> Result<Outcome> {
    let timeout = service.sync_call_timeout;
    let start_time = Instant::now();
    let job_id = service.scheduler.submit_task(task)?.id;
    loop {
        let mut progress = service.coordinator.get_job_progress(job_id.clone(), 0, PROGRESS_WAIT_MS)?;
        if let Some(finished_task) = progress.finished.pop() {
            return Ok(finished_task.outcome);
        }
        if start_time.elapsed() >= timeout + QUEUE_TIME_ALLOWANCE {
            service.coordinator.cancel_job(job_id)?;
            let reason = progress.delay.as_deref().unwrap_or("no worker finished it in time");
            let message = format!("the call exceeded its timeout of {timeout:?}: {reason}");
            return Ok(Failure::new(FailureCode::TimedOut, message).into());
        }
    }
}
