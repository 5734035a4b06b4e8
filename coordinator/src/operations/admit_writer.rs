//! Admits a writer to a table.

use blockx_common::{
    Result,
    api::{TableInfo, WriteClaim, WriterInfo},
    outcome::{Failure, FailureCode},
    span::Span,
};

use super::{
    catalog,
    drop_writer::{drop_writer, stop_writer},
    rewrites::request_heights,
    stop_live::stop_pipeline,
};
use crate::{
    policy::writer_admission::{Admission, check_writer_name, decide_admission},
    store::{
        jobs::{self, UndoRecord},
        live_pipelines, writers,
    },
    transaction::Transaction,
};

/// Resolves conflicts between `claim` and the table's other writers, and reloads `table` if that changes them.
///
/// Returns the name of the writer whose spans were taken over, if any.
///
/// # Errors
/// Returns `Invalid` if the writer is not admitted.
pub fn admit_writer(tx: &Transaction, table: &mut TableInfo, claim: &WriteClaim) -> Result<Option<String>> {
    check_writer_name(&claim.writer)?;
    if table.find_writer(&claim.writer).is_some() {
        return Ok(None);
    }
    let mut replaced_name = None;
    for existing in &table.writers {
        let is_unused = table.def.kind.is_block()
            && existing.covered.is_empty()
            && jobs::list_open_for_table(tx, table.id)?.iter().all(|job| job.writer != existing.name);
        match decide_admission(&table.def, claim, &existing.name, is_unused)? {
            Admission::Coexist => {}
            Admission::RemoveExisting => drop_writer(tx, table, &existing.name)?,
            Admission::TakeOver => {
                let message = format!("the writer {:?} took the table over", claim.writer);
                stop_writer(tx, table, &existing.name, &Failure::new(FailureCode::Superseded, message))?;
                writers::update(tx, &WriterInfo { name: claim.writer.clone(), ..existing.clone() })?;
                replaced_name = Some(existing.name.clone());
            }
        }
    }
    // A live pipeline whose start is still unknown has no row in `writers`.
    for pipeline in
        live_pipelines::list_for_table(tx, table.id)?.iter().filter(|pipeline| pipeline.writer != claim.writer)
    {
        if decide_admission(&table.def, claim, &pipeline.writer, true)? == Admission::RemoveExisting {
            stop_pipeline(tx, pipeline)?;
        }
    }
    *table = catalog::get_table(tx, &table.def.name)?;
    Ok(replaced_name)
}

/// Admits the writer and records its request; see [`request_heights`].
pub fn admit_request(
    tx: &Transaction,
    table: &mut TableInfo,
    claim: &WriteClaim,
    rewrite: Option<(Span, &str)>,
) -> Result<UndoRecord> {
    let replaced_name = admit_writer(tx, table, claim)?;
    Ok(UndoRecord { replaced_name, ..request_heights(tx, table, claim, rewrite)? })
}
