//! Metric totals. They change in the same transaction as what they count, so they are exact across restarts.

use blockx_common::Result;
use rusqlite::{Connection, params};

use crate::sql::Sql;

/// One value of a metric, with up to two labels.
#[derive(Clone, Debug)]
pub struct Sample {
    pub name: String,
    pub labels: [String; 2],
    pub value: i64,
}

pub fn increment(db: &Connection, [name, first, second]: &[String; 3], amount: u64) -> Result<()> {
    db.execute_cached(
        "INSERT INTO counters (name, first, second, value) VALUES (?1, ?2, ?3, ?4)
         ON CONFLICT DO UPDATE SET value = value + ?4",
        params![name, first, second, amount as i64],
    )
}

pub fn list_all(db: &Connection) -> Result<Vec<Sample>> {
    db.query_all("SELECT name, first, second, value FROM counters", [], |row| {
        Ok(Sample { name: row.get("name")?, labels: [row.get("first")?, row.get("second")?], value: row.get("value")? })
    })
}
