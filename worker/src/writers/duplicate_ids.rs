//! Resolves records that share an id within one block, in a table that stores its records without folding them.

use std::collections::HashMap;

use arrow::{
    array::{Array, BooleanArray, RecordBatch},
    compute::filter_record_batch,
};
use blockx_columnar::scalar::{ColumnReader, ScalarRef, get_block_heights, get_text_column, group_rows_by_block};
use blockx_common::{
    Error, Result,
    column::ID,
    table::{TableDef, TableKind},
    truncate_text,
};

/// A temporary column with the id of each record's source row, for error messages.
pub const SOURCE_ID: &str = "_source_id";

const MAX_VALUE_CHARACTERS: usize = 200;

/// Keeps the last record of each id in each block. `batch` holds whole blocks in chain order.
///
/// # Errors
/// Returns `Invalid`, naming both source rows, if two such records of a `block_event` table differ.
pub fn remove_duplicate_ids(batch: &RecordBatch, table: &TableDef) -> Result<RecordBatch> {
    let ids = get_text_column(batch, ID)?;
    let readers = ColumnReader::for_columns(batch, &table.get_value_columns())?;
    let mut is_kept = vec![true; batch.num_rows()];
    let mut last_row_by_id = HashMap::with_hasher(foldhash::fast::RandomState::default());
    for (_, block_rows) in group_rows_by_block(get_block_heights(batch)?) {
        last_row_by_id.clear();
        for row in block_rows.rev() {
            let last_row = *last_row_by_id.entry(ids.value(row)).or_insert(row);
            if last_row == row {
                continue;
            }
            if table.kind == TableKind::BlockEvent
                && readers.iter().any(|reader| reader.get(row) != reader.get(last_row))
            {
                return Err(Error::invalid(describe_conflict(batch, table, &readers, row, last_row)?));
            }
            is_kept[row] = false;
        }
    }
    Ok(filter_record_batch(batch, &BooleanArray::from(is_kept))?)
}

/// Returns an error message with the values that differ between `first_row` and `second_row`.
fn describe_conflict(
    batch: &RecordBatch,
    table: &TableDef,
    readers: &[ColumnReader],
    first_row: usize,
    second_row: usize,
) -> Result<String> {
    let source_ids = get_text_column(batch, SOURCE_ID)?;
    let describe_row = |row| {
        let mut fields = Vec::new();
        for (column, reader) in table.columns.iter().zip(readers) {
            if reader.get(first_row) != reader.get(second_row) {
                let value = truncate_text(&reader.get(row).to_string(), MAX_VALUE_CHARACTERS);
                fields.push(format!("{}={value}", column.name));
            }
        }
        let fields = fields.join(", ");
        if source_ids.is_valid(row) {
            format!("source row {} gives {fields}", truncate_text(source_ids.value(row), MAX_VALUE_CHARACTERS))
        } else {
            format!("one has {fields}")
        }
    };
    Ok(format!(
        "two different records of {} have one id in one block; id {} in block {}: {}, and {}. Make the id unique \
         within a block, or omit it to have one generated",
        table.name,
        ScalarRef::Text(get_text_column(batch, ID)?.value(first_row)),
        get_block_heights(batch)?[first_row],
        describe_row(first_row),
        describe_row(second_row),
    ))
}
