//! Ledger format 3 replaces each span's provenance with attribute runs.
//!
//! This file uses no `store` module, so that later changes to those cannot alter the migration.

use std::collections::{BTreeMap, HashMap, hash_map::Entry};

use blockx_common::{
    Result,
    key_filter::KeyFilter,
    span::{NO_BLOCK_HEIGHT, Ranges, Span},
};
use rusqlite::{Connection, params, types::Value};
use serde::Deserialize;

use crate::{
    policy::coarsening::{MAX_RUNS, coarsen_runs, merge_dependency_values},
    sql::{RowExt, Sql},
};

#[derive(Deserialize)]
struct Lookup {
    table_id: i64,
    span: Span,
}

#[derive(Deserialize)]
struct Provenance {
    triggers: Vec<i64>,
    as_of: Vec<i64>,
    lookups: Vec<Lookup>,
    functions: BTreeMap<String, String>,
    dropped_keys: Vec<String>,
    bad_rows: u64,
}

struct OldSpan {
    heights: Span,
    fingerprint: String,
    provenance: Provenance,
    read_sequence: i64,
}

/// One writer's attribute runs, by kind and subject.
type Attributes = BTreeMap<(&'static str, String), Vec<(Span, Value)>>;

struct ConvertedWriter {
    table_id: i64,
    name: String,
    trigger_count: usize,
    covered: Ranges,
    attributes: Attributes,
}

pub fn migrate(connection: &Connection) -> Result<()> {
    let writers = connection.query_all("SELECT table_id, name FROM writers", [], |row| {
        convert_writer(connection, row.get("table_id")?, row.get("name")?)
    })?;
    connection.execute_batch(include_str!("3.sql"))?;
    writers.into_iter().try_for_each(|writer| save_writer(connection, writer))
}

fn convert_writer(connection: &Connection, table_id: i64, name: String) -> Result<ConvertedWriter> {
    let spans = connection.query_all(
        "SELECT lo, hi, recipe, provenance, read_sequence FROM spans WHERE table_id = ? AND writer = ?
         ORDER BY read_sequence DESC",
        params![table_id, name],
        |row| {
            Ok(OldSpan {
                heights: row.get_span()?,
                fingerprint: row.get("recipe")?,
                provenance: row.get_json("provenance")?,
                read_sequence: row.get("read_sequence")?,
            })
        },
    )?;
    let columns: Vec<String> = connection.query_column(
        "SELECT value ->> 'name' FROM tables, json_each(definition, '$.columns') WHERE tables.id = ?",
        [table_id],
    )?;
    let open_jobs: Vec<(Span, String)> = connection.query_all(
        "SELECT lo, hi, recipe FROM jobs WHERE table_id = ? AND writer = ? AND tasks > succeeded + failed
           AND lo IS NOT NULL ORDER BY rowid DESC",
        params![table_id, name],
        |row| Ok((row.get_span()?, row.get("recipe")?)),
    )?;
    let mut change_logs = HashMap::new();
    let mut attributes = Attributes::new();
    for span in &spans {
        let OldSpan { heights, provenance, .. } = span;
        let mut add = |kind, subject: &dyn ToString, value| {
            attributes.entry((kind, subject.to_string())).or_default().push((*heights, value));
        };
        add("fingerprint", &"", Value::Text(span.fingerprint.clone()));
        if let Some((_, fingerprint)) = open_jobs.iter().find(|(job_heights, _)| job_heights.contains_span(*heights))
            && *fingerprint != span.fingerprint
        {
            add("pending_rewrite", &"", Value::Text(fingerprint.clone()));
        }
        if !provenance.triggers.is_empty() {
            add("unordered", &"", Value::Null);
        }
        if provenance.bad_rows > 0 {
            add("bad_rows", &"", Value::Null);
        }
        for key in &provenance.dropped_keys {
            add("dropped_key", key, Value::Null);
            if columns.contains(key) {
                add("column_added", key, Value::Null);
            }
        }
        for (id, fingerprint) in &provenance.functions {
            add("function", id, Value::Text(fingerprint.clone()));
            let sql = "SELECT coalesce((SELECT fingerprint FROM functions WHERE id = ? ORDER BY pin DESC LIMIT 1), '')";
            if connection.query_value::<String>(sql, [id])? != *fingerprint {
                add("function_changed", id, Value::Null);
            }
        }
        let triggers = provenance.triggers.iter().map(|&source| ("trigger", source, *heights, Value::Null));
        let as_of = provenance.as_of.iter().map(|&source| ("as_of", source, Span::new(0, heights.hi), Value::Null));
        let lookups = provenance.lookups.iter().map(|&Lookup { table_id, span }| match span.lo {
            NO_BLOCK_HEIGHT => ("lookup_keys", table_id, span, Value::Blob(KeyFilter::match_all(i64::MAX).to_bytes())),
            _ => ("lookup", table_id, span, Value::Integer(span.hi)),
        });
        for (kind, source, read_heights, value) in triggers.chain(as_of).chain(lookups) {
            add(kind, &source, value);
            let log = match change_logs.entry(source) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(ChangeLog::from_ledger(connection, source)?),
            };
            if log.has_changed(read_heights, span.read_sequence) {
                add("input_changed", &source, Value::Null);
            }
        }
    }
    let trigger_count = spans.iter().map(|span| span.provenance.triggers.len()).max().unwrap_or(0);
    let covered = spans.iter().map(|span| span.heights).collect::<Vec<_>>().into();
    Ok(ConvertedWriter { table_id, name, trigger_count, covered, attributes })
}

/// A table's change log, consumed from the newest entry to the oldest.
struct ChangeLog {
    remaining: Vec<(i64, Ranges)>,
    changed: Ranges,
}

impl ChangeLog {
    fn from_ledger(connection: &Connection, table_id: i64) -> Result<Self> {
        let is_dropped = connection.query_value("SELECT NOT EXISTS (SELECT 1 FROM tables WHERE id = ?)", [table_id])?;
        let sql = "SELECT sequence, heights FROM changes WHERE table_id = ? ORDER BY sequence";
        let remaining =
            connection.query_all(sql, [table_id], |row| Ok((row.get("sequence")?, row.get_json("heights")?)))?;
        Ok(Self { remaining, changed: if is_dropped { Span::ALL.into() } else { Ranges::default() } })
    }

    /// `sequence` must not increase from one call to the next.
    fn has_changed(&mut self, heights: Span, sequence: i64) -> bool {
        while let Some((_, changed)) = self.remaining.pop_if(|(change_sequence, _)| *change_sequence > sequence) {
            self.changed.extend(changed.iter());
        }
        self.changed.overlaps(heights)
    }
}

fn save_writer(connection: &Connection, writer: ConvertedWriter) -> Result<()> {
    let writer_id: i64 = connection.query_value(
        "UPDATE writers SET trigger_count = ? WHERE table_id = ? AND name = ? RETURNING id",
        params![writer.trigger_count as i64, writer.table_id, writer.name],
    )?;
    for ((kind, subject), mut runs) in writer.attributes {
        if kind == "trigger" {
            connection.execute_cached(
                "UPDATE table_dependencies SET is_trigger = 1 WHERE source_id = ? AND target_id = ? AND writer = ?",
                params![subject, writer.table_id, writer.name],
            )?;
        }
        let attribute_id: i64 = connection.query_value(
            "INSERT INTO attributes (writer_id, kind, subject) VALUES (?, ?, ?) RETURNING id",
            params![writer_id, kind, subject],
        )?;
        // A span can list one table twice. The lookup with the highest last height is kept.
        let get_height = |value: &Value| if let Value::Integer(height) = value { *height } else { 0 };
        runs.sort_by_key(|(heights, value)| (heights.lo, -get_height(value)));
        runs.dedup_by_key(|(heights, _)| heights.lo);
        let mut runs: Vec<_> = runs
            .chunk_by(|left, right| left.0.hi + 1 == right.0.lo && left.1 == right.1)
            .map(|group| (group[0].0.bounding_span(group[group.len() - 1].0), group[0].1.clone()))
            .collect();
        if runs.len() > MAX_RUNS && ["as_of", "lookup", "function", "dropped_key", "input_changed"].contains(&kind) {
            runs = coarsen_runs(runs, &writer.covered, merge_dependency_values);
        }
        for (heights, value) in runs {
            connection.execute_cached(
                "INSERT INTO attribute_runs (attribute_id, lo, hi, value) VALUES (?, ?, ?, ?)",
                params![attribute_id, heights.lo, heights.hi, value],
            )?;
        }
    }
    Ok(())
}
