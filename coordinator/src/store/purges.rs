//! The queue of rows that remain to be deleted after a drop.

use blockx_common::{
    Result,
    ids::{TableId, WriterId},
};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use crate::sql::{RowExt, Sql, to_json};

/// Unreferenced rows. The ledger stores it as JSON.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PurgeTarget {
    /// The spans from `next_height` on: those of one writer, or without one all of the table's.
    Spans {
        table_id: TableId,
        writer_id: Option<WriterId>,
        next_height: i64,
    },
    Changes {
        table_id: TableId,
    },
    AttributeRuns {
        attribute_id: i64,
    },
}

pub fn push(db: &Connection, target: &PurgeTarget) -> Result<()> {
    db.execute_cached("INSERT INTO purges (target) VALUES (?)", [to_json(target)?])
}

pub fn pop(db: &Connection) -> Result<Option<PurgeTarget>> {
    let sql = "DELETE FROM purges WHERE id = (SELECT min(id) FROM purges) RETURNING target";
    db.query_first(sql, [], |row| row.get_json("target"))
}

pub fn has_any(db: &Connection) -> Result<bool> {
    db.query_value("SELECT EXISTS (SELECT 1 FROM purges)", [])
}
