//! `BlockBundleWriteResultHandler`: replaces a bundle of a block table, or a part of a bundle.

use blockx_common::{
    Result, bail,
    span::Span,
    task::{Plugin, TableWriteConfig},
};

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
    let config: TableWriteConfig = plugin.parse_config()?;
    if config.block_bundle.is_none() {
        bail!("{} needs a blockBundle", plugin.r#type);
    }
    open_table_writer(attempt, config, source_heights, WriteMode::Replace)
}
