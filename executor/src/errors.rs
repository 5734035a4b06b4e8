//! Converts Rust errors to Python exceptions.

use blockx_common::Error;
use pyo3::prelude::*;

/// Creates the exception that `blockx_runtime.errors` defines for `kind`. If that fails, returns the failure instead.
pub(crate) fn create_exception(kind: &str, message: &str) -> PyErr {
    Python::attach(|py| {
        let module = py.import("blockx_runtime.errors");
        match module.and_then(|module| module.call_method1("create_error", (kind, message))) {
            Ok(exception) => PyErr::from_value(exception),
            Err(error) => error,
        }
    })
}

/// Converts a `Result` to a `PyResult`.
pub trait OrRaise<T> {
    /// Converts the error to the BlockX exception for its `ErrorKind`.
    fn or_raise(self) -> PyResult<T>;
}

impl<T, E: Into<Error>> OrRaise<T> for Result<T, E> {
    #[inline]
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| {
            let Error { kind, message } = error.into();
            create_exception(serde_json::json!(kind).as_str().unwrap_or_default(), &message)
        })
    }
}
