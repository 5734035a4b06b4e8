//! The installed version of each package that functions may import.

use std::collections::BTreeMap;

use blockx_common::Result;
use rusqlite::Connection;

use crate::sql::Sql;

pub fn list_versions(db: &Connection) -> Result<BTreeMap<String, String>> {
    let sql = "SELECT name, version FROM packages";
    Ok(db.query_all(sql, [], |row| Ok((row.get("name")?, row.get("version")?)))?.into_iter().collect())
}

pub fn find_version(db: &Connection, name: &str) -> Result<Option<String>> {
    db.query_optional("SELECT version FROM packages WHERE name = ?", [name])
}

pub fn set_version(db: &Connection, name: &str, version: &str) -> Result<()> {
    db.execute_cached("INSERT OR REPLACE INTO packages (name, version) VALUES (?, ?)", [name, version])
}
