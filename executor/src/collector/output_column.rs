//! One column of the collected records.
//!
//! While every value equals a column of its call's source row, the column is a passthrough: its values are neither
//! validated nor stored, and the worker copies them from the source rows.

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch, StringArray},
    datatypes::Field,
};
use blockx_columnar::{builder::ColumnBuilder, scalar::ScalarRef, schema::to_arrow_field};
use blockx_common::{
    Result,
    column::{Column, TypeCategory},
};
use blockx_ipc::passthrough;

struct SourceColumn {
    name: String,
    values: StringArray,
}

impl SourceColumn {
    #[inline]
    fn get_text(&self, call_index: u32) -> Option<&str> {
        let row_index = call_index as usize;
        self.values.is_valid(row_index).then(|| self.values.value(row_index))
    }

    #[inline]
    fn has_value(&self, call_index: u32, value: ScalarRef) -> bool {
        match (value, self.get_text(call_index)) {
            (ScalarRef::Text(text), Some(source_text)) => std::ptr::eq(text, source_text) || text == source_text,
            (ScalarRef::Null, None) => true,
            _ => false,
        }
    }
}

pub struct OutputColumn {
    pub builder: ColumnBuilder,
    /// The source columns that have matched every value so far. `builder` is empty while there are any.
    passthrough_candidates: Vec<SourceColumn>,
    expected_row_count: usize,
}

impl OutputColumn {
    /// Creates the output for `column`. `source` has the calls' source rows and their columns, if any.
    pub fn new(column: &Column, call_count: usize, source: Option<(&RecordBatch, &[Column])>) -> Self {
        let category = column.r#type.category();
        let mut passthrough_candidates = Vec::new();
        if let Some((source_rows, source_columns)) = source
            && matches!(category, TypeCategory::Text | TypeCategory::Hex(_))
        {
            // Text that is valid in one column is valid in every column of the same category.
            for source_column in source_columns.iter().filter(|column| column.r#type.category() == category) {
                let name = &source_column.name;
                if let Some(values) = source_rows.column_by_name(name).and_then(|array| array.as_string_opt()) {
                    passthrough_candidates.push(SourceColumn { name: name.clone(), values: values.clone() });
                }
            }
        }
        let mut builder = ColumnBuilder::new(column);
        if passthrough_candidates.is_empty() {
            builder.reserve(call_count);
        }
        Self { builder, passthrough_candidates, expected_row_count: call_count }
    }

    pub fn name(&self) -> &str {
        &self.builder.column().name
    }

    /// Appends `value` for the call at `call_index`. `earlier_call_indexes` has the call of each earlier value.
    #[inline]
    pub fn push_value(&mut self, value: ScalarRef, call_index: u32, earlier_call_indexes: &[u32]) -> Result<()> {
        match &self.passthrough_candidates[..] {
            [] => self.builder.push(value),
            [candidate] if candidate.has_value(call_index, value) => Ok(()),
            _ => self.eliminate_candidates(value, call_index, earlier_call_indexes),
        }
    }

    /// Removes the candidates that do not match `value`. If none remains, copies all values so far into the builder.
    #[cold]
    fn eliminate_candidates(&mut self, value: ScalarRef, call_index: u32, earlier_call_indexes: &[u32]) -> Result<()> {
        let eliminated = self.passthrough_candidates.extract_if(.., |source| !source.has_value(call_index, value));
        let Some(last_eliminated) = eliminated.last() else { return Ok(()) };
        if !self.passthrough_candidates.is_empty() {
            return Ok(());
        }
        self.builder.reserve(self.expected_row_count);
        for &earlier_index in earlier_call_indexes {
            self.builder.push(last_eliminated.get_text(earlier_index).map_or(ScalarRef::Null, ScalarRef::Text))?;
        }
        self.builder.push(value)
    }

    /// Removes and returns the `row_count` buffered values, or a placeholder for them if the column is a passthrough.
    pub fn finish(&mut self, row_count: usize) -> (Field, ArrayRef) {
        match self.passthrough_candidates.first() {
            Some(source) => passthrough::create_placeholder(self.name(), &source.name, row_count),
            None => (to_arrow_field(self.builder.column()), self.builder.finish()),
        }
    }
}
