//! Passthrough columns: result columns whose values equal a column of the source rows.
//!
//! The worker already has the source rows, so an executor sends only a placeholder that names the source column.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, NullArray, RecordBatch, UInt32Array},
    compute::{TakeOptions, take},
    datatypes::{DataType, Field, Schema, UInt32Type},
};
use blockx_common::{Result, bail};

use crate::frames::CALL_INDEX_COLUMN;

/// The key of a placeholder's field metadata that holds the name of the source column.
const SOURCE_COLUMN_KEY: &str = "source";

/// Creates the placeholder for the result column `name`, whose values are those of `source_column`.
pub fn create_placeholder(name: &str, source_column: &str, row_count: usize) -> (Field, ArrayRef) {
    let metadata = [(SOURCE_COLUMN_KEY.to_owned(), source_column.to_owned())];
    let field = Field::new(name, DataType::Null, true).with_metadata(metadata);
    (field, Arc::new(NullArray::new(row_count)))
}

/// Creates a batch from the field and the array of each column.
pub fn create_batch(columns: Vec<(Field, ArrayRef)>) -> Result<RecordBatch> {
    let (fields, arrays): (Vec<_>, _) = columns.into_iter().unzip();
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?)
}

/// Returns `results` with each placeholder replaced by the values in `source_rows`, which has one row for each call.
///
/// # Errors
/// Returns `Fault` if a placeholder or a call index refers to data that `source_rows` does not have.
pub fn replace_placeholders(results: &RecordBatch, source_rows: &RecordBatch) -> Result<RecordBatch> {
    let mut columns = Vec::with_capacity(results.num_columns());
    for (field, array) in results.schema_ref().fields().iter().zip(results.columns()) {
        let Some(source_column) = field.metadata().get(SOURCE_COLUMN_KEY) else {
            columns.push((Field::clone(field), array.clone()));
            continue;
        };
        let Some(source_values) = source_rows.column_by_name(source_column) else {
            bail!(Fault, "a passthrough column refers to an unknown source column");
        };
        let values = take_by_call_index(source_values, get_call_indexes(results)?)?;
        columns.push((Field::new(field.name(), source_values.data_type().clone(), true), values));
    }
    create_batch(columns)
}

/// Returns the index of the call that returned each row of `results`.
///
/// # Errors
/// Returns `Fault` if the column is absent, has another type or has nulls.
pub fn get_call_indexes(results: &RecordBatch) -> Result<&UInt32Array> {
    match results.column_by_name(CALL_INDEX_COLUMN).and_then(|array| array.as_primitive_opt::<UInt32Type>()) {
        Some(call_indexes) if call_indexes.null_count() == 0 => Ok(call_indexes),
        _ => bail!(Fault, "a result batch has no valid call index column"),
    }
}

/// Returns the element of `source_values` at each of `call_indexes`. Consecutive indexes need no copy.
///
/// # Errors
/// Returns `Fault` if an index is out of bounds.
pub fn take_by_call_index(source_values: &ArrayRef, call_indexes: &UInt32Array) -> Result<ArrayRef> {
    let indexes = call_indexes.values();
    let first_index = indexes.first().map_or(0, |&index| index as usize);
    let is_slice = first_index + indexes.len() <= source_values.len()
        && indexes.iter().zip(first_index..).all(|(&index, expected)| index as usize == expected);
    if is_slice {
        return Ok(source_values.slice(first_index, indexes.len()));
    }
    Ok(take(source_values, call_indexes, Some(TakeOptions { check_bounds: true }))?)
}

#[cfg(test)]
mod tests {
    use arrow::array::StringArray;

    use super::*;
    use crate::frames::{decode_batch, encode_batch};

    fn pass_through(call_indexes: Vec<u32>) -> Result<StringArray> {
        let source_values: ArrayRef = Arc::new(StringArray::from(vec!["a", "b", "c"]));
        let source_rows = create_batch(vec![(Field::new("input", DataType::Utf8, true), source_values)])?;
        let placeholder = create_placeholder("output", "input", call_indexes.len());
        let call_indexes: ArrayRef = Arc::new(UInt32Array::from(call_indexes));
        let sent =
            create_batch(vec![(Field::new(CALL_INDEX_COLUMN, DataType::UInt32, true), call_indexes), placeholder])?;
        let received = decode_batch(encode_batch(&sent)?)?;
        Ok(replace_placeholders(&received, &source_rows)?.column(1).as_string::<i32>().clone())
    }

    #[test]
    fn placeholder_is_replaced_by_the_source_value_of_each_call() {
        assert_eq!(pass_through(vec![1, 2]).unwrap(), StringArray::from(vec!["b", "c"]));
        assert_eq!(pass_through(vec![0, 0, 2]).unwrap(), StringArray::from(vec!["a", "a", "c"]));
    }

    #[test]
    fn call_index_out_of_bounds_is_an_error() {
        assert!(pass_through(vec![2, 3]).is_err());
    }
}
