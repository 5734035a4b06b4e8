//! The bindings of the server-side commands: `blockx scheduler`, `serve`, `worker` and `restore`.

use blockx_executor::errors::OrRaise;
use blockx_platform::settings::Settings;
use blockx_runtime::{
    logging,
    services::{self, RunningService},
};
use pyo3::prelude::*;

use crate::{
    convert::to_python_object,
    launch::{build_executor_launch, get_environment},
};

/// A started scheduler or worker.
#[pyclass(frozen, module = "blockx_runtime._native", name = "RunningService")]
pub struct ServiceHandle(RunningService);

#[pymethods]
impl ServiceHandle {
    /// The socket address on which a scheduler listens. `None` for a worker.
    #[getter]
    fn address(&self) -> Option<&str> {
        self.0.address.as_deref()
    }

    /// Whether one of the service's threads has exited.
    fn has_failed(&self) -> bool {
        self.0.has_failed()
    }

    /// Stops the service, and blocks until its threads have exited or timed out.
    fn stop(&self, py: Python) {
        py.detach(|| self.0.stop());
    }
}

/// Starts a scheduler on `listen_address`. With `with_worker`, it runs an in-process worker and needs no broker.
#[pyfunction]
pub fn start_scheduler(py: Python, listen_address: &str, with_worker: bool) -> PyResult<ServiceHandle> {
    logging::init_for_service();
    let settings = Settings::load().or_raise()?;
    let environment = get_environment(py, &settings)?;
    let worker_launch = if with_worker { Some(build_executor_launch(py, &settings, false)?) } else { None };
    let service =
        py.detach(|| services::start_scheduler(&settings, environment, listen_address, worker_launch)).or_raise()?;
    Ok(ServiceHandle(service))
}

/// Starts a fleet worker. `profile` overrides `BLOCKX_PROFILE`.
#[pyfunction]
pub fn start_worker(py: Python, profile: Option<String>) -> PyResult<ServiceHandle> {
    logging::init_for_service();
    let mut settings = Settings::load().or_raise()?;
    if let Some(profile) = profile {
        settings.profile = profile;
    }
    let environment = get_environment(py, &settings)?;
    let launch = build_executor_launch(py, &settings, true)?;
    let service = py.detach(|| services::start_worker(&settings, environment, launch)).or_raise()?;
    Ok(ServiceHandle(service))
}

/// Restores the home's ledger from the latest backup in the store, and returns a summary.
#[pyfunction]
pub fn restore_ledger(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    let summary = py.detach(|| services::restore_ledger(&Settings::load()?)).or_raise()?;
    to_python_object(py, &summary)
}
