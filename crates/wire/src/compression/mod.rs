//! Kafka's four codecs. Each decompresses into a slice that it cannot grow, so no claim in a stream's
//! own headers leads to an allocation.

mod gzip;
mod lz4;
mod snappy;
mod zstandard;

use std::cell::Cell;
use std::fmt;

use super::BatchError;

/// The size of the buffer that each thread keeps. Only the pages that it has used are resident.
const SCRATCH_BYTES: usize = 2 << 20;
/// A stream that overflows its buffer starts again in one this many times larger.
const GROWTH: usize = 4;

thread_local! {
    static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// The discriminant is the codec's id in a batch's attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Codec {
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Codec {
    /// In the order of their ids.
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];
}

impl fmt::Display for Codec {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        })
    }
}

enum Failure {
    OutputFull,
    Invalid(&'static str),
}

const CUT_SHORT: Failure = Failure::Invalid("it is cut short");
const DAMAGED: Failure = Failure::Invalid("its data is damaged");
const WRONG_CHECKSUM: Failure = Failure::Invalid("a checksum does not match");

fn take<'a>(input: &mut &'a [u8], count: usize) -> Result<&'a [u8], Failure> {
    input.split_off(..count).ok_or(CUT_SHORT)
}

fn take_array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], Failure> {
    let (array, rest) = input.split_first_chunk().ok_or(CUT_SHORT)?;
    *input = rest;
    Ok(*array)
}

/// A buffer that goes back to its thread when it is dropped, unless it is an oversized one.
#[derive(Debug)]
pub struct Scratch(Vec<u8>);

impl Scratch {
    fn of_at_least(size: usize) -> Self {
        let kept = if size <= SCRATCH_BYTES { SCRATCH.take() } else { Vec::new() };
        Self(if kept.len() >= size { kept } else { vec![0; size] })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.0.len() <= SCRATCH_BYTES {
            SCRATCH.set(std::mem::take(&mut self.0));
        }
    }
}

#[derive(Debug)]
pub enum Inflated<'a> {
    Borrowed(&'a [u8]),
    Buffered { scratch: Scratch, length: usize },
}

impl Inflated<'_> {
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Borrowed(bytes) => bytes,
            Self::Buffered { scratch, length } => &scratch.0[..*length],
        }
    }
}

pub fn inflate(codec: Codec, input: &[u8], limit: usize) -> Result<Inflated<'_>, BatchError> {
    let inflate_into = match codec {
        Codec::None => return Ok(Inflated::Borrowed(input)),
        Codec::Gzip => gzip::inflate,
        Codec::Snappy => snappy::inflate,
        Codec::Lz4 => lz4::inflate,
        Codec::Zstd => zstandard::inflate,
    };
    let mut size = limit.min(SCRATCH_BYTES);
    loop {
        let mut scratch = Scratch::of_at_least(size);
        match inflate_into(input, &mut scratch.0[..size]) {
            Ok(length) => return Ok(Inflated::Buffered { scratch, length }),
            Err(Failure::Invalid(reason)) => return Err(BatchError::Compression { codec, reason }),
            Err(Failure::OutputFull) if size == limit => {
                return Err(BatchError::InflatesBeyond(limit));
            }
            Err(Failure::OutputFull) => size = size.saturating_mul(GROWTH).min(limit),
        }
    }
}

/// Writes the form of each codec that Kafka's Java client writes. Only gzip and zstd have levels.
pub fn deflate(codec: Codec, level: Option<i32>, input: Vec<u8>) -> Vec<u8> {
    let output = match codec {
        Codec::None => return input,
        Codec::Gzip => gzip::deflate(&input, level),
        Codec::Snappy => snappy::deflate(&input),
        Codec::Lz4 => lz4::deflate(&input),
        Codec::Zstd => zstandard::deflate(&input, level),
    };
    output.expect("compressing from memory to memory cannot fail")
}
