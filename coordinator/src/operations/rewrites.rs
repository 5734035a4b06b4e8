//! Records a request to write heights with some code, and withdraws a request that was rejected.

use blockx_common::{
    Result,
    api::{TableInfo, WriteClaim},
    ids::{TableId, WriterId},
    span::{Ranges, Span},
};
use rusqlite::Connection;

use super::{
    attributes::{AttributeKey, get_attribute_heights},
    catalog,
    live_status::LivePipeline,
    staleness::DEPENDENCY_KINDS,
};
use crate::store::{
    attributes::{self, AttributeKind},
    functions,
    jobs::{self, JobRecord, UndoRecord},
    live_pipelines, outcomes,
    table_dependencies::{self, TableDependency},
    tasks::{self, Blocker},
    writers,
};

/// Extends the writer's requested heights by `claim.heights`. With `rewrite`, which holds heights and a fingerprint,
/// the spans at those heights that other code wrote become stale.
///
/// `table` must be current. Returns the writer's previous state.
pub fn request_heights(
    db: &Connection,
    table: &TableInfo,
    claim: &WriteClaim,
    rewrite: Option<(Span, &str)>,
) -> Result<UndoRecord> {
    let existing = table.find_writer(&claim.writer);
    let mut undo = UndoRecord {
        requested: existing.map(|writer| writer.requested),
        trigger_count: existing.map(|writer| writer.trigger_count),
        ..UndoRecord::default()
    };
    if let Some(heights) = claim.heights {
        let writer_id = writers::extend_request(db, table.id, &claim.writer, heights)?;
        if undo.trigger_count != Some(claim.trigger_count) {
            writers::set_trigger_count(db, writer_id, claim.trigger_count)?;
        }
    }
    if let (Some(writer), Some((heights, fingerprint))) = (existing, rewrite)
        && writer.covered.overlaps(heights)
    {
        let pending = AttributeKey::new(writer.id, AttributeKind::PendingRewrite);
        for run in pending.list_runs(db, heights)? {
            undo.pending_rewrites.push((run.heights, run.as_text().unwrap_or_default().to_owned()));
        }
        let other_code = confirm_fingerprint(db, writer.id, heights, fingerprint)?;
        pending.set_value(db, &other_code, fingerprint.to_owned())?;
    }
    tasks::unblock_all(db, &Blocker::Table(table.id))?;
    Ok(undo)
}

/// Cancels pending rewrites of the spans in `heights` that `fingerprint` wrote. Returns the heights of other code.
pub fn confirm_fingerprint(db: &Connection, writer_id: WriterId, heights: Span, fingerprint: &str) -> Result<Ranges> {
    let written = AttributeKey::new(writer_id, AttributeKind::Fingerprint);
    let (same_code, other_code) = written.partition_by_text(db, heights, fingerprint)?;
    AttributeKey::new(writer_id, AttributeKind::PendingRewrite).clear_heights(db, &same_code)?;
    Ok(other_code)
}

/// Makes the spans of other code stale once a live pipeline commits, also those beyond the heights of its jobs.
pub fn begin_live_rewrite(db: &Connection, job: &JobRecord, table_id: TableId, writer_id: WriterId) -> Result<()> {
    let Some(record) = live_pipelines::find_by_writer(db, table_id, &job.writer)? else { return Ok(()) };
    let written = AttributeKey::new(writer_id, AttributeKind::Fingerprint);
    let (_, other_code) = written.partition_by_text(db, Span::ALL, &record.fingerprint)?;
    if other_code.is_empty() || record.fingerprint != job.fingerprint {
        return Ok(());
    }
    let Some(pipeline) = LivePipeline::load(db, record)? else { return Ok(()) };
    let pending = AttributeKey::new(writer_id, AttributeKind::PendingRewrite);
    let outdated: Ranges = other_code.iter_within(pipeline.get_requested_range()).collect();
    pending.set_value(db, &outdated.difference(&pending.get_heights(db, Span::ALL)?), job.fingerprint.clone())
}

/// Replaces the writer's recorded dependencies if they come from other code or other saved functions.
pub fn refresh_dependencies(db: &Connection, table: &TableInfo, writer_name: &str, fingerprint: &str) -> Result<()> {
    let registry_version = functions::get_registry_version(db)?;
    let deleted_count = table_dependencies::delete_outdated(db, table.id, writer_name, fingerprint, registry_version)?;
    let Some(writer) = table.find_writer(writer_name).filter(|_| deleted_count > 0) else { return Ok(()) };
    let written = AttributeKey::new(writer.id, AttributeKind::Fingerprint);
    let (mut current, _) = written.partition_by_text(db, Span::ALL, fingerprint)?;
    for attribute in attributes::list_for_writer(db, writer.id)? {
        if attribute.kind == AttributeKind::FunctionChanged {
            current = current.difference(&get_attribute_heights(db, attribute.id, Span::ALL)?);
        }
    }
    restore_dependencies(db, table.id, (writer.id, writer_name), &current, fingerprint)
}

/// Records the tables that the writer's spans at `heights` read, since no task may run to record them again.
fn restore_dependencies(
    db: &Connection,
    target_id: TableId,
    (writer_id, writer_name): (WriterId, &str),
    heights: &Ranges,
    fingerprint: &str,
) -> Result<()> {
    let Some(bounds) = heights.bounding_span() else { return Ok(()) };
    let registry_version = functions::get_registry_version(db)?;
    for attribute in attributes::list_for_writer(db, writer_id)? {
        let is_read = DEPENDENCY_KINDS.contains(&attribute.kind) || attribute.kind == AttributeKind::InputChanged;
        if !is_read || get_attribute_heights(db, attribute.id, bounds)?.intersect(heights).is_empty() {
            continue;
        }
        let source_id = attribute.get_subject_table()?;
        if !table_dependencies::is_downstream(db, source_id, target_id)? {
            let is_trigger = attribute.kind == AttributeKind::Trigger;
            let dependency = TableDependency { source_id, target_id, writer: writer_name.to_owned(), is_trigger };
            table_dependencies::insert(db, &dependency, fingerprint, registry_version)?;
        }
    }
    Ok(())
}

/// Removes the request of the `withdrawn` job from the state that a withdrawal of `next_job` would restore.
fn merge_undo_record(db: &Connection, withdrawn: &JobRecord, undo: &UndoRecord, next_job: &JobRecord) -> Result<()> {
    let Some(mut next_undo) = jobs::find_undo_record(db, &next_job.id)? else { return Ok(()) };
    let withdrawn_rewrites: Ranges = (next_undo.pending_rewrites)
        .extract_if(.., |(_, fingerprint)| *fingerprint == withdrawn.fingerprint)
        .map(|(span, _)| span)
        .collect();
    for (span, fingerprint) in &undo.pending_rewrites {
        next_undo
            .pending_rewrites
            .extend(withdrawn_rewrites.iter_within(*span).map(|span| (span, fingerprint.clone())));
    }
    next_undo.requested = undo.requested;
    next_undo.trigger_count = undo.trigger_count;
    next_undo.replaced_name = undo.replaced_name.clone().or(next_undo.replaced_name);
    jobs::replace_undo_record(db, &next_job.id, &next_undo)
}

/// Undoes the request of a finished job in which no call ran, so that a rejected backfill has no effect.
pub fn withdraw_if_rejected(db: &Connection, job: &JobRecord) -> Result<()> {
    let (Some(table_id), Some(heights)) = (job.table_id, job.heights) else { return Ok(()) };
    if !outcomes::are_all_before_calls(db, &job.id)? {
        return Ok(());
    }
    let Some(undo) = jobs::take_undo_record(db, &job.id)? else { return Ok(()) };
    let Some(table) = catalog::find_table_by_id(db, table_id)? else { return Ok(()) };
    let Some(mut writer) = table.find_writer(&job.writer).cloned() else { return Ok(()) };
    let newer_jobs = jobs::list_newer_of_writer(db, job)?;
    let newer_heights: Ranges = newer_jobs.iter().filter_map(|newer| newer.heights).collect();

    if let Some(next_job) = newer_jobs.first() {
        merge_undo_record(db, job, &undo, next_job)?;
    }

    let pending = AttributeKey::new(writer.id, AttributeKind::PendingRewrite);
    let (own_rewrites, _) = pending.partition_by_text(db, heights, &job.fingerprint)?;
    pending.clear_heights(db, &own_rewrites.difference(&newer_heights))?;
    for (span, fingerprint) in undo.pending_rewrites {
        let restored = writer.covered.iter_within(span).collect::<Ranges>().difference(&newer_heights);
        pending.set_value(db, &restored, fingerprint)?;
    }

    let is_last_request = newer_jobs.is_empty() && live_pipelines::find_by_writer(db, table_id, &job.writer)?.is_none();
    if is_last_request {
        table_dependencies::delete_for_writer(db, table_id, &job.writer)?;
        writer.name = undo.replaced_name.unwrap_or(writer.name);
        writer.trigger_count = undo.trigger_count.unwrap_or(writer.trigger_count);
        restore_dependencies(db, table_id, (writer.id, &writer.name), &writer.covered, "")?;
    }
    let still_requested = [undo.requested, newer_heights.bounding_span(), writer.covered.bounding_span()];
    match still_requested.into_iter().flatten().reduce(Span::bounding_span) {
        Some(bounds) => {
            writer.requested = Span::new(writer.requested.lo.max(bounds.lo), writer.requested.hi.min(bounds.hi));
            writers::update(db, &writer)
        }
        None => writers::delete(db, writer.id),
    }
}
