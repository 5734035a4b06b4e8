//! Encodes one Arrow batch as an IPC stream, and decodes it.

use std::io::Write;

use arrow::{
    array::RecordBatch,
    buffer::Buffer,
    ipc::{reader::StreamDecoder, writer::StreamWriter},
};
use blockx_common::{Error, Result};

/// Estimates of the IPC metadata and padding, which let the output be allocated once.
const STREAM_OVERHEAD_BYTES: usize = 1024;
const COLUMN_OVERHEAD_BYTES: usize = 512;

/// Encodes `batch` and its schema.
pub fn encode_batch(batch: &RecordBatch) -> Result<Vec<u8>> {
    let mut capacity = STREAM_OVERHEAD_BYTES;
    for array in batch.columns() {
        capacity += array.to_data().get_slice_memory_size().unwrap_or(0) + COLUMN_OVERHEAD_BYTES;
    }
    encode_batch_into(Vec::with_capacity(capacity), batch)
}

/// Writes `batch` and its schema to `output`, and returns `output`.
pub fn encode_batch_into<W: Write>(output: W, batch: &RecordBatch) -> Result<W> {
    let mut writer = StreamWriter::try_new(output, batch.schema_ref())?;
    writer.write(batch)?;
    Ok(writer.into_inner()?)
}

/// Decodes a batch without validating its arrays. An executor uses this for batches from its worker.
///
/// # Safety
/// `body` must be the output of [`encode_batch`] or [`encode_batch_into`].
pub unsafe fn decode_trusted_batch(mut body: Buffer) -> Result<RecordBatch> {
    // SAFETY: the caller guarantees that `body` holds valid arrays.
    let mut decoder = unsafe { StreamDecoder::new().with_skip_validation(true) };
    decoder.decode(&mut body)?.ok_or_else(|| Error::fault("a frame holds no batch"))
}

/// Decodes and validates a batch from an untrusted sender, such as an executor.
///
/// # Errors
/// Returns `Fault` if `body` is not a valid batch.
pub fn decode_batch(body: Vec<u8>) -> Result<RecordBatch> {
    // Arrow panics on some malformed input.
    match std::panic::catch_unwind(|| StreamDecoder::new().decode(&mut Buffer::from_vec(body))) {
        Ok(Ok(Some(batch))) => Ok(batch),
        Ok(Err(error)) => Err(error.into()),
        Ok(Ok(None)) | Err(_) => Err(Error::fault("a frame holds no readable batch")),
    }
}
