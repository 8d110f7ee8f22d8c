//! Zstandard frames. Decoding in one call uses the output as the window, so the window that a frame
//! asks for is never allocated.

use std::cell::RefCell;
use std::io;

use zstd::zstd_safe::zstd_sys::ZSTD_ErrorCode;
use zstd::zstd_safe::{DCtx, find_frame_compressed_size, is_error_kind};

use super::{DAMAGED, Failure};

const MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
const SINGLE_SEGMENT: u8 = 1 << 5;
/// Encodes 128 MiB, the largest window that consumers' streaming decoders accept.
const MAX_WINDOW_DESCRIPTOR: u8 = 17 << 3;

thread_local! {
    static DECODER: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

pub fn inflate(mut input: &[u8], output: &mut [u8]) -> Result<usize, Failure> {
    let mut written = 0;
    while !input.is_empty() {
        let size = find_frame_compressed_size(input).map_err(|_| DAMAGED)?;
        written += inflate_frame(super::take(&mut input, size)?, &mut output[written..])?;
    }
    Ok(written)
}

fn inflate_frame(frame: &[u8], output: &mut [u8]) -> Result<usize, Failure> {
    if let Some(&[flags, window, ..]) = frame.strip_prefix(&MAGIC)
        && flags & SINGLE_SEGMENT == 0
        && window > MAX_WINDOW_DESCRIPTOR
    {
        return Err(Failure::Invalid("its window is larger than 128 MiB"));
    }
    DECODER.with_borrow_mut(|decoder| decoder.decompress(output, frame)).map_err(|code| {
        let full = is_error_kind(code, ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall);
        if full { Failure::OutputFull } else { DAMAGED }
    })
}

pub fn deflate(input: &[u8], level: Option<i32>) -> io::Result<Vec<u8>> {
    zstd::bulk::compress(input, level.unwrap_or(zstd::DEFAULT_COMPRESSION_LEVEL))
}
