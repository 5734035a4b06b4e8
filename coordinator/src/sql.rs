//! Cached statements and typed column access on top of rusqlite.

use blockx_common::{Result, span::Span};
use rusqlite::{Connection, OptionalExtension, Params, Row, types::FromSql};
use serde::{Serialize, de::DeserializeOwned};

/// Runs statements through the connection's prepared statement cache.
pub trait Sql {
    /// Executes a statement and returns the number of changed rows.
    fn count_changes(&self, sql: &str, params: impl Params) -> Result<usize>;

    /// Maps every row of a query.
    fn query_all<T>(&self, sql: &str, params: impl Params, map: impl FnMut(&Row) -> Result<T>) -> Result<Vec<T>>;

    /// Maps the first row of a query, if it has one.
    fn query_first<T>(&self, sql: &str, params: impl Params, map: impl FnOnce(&Row) -> Result<T>) -> Result<Option<T>>;

    /// Returns the only value of a query that always has one row.
    fn query_value<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<T>;

    /// Executes a statement.
    fn execute_cached(&self, sql: &str, params: impl Params) -> Result<()> {
        self.count_changes(sql, params)?;
        Ok(())
    }

    /// Returns the first value of a single-column query, if it has a row.
    fn query_optional<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        self.query_first(sql, params, |row| Ok(row.get(0)?))
    }

    /// Returns the values of a single-column query.
    fn query_column<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        self.query_all(sql, params, |row| Ok(row.get(0)?))
    }
}

impl Sql for Connection {
    fn count_changes(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.prepare_cached(sql)?.execute(params)?)
    }

    fn query_all<T>(&self, sql: &str, params: impl Params, map: impl FnMut(&Row) -> Result<T>) -> Result<Vec<T>> {
        self.prepare_cached(sql)?.query_and_then(params, map)?.collect()
    }

    fn query_first<T>(&self, sql: &str, params: impl Params, map: impl FnOnce(&Row) -> Result<T>) -> Result<Option<T>> {
        self.prepare_cached(sql)?.query_row(params, |row| Ok(map(row))).optional()?.transpose()
    }

    fn query_value<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<T> {
        Ok(self.prepare_cached(sql)?.query_row(params, |row| row.get(0))?)
    }
}

/// Reads the column types that the ledger uses.
pub trait RowExt {
    /// Parses a JSON column.
    fn get_json<T: DeserializeOwned>(&self, column: &str) -> Result<T>;
    /// Parses a text column with [`std::str::FromStr`].
    fn get_parsed<T: std::str::FromStr<Err: Into<blockx_common::Error>>>(&self, column: &str) -> Result<T>;
    /// Reads a non-negative integer column.
    fn get_count(&self, column: &str) -> Result<u64>;
    /// Reads the columns `lo` and `hi`.
    fn get_span(&self) -> Result<Span>;
    /// Reads the nullable columns `lo` and `hi`.
    fn get_optional_span(&self) -> Result<Option<Span>>;
}

impl RowExt for Row<'_> {
    fn get_json<T: DeserializeOwned>(&self, column: &str) -> Result<T> {
        Ok(serde_json::from_str(self.get_ref(column)?.as_str_or_null()?.unwrap_or("null"))?)
    }

    fn get_parsed<T: std::str::FromStr<Err: Into<blockx_common::Error>>>(&self, column: &str) -> Result<T> {
        self.get_ref(column)?.as_str()?.parse().map_err(Into::into)
    }

    fn get_count(&self, column: &str) -> Result<u64> {
        Ok(self.get::<_, i64>(column)? as u64)
    }

    fn get_span(&self) -> Result<Span> {
        Ok(Span::new(self.get("lo")?, self.get("hi")?))
    }

    fn get_optional_span(&self) -> Result<Option<Span>> {
        Ok(self.get::<_, Option<i64>>("lo")?.zip(self.get("hi")?).map(Span::from))
    }
}

/// Serializes the value of a JSON column.
pub fn to_json(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(value)?)
}
