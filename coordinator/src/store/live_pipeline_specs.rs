//! Each live pipeline's triggers and options.

use blockx_common::{Result, ids::PipelineId, task::Backfill};
use rusqlite::{Connection, params};

use crate::sql::{RowExt, Sql, to_json};

pub fn insert(db: &Connection, id: &PipelineId, spec: &Backfill) -> Result<()> {
    db.execute_cached("INSERT INTO live_pipeline_specs (id, spec) VALUES (?, ?)", params![id, to_json(spec)?])
}

pub fn get_spec(db: &Connection, id: &PipelineId) -> Result<Backfill> {
    let spec = db.query_first("SELECT spec FROM live_pipeline_specs WHERE id = ?", [id], |row| row.get_json("spec"))?;
    Ok(spec.ok_or(rusqlite::Error::QueryReturnedNoRows)?)
}
