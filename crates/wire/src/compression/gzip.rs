//! Gzip members (RFC 1952). The wrapper is read here because `flate2` can reuse only a raw decoder.

use std::cell::RefCell;
use std::io::{self, Write};

use crc_fast::crc32_iso_hdlc;
use flate2::write::GzEncoder;
use flate2::{Compression, Decompress, FlushDecompress, Status};

use super::{CUT_SHORT, DAMAGED, Failure, WRONG_CHECKSUM, take, take_array};

const MAGIC_AND_METHOD: [u8; 3] = [0x1f, 0x8b, 8];
const HAS_HEADER_CHECKSUM: u8 = 1 << 1;
const HAS_EXTRA: u8 = 1 << 2;
const HAS_NAME: u8 = 1 << 3;
const HAS_COMMENT: u8 = 1 << 4;
const RESERVED: u8 = 0b1110_0000;

thread_local! {
    static DECODER: RefCell<Decompress> = RefCell::new(Decompress::new(false));
}

pub fn inflate(mut input: &[u8], output: &mut [u8]) -> Result<usize, Failure> {
    let mut written = 0;
    loop {
        skip_header(&mut input)?;
        written += inflate_member(&mut input, &mut output[written..])?;
        if input.is_empty() {
            return Ok(written);
        }
    }
}

fn skip_header(input: &mut &[u8]) -> Result<(), Failure> {
    let start = *input;
    let magic = take_array(input)?;
    let [flags, _time_and_system @ ..] = take_array::<7>(input)?;
    if magic != MAGIC_AND_METHOD || flags & RESERVED != 0 {
        return Err(Failure::Invalid("a member has no gzip header"));
    }
    if flags & HAS_EXTRA != 0 {
        let length = u16::from_le_bytes(take_array(input)?);
        take(input, length.into())?;
    }
    for text in [HAS_NAME, HAS_COMMENT] {
        if flags & text != 0 {
            let end = input.iter().position(|&byte| byte == 0).ok_or(CUT_SHORT)?;
            take(input, end + 1)?;
        }
    }
    if flags & HAS_HEADER_CHECKSUM != 0 {
        let computed = crc32_iso_hdlc(&start[..start.len() - input.len()]) as u16;
        if u16::from_le_bytes(take_array(input)?) != computed {
            return Err(WRONG_CHECKSUM);
        }
    }
    Ok(())
}

fn inflate_member(input: &mut &[u8], output: &mut [u8]) -> Result<usize, Failure> {
    let (status, read, written) = DECODER.with_borrow_mut(|decoder| {
        decoder.reset(false);
        let status = decoder.decompress(input, output, FlushDecompress::Finish);
        (status, decoder.total_in() as usize, decoder.total_out() as usize)
    });
    match status {
        Ok(Status::StreamEnd) => take(input, read)?,
        Ok(_) if written == output.len() => return Err(Failure::OutputFull),
        Ok(_) => return Err(CUT_SHORT),
        Err(_) => return Err(DAMAGED),
    };
    let checksum = u32::from_le_bytes(take_array(input)?);
    let length = u32::from_le_bytes(take_array(input)?);
    if checksum != crc32_iso_hdlc(&output[..written]) || length != written as u32 {
        return Err(WRONG_CHECKSUM);
    }
    Ok(written)
}

pub fn deflate(input: &[u8], level: Option<i32>) -> io::Result<Vec<u8>> {
    let level = level.and_then(|level| level.try_into().ok()).map(Compression::new);
    let mut encoder = GzEncoder::new(Vec::new(), level.unwrap_or_default());
    encoder.write_all(input)?;
    encoder.finish()
}
