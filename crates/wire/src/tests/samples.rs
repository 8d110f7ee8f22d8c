//! Seeded inputs: well-formed messages of any type, and damage to do to them.

use std::ops::Range;

use bytes::{Buf, Bytes, TryGetError};
use fastrand::Rng;
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::ByteBuf;

/// An endless stream that answers each read with a value that suits it, whatever the schema.
struct Oracle<'a>(&'a mut Rng);

impl Buf for Oracle<'_> {
    fn remaining(&self) -> usize {
        usize::MAX
    }

    fn chunk(&self) -> &[u8] {
        b"\x01sixteen or more"
    }

    fn advance(&mut self, _: usize) {}

    /// Zero is a null, which few fields may be.
    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        Ok(if self.0.u8(..40) == 0 { 0 } else { self.0.u8(1..=3) })
    }

    fn try_get_i16(&mut self) -> Result<i16, TryGetError> {
        Ok(self.0.i16(0..6))
    }

    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        Ok(self.0.i32(0..3))
    }
}

impl ByteBuf for Oracle<'_> {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.get_bytes(range.len())
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        (0..size).map(|_| self.0.lowercase() as u8).collect()
    }
}

/// A message whose arrays, strings and tagged fields, known and unknown, are filled at random.
pub fn message<M: Decodable>(rng: &mut Rng, version: i16) -> M {
    (0..10_000).find_map(|_| M::decode(&mut Oracle(rng), version).ok()).expect("a valid version")
}

/// Changes, inserts or cuts something, with a liking for numbers that would be huge counts.
pub fn damage(rng: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    const NUMBERS: [&[u8]; 6] = [
        &[0x7f, 0xff, 0xff, 0xff],
        &[0, 2, 0, 0],
        &[0, 2, 0, 1],
        &[0xff, 0xff, 0xff, 0xff, 0x0f],
        &[0x81, 0x80, 0x08],
        &[0x82, 0x80, 0x08],
    ];
    let (front, back) = bytes.split_at(rng.usize(..=bytes.len()));
    let number = NUMBERS[rng.usize(..NUMBERS.len())];
    let after = |skipped| back.get(skipped..).unwrap_or_default();
    match rng.u8(..8) {
        0 => front.to_vec(),
        1..4 => [front, &[rng.u8(..)], after(1)].concat(),
        4 => [front, number, after(1)].concat(),
        _ => [front, number, after(number.len())].concat(),
    }
}

/// Compressible, though not trivially.
pub fn text(rng: &mut Rng, length: usize) -> Vec<u8> {
    let words: [&[u8]; 5] = [b"offset ", b"leader ", b"epoch ", b"a ", b"partition\n"];
    let chosen = std::iter::repeat_with(|| words[rng.usize(..words.len())]);
    chosen.flatten().copied().take(length).collect()
}
