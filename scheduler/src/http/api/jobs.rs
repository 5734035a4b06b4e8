//! Endpoints for tasks, backfills, live pipelines, workers and failures.

use axum::http::Method;
use blockx_common::{
    api::{Jobs, Ledger},
    bail,
    ids::{JobId, PipelineId, TaskId},
    task::{Backfill, Task},
    truncate_text,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::http::routes::{Empty, Routes};

const DEFAULT_JOB_LIMIT: u16 = 50;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ProgressQuery {
    /// The number of finished tasks to skip.
    #[serde(default)]
    after: u32,
    /// How long to wait for another task to finish, up to 30 seconds.
    #[serde(default)]
    wait_ms: u32,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct JobsQuery {
    /// The maximum number of jobs. The default is 50.
    limit: Option<u16>,
}

pub fn register_routes(routes: &mut Routes) {
    routes.add(
        Method::POST,
        "/v1/tasks",
        "Submit a task. Repeating an id has no effect.",
        |service, _, _: Empty, task: Task| service.scheduler.submit_task(task),
    );
    routes.add(
        Method::GET,
        "/v1/tasks/{id}",
        "Get the submitted form of a failed task or of a backfill's task.",
        |service, id, _: Empty, _: Empty| service.coordinator.get_submitted_task(TaskId(id)),
    );
    routes.add(
        Method::POST,
        "/v1/backfills",
        "Submit a backfill of the spans that are missing or stale.",
        |service, _, _: Empty, backfill: Backfill| service.scheduler.submit_backfill(backfill),
    );
    routes.add(
        Method::POST,
        "/v1/plans",
        "List the spans that a backfill would run, with the reason for each.",
        |service, _, _: Empty, backfill: Backfill| service.scheduler.plan_backfill(backfill),
    );
    routes.add(
        Method::GET,
        "/v1/jobs",
        "List the newest tasks and backfills.",
        |service, _, query: JobsQuery, _: Empty| {
            service.coordinator.list_jobs(query.limit.unwrap_or(DEFAULT_JOB_LIMIT).into())
        },
    );
    routes.add(
        Method::GET,
        "/v1/jobs/{id}",
        "Get the progress of a task or backfill.",
        |service, id, query: ProgressQuery, _: Empty| {
            service.coordinator.get_job_progress(JobId(id), query.after.into(), query.wait_ms.into())
        },
    );
    routes.add(
        Method::POST,
        "/v1/jobs/{id}/cancel",
        "Cancel a job. Its committed spans are kept.",
        |service, id, _: Empty, _: Empty| service.coordinator.cancel_job(JobId(id)),
    );
    routes.add(
        Method::POST,
        "/v1/jobs/{id}/retry",
        "Retry the failed spans of a finished job.",
        |service, id, _: Empty, _: Empty| service.coordinator.retry_job(JobId(id)),
    );
    routes.add(
        Method::GET,
        "/v1/write-jobs/{id}",
        "Get the state of a write job: open, committed or abandoned.",
        |service, id, _: Empty, _: Empty| service.coordinator.get_write_job(id),
    );
    routes.add(
        Method::GET,
        "/v1/failures",
        "List the unresolved failures, grouped by cause.",
        |service, _, _: Empty, _: Empty| service.coordinator.list_failures(),
    );
    routes.add(Method::GET, "/v1/pipelines", "List the live pipelines.", |service, _, _: Empty, _: Empty| {
        service.coordinator.list_live_pipelines(None)
    });
    routes.add(Method::POST, "/v1/pipelines/{id}/stop", "Stop a live pipeline.", |service, id, _: Empty, _: Empty| {
        let Some(last_status) = service.coordinator.stop_live_pipeline(PipelineId(id.clone()))? else {
            bail!(NotFound, "pipeline {:?} is not running", truncate_text(&id, 80))
        };
        Ok(last_status)
    });
    routes.add(Method::GET, "/v1/workers", "List the registered workers.", |service, _, _: Empty, _: Empty| {
        service.list_workers()
    });
}
