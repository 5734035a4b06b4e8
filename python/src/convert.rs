//! Converts Rust results to Python objects.

use blockx_executor::{errors::OrRaise, json};
use pyo3::prelude::*;
use serde::Serialize;

/// Returns the dicts, lists and scalars of `value`'s JSON representation.
pub fn to_python_object<'py>(py: Python<'py>, value: &impl Serialize) -> PyResult<Bound<'py, PyAny>> {
    let text = serde_json::to_string(value).or_raise()?;
    json::loads(py, &text)
}
