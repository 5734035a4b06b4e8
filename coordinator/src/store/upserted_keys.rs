//! The ids of recent upserts without a block height.

use blockx_common::{Result, ids::TableId, key_filter::UpsertedKeys};
use rusqlite::{Connection, params};

use crate::sql::{RowExt, Sql, to_json};

pub fn insert(db: &Connection, table_id: TableId, sequence: i64, keys: &UpsertedKeys) -> Result<()> {
    let sql = "INSERT INTO upserted_keys (table_id, sequence, keys) VALUES (?, ?, ?)";
    db.execute_cached(sql, params![table_id, sequence, to_json(keys)?])
}

pub fn find_for_change(db: &Connection, table_id: TableId, sequence: i64) -> Result<Option<UpsertedKeys>> {
    let sql = "SELECT keys FROM upserted_keys WHERE table_id = ? AND sequence = ?";
    db.query_first(sql, params![table_id, sequence], |row| row.get_json("keys"))
}

pub fn delete_through(db: &Connection, table_id: TableId, sequence: i64) -> Result<()> {
    db.execute_cached("DELETE FROM upserted_keys WHERE table_id = ? AND sequence <= ?", params![table_id, sequence])
}
