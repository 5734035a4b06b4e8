//! The tables that each writer's newest code reads, including those that it has not yet committed any rows from.

use blockx_common::{Result, ids::TableId};
use rusqlite::{Connection, Row, named_params, params};

use crate::sql::Sql;

pub struct TableDependency {
    pub source_id: TableId,
    pub target_id: TableId,
    pub writer: String,
    pub is_trigger: bool,
}

fn parse_row(row: &Row) -> Result<TableDependency> {
    Ok(TableDependency {
        source_id: row.get("source_id")?,
        target_id: row.get("target_id")?,
        writer: row.get("writer")?,
        is_trigger: row.get("is_trigger")?,
    })
}

/// Does nothing if the source table no longer exists.
pub fn insert(db: &Connection, dependency: &TableDependency, fingerprint: &str, registry_version: i64) -> Result<()> {
    db.execute_cached(
        "INSERT INTO table_dependencies (source_id, target_id, writer, fingerprint, registry_version, is_trigger)
         SELECT id, :target_id, :writer, :fingerprint, :registry_version, :is_trigger FROM tables WHERE id = :source_id
         ON CONFLICT DO UPDATE SET is_trigger = max(is_trigger, :is_trigger)",
        named_params! {
            ":source_id": dependency.source_id,
            ":target_id": dependency.target_id,
            ":writer": dependency.writer,
            ":is_trigger": dependency.is_trigger,
            ":fingerprint": fingerprint,
            ":registry_version": registry_version,
        },
    )
}

pub fn contains(db: &Connection, dependency: &TableDependency) -> Result<bool> {
    db.query_value(
        "SELECT EXISTS (SELECT 1 FROM table_dependencies
                        WHERE source_id = ? AND target_id = ? AND writer = ? AND is_trigger >= ?)",
        params![dependency.source_id, dependency.target_id, dependency.writer, dependency.is_trigger],
    )
}

pub fn list_for_source(db: &Connection, source_id: TableId) -> Result<Vec<TableDependency>> {
    let sql = "SELECT source_id, target_id, writer, is_trigger FROM table_dependencies WHERE source_id = ?";
    db.query_all(sql, [source_id], parse_row)
}

/// Whether `table_id` is `upstream_id` or reads it, directly or through other tables.
pub fn is_downstream(db: &Connection, table_id: TableId, upstream_id: TableId) -> Result<bool> {
    db.query_value(
        "WITH RECURSIVE downstream(id) AS
             (VALUES (:upstream_id) UNION SELECT target_id FROM table_dependencies JOIN downstream ON source_id = id)
         SELECT EXISTS (SELECT 1 FROM downstream WHERE id = :table_id)",
        named_params! {":table_id": table_id, ":upstream_id": upstream_id},
    )
}

/// Returns the distinct pairs of source and target table names, sorted.
pub fn list_name_pairs(db: &Connection) -> Result<Vec<[String; 2]>> {
    db.query_all(
        "SELECT DISTINCT source.name AS source_name, target.name AS target_name FROM table_dependencies
         JOIN tables AS source ON source.id = source_id JOIN tables AS target ON target.id = target_id
         ORDER BY source_name, target_name",
        [],
        |row| Ok([row.get("source_name")?, row.get("target_name")?]),
    )
}

/// Deletes the writer's rows that other code recorded, and returns the number deleted.
pub fn delete_outdated(
    db: &Connection,
    target_id: TableId,
    writer: &str,
    fingerprint: &str,
    registry_version: i64,
) -> Result<usize> {
    db.count_changes(
        "DELETE FROM table_dependencies
         WHERE target_id = ? AND writer = ? AND (fingerprint, registry_version) != (?, ?)",
        params![target_id, writer, fingerprint, registry_version],
    )
}

pub fn delete_for_writer(db: &Connection, target_id: TableId, writer: &str) -> Result<()> {
    db.execute_cached("DELETE FROM table_dependencies WHERE target_id = ? AND writer = ?", params![target_id, writer])
}
