//! Whether a writer may write a table that has other writers.

use blockx_common::{Result, api::WriteClaim, bail, source::SOURCE_WRITER, table::TableDef};

const MAX_NAME_BYTES: usize = 10_000;

/// What happens to an existing writer when another one is admitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// Both write the table.
    Coexist,
    /// The existing writer has no rows and no work, and is removed.
    RemoveExisting,
    /// The new writer takes over the existing writer's spans.
    TakeOver,
}

/// Checks a writer's name.
///
/// # Errors
/// Returns `Invalid` for an empty or overlong name.
pub fn check_writer_name(name: &str) -> Result<()> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES {
        bail!("a writer's name has 1 to 10,000 characters");
    }
    Ok(())
}

/// Decides whether `claim`, whose writer is new to the table, is admitted beside the writer `existing_name`.
///
/// # Errors
/// Returns `Invalid`, with the ways to replace the existing writer or to add a second one.
pub fn decide_admission(
    table: &TableDef,
    claim: &WriteClaim,
    existing_name: &str,
    is_existing_unused: bool,
) -> Result<Admission> {
    let table_name = &table.name;
    if !table.kind.is_block() {
        if claim.has_default_name {
            bail!(
                "{table_name} already has the writer {existing_name:?}, whose rows would be counted together with those \
                 of {:?}. To replace it, give this pipeline name={existing_name:?}, or first call \
                 Table({table_name:?}).drop_writer({existing_name:?}). To add a second writer, give this one a name= \
                 of its own",
                claim.writer
            );
        }
        return Ok(Admission::Coexist);
    }
    if is_existing_unused {
        return Ok(Admission::RemoveExisting);
    }
    if existing_name == SOURCE_WRITER {
        bail!("{table_name} holds a chain's own data, which only import and ingest write");
    }
    if !claim.force {
        bail!(
            "{table_name} belongs to the writer {existing_name:?}, and a block table has one writer. Use that name to \
             continue its work, or force=True to let {:?} take the table over",
            claim.writer
        );
    }
    Ok(Admission::TakeOver)
}

#[cfg(test)]
mod tests {
    use blockx_common::table::TableKind;

    use super::*;

    fn get_admission(kind: TableKind, claim: WriteClaim, existing_name: &str, is_unused: bool) -> Option<Admission> {
        decide_admission(&TableDef::new("app.total", kind, Vec::new()), &claim, existing_name, is_unused).ok()
    }

    #[test]
    fn second_upsert_writer_needs_an_explicit_name() {
        let unnamed = WriteClaim { has_default_name: true, force: true, ..WriteClaim::default() };
        assert_eq!(get_admission(TableKind::Normal, unnamed, "first", false), None);
        assert_eq!(get_admission(TableKind::Time, WriteClaim::default(), "first", false), Some(Admission::Coexist));
    }

    #[test]
    fn block_table_changes_its_writer_only_if_unused_or_forced() {
        let forced = WriteClaim { force: true, ..WriteClaim::default() };
        assert_eq!(get_admission(TableKind::BlockEvent, WriteClaim::default(), "first", false), None);
        assert_eq!(
            get_admission(TableKind::BlockEvent, WriteClaim::default(), "first", true),
            Some(Admission::RemoveExisting)
        );
        assert_eq!(get_admission(TableKind::BlockState, forced.clone(), "first", false), Some(Admission::TakeOver));
        assert_eq!(get_admission(TableKind::BlockEvent, forced, SOURCE_WRITER, false), None);
    }
}
