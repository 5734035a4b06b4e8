//! Maps a pipeline's fingerprint to the one under which ledger format 2 stored the same code.

use blockx_common::{Result, ids::WriterId};
use rusqlite::{Connection, params};

use crate::sql::Sql;

pub fn find_stored(db: &Connection, writer_id: WriterId, fingerprint: &str) -> Result<Option<String>> {
    let sql = "SELECT stored FROM fingerprint_aliases WHERE writer_id = ? AND fingerprint = ?";
    db.query_optional(sql, params![writer_id, fingerprint])
}

pub fn insert(db: &Connection, writer_id: WriterId, fingerprint: &str, stored: &str) -> Result<()> {
    let sql = "INSERT OR IGNORE INTO fingerprint_aliases (writer_id, fingerprint, stored) VALUES (?, ?, ?)";
    db.execute_cached(sql, params![writer_id, fingerprint, stored])
}
