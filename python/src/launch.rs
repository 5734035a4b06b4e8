//! Queries `blockx_runtime.launch` about this interpreter and about how to start an executor.

use blockx_common::{api::Environment, task::MAX_JSON_DEPTH};
use blockx_executor::{errors::OrRaise, json};
use blockx_platform::settings::Settings;
use blockx_worker::ExecutorCommand;
use pyo3::prelude::*;

const LAUNCH_MODULE: &str = "blockx_runtime.launch";

/// Returns the versions of BlockX, Python and the allowed packages in this process.
pub fn get_environment(py: Python, settings: &Settings) -> PyResult<Environment> {
    let environment = py.import(LAUNCH_MODULE)?.call_method1("get_environment", (settings.allow_packages.clone(),))?;
    let text = json::dumps(&environment, MAX_JSON_DEPTH).or_raise()?;
    serde_json::from_str(&text).or_raise()
}

/// Returns the command that starts an executor. With `require_sandbox`, an executor that the kernel cannot sandbox
/// runs no function.
pub fn build_executor_launch(py: Python, settings: &Settings, require_sandbox: bool) -> PyResult<ExecutorCommand> {
    let command = py.import(LAUNCH_MODULE)?.call_method1("build_command", (settings.allow_packages.clone(),))?;
    let (program, arguments, environment) = command.extract()?;
    let package_versions = get_environment(py, settings)?.get_installed_packages();
    Ok(ExecutorCommand { program, arguments, environment, requires_sandbox: require_sandbox, package_versions })
}
