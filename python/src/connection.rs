//! The process-wide [`Runtime`] object.

use std::collections::BTreeMap;

use blockx_executor::errors::OrRaise;
use blockx_platform::settings::Settings;
use blockx_runtime::{Driver, logging};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::{launch::get_environment, runtime::Runtime, signals::is_interrupted};

static CURRENT_RUNTIME: Mutex<Option<Py<Runtime>>> = Mutex::new(None);

/// Returns the runtime for the current settings. Calls return the same object until the settings change.
#[pyfunction]
pub fn connect(py: Python) -> PyResult<Py<Runtime>> {
    let settings = Settings::load().or_raise()?;
    let current_runtime = CURRENT_RUNTIME.lock().as_ref().map(|runtime| runtime.clone_ref(py));
    if let Some(runtime) = current_runtime.filter(|runtime| runtime.get().driver.is_reusable_for(&settings)) {
        return Ok(runtime);
    }
    let package_versions = match settings.fleet.url {
        Some(_) => BTreeMap::new(),
        None => get_environment(py, &settings)?.get_installed_packages(),
    };
    logging::init_for_driver();
    let driver = py.detach(|| Driver::open(settings, &package_versions, is_interrupted)).or_raise()?;
    let runtime = Py::new(py, Runtime { driver })?;
    replace_current_runtime(Some(runtime.clone_ref(py)));
    Ok(runtime)
}

/// Releases the process-wide runtime. It closes when its last reference is dropped.
#[pyfunction]
pub fn disconnect() {
    replace_current_runtime(None);
}

fn replace_current_runtime(runtime: Option<Py<Runtime>>) {
    let mut current_runtime = CURRENT_RUNTIME.lock();
    let Some(previous_runtime) = std::mem::replace(&mut *current_runtime, runtime) else { return };
    if previous_runtime.get().driver.is_inherited() {
        // Dropping it in a forked child would close the parent's SQLite connections.
        std::mem::forget(previous_runtime);
    }
}

/// Returns the packages that functions may import in embedded mode. Returns `None` in remote mode, where the workers'
/// settings apply.
#[pyfunction]
pub fn get_allowed_packages() -> PyResult<Option<Vec<String>>> {
    let settings = Settings::load().or_raise()?;
    Ok(settings.fleet.url.is_none().then_some(settings.allow_packages))
}
