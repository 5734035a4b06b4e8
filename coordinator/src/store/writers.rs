//! Each table's writers, with the heights that were requested of them and that they cover.

use blockx_common::{
    Result,
    api::WriterInfo,
    ids::{TableId, WriterId},
    span::Span,
};
use rusqlite::{Connection, named_params, params};

use crate::sql::{RowExt, Sql, to_json};

/// Sorted by name.
pub fn list_for_table(db: &Connection, table_id: TableId) -> Result<Vec<WriterInfo>> {
    db.query_all(
        "SELECT id, name, requested_lo AS lo, requested_hi AS hi, covered, chain, is_live, trigger_count
         FROM writers WHERE table_id = ? ORDER BY name",
        [table_id],
        |row| {
            Ok(WriterInfo {
                id: row.get("id")?,
                name: row.get("name")?,
                requested: row.get_span()?,
                covered: row.get_json("covered")?,
                chain: row.get("chain")?,
                is_live: row.get("is_live")?,
                trigger_count: row.get("trigger_count")?,
            })
        },
    )
}

/// Creates the writer if necessary, and extends its requested heights to include `heights`.
pub fn extend_request(db: &Connection, table_id: TableId, name: &str, heights: Span) -> Result<WriterId> {
    db.query_value(
        "INSERT INTO writers (table_id, name, requested_lo, requested_hi) VALUES (:table_id, :name, :lo, :hi)
         ON CONFLICT DO UPDATE SET requested_lo = min(requested_lo, :lo), requested_hi = max(requested_hi, :hi)
         RETURNING id",
        named_params! {":table_id": table_id, ":name": name, ":lo": heights.lo, ":hi": heights.hi},
    )
}

/// Saves every field of `writer`.
pub fn update(db: &Connection, writer: &WriterInfo) -> Result<()> {
    db.execute_cached(
        "UPDATE writers SET name = :name, requested_lo = :lo, requested_hi = :hi, covered = :covered, chain = :chain,
             is_live = :is_live, trigger_count = :trigger_count
         WHERE id = :id",
        named_params! {
            ":id": writer.id,
            ":name": writer.name,
            ":lo": writer.requested.lo,
            ":hi": writer.requested.hi,
            ":covered": to_json(&writer.covered)?,
            ":chain": writer.chain,
            ":is_live": writer.is_live,
            ":trigger_count": writer.trigger_count,
        },
    )
}

pub fn set_trigger_count(db: &Connection, id: WriterId, trigger_count: u32) -> Result<()> {
    db.execute_cached("UPDATE writers SET trigger_count = ? WHERE id = ?", params![trigger_count, id])
}

pub fn delete(db: &Connection, id: WriterId) -> Result<()> {
    db.execute_cached("DELETE FROM writers WHERE id = ?", [id])
}

pub fn find_chain(db: &Connection, table_id: TableId) -> Result<Option<String>> {
    db.query_value("SELECT max(chain) FROM writers WHERE table_id = ?", [table_id])
}

pub fn is_chain_used(db: &Connection, chain: &str) -> Result<bool> {
    db.query_value("SELECT EXISTS (SELECT 1 FROM writers WHERE chain = ?)", [chain])
}

pub fn has_live_writer(db: &Connection) -> Result<bool> {
    db.query_value("SELECT EXISTS (SELECT 1 FROM writers WHERE is_live)", [])
}
