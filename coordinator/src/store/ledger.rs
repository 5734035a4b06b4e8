//! The single row of ledger-wide state.

use blockx_common::Result;
use rusqlite::Connection;

use crate::sql::Sql;

/// Returns the sequence number of the latest change to any table's rows.
pub fn get_sequence(db: &Connection) -> Result<i64> {
    db.query_value("SELECT sequence FROM ledger", [])
}

/// Increments the sequence number and returns it.
pub fn increment_sequence(db: &Connection) -> Result<i64> {
    db.query_value("UPDATE ledger SET sequence = sequence + 1 RETURNING sequence", [])
}

/// Returns a random value that changes when the ledger is restored.
pub fn get_epoch(db: &Connection) -> Result<String> {
    db.query_value("SELECT epoch FROM ledger", [])
}

pub fn regenerate_epoch(db: &Connection) -> Result<()> {
    db.execute_cached("UPDATE ledger SET epoch = lower(hex(randomblob(16)))", [])
}

/// Returns the location of the table files; empty for the home directory.
pub fn get_store(db: &Connection) -> Result<String> {
    db.query_value("SELECT store FROM ledger", [])
}

pub fn set_store(db: &Connection, store: &str) -> Result<()> {
    db.execute_cached("UPDATE ledger SET store = ?", [store])
}
