//! `BlockTableCallConfig`: one call for each row of one block.

use blockx_common::{
    Result, bail,
    task::{Plugin, ScanConfig},
};

use super::{inputs::TaskInputs, triggers::build_trigger_inputs};
use crate::attempt::Attempt;

pub fn build_inputs<'a>(attempt: &'a Attempt<'a>, plugin: &'a Plugin) -> Result<TaskInputs<'a>> {
    let config: ScanConfig = plugin.parse_config()?;
    match config.get_span()? {
        Some(span) if config.block.is_some() => build_trigger_inputs(attempt, &config, span),
        _ => bail!("{} needs a block", plugin.r#type),
    }
}
