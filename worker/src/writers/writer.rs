//! The interface of writers.

use blockx_common::{Result, span::Span, task::Plugin};
use blockx_ipc::frames::OutputFormat;

use crate::{
    attempt::{Attempt, TaskOutput},
    calls::ResultStream,
};

/// The entry point of a writer. Before any call runs, it validates the [`Plugin`]'s config against the heights of the
/// source rows, which are `None` if the calls have no source rows.
pub type OpenWriter = for<'a> fn(&'a Attempt<'a>, &'a Plugin, Option<Span>) -> Result<Box<dyn Writer + 'a>>;

/// Consumes the results of one attempt's calls.
pub trait Writer {
    /// The format in which executors encode return values for this writer.
    fn output_format(&self) -> OutputFormat;

    /// Reads each source's stream to its end, while the calls run.
    fn write_results(&mut self, streams: Vec<ResultStream>) -> Result<()>;

    /// Uploads any files and returns the output to commit. Runs only if `write_results` succeeded.
    fn finish(self: Box<Self>) -> Result<TaskOutput>;
}
