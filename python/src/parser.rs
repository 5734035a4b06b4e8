//! Implements [`PythonParser`] with the functions of `blockx_runtime.syntax`.

use blockx_common::{
    Error, Result,
    code::{PARSER, PythonParser},
};
use pyo3::prelude::*;

/// Sets [`PARSER`], unless it is already set.
pub fn register_python_parser() {
    PARSER.get_or_init(|| PythonParser {
        normalize_source: |source| call_syntax_function("normalize_source", source),
        unparse_source: |source| call_syntax_function("unparse_source", source),
        list_imports: |source| call_syntax_function("list_imports", source),
    });
}

fn call_syntax_function<T: for<'py> FromPyObjectOwned<'py>>(function_name: &str, source: &str) -> Result<T> {
    let result = Python::attach(|py| {
        let module = py.import("blockx_runtime.syntax")?;
        module.call_method1(function_name, (source,))?.extract().map_err(Into::into)
    });
    result.map_err(|error: PyErr| Error::invalid(format!("the code does not parse: {error}")))
}
