//! Exports and imports Arrow streams through the PyCapsule interface of pyarrow, Polars and DuckDB.

use std::ffi::CStr;

use arrow::{
    array::RecordBatchReader,
    ffi_stream::{FFI_ArrowArrayStream, RecordBatchStreamReader},
};
use blockx_executor::errors::OrRaise;
use blockx_storage::Batches;
use parking_lot::Mutex;
use pyo3::{exceptions::PyValueError, prelude::*, types::PyCapsule};

const CAPSULE_NAME: &CStr = c"arrow_array_stream";

/// An Arrow stream that can be consumed once.
#[pyclass(frozen, module = "blockx_runtime._native")]
pub struct ArrowStream {
    reader: Mutex<Option<Box<dyn RecordBatchReader + Send>>>,
}

impl ArrowStream {
    pub fn new(reader: impl RecordBatchReader + Send + 'static) -> Self {
        Self { reader: Mutex::new(Some(Box::new(reader))) }
    }
}

#[pymethods]
impl ArrowStream {
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        // The interface allows a producer to ignore the requested schema.
        drop(requested_schema);
        let Some(reader) = self.reader.lock().take() else {
            return Err(PyValueError::new_err("the stream has already been read"));
        };
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(reader), CAPSULE_NAME)
    }
}

/// Consumes the stream of `producer`, an object with an `__arrow_c_stream__` method.
pub fn import_arrow_stream(producer: &Bound<PyAny>) -> PyResult<Batches<'static>> {
    let capsule = producer.call_method0("__arrow_c_stream__")?.cast_into::<PyCapsule>()?;
    let pointer = capsule.pointer_checked(Some(CAPSULE_NAME))?;
    // SAFETY: a capsule of this name holds an `ArrowArrayStream`, which its consumer may move out.
    let reader = unsafe { RecordBatchStreamReader::from_raw(pointer.as_ptr().cast()) }.or_raise()?;
    Ok(Box::new(reader.map(|batch| Ok(batch?))))
}
