//! The tables that an unfinished or failed ingest job writes in addition to its own `table_id`.

use blockx_common::{
    Result,
    ids::{JobId, TableId},
};
use rusqlite::{Connection, params};

use crate::sql::Sql;

pub fn insert(db: &Connection, job_id: &JobId, table_id: TableId) -> Result<()> {
    db.execute_cached("INSERT INTO other_targets (job_id, table_id) VALUES (?, ?)", params![job_id, table_id])
}

pub fn list_jobs(db: &Connection, table_id: TableId) -> Result<Vec<JobId>> {
    db.query_column("SELECT job_id FROM other_targets WHERE table_id = ?", [table_id])
}

pub fn delete_for_job(db: &Connection, job_id: &JobId) -> Result<()> {
    db.execute_cached("DELETE FROM other_targets WHERE job_id = ?", [job_id])
}
