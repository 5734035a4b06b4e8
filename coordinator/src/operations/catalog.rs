//! Loads tables together with their writers.

use blockx_common::{Result, api::TableInfo, bail, ids::TableId, truncate_text};
use rusqlite::Connection;

use crate::store::{tables, writers};

const MAX_SUGGESTED_TABLES: u32 = 20;

fn load_writers(db: &Connection, table: TableInfo) -> Result<TableInfo> {
    Ok(TableInfo { writers: writers::list_for_table(db, table.id)?, ..table })
}

/// Sorted by name.
pub fn list_tables(db: &Connection) -> Result<Vec<TableInfo>> {
    tables::list_all(db)?.into_iter().map(|table| load_writers(db, table)).collect()
}

pub fn find_table_by_id(db: &Connection, id: TableId) -> Result<Option<TableInfo>> {
    tables::find_by_id(db, id)?.map(|table| load_writers(db, table)).transpose()
}

pub fn find_table(db: &Connection, name: &str) -> Result<Option<TableInfo>> {
    tables::find_by_name(db, name)?.map(|table| load_writers(db, table)).transpose()
}

/// # Errors
/// Returns `NotFound`, listing the existing tables.
pub fn get_table(db: &Connection, name: &str) -> Result<TableInfo> {
    if let Some(table) = find_table(db, name)? {
        return Ok(table);
    }
    let names = tables::list_names(db, MAX_SUGGESTED_TABLES)?;
    let hint =
        if names.is_empty() { "there are no tables yet".into() } else { format!("there are {}", names.join(", ")) };
    bail!(NotFound, "there is no table {:?}; {hint}", truncate_text(name, 140))
}

/// Returns the table that lists `table`'s bad rows, if it exists.
pub fn find_bad_rows_table(db: &Connection, table: &TableInfo) -> Result<Option<TableInfo>> {
    Ok(find_table(db, &table.def.get_bad_rows_table().name)?.filter(|found| found.def.is_sparse))
}
