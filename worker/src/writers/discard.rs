//! The writer of a task that has no `resultHandler`.

use blockx_common::Result;
use blockx_ipc::frames::OutputFormat;

use super::writer::Writer;
use crate::{attempt::TaskOutput, calls::ResultStream};

/// Waits for every call, and discards the return values.
pub struct DiscardWriter;

impl Writer for DiscardWriter {
    fn output_format(&self) -> OutputFormat {
        OutputFormat::Discard
    }

    fn write_results(&mut self, streams: Vec<ResultStream>) -> Result<()> {
        for chunk in streams.into_iter().flatten() {
            chunk?;
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<TaskOutput> {
        Ok(TaskOutput::default())
    }
}
