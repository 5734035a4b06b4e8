//! Computes which of a writer's heights are missing, stale or otherwise due.

use blockx_common::{
    Result,
    api::{Reason, TableInfo},
    span::{Ranges, Span},
    task::Backfill,
};
use rusqlite::Connection;

use super::{attributes::AttributeKey, catalog, staleness::Staleness};
use crate::{
    job_spec::{JobSpec, NewJob, Target},
    policy::{plan::Plan, staleness::StaleSource},
    store::{attributes::AttributeKind, fingerprint_aliases, live_pipelines, table_dependencies},
};

/// A writer's code and options, which its spans are compared with.
pub struct PlanRequest<'a> {
    pub table: &'a TableInfo,
    pub writer: &'a str,
    pub fingerprint: &'a str,
    pub pipeline: &'a Backfill,
}

/// Plans the heights of `range` for one writer.
pub fn plan_writer(db: &Connection, request: &PlanRequest, range: Span) -> Result<Plan> {
    let mut plan = Plan::new(range);
    let Some(writer) = request.table.find_writer(request.writer) else {
        plan.add_due(Reason::Missing, &range.into());
        return Ok(plan);
    };
    plan.add_due(Reason::Missing, &writer.covered.get_gaps(range));
    if !writer.covered.overlaps(range) {
        return Ok(plan);
    }
    let get_key = |kind| AttributeKey::new(writer.id, kind);
    let (_, other_code) = get_key(AttributeKind::Fingerprint).partition_by_text(db, range, request.fingerprint)?;
    plan.add_due(Reason::PipelineChanged, &other_code);
    if request.pipeline.target.max_bad_rows == 0 {
        plan.add_due(Reason::PipelineChanged, &get_key(AttributeKind::BadRows).get_heights(db, range)?);
    }
    for stale in Staleness::load(db, request.table.id)?.iter_ranges() {
        // This request replaces any pending rewrite, so the plan uses `other_code` instead of the pending rewrites.
        if stale.writer_id == writer.id && stale.source != StaleSource::None {
            plan.add_due(stale.reason, &stale.heights);
        }
    }
    let unordered = get_key(AttributeKind::Unordered).get_heights(db, range)?;
    let has_several_triggers = request.pipeline.source.trigger_sources.len() > 1;
    if !unordered.is_empty() && (has_several_triggers || needs_row_positions(db, request.table, request.writer)?) {
        plan.add_due(Reason::Unordered, &unordered);
    }
    Ok(plan)
}

/// Whether the writer's records are merged by position with others, here or in a table that they trigger.
pub fn needs_row_positions(db: &Connection, table: &TableInfo, writer_name: &str) -> Result<bool> {
    let has_several_triggers = table.find_writer(writer_name).is_some_and(|writer| writer.trigger_count > 1);
    if has_several_triggers || table.merges_writers_by_position() {
        return Ok(true);
    }
    for dependency in table_dependencies::list_for_source(db, table.id)? {
        if dependency.is_trigger
            && let Some(target) = catalog::find_table_by_id(db, dependency.target_id)?
            && needs_row_positions(db, &target, &dependency.writer)?
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Returns the fingerprint under which the target's writer stores this code.
///
/// That is the format 2 fingerprint if the writer's spans or live pipeline already have it.
pub fn resolve_fingerprint(db: &Connection, table: &TableInfo, target: &Target) -> Result<String> {
    let Some(writer) = table.find_writer(&target.claim.writer) else { return Ok(target.fingerprint.clone()) };
    if let Some(stored) = fingerprint_aliases::find_stored(db, writer.id, &target.fingerprint)? {
        return Ok(stored);
    }
    if let Some(format_2) = &target.format_2_fingerprint {
        let key = AttributeKey::new(writer.id, AttributeKind::Fingerprint);
        let (heights, _) = key.partition_by_text(db, Span::ALL, format_2)?;
        let pipeline = live_pipelines::find_by_writer(db, table.id, &writer.name)?;
        if !heights.is_empty() || pipeline.is_some_and(|pipeline| pipeline.fingerprint == *format_2) {
            return Ok(format_2.clone());
        }
    }
    Ok(target.fingerprint.clone())
}

/// Plans a backfill or an ingest. Any other job has an empty plan.
pub fn plan_job(db: &Connection, job: &NewJob) -> Result<Plan> {
    let range = job.heights.unwrap_or(Span::new(0, -1));
    let mut plan = Plan::new(range);
    match (&job.spec, &job.target) {
        (JobSpec::Ingest(ingest), _) => {
            for (_, definition) in ingest.list_target_tables() {
                plan.add_due(Reason::Missing, &catalog::get_table(db, &definition.name)?.get_missing_heights(range));
            }
        }
        (JobSpec::Backfill { backfill, .. }, Some(target)) if !backfill.rerun => {
            let table = catalog::get_table(db, &target.claim.table)?;
            let fingerprint = resolve_fingerprint(db, &table, target)?;
            let request = PlanRequest {
                table: &table,
                writer: &target.claim.writer,
                fingerprint: &fingerprint,
                pipeline: backfill,
            };
            return plan_writer(db, &request, range);
        }
        (JobSpec::Backfill { .. }, _) => plan.add_due(Reason::Forced, &Ranges::from(range)),
        (JobSpec::Task(_) | JobSpec::Direct, _) => return Ok(Plan::new(Span::new(0, -1))),
    }
    Ok(plan)
}
