//! Stops live pipelines.

use blockx_common::{
    Result,
    outcome::{Failure, FailureCode},
};

use super::finish_task::fail_job;
use crate::{
    store::{
        jobs,
        live_pipelines::{self, LivePipelineRecord},
        tasks::{self, Blocker},
    },
    transaction::Transaction,
};

/// Deletes the pipeline and cancels its jobs.
pub fn stop_pipeline(tx: &Transaction, pipeline: &LivePipelineRecord) -> Result<()> {
    live_pipelines::delete(tx, &pipeline.id)?;
    for job_id in pipeline.iter_job_ids() {
        if let Some(job) = jobs::find_record(tx, job_id)? {
            fail_job(tx, &job, &Failure::new(FailureCode::Cancelled, "its pipeline was stopped"))?;
        }
    }
    tasks::unblock_all(tx, &Blocker::Table(pipeline.table_id))
}
