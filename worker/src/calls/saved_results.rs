//! Caches the results of expensive batches, so that a task's next attempt, on any worker, does not repeat their calls.

use std::time::Duration;

use arrow::array::RecordBatch;
use blockx_common::{Result, api::Provenance, code::hash_sha256};
use blockx_ipc::frames::{BatchMetadata, OutputFormat, decode_batch, encode_batch, read_frame, write_frame};
use serde::{Deserialize, Serialize};

use crate::{attempt::Attempt, builders::CallBatch};

/// A faster call is cheaper to repeat than to send to Redis.
const MIN_CALL_DURATION: Duration = Duration::from_micros(200);
const MIN_BATCH_DURATION: Duration = Duration::from_millis(5);
const CACHE_TTL: Duration = Duration::from_secs(6 * 3600);
/// The number of call indexes that are probed for the start of a saved batch.
const MAX_PROBED_INDEXES: usize = 128;

/// The head of a cache entry's frame.
#[derive(Serialize, Deserialize)]
struct SavedBatchHead {
    call_count: usize,
    /// The results are valid if nothing in `provenance` has changed since this ledger sequence number.
    read_sequence: i64,
    provenance: Provenance,
    metadata: BatchMetadata,
}

/// The results of one batch of an earlier attempt.
pub struct SavedBatch {
    head: SavedBatchHead,
    pub returned: RecordBatch,
}

impl SavedBatch {
    fn from_bytes(mut bytes: &[u8]) -> Option<Self> {
        let (head, body) = read_frame(&mut bytes).ok()?;
        Some(Self { head, returned: decode_batch(body).ok()? })
    }

    pub fn metadata(&self) -> &BatchMetadata {
        &self.head.metadata
    }
}

/// The saved batches of one source, by the index of their first call.
pub struct SavedResults<'a> {
    attempt: &'a Attempt<'a>,
    source_index: usize,
    output_format: &'a OutputFormat,
}

impl<'a> SavedResults<'a> {
    pub fn new(attempt: &'a Attempt<'a>, source_index: usize, output_format: &'a OutputFormat) -> Self {
        Self { attempt, source_index, output_format }
    }

    /// Returns a digest that identifies this source in every attempt of the task.
    fn compute_source_digest(&self) -> String {
        let lease = self.attempt.lease;
        let identity = serde_json::json!([
            lease.submission,
            lease.task.id,
            lease.registry_version,
            self.source_index,
            self.output_format
        ]);
        hash_sha256(identity.to_string().as_bytes())
    }

    /// Saves `returned`, the complete results of `batch`, if `duration` makes them cheaper to cache than to recompute.
    pub fn save_batch(
        &self,
        batch: &CallBatch,
        duration: Duration,
        metadata: BatchMetadata,
        returned: &RecordBatch,
    ) -> Result<()> {
        if duration < MIN_BATCH_DURATION.max(MIN_CALL_DURATION * batch.call_count as u32) {
            return Ok(());
        }
        let head = SavedBatchHead {
            call_count: batch.call_count,
            read_sequence: self.attempt.lease.attempt.sequence,
            provenance: self.attempt.collect_provenance(),
            metadata,
        };
        let mut value = Vec::new();
        write_frame(&mut value, &head, &encode_batch(returned)?)?;
        let key = format_cache_key(&self.compute_source_digest(), batch.first_call_index);
        self.attempt.resources.cache.put(vec![(key, value)], CACHE_TTL);
        Ok(())
    }

    /// Returns the maximum call count of the batch at `first_call_index`, and its saved results if there are any.
    ///
    /// The count is `batch_size`, unless another count aligns the batch with a saved batch.
    pub fn find_batch(&self, first_call_index: usize, batch_size: usize) -> (usize, Option<SavedBatch>) {
        if !self.attempt.lease.is_retry {
            return (batch_size, None);
        }
        let source_digest = self.compute_source_digest();
        let call_indexes = first_call_index..first_call_index + batch_size.min(MAX_PROBED_INDEXES);
        let keys: Vec<_> = call_indexes.map(|call_index| format_cache_key(&source_digest, call_index)).collect();
        for (offset, value) in self.attempt.resources.cache.get(&keys).into_iter().enumerate() {
            match value.as_deref().and_then(SavedBatch::from_bytes) {
                Some(saved_batch) if offset == 0 => return (saved_batch.head.call_count, Some(saved_batch)),
                Some(_) => return (offset, None),
                None => {}
            }
        }
        (batch_size, None)
    }

    /// Returns whether `saved_batch` has exactly `call_count` calls and its inputs have not changed.
    ///
    /// If so, adds its provenance and metadata to the attempt, and the caller must use its results.
    pub fn try_reuse(&self, saved_batch: &SavedBatch, call_count: usize) -> Result<bool> {
        let head = &saved_batch.head;
        if head.call_count != call_count {
            return Ok(false);
        }
        let source_heights = *self.attempt.read_context.source_heights.lock();
        if !self.attempt.storage().ledger.are_inputs_unchanged(
            head.provenance.clone(),
            source_heights,
            head.read_sequence,
        )? {
            return Ok(false);
        }
        self.attempt.record_batch_metadata(head.metadata.clone());
        self.attempt.merge_provenance(&head.provenance);
        self.attempt.record_cache_requests("call_results", true, call_count);
        Ok(true)
    }
}

fn format_cache_key(source_digest: &str, first_call_index: usize) -> String {
    format!("calls:{source_digest}:{first_call_index}")
}
