//! One LZ4 frame of independent blocks, which is all that Java clients read. The frame is read here
//! because `lz4_flex`'s reader allocates the block size that a frame claims, and copies every block.

use std::io::{self, Write};

use lz4_flex::block::{DecompressError, decompress_into};
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
use twox_hash::XxHash32;

use super::{DAMAGED, Failure, WRONG_CHECKSUM, take, take_array};

const MAGIC: u32 = 0x184d_2204;
/// The version, a reserved bit, and the flag for a dictionary.
const FIXED_FLAGS: u8 = 0b1100_0011;
const VERSION_ONE: u8 = 1 << 6;
const INDEPENDENT_BLOCKS: u8 = 1 << 5;
const HAS_BLOCK_CHECKSUMS: u8 = 1 << 4;
const HAS_CONTENT_SIZE: u8 = 1 << 3;
const HAS_CONTENT_CHECKSUM: u8 = 1 << 2;
const STORED_BLOCK: u32 = 1 << 31;

struct Descriptor {
    flags: u8,
    max_block_bytes: usize,
    content_size: Option<u64>,
}

pub fn inflate(mut input: &[u8], output: &mut [u8]) -> Result<usize, Failure> {
    let input = &mut input;
    let descriptor = take_descriptor(input)?;
    let mut written = 0;
    loop {
        let word = u32::from_le_bytes(take_array(input)?);
        if word == 0 {
            break;
        }
        let block = take(input, (word & !STORED_BLOCK) as usize)?;
        if descriptor.flags & HAS_BLOCK_CHECKSUMS != 0 {
            take_checksum_of(block, input)?;
        }
        let length = inflate_block(block, word & STORED_BLOCK != 0, &mut output[written..])?;
        if length.max(block.len()) > descriptor.max_block_bytes {
            return Err(Failure::Invalid("a block is larger than its frame allows"));
        }
        written += length;
    }
    if descriptor.flags & HAS_CONTENT_CHECKSUM != 0 {
        take_checksum_of(&output[..written], input)?;
    }
    if descriptor.content_size.is_some_and(|size| size != written as u64) {
        return Err(Failure::Invalid("its content size is wrong"));
    }
    if input.is_empty() { Ok(written) } else { Err(Failure::Invalid("bytes follow its frame")) }
}

fn take_descriptor(input: &mut &[u8]) -> Result<Descriptor, Failure> {
    let magic = u32::from_le_bytes(take_array(input)?);
    let start = *input;
    let [flags, block_size] = take_array(input)?;
    if magic != MAGIC
        || flags & FIXED_FLAGS != VERSION_ONE
        || !matches!(block_size, 0x40 | 0x50 | 0x60 | 0x70)
    {
        return Err(Failure::Invalid("it has no frame header that Kafka's clients read"));
    }
    if flags & INDEPENDENT_BLOCKS == 0 {
        return Err(Failure::Invalid("its blocks are not independent"));
    }
    let content_size = match flags & HAS_CONTENT_SIZE {
        0 => None,
        _ => Some(u64::from_le_bytes(take_array(input)?)),
    };
    let hash = XxHash32::oneshot(0, &start[..start.len() - input.len()]);
    if take_array(input)? != [(hash >> 8) as u8] {
        return Err(WRONG_CHECKSUM);
    }
    Ok(Descriptor { flags, max_block_bytes: 1 << (8 + 2 * (block_size >> 4)), content_size })
}

fn inflate_block(block: &[u8], stored: bool, output: &mut [u8]) -> Result<usize, Failure> {
    if stored {
        output.get_mut(..block.len()).ok_or(Failure::OutputFull)?.copy_from_slice(block);
        return Ok(block.len());
    }
    decompress_into(block, output).map_err(|error| match error {
        DecompressError::OutputTooSmall { .. } => Failure::OutputFull,
        _ => DAMAGED,
    })
}

fn take_checksum_of(data: &[u8], input: &mut &[u8]) -> Result<(), Failure> {
    let stored = u32::from_le_bytes(take_array(input)?);
    if stored == XxHash32::oneshot(0, data) { Ok(()) } else { Err(WRONG_CHECKSUM) }
}

pub fn deflate(input: &[u8]) -> io::Result<Vec<u8>> {
    let frame = FrameInfo::new().block_size(BlockSize::Max64KB).block_mode(BlockMode::Independent);
    let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
    encoder.write_all(input)?;
    Ok(encoder.finish()?)
}
