//! Starts a live pipeline, and keeps one alive while its driver polls it.

use blockx_common::{Result, api::LivePipelineStatus, bail, ids::PipelineId, task::Backfill};

use super::{
    admit_writer::admit_request,
    advance_live::advance_pipelines,
    catalog,
    live_status::{LivePipeline, get_pipeline_status},
    rewrites::confirm_fingerprint,
    stop_live::stop_pipeline,
    submit_job::{NewerCode, adopt_stored_spans, check_rejection_is_reversible, supersede_older_jobs},
};
use crate::{
    job_spec::Target,
    store::{
        live_pipeline_specs,
        live_pipelines::{self, LivePipelineRecord},
    },
    transaction::Transaction,
};

/// How long a scheduler keeps running the pipeline of a driver that has stopped polling.
const DRIVER_TIMEOUT_MS: i64 = 15_000;

/// Starts a pipeline, replacing any existing pipeline of the same writer, and submits its first jobs.
///
/// # Errors
/// Returns `Invalid` if the writer is not admitted, or if an `update()` would replace a deployed pipeline.
pub fn start_pipeline(
    tx: &Transaction,
    spec: &Backfill,
    target: &Target,
    is_deployed: bool,
) -> Result<LivePipelineStatus> {
    let id = PipelineId::from(&*spec.id);
    let mut table = catalog::get_table(tx, &target.claim.table)?;
    check_rejection_is_reversible(tx, &table, target)?;
    let fingerprint = adopt_stored_spans(tx, &table, target)?;
    admit_request(tx, &mut table, &target.claim, None)?;
    match live_pipelines::find_by_writer(tx, table.id, &target.claim.writer)? {
        Some(existing) if existing.id == id => return get_pipeline_status(tx, &id),
        Some(existing) if existing.is_deployed && !is_deployed => {
            bail!("{} is kept by a deployed pipeline; deploy this one, or stop that one first", table.def.name)
        }
        Some(existing) => stop_pipeline(tx, &existing)?,
        None => {}
    }
    let record = LivePipelineRecord {
        id: id.clone(),
        owner: tx.config.owner.clone(),
        table_id: table.id,
        writer: target.claim.writer.clone(),
        fingerprint,
        until_ms: (tx.config.is_scheduler() && !is_deployed).then_some(tx.now_ms + DRIVER_TIMEOUT_MS),
        is_deployed,
        head_job_id: None,
        repair_job_id: None,
    };
    live_pipelines::insert(tx, &record)?;
    live_pipeline_specs::insert(tx, &id, spec)?;
    if let Some(pipeline) = LivePipeline::load(tx, record)? {
        let LivePipelineRecord { writer, fingerprint, .. } = &pipeline.record;
        let range = pipeline.get_requested_range();
        supersede_older_jobs(
            tx,
            &table,
            range,
            &NewerCode { run_id: &id, writer, fingerprint, registry_version: None },
        )?;
        if let Some(writer) = pipeline.get_writer() {
            confirm_fingerprint(tx, writer.id, range, fingerprint)?;
        }
    }
    advance_pipelines(tx)?;
    get_pipeline_status(tx, &id)
}

/// Whether enough of the pipeline's driver timeout has elapsed to renew it. This limits the rate of ledger writes.
pub fn needs_renewal(tx: &Transaction, id: &PipelineId) -> Result<bool> {
    let until_ms = live_pipelines::find_by_id(tx, id)?.and_then(|pipeline| pipeline.until_ms);
    Ok(until_ms.is_some_and(|until_ms| until_ms < tx.now_ms + DRIVER_TIMEOUT_MS * 3 / 4))
}

pub fn renew_pipeline(tx: &Transaction, id: &PipelineId) -> Result<()> {
    live_pipelines::set_expiry(tx, id, tx.now_ms + DRIVER_TIMEOUT_MS)
}
