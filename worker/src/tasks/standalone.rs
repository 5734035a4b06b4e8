//! The phases of a standalone task, which calls no function.

use blockx_common::{Result, outcome::FailureCode::PluginFailed, task::Plugin};
use serde::de::DeserializeOwned;

use crate::attempt::{Attempt, AttemptError, Phase, TaskOutput, WithFailureCode};

/// The entry point of a standalone task kind. The [`Plugin`] is the task's `resultHandler`.
pub type RunStandaloneTask = fn(&Attempt, &Plugin) -> Result<TaskOutput, AttemptError>;

/// Parses the config of `plugin` as the build phase, then calls `run_task` as the write phase.
///
/// # Errors
/// A failure in either phase has the code `PLUGIN_FAILED`.
pub fn run_standalone_task<Config: DeserializeOwned>(
    attempt: &Attempt,
    plugin: &Plugin,
    run_task: fn(&Attempt, Config) -> Result<TaskOutput>,
) -> Result<TaskOutput, AttemptError> {
    let config = plugin.parse_config().with_failure_code(PluginFailed)?;
    attempt.end_phase(Phase::Build);

    let _write_permit = attempt.acquire_permit(&attempt.lane_limits().writers).with_failure_code(PluginFailed)?;
    let output = run_task(attempt, config).with_failure_code(PluginFailed)?;
    attempt.check_cancelled().with_failure_code(PluginFailed)?;
    attempt.end_phase(Phase::Write);
    Ok(output)
}
