//! Loads a live pipeline, and computes its range, progress and failure.

use blockx_common::{
    Result,
    api::{FinishedTask, LivePipelineStatus, Reason, TableInfo, WriterInfo},
    bail,
    ids::{JobId, PipelineId},
    span::{MAX_HEIGHT, Span},
    task::Backfill,
    truncate_text,
};
use rusqlite::Connection;

use super::{
    catalog,
    plan::{PlanRequest, plan_writer},
    staleness::Staleness,
};
use crate::{
    policy::plan::Plan,
    store::{
        functions, jobs, live_pipeline_specs,
        live_pipelines::{self, LivePipelineRecord},
        outcomes,
        tasks::{self, Delay},
    },
};

/// The `block_start` of a pipeline that starts where its writer, or else its triggers, do.
pub const START_UNKNOWN: i64 = MAX_HEIGHT;

/// A live pipeline with its table and spec.
pub struct LivePipeline {
    pub record: LivePipelineRecord,
    pub table: TableInfo,
    pub spec: Backfill,
}

impl LivePipeline {
    /// Returns `None` if the pipeline's table no longer exists.
    pub fn load(db: &Connection, record: LivePipelineRecord) -> Result<Option<Self>> {
        let Some(table) = catalog::find_table_by_id(db, record.table_id)? else { return Ok(None) };
        let spec = live_pipeline_specs::get_spec(db, &record.id)?;
        let mut pipeline = Self { record, table, spec };
        if pipeline.get_requested_range().lo == START_UNKNOWN {
            let mut start = 0;
            for trigger in &pipeline.spec.source.trigger_sources {
                let trigger_start = catalog::find_table(db, &trigger.table)?.and_then(|table| table.get_start_height());
                start = start.max(trigger_start.unwrap_or(START_UNKNOWN));
            }
            pipeline.spec.block_start = start;
        }
        Ok(Some(pipeline))
    }

    pub fn get_writer(&self) -> Option<&WriterInfo> {
        self.table.find_writer(&self.record.writer)
    }

    /// Returns the range from its start, or an earlier height that was requested of its writer, to its end.
    pub fn get_requested_range(&self) -> Span {
        let start =
            self.get_writer().map_or(self.spec.block_start, |writer| writer.requested.lo.min(self.spec.block_start));
        Span::new(start, self.spec.block_end.map_or(MAX_HEIGHT, |end| end.max(start)))
    }

    /// Returns the part of the requested range that all triggers and `depends` tables hold without a gap.
    pub fn get_available_range(&self, db: &Connection) -> Result<Option<Span>> {
        let Span { lo: start, hi: mut end } = self.get_requested_range();
        for name in self.spec.source.iter_input_tables() {
            // The pipeline waits for a dropped input to be created again.
            let Some(input) = catalog::find_table(db, name)? else { return Ok(None) };
            let is_dependency = self.spec.source.depends.contains(name);
            let first_height = if is_dependency { start.max(input.def.start_block.unwrap_or(0)) } else { start };
            if let Some(missing) = input.get_missing_heights(Span::new(first_height, MAX_HEIGHT)).bounding_span()
                && !input.has_no_block_heights()
            {
                end = end.min(missing.lo - 1);
            }
        }
        Ok((start <= end && end < MAX_HEIGHT).then_some(Span::new(start, end)))
    }

    pub fn plan_range(&self, db: &Connection, range: Span) -> Result<Plan> {
        let LivePipelineRecord { writer, fingerprint, .. } = &self.record;
        plan_writer(db, &PlanRequest { table: &self.table, writer, fingerprint, pipeline: &self.spec }, range)
    }

    /// Returns the failure, and its job, that stops the pipeline until it gets new code or is retried.
    pub fn find_permanent_failure(&self, db: &Connection) -> Result<Option<(JobId, FinishedTask)>> {
        for job_id in self.record.iter_job_ids() {
            if let Some(failed) = outcomes::find_permanent_failure(db, job_id)?
                && let Some(job) = jobs::find_record(db, job_id)?
                && job.registry_version == functions::get_registry_version(db)?
            {
                return Ok(Some((job.id, failed.task)));
            }
        }
        Ok(None)
    }

    fn get_status(&self, db: &Connection) -> Result<LivePipelineStatus> {
        let start = self.get_requested_range().lo;
        let plan = self.plan_range(db, Span::new(start, MAX_HEIGHT))?;
        let due = if self.spec.source.allow_stale { plan.get_directly_due_heights() } else { plan.get_due_heights() };
        let fresh_height = due.bounding_span().map(|due| due.lo - 1).filter(|height| *height >= start);
        let available = self.get_available_range(db)?;
        let (failed_job_id, failure) = self.find_permanent_failure(db)?.unzip();
        let delay = self.find_delay(db)?;
        Ok(LivePipelineStatus {
            id: self.record.id.clone(),
            table: self.table.def.name.clone(),
            writer: self.record.writer.clone(),
            is_deployed: self.record.is_deployed,
            height: fresh_height,
            lag: available.map_or(0, |available| available.hi - fresh_height.unwrap_or(start - 1)).max(0),
            job: failed_job_id.or(self.record.iter_job_ids().next().cloned()),
            failure,
            is_stalled: delay.as_ref().is_some_and(|delay| delay.is_stalled),
            delay: delay.map(|delay| delay.message),
            ..live_pipelines::get_totals(db, &self.record.id)?
        })
    }

    /// Prefers a stalled task, then an upstream table that is stale, then an ordinary wait.
    fn find_delay(&self, db: &Connection) -> Result<Option<Delay>> {
        let mut delays = Vec::new();
        let causes = Staleness::load(db, self.table.id)?.describe_causes(db, &self.table)?;
        if let Some(cause) =
            causes.iter().find(|cause| cause.reason == Reason::InputStale && !self.spec.source.allow_stale)
        {
            let message =
                format!("waiting for the repair of heights {} of {}", cause.repair_heights, cause.repair_table);
            delays.push(Delay { message, is_stalled: true });
        }
        for job_id in self.record.iter_job_ids() {
            delays.extend(tasks::find_delay(db, job_id)?);
        }
        Ok(delays.into_iter().max_by_key(|delay| delay.is_stalled))
    }
}

/// # Errors
/// Returns `NotFound` if the pipeline is not running.
pub fn get_pipeline_status(db: &Connection, id: &PipelineId) -> Result<LivePipelineStatus> {
    let record = live_pipelines::find_by_id(db, id)?;
    match record.map(|record| LivePipeline::load(db, record)).transpose()?.flatten() {
        Some(pipeline) => pipeline.get_status(db),
        None => bail!(
            NotFound,
            "pipeline {:?} is not running: it was stopped, or another took its place",
            truncate_text(id, 80)
        ),
    }
}

/// Oldest first.
pub fn list_pipeline_statuses(db: &Connection) -> Result<Vec<LivePipelineStatus>> {
    live_pipelines::list_all(db)?.iter().map(|record| get_pipeline_status(db, &record.id)).collect()
}
