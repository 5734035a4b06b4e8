//! `BlockWriteResultHandler`: replaces one block of a block table.

use blockx_common::{
    Result, bail,
    span::Span,
    task::{Plugin, TableWriteConfig},
};

use super::{Sink, table};
use crate::attempt::Attempt;

pub fn open<'a>(attempt: &'a Attempt<'a>, plugin: &'a Plugin, rows: Option<Span>) -> Result<Box<dyn Sink + 'a>> {
    let config: TableWriteConfig = plugin.parse()?;
    if config.block.is_none() {
        bail!("{} needs a block", plugin.r#type);
    }
    table::open(attempt, config, rows, table::Mode::Replace)
}
