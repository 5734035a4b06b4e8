//! The wire format of a frame: the header's length and the body's length as little-endian `u32`, a JSON header, and
//! a binary body.

use std::io::{self, IoSlice, Read, Write};

use blockx_common::{Result, bail};
use serde::{Serialize, de::DeserializeOwned};

/// The maximum size of a frame.
pub const MAX_FRAME_BYTES: usize = 1 << 30;
const LENGTH_PREFIX_BYTES: usize = 8;

/// Writes one frame without copying `body`.
///
/// # Errors
/// Returns `Invalid` if the frame exceeds [`MAX_FRAME_BYTES`], or the error of `socket`.
pub fn write_frame(socket: &mut impl Write, header: &impl Serialize, body: &[u8]) -> Result<()> {
    let mut prefixed_header = vec![0; LENGTH_PREFIX_BYTES];
    serde_json::to_writer(&mut prefixed_header, header)?;
    if prefixed_header.len() + body.len() > MAX_FRAME_BYTES {
        bail!("one call's data is over {} MiB", MAX_FRAME_BYTES >> 20);
    }
    let header_length = prefixed_header.len() - LENGTH_PREFIX_BYTES;
    let lengths = [header_length as u32, body.len() as u32].map(u32::to_le_bytes);
    prefixed_header[..LENGTH_PREFIX_BYTES].copy_from_slice(lengths.as_flattened());
    let mut unwritten = &mut [IoSlice::new(&prefixed_header), IoSlice::new(body)][..];
    while !unwritten.is_empty() {
        match socket.write_vectored(unwritten) {
            Ok(byte_count) => IoSlice::advance_slices(&mut unwritten, byte_count),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Reads one frame, and returns its header and its body.
///
/// # Errors
/// Returns `Fault` if the frame is truncated, exceeds [`MAX_FRAME_BYTES`] or has a header that is not a valid `H`.
pub fn read_frame<H: DeserializeOwned>(socket: &mut impl Read) -> Result<(H, Vec<u8>)> {
    let mut lengths = [[0; 4]; 2];
    socket.read_exact(lengths.as_flattened_mut())?;
    let [header_length, body_length] = lengths.map(|length| u32::from_le_bytes(length) as usize);
    if header_length + body_length > MAX_FRAME_BYTES {
        bail!(Fault, "a frame is over the size limit: header_length={header_length}, body_length={body_length}");
    }
    let header = read_bytes(socket, header_length)?;
    let body = read_bytes(socket, body_length)?;
    Ok((serde_json::from_slice(&header)?, body))
}

fn read_bytes(socket: &mut impl Read, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    socket.read_exact(&mut bytes)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FRAME: &[u8] = b"\x04\0\0\0\x03\0\0\0\"hi\"xyz";

    #[test]
    fn frame_round_trips() {
        let mut written = Vec::new();
        write_frame(&mut written, &"hi", b"xyz").unwrap();
        assert_eq!(written, FRAME);
        let (header, body) = read_frame::<String>(&mut written.as_slice()).unwrap();
        assert_eq!(header, "hi");
        assert_eq!(body, b"xyz");
    }

    #[test]
    fn truncated_and_oversized_frames_are_rejected() {
        for mut frame in [&FRAME[..FRAME.len() - 1], &[0xff; LENGTH_PREFIX_BYTES][..]] {
            assert!(read_frame::<String>(&mut frame).is_err());
        }
    }
}
