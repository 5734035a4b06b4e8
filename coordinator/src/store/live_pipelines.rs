//! Pipelines that run each block as their inputs receive it.

use blockx_common::{
    Result,
    api::LivePipelineStatus,
    ids::{JobId, PipelineId, TableId},
    outcome::Outcome,
};
use rusqlite::{Connection, Row, named_params, params};

use crate::sql::{RowExt, Sql};

const MAX_OUTPUT_CHARACTERS: i64 = 16 << 10;

pub struct LivePipelineRecord {
    pub id: PipelineId,
    pub owner: String,
    pub table_id: TableId,
    pub writer: String,
    pub fingerprint: String,
    /// The pipeline stops at this time unless its driver polls it. `None` if it lasts as long as its owner.
    pub until_ms: Option<i64>,
    pub is_deployed: bool,
    /// The latest job for new blocks.
    pub head_job_id: Option<JobId>,
    /// The latest job for stale heights and gaps.
    pub repair_job_id: Option<JobId>,
}

impl LivePipelineRecord {
    /// Yields the head job and the repair job, where they exist.
    pub fn iter_job_ids(&self) -> impl Iterator<Item = &JobId> {
        self.head_job_id.iter().chain(&self.repair_job_id)
    }
}

macro_rules! select {
    ($clauses:literal) => {
        concat!(
            "SELECT id, owner, table_id, writer, fingerprint, until_ms, is_deployed, head_job_id, repair_job_id
             FROM live_pipelines ",
            $clauses
        )
    };
}

fn parse_row(row: &Row) -> Result<LivePipelineRecord> {
    Ok(LivePipelineRecord {
        id: row.get("id")?,
        owner: row.get("owner")?,
        table_id: row.get("table_id")?,
        writer: row.get("writer")?,
        fingerprint: row.get("fingerprint")?,
        until_ms: row.get("until_ms")?,
        is_deployed: row.get("is_deployed")?,
        head_job_id: row.get("head_job_id")?,
        repair_job_id: row.get("repair_job_id")?,
    })
}

pub fn insert(db: &Connection, pipeline: &LivePipelineRecord) -> Result<()> {
    db.execute_cached(
        "INSERT INTO live_pipelines (id, owner, table_id, writer, fingerprint, until_ms, is_deployed)
         VALUES (:id, :owner, :table_id, :writer, :fingerprint, :until_ms, :is_deployed)",
        named_params! {
            ":id": pipeline.id,
            ":owner": pipeline.owner,
            ":table_id": pipeline.table_id,
            ":writer": pipeline.writer,
            ":fingerprint": pipeline.fingerprint,
            ":until_ms": pipeline.until_ms,
            ":is_deployed": pipeline.is_deployed,
        },
    )
}

/// Oldest first.
pub fn list_all(db: &Connection) -> Result<Vec<LivePipelineRecord>> {
    db.query_all(select!("ORDER BY rowid"), [], parse_row)
}

pub fn list_for_table(db: &Connection, table_id: TableId) -> Result<Vec<LivePipelineRecord>> {
    db.query_all(select!("WHERE table_id = ?"), [table_id], parse_row)
}

pub fn find_by_id(db: &Connection, id: &PipelineId) -> Result<Option<LivePipelineRecord>> {
    db.query_first(select!("WHERE id = ?"), [id], parse_row)
}

pub fn find_by_writer(db: &Connection, table_id: TableId, writer: &str) -> Result<Option<LivePipelineRecord>> {
    db.query_first(select!("WHERE table_id = ? AND writer = ?"), params![table_id, writer], parse_row)
}

pub fn has_owner(db: &Connection, owner: &str) -> Result<bool> {
    db.query_value("SELECT EXISTS (SELECT 1 FROM live_pipelines WHERE owner = ?)", [owner])
}

/// Whether the job is the current head or repair job of a live pipeline.
pub fn has_job(db: &Connection, job_id: &JobId) -> Result<bool> {
    db.query_value("SELECT EXISTS (SELECT 1 FROM live_pipelines WHERE ? IN (head_job_id, repair_job_id))", [job_id])
}

/// Saves `pipeline.head_job_id` and `pipeline.repair_job_id`.
pub fn save_job_ids(db: &Connection, pipeline: &LivePipelineRecord) -> Result<()> {
    db.execute_cached(
        "UPDATE live_pipelines SET head_job_id = ?, repair_job_id = ? WHERE id = ?",
        params![pipeline.head_job_id, pipeline.repair_job_id, pipeline.id],
    )
}

pub fn set_expiry(db: &Connection, id: &PipelineId, until_ms: i64) -> Result<()> {
    db.execute_cached("UPDATE live_pipelines SET until_ms = ? WHERE id = ?", params![until_ms, id])
}

/// Extends every expiry time to at least `until_ms`.
pub fn extend_all_expiries(db: &Connection, until_ms: Option<i64>) -> Result<()> {
    db.execute_cached("UPDATE live_pipelines SET until_ms = max(until_ms, ?)", [until_ms])
}

pub fn delete(db: &Connection, id: &PipelineId) -> Result<()> {
    db.execute_cached("DELETE FROM live_pipelines WHERE id = ?", [id])
}

/// Accumulates a task's printed output and counts, since live jobs are pruned quickly.
pub fn add_outcome(db: &Connection, table_id: TableId, writer: &str, outcome: &Outcome) -> Result<()> {
    if outcome.output.is_empty() && outcome.malformed_logs + outcome.bad_rows == 0 {
        return Ok(());
    }
    db.execute_cached(
        "UPDATE live_pipelines SET output = substr(output || :output, -:max_characters), printed = printed + length(:output),
             malformed_logs = malformed_logs + :malformed_logs, bad_rows = bad_rows + :bad_rows
         WHERE table_id = :table_id AND writer = :writer",
        named_params! {
            ":table_id": table_id,
            ":writer": writer,
            ":output": outcome.output.replace('\0', ""),
            ":max_characters": MAX_OUTPUT_CHARACTERS,
            ":malformed_logs": outcome.malformed_logs as i64,
            ":bad_rows": outcome.bad_rows as i64,
        },
    )
}

/// Returns a status in which only the fields that [`add_outcome`] accumulates are set.
pub fn get_totals(db: &Connection, id: &PipelineId) -> Result<LivePipelineStatus> {
    let sql = "SELECT output, printed, malformed_logs, bad_rows FROM live_pipelines WHERE id = ?";
    let totals = db.query_first(sql, [id], |row| {
        Ok(LivePipelineStatus {
            output: row.get("output")?,
            printed: row.get_count("printed")?,
            malformed_logs: row.get_count("malformed_logs")?,
            bad_rows: row.get_count("bad_rows")?,
            ..LivePipelineStatus::default()
        })
    })?;
    Ok(totals.unwrap_or_default())
}
