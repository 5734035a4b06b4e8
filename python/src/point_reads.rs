//! Converts the arguments and results of a driver's lookups.

use blockx_common::{Error, Result, error::parse_json, task::MAX_JSON_DEPTH};
use blockx_executor::{TableReadArguments, errors::OrRaise, json, rows, values};
use blockx_runtime::{Driver, PointRead, RowBatch};
use pyo3::{prelude::*, types::PyDict};

/// A row as a dict, or `None` for an id that was not found.
pub type OptionalRow<'py> = Option<Bound<'py, PyDict>>;

/// Returns one result for each of `ids`. An id of `None` gives `None`.
pub fn get_rows<'py>(
    driver: &Driver,
    reader: &TableReadArguments<'py>,
    ids: &[Bound<'py, PyAny>],
) -> PyResult<Vec<OptionalRow<'py>>> {
    let optional_ids = ids.iter().map(values::extract_row_id).collect::<PyResult<Vec<_>>>()?;
    let present_ids: Vec<&str> = optional_ids.iter().flatten().copied().collect();
    let mut rows = run_point_read(reader, |read| driver.get_rows(read, &present_ids))?.into_iter();
    Ok(optional_ids.iter().map(|id| if id.is_some() { rows.next().flatten() } else { None }).collect())
}

/// Returns the rows that match `query`, a dict of filters, order and limit.
pub fn find_rows<'py>(
    driver: &Driver,
    reader: &TableReadArguments<'py>,
    query: &Bound<'py, PyAny>,
) -> PyResult<Vec<OptionalRow<'py>>> {
    let query_json = json::dumps(query, MAX_JSON_DEPTH).or_raise()?;
    let query = parse_json("find", &query_json).or_raise()?;
    run_point_read(reader, |read| driver.find_rows(read, &query))
}

/// Converts `reader` to a [`PointRead`], calls `read_rows` without the GIL, and converts the rows to dicts.
fn run_point_read<'py>(
    reader: &TableReadArguments<'py>,
    read_rows: impl FnOnce(&PointRead) -> Result<RowBatch> + Send,
) -> PyResult<Vec<OptionalRow<'py>>> {
    let (table_name, expected_kind, block, time, allow_stale) = reader;
    let py = table_name.py();
    let read = PointRead {
        table_name: table_name.to_str()?,
        expected_kind: expected_kind.to_str()?,
        block_height: block.as_ref().map(extract_height).transpose().or_raise()?,
        time_micros: time.as_ref().map(values::extract_timestamp_micros).transpose().or_raise()?,
        allow_stale: *allow_stale,
    };
    let RowBatch { batch, columns } = py.detach(|| read_rows(&read)).or_raise()?;
    rows::batch_to_dicts(py, &batch, &columns)
}

fn extract_height(block: &Bound<PyAny>) -> Result<i64> {
    block.extract().map_err(|_| Error::invalid(format!("block is a height, not {}", values::format_value(block))))
}
