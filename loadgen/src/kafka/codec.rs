//! Kafka's four compression formats.

use std::io::{Read, Write};

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, BufMut};
use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

use crate::input::clients::Codec;

/// No batch of a run is larger than a request can be.
const MAX_INFLATED_BYTES: usize = i32::MAX as usize;
/// The framing that Java puts around Snappy: a magic word and two versions.
const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const XERIAL_BLOCK_BYTES: usize = 32 << 10;

/// Appends the compressed `records` to `out`, and gives the codec's number.
pub fn compress(codec: Codec, records: &[u8], out: &mut Vec<u8>) -> Result<i16> {
    match codec {
        Codec::None => {
            out.extend_from_slice(records);
            Ok(0)
        }
        Codec::Gzip { level } => {
            let mut encoder = flate2::write::GzEncoder::new(out, flate2::Compression::new(level));
            encoder.write_all(records)?;
            encoder.finish()?;
            Ok(1)
        }
        Codec::Snappy => {
            out.extend_from_slice(XERIAL_HEADER);
            let mut encoder = snap::raw::Encoder::new();
            for block in records.chunks(XERIAL_BLOCK_BYTES) {
                let block = encoder.compress_vec(block)?;
                out.put_u32(block.len() as u32);
                out.extend_from_slice(&block);
            }
            Ok(2)
        }
        Codec::Lz4 => {
            let mut encoder =
                FrameEncoder::with_frame_info(FrameInfo::new().block_size(BlockSize::Max64KB), out);
            encoder.write_all(records)?;
            encoder.finish()?;
            Ok(3)
        }
        Codec::Zstd { level } => {
            out.extend_from_slice(&zstd::bulk::compress(records, level)?);
            Ok(4)
        }
    }
}

/// Replaces the contents of `out`.
pub fn decompress(codec: i16, bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
    out.clear();
    match codec {
        1 => inflate(flate2::bufread::MultiGzDecoder::new(bytes), out),
        2 => unsnap(bytes, out),
        3 => inflate(FrameDecoder::new(bytes), out),
        4 => inflate(zstd::Decoder::with_buffer(bytes)?, out),
        _ => bail!("unknown codec {codec}"),
    }
}

fn inflate(decoder: impl Read, out: &mut Vec<u8>) -> Result<()> {
    decoder.take(MAX_INFLATED_BYTES as u64).read_to_end(out)?;
    Ok(())
}

fn unsnap(bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let mut block = |block: &[u8]| {
        let (start, length) = (out.len(), snap::raw::decompress_len(block)?);
        ensure!(start + length <= MAX_INFLATED_BYTES, "a batch inflates beyond 2 GiB");
        out.resize(start + length, 0);
        snap::raw::Decoder::new().decompress(block, &mut out[start..])?;
        Ok(())
    };
    if !bytes.starts_with(&XERIAL_HEADER[..8]) {
        return block(bytes);
    }
    let mut rest = bytes.get(XERIAL_HEADER.len()..).unwrap_or_default();
    while !rest.is_empty() {
        let length = rest.try_get_u32()? as usize;
        block(rest.split_off(..length).context("a Snappy block is cut short")?)?;
    }
    Ok(())
}
