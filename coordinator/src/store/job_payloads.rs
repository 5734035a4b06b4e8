//! A single task's large config or result, stored outside its JSON so that reading it back needs no parsing.

use blockx_common::{RawJson, Result, ids::JobId};
use rusqlite::{Connection, params};

use crate::sql::Sql;

/// SQLite copies a value several times, which is fast while it fits in the CPU cache.
const CHUNK_BYTES: usize = 96 << 10;

#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum PayloadKind {
    Config,
    Result,
}

/// Moves `value` into this table and leaves `None`, if it is larger than one chunk.
pub fn store_if_large(db: &Connection, job_id: &JobId, kind: PayloadKind, value: &mut Option<RawJson>) -> Result<()> {
    let Some(payload) = value.take_if(|value| value.as_str().len() > CHUNK_BYTES) else { return Ok(()) };
    let sql = "INSERT INTO job_payloads (job_id, name, chunk) VALUES (?, ?, ?)";
    let mut chunks = payload.as_str().as_bytes().chunks(CHUNK_BYTES);
    chunks.try_for_each(|chunk| db.execute_cached(sql, params![job_id, <&str>::from(kind), chunk]))
}

/// Fills in a `value` that [`store_if_large`] moved.
pub fn restore_value(db: &Connection, job_id: &JobId, kind: PayloadKind, value: &mut Option<RawJson>) -> Result<()> {
    if value.is_some() {
        return Ok(());
    }
    let key = params![job_id, <&str>::from(kind)];
    let chunk_count: u32 = db.query_value("SELECT count(*) FROM job_payloads WHERE job_id = ? AND name = ?", key)?;
    if chunk_count == 0 {
        return Ok(());
    }
    let mut bytes = Vec::with_capacity(chunk_count as usize * CHUNK_BYTES);
    db.query_all("SELECT chunk FROM job_payloads WHERE job_id = ? AND name = ? ORDER BY rowid", key, |row| {
        bytes.extend_from_slice(row.get_ref("chunk")?.as_blob()?);
        Ok(())
    })?;
    // SAFETY: these are the chunks of one `RawJson`, which were written in one transaction.
    *value = Some(unsafe { RawJson::from_text_unchecked(String::from_utf8(bytes)?) });
    Ok(())
}

pub fn delete(db: &Connection, job_id: &JobId, kind: PayloadKind) -> Result<()> {
    db.execute_cached("DELETE FROM job_payloads WHERE job_id = ? AND name = ?", params![job_id, <&str>::from(kind)])
}
