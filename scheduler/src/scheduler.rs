//! The job submission API.

use std::sync::Arc;

use blockx_common::{
    Result,
    api::{BackfillPlan, JobStatus, Jobs, LivePipelineStatus},
    source::Ingest,
    task::{Backfill, Task},
};
use blockx_coordinator::{Coordinator, NewJob};

use crate::job_planner::{build_backfill_job, build_ingest_job, build_live_pipeline, build_task_job};

/// Validates each submission, and records it in the ledger as a job or a live pipeline.
pub struct Scheduler {
    coordinator: Arc<Coordinator>,
}

impl Scheduler {
    pub fn new(coordinator: Arc<Coordinator>) -> Self {
        Self { coordinator }
    }

    /// Submits `task` as a job of its own.
    pub(crate) fn submit_task(&self, task: Task) -> Result<JobStatus> {
        self.submit_job(build_task_job(task)?)
    }

    fn submit_job(&self, job: NewJob) -> Result<JobStatus> {
        let mut statuses = self.coordinator.submit_jobs(&[job])?;
        Ok(statuses.remove(0))
    }
}

impl Jobs for Scheduler {
    fn submit_tasks(&self, tasks: Vec<Task>) -> Result<Vec<JobStatus>> {
        let jobs = tasks.into_iter().map(build_task_job).collect::<Result<Vec<_>>>()?;
        self.coordinator.submit_jobs(&jobs)
    }

    fn submit_backfill(&self, backfill: Backfill) -> Result<JobStatus> {
        self.submit_job(build_backfill_job(&*self.coordinator, backfill)?)
    }

    fn submit_ingest(&self, ingest: Ingest) -> Result<JobStatus> {
        self.submit_job(build_ingest_job(&*self.coordinator, ingest)?)
    }

    fn start_live_pipeline(
        &self,
        pipeline: Backfill,
        use_table_start: bool,
        is_deployed: bool,
    ) -> Result<LivePipelineStatus> {
        let (pipeline, target) = build_live_pipeline(&*self.coordinator, pipeline, use_table_start)?;
        self.coordinator.start_pipeline(&pipeline, &target, is_deployed)
    }

    fn plan_backfill(&self, backfill: Backfill) -> Result<BackfillPlan> {
        let job = build_backfill_job(&*self.coordinator, backfill)?;
        self.coordinator.plan_job(&job)
    }
}
