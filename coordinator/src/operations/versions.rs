//! Saved function and package versions, and the spans that a new version makes stale.

use std::collections::BTreeMap;

use blockx_common::{Result, api::SavedFunction, bail, span::Span, truncate_text};
use rusqlite::Connection;

use super::attributes::AttributeKey;
use crate::store::{
    attributes::{self, AttributeKind},
    functions, packages, tasks,
};

/// Returns the version of a function that was current at `registry_version`, or without one the newest.
///
/// # Errors
/// Returns `NotFound` if there is none.
pub fn get_function(db: &Connection, id: &str, registry_version: Option<i64>) -> Result<SavedFunction> {
    match functions::find_version(db, id, registry_version)? {
        Some(function) => Ok(function),
        None => bail!(NotFound, "there is no saved function {:?}", truncate_text(id, 140)),
    }
}

/// Appends `function` as the next version, unless its code is already current. `function.version` is ignored.
pub fn save_function(db: &Connection, function: SavedFunction) -> Result<SavedFunction> {
    let version = match functions::find_version(db, &function.id, None)? {
        Some(current) if current.digest == function.digest => return Ok(current),
        Some(current) => current.version + 1,
        None => 1,
    };
    let function = SavedFunction { version, ..function };
    functions::insert(db, &function)?;
    mark_other_versions(
        db,
        AttributeKind::Function,
        AttributeKind::FunctionChanged,
        &function.id,
        &function.fingerprint,
    )?;
    Ok(function)
}

/// Whether any of `versions` differs from the recorded one.
pub fn has_new_package_version(db: &Connection, versions: &BTreeMap<String, String>) -> Result<bool> {
    let recorded = packages::list_versions(db)?;
    Ok(versions.iter().any(|(name, version)| recorded.get(name) != Some(version)))
}

/// Makes `versions` the current package versions.
pub fn record_package_versions(db: &Connection, versions: &BTreeMap<String, String>) -> Result<()> {
    for (name, version) in versions {
        packages::set_version(db, name, version)?;
        mark_other_versions(db, AttributeKind::Package, AttributeKind::PackageChanged, name, version)?;
    }
    Ok(())
}

/// Sets `stale_kind` at exactly the heights whose `version_kind` value differs from `current_version`.
fn mark_other_versions(
    db: &Connection,
    version_kind: AttributeKind,
    stale_kind: AttributeKind,
    subject: &str,
    current_version: &str,
) -> Result<()> {
    for attribute in attributes::list_for_subject(db, version_kind, subject)? {
        let get_key = |kind| AttributeKey::with_subject(attribute.writer_id, kind, subject);
        let (_, outdated) = get_key(version_kind).partition_by_text(db, Span::ALL, current_version)?;
        get_key(stale_kind).clear_heights(db, &Span::ALL.into())?;
        get_key(stale_kind).set_flag(db, &outdated)?;
    }
    tasks::unblock_waiting_for_tables(db)
}
