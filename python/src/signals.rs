//! Lets Ctrl-C interrupt Rust code that blocks without the GIL.

use blockx_common::Result;
use blockx_executor::errors::OrRaise;
use pyo3::prelude::*;

/// Whether a signal handler raised an exception, or the interpreter is shutting down.
///
/// The interrupt is left pending, so that Python raises `KeyboardInterrupt` when the native call returns.
pub fn is_interrupted() -> bool {
    let check_for_interrupt = |py: Python| {
        let has_raised = py.check_signals().is_err();
        if has_raised {
            // SAFETY: `PyErr_SetInterrupt` may be called from any thread at any time.
            unsafe { pyo3::ffi::PyErr_SetInterrupt() };
        }
        has_raised
    };
    Python::try_attach(check_for_interrupt).unwrap_or(true)
}

/// Runs `operation` without the GIL. If it fails with an interrupt pending, raises the interrupt instead of its error.
pub fn run_interruptible<T: Send>(py: Python, operation: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    let result = py.detach(operation);
    if result.is_err() {
        py.check_signals()?;
    }
    result.or_raise()
}
