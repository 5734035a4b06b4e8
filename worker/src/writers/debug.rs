//! A table writer with `debug: true`: returns the record count and the first records, and writes nothing.

use blockx_columnar::scalar::get_text_column;
use blockx_common::Result;
use blockx_ipc::frames::{OutputFormat, VALUE_COLUMN};
use serde_json::{Value, json};

use super::writer::Writer;
use crate::{attempt::TaskOutput, calls::ResultStream};

const MAX_SAMPLE_RECORDS: usize = 3;

pub struct DebugWriter {
    table_name: String,
    row_count: usize,
    sample_records: Vec<Value>,
}

impl DebugWriter {
    pub fn new(table_name: String) -> Self {
        Self { table_name, row_count: 0, sample_records: Vec::new() }
    }
}

impl Writer for DebugWriter {
    fn output_format(&self) -> OutputFormat {
        OutputFormat::JsonRecords
    }

    fn write_results(&mut self, streams: Vec<ResultStream>) -> Result<()> {
        for chunk in streams.into_iter().flatten() {
            let returned = chunk?.returned;
            self.row_count += returned.num_rows();
            let remaining_capacity = MAX_SAMPLE_RECORDS - self.sample_records.len();
            for record in get_text_column(&returned, VALUE_COLUMN)?.iter().flatten().take(remaining_capacity) {
                self.sample_records.push(serde_json::from_str(record)?);
            }
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<TaskOutput> {
        tracing::info!(table = self.table_name, rows = self.row_count, "table_write_debug");
        TaskOutput::from_result(&json!({
            "debug": true,
            "row_count": self.row_count,
            "preview": self.sample_records,
            "written_rows": 0,
        }))
    }
}
