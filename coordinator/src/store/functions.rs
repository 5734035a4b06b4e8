//! Saved functions. Versions are only appended, so one number identifies a state of the whole registry.

use std::collections::BTreeMap;

use blockx_common::{Result, api::SavedFunction};
use rusqlite::{Connection, params};

use crate::sql::{RowExt, Sql, to_json};

pub fn get_registry_version(db: &Connection) -> Result<i64> {
    db.query_value("SELECT coalesce(max(registry_version), 0) FROM functions", [])
}

/// Returns the version that was current at `registry_version`, or without one the newest.
pub fn find_version(db: &Connection, id: &str, registry_version: Option<i64>) -> Result<Option<SavedFunction>> {
    db.query_first(
        "SELECT version, digest, fingerprint, code FROM functions WHERE id = ? AND registry_version <= ?
         ORDER BY registry_version DESC LIMIT 1",
        params![id, registry_version.unwrap_or(i64::MAX)],
        |row| {
            Ok(SavedFunction {
                id: id.to_owned(),
                version: row.get("version")?,
                digest: row.get("digest")?,
                fingerprint: row.get("fingerprint")?,
                code: row.get_json("code")?,
            })
        },
    )
}

/// Returns the newest version's fingerprint; empty if there is no such function.
pub fn get_current_fingerprint(db: &Connection, id: &str) -> Result<String> {
    let sql = "SELECT fingerprint FROM functions WHERE id = ? ORDER BY registry_version DESC LIMIT 1";
    Ok(db.query_optional(sql, [id])?.unwrap_or_default())
}

pub fn insert(db: &Connection, function: &SavedFunction) -> Result<()> {
    db.execute_cached(
        "INSERT INTO functions (id, version, digest, fingerprint, code) VALUES (?, ?, ?, ?, ?)",
        params![function.id, function.version, function.digest, function.fingerprint, to_json(&function.code)?],
    )
}

pub fn list_current_versions(db: &Connection) -> Result<BTreeMap<String, u32>> {
    let versions = db.query_all("SELECT id, max(version) AS version FROM functions GROUP BY id", [], |row| {
        Ok((row.get("id")?, row.get("version")?))
    })?;
    Ok(versions.into_iter().collect())
}
