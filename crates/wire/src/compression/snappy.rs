//! Snappy: one raw block, as librdkafka writes it, or blocks in the xerial framing of Java clients.

use std::io;

use snap::raw::{Decoder, Encoder, decompress_len, max_compress_len};

use super::{DAMAGED, Failure, take, take_array};

const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The version of the framing, and the oldest version that can read it.
const XERIAL_VERSIONS: &[u8] = &[0, 0, 0, 1, 0, 0, 0, 1];
const BLOCK_BYTES: usize = 32 << 10;
/// The densest element is a copy of 64 bytes that takes three.
const MAX_RATIO: usize = 22;

pub fn inflate(mut input: &[u8], output: &mut [u8]) -> Result<usize, Failure> {
    if !input.starts_with(XERIAL_MAGIC) {
        return inflate_block(input, output);
    }
    let mut written = 0;
    while !input.is_empty() {
        // Streams may be concatenated, and no block's length looks like the magic.
        if let Some(rest) = input.strip_prefix(XERIAL_MAGIC) {
            input = rest;
            if i32::from_be_bytes(take_array(&mut input)?) < 1 {
                return Err(Failure::Invalid("its framing has an unknown version"));
            }
            let _oldest_reader = take_array::<4>(&mut input)?;
        } else {
            let length = u32::from_be_bytes(take_array(&mut input)?);
            written += inflate_block(take(&mut input, length as usize)?, &mut output[written..])?;
        }
    }
    Ok(written)
}

fn inflate_block(block: &[u8], output: &mut [u8]) -> Result<usize, Failure> {
    let length = decompress_len(block).map_err(|_| DAMAGED)?;
    if length / MAX_RATIO > block.len() {
        return Err(DAMAGED);
    }
    let output = output.get_mut(..length).ok_or(Failure::OutputFull)?;
    Decoder::new().decompress(block, output).map_err(|_| DAMAGED)
}

pub fn deflate(input: &[u8]) -> io::Result<Vec<u8>> {
    let mut output = [XERIAL_MAGIC, XERIAL_VERSIONS].concat();
    let mut encoder = Encoder::new();
    let mut block = vec![0; max_compress_len(input.len().min(BLOCK_BYTES))];
    for chunk in input.chunks(BLOCK_BYTES) {
        let length = encoder.compress(chunk, &mut block)?;
        output.extend_from_slice(&(length as u32).to_be_bytes());
        output.extend_from_slice(&block[..length]);
    }
    Ok(output)
}
