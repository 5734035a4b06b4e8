//! `TableUpsertsResultHandler`: upserts records into a normal or time table, at their source rows' heights if any.

use blockx_common::{Result, span::Span, task::Plugin};

use super::{
    table::{WriteMode, open_table_writer},
    writer::Writer,
};
use crate::attempt::Attempt;

pub fn open_writer<'a>(
    attempt: &'a Attempt<'a>,
    plugin: &'a Plugin,
    source_heights: Option<Span>,
) -> Result<Box<dyn Writer + 'a>> {
    open_table_writer(attempt, plugin.parse_config()?, source_heights, WriteMode::Upsert)
}
