//! `NoCallsConfig` in a map task: no function is called, so the writer receives no results.

use blockx_common::{Result, task::Plugin};

use super::inputs::TaskInputs;
use crate::attempt::Attempt;

pub fn build_inputs<'a>(_attempt: &'a Attempt<'a>, _plugin: &'a Plugin) -> Result<TaskInputs<'a>> {
    Ok(TaskInputs { source_heights: None, sources: Vec::new() })
}
