//! `BlockBundleCallConfig`: one call for each row of a bundle, or of a part of a bundle.

use blockx_common::{
    Result, bail,
    task::{Plugin, ScanConfig},
};

use super::{inputs::TaskInputs, triggers::build_trigger_inputs};
use crate::attempt::Attempt;

pub fn build_inputs<'a>(attempt: &'a Attempt<'a>, plugin: &'a Plugin) -> Result<TaskInputs<'a>> {
    let config: ScanConfig = plugin.parse_config()?;
    match config.get_span()? {
        Some(span) if config.block_bundle.is_some() => build_trigger_inputs(attempt, &config, span),
        _ => bail!("{} needs a blockBundle", plugin.r#type),
    }
}
