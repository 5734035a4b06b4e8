//! Each job's spec. It is not a column of `jobs` because SQLite rewrites a whole row to change any part of it.

use blockx_common::{Result, ids::JobId};
use rusqlite::{Connection, params};

use crate::{
    job_spec::JobSpec,
    sql::{RowExt, Sql, to_json},
};

pub fn insert(db: &Connection, job_id: &JobId, spec: &JobSpec) -> Result<()> {
    db.execute_cached("INSERT INTO job_specs (job_id, spec) VALUES (?, ?)", params![job_id, to_json(spec)?])
}

pub fn find_spec(db: &Connection, job_id: &JobId) -> Result<Option<JobSpec>> {
    db.query_first("SELECT spec FROM job_specs WHERE job_id = ?", [job_id], |row| row.get_json("spec"))
}

pub fn delete(db: &Connection, job_id: &JobId) -> Result<()> {
    db.execute_cached("DELETE FROM job_specs WHERE job_id = ?", [job_id])
}
