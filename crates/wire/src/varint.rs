//! Variable-length integers: seven bits a byte, the lowest first; signed ones in zigzag form.

use bytes::BufMut;

const MAX_INT_BYTES: usize = 5;
const MAX_LONG_BYTES: usize = 10;

#[inline]
fn take_unsigned(input: &mut &[u8], max_bytes: usize) -> Option<u64> {
    let mut value = 0;
    for index in 0..max_bytes {
        let byte = *input.split_off_first()?;
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

#[inline]
pub fn take_unsigned_int(input: &mut &[u8]) -> Option<u64> {
    take_unsigned(input, MAX_INT_BYTES)
}

/// Drops bits beyond the 32nd, as Kafka does.
#[inline]
pub fn take_int(input: &mut &[u8]) -> Option<i32> {
    let zigzag = take_unsigned_int(input)? as u32;
    Some((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
}

#[inline]
pub fn take_long(input: &mut &[u8]) -> Option<i64> {
    let zigzag = take_unsigned(input, MAX_LONG_BYTES)?;
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

pub fn put_unsigned(output: &mut impl BufMut, mut value: u64) {
    while value >= 0x80 {
        output.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    output.put_u8(value as u8);
}

pub fn put_signed(output: &mut Vec<u8>, value: i64) {
    put_unsigned(output, zigzag(value));
}

pub fn signed_size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}
