//! The replies to recent requests, so that a repeated request has one effect and one reply.

use blockx_common::Result;
use rusqlite::{Connection, params};
use serde::{Serialize, de::DeserializeOwned};

use crate::sql::{RowExt, Sql, to_json};

/// How long a reply is retained, which exceeds every client's retry period.
const RETENTION_MS: i64 = 10 * 60 * 1000;

pub fn find_reply<T: DeserializeOwned>(db: &Connection, id: &str) -> Result<Option<T>> {
    db.query_first("SELECT reply FROM requests WHERE id = ?", [id], |row| row.get_json("reply"))
}

/// Also deletes up to two expired replies, which keeps the table proportional to the request rate.
pub fn insert(db: &Connection, id: &str, reply: &impl Serialize, now_ms: i64) -> Result<()> {
    db.execute_cached(
        "DELETE FROM requests WHERE rowid IN (SELECT rowid FROM requests ORDER BY rowid LIMIT 2) AND created_ms < ?",
        [now_ms - RETENTION_MS],
    )?;
    db.execute_cached(
        "INSERT INTO requests (id, reply, created_ms) VALUES (?, ?, ?)",
        params![id, to_json(reply)?, now_ms],
    )
}
