//! Splits and concatenates the batches of a scan to the sizes that the runners request.

use arrow::{array::RecordBatch, compute::concat_batches};
use blockx_common::Result;

/// The small batches that a selective filter leaves are concatenated up to either size, to amortize a round trip.
const MIN_BATCH_ROWS: usize = 512;
const MIN_BATCH_BYTES: usize = 1 << 20;

/// Resizes the batches of `scan`, and preserves the row order.
pub struct Batcher<Scan> {
    scan: Scan,
    /// The rows that exceeded the previous request.
    remainder: Option<RecordBatch>,
    is_scan_finished: bool,
}

impl<Scan: Iterator<Item = Result<RecordBatch>>> Batcher<Scan> {
    pub fn new(scan: Scan) -> Self {
        Self { scan, remainder: None, is_scan_finished: false }
    }

    /// Whether it is already known that no rows remain.
    pub fn is_exhausted(&self) -> bool {
        self.is_scan_finished && self.remainder.is_none()
    }

    /// Returns up to `max_row_count` rows, or `None` after the last row.
    pub fn read_rows(&mut self, max_row_count: usize) -> Result<Option<RecordBatch>> {
        let is_too_small = |batches: &[RecordBatch]| {
            batches.iter().map(RecordBatch::num_rows).sum::<usize>() < MIN_BATCH_ROWS.min(max_row_count)
                && batches.iter().map(RecordBatch::get_array_memory_size).sum::<usize>() < MIN_BATCH_BYTES
        };
        let mut batches = Vec::from_iter(self.remainder.take());
        while !self.is_scan_finished && is_too_small(&batches) {
            match self.scan.next() {
                Some(batch) => batches.push(batch?),
                None => self.is_scan_finished = true,
            }
        }
        let rows = match &batches[..] {
            [] => return Ok(None),
            [batch] => batch.clone(),
            [first_batch, ..] => concat_batches(first_batch.schema_ref(), &batches)?,
        };
        let row_count = rows.num_rows().min(max_row_count);
        if row_count < rows.num_rows() {
            self.remainder = Some(rows.slice(row_count, rows.num_rows() - row_count));
        }
        Ok(Some(rows.slice(0, row_count)))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::{
        array::{ArrayRef, AsArray, Int64Array},
        datatypes::Int64Type,
    };

    use super::*;

    #[test]
    fn batches_are_concatenated_and_split_in_row_order() {
        let scan = [0..1, 1..2, 2..7].map(|values| {
            let column: ArrayRef = Arc::new(Int64Array::from_iter_values(values));
            Ok(RecordBatch::try_from_iter([("value", column)]).unwrap())
        });
        let mut batcher = Batcher::new(scan.into_iter());
        for expected in [&[0, 1, 2][..], &[3, 4, 5], &[6]] {
            assert!(!batcher.is_exhausted());
            let rows = batcher.read_rows(3).unwrap().unwrap();
            assert_eq!(rows["value"].as_primitive::<Int64Type>().values().to_vec(), expected);
        }
        assert!(batcher.is_exhausted());
        assert!(batcher.read_rows(3).unwrap().is_none());
    }
}
