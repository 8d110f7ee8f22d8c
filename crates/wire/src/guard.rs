//! Decodes untrusted bytes with `kafka-protocol`, which reserves whatever an array's count claims.
//!
//! The decoder reads through a [`Guard`], which knows no schema and never shows it a large number
//! that could be a count. The guard shows a stand-in, and learns what the number was from what the
//! decoder does next:
//!
//! - If it asks for bytes, the number was their length, and it gets all of them.
//! - Otherwise a varint was a count, and the message is refused.
//! - Otherwise an `i32` was a count or a plain field. The decoder rejects a negative count, so a
//!   pass that succeeds on negative stand-ins proves them fields, and a last pass shows their values.
//!
//! Flexible versions have no `i32` counts and take one pass, as does any message without large fields.
//!
//! Kafka reads a string that is not UTF-8 with U+FFFD in place of the bad bytes, where the decoder
//! fails. Strings and bytes look alike to the guard, but the decoder asks for them from different
//! lines. So such a failure shows which line reads strings, and the next pass mends what that gets.

use std::borrow::Cow;
use std::ops::Range;
use std::panic::Location;
use std::str::Utf8Error;

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};

use super::varint;

/// The longest array in a message.
pub const MAX_ARRAY_ELEMENTS: usize = 1 << 17;

/// The most numbers, lengths and strings in a message, nested and tagged ones included. Together with
/// [`MAX_ARRAY_ELEMENTS`] it keeps any decoded message below 256 MiB. Strings and bytes are not copied.
pub const MAX_MESSAGE_FIELDS: usize = 1 << 20;

/// What the strings of one message that are not UTF-8 may take together, once they are mended.
const MAX_MENDED_BYTES: usize = 16 << 20;

/// Negative, and not the -1 of a null array.
const IMPOSSIBLE_COUNT: i32 = -2;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("malformed message: {0}")]
    Malformed(String),
    #[error("a length exceeds the message, or an array has over {MAX_ARRAY_ELEMENTS} elements")]
    TooLong,
    #[error("the message has more than {MAX_MESSAGE_FIELDS} fields")]
    TooManyFields,
    #[error("strings that are not UTF-8 are too long to mend")]
    TooMuchToMend,
}

/// Takes one message off the front of `bytes`, which an error leaves as they were.
pub fn decode<M: Decodable>(bytes: &mut Bytes, version: i16) -> Result<M, DecodeError> {
    decode_from(Pass::Survey, bytes, version)
}

/// Like [`decode`], and quicker if the caller knows that the version is a flexible one.
pub(super) fn decode_versioned<M: Decodable>(
    bytes: &mut Bytes,
    version: i16,
    flexible: bool,
) -> Result<M, DecodeError> {
    decode_from(if flexible { Pass::Final } else { Pass::Survey }, bytes, version)
}

fn decode_from<M: Decodable>(
    mut pass: Pass,
    bytes: &mut Bytes,
    version: i16,
) -> Result<M, DecodeError> {
    let (mut lengths, mut string_reader) = (Vec::new(), None);
    loop {
        if pass == Pass::Survey {
            lengths.clear();
        }
        let mut guard = Guard::new(bytes, pass, &mut lengths, string_reader);
        let outcome = M::decode(&mut guard, version);
        guard.settle();
        if let Some(refusal) = guard.refusal {
            return Err(refusal);
        }
        match (outcome, guard.next_pass) {
            // A count shown as zero derails the decoder, so its error would mislead.
            (_, Some(Pass::Probe)) => pass = Pass::Probe,
            // One line reads all the strings of a version.
            (Err(error), _) if error.is::<Utf8Error>() && string_reader.is_none() => {
                string_reader = Some(guard.last_reader);
            }
            (Err(_), _) if guard.impossible_at == Some(guard.position()) => {
                return Err(DecodeError::TooLong);
            }
            (Err(error), _) => return Err(DecodeError::Malformed(error.to_string())),
            (Ok(_), Some(next)) => pass = next,
            (Ok(message), None) => {
                let consumed = guard.position();
                bytes.advance(consumed);
                return Ok(message);
            }
        }
    }
}

/// A mended string must still fit the `i16` length of a reply or a record.
#[cold]
pub(super) fn mend(string: &[u8], mended_bytes: &mut usize) -> Result<String, DecodeError> {
    let fits = |length: usize| length <= i16::MAX as usize;
    let mended = fits(string.len()).then(|| String::from_utf8_lossy(string));
    *mended_bytes += mended.as_ref().map_or(0, |mended| mended.len());
    let mended = mended.filter(|it| fits(it.len()) && *mended_bytes <= MAX_MENDED_BYTES);
    mended.map(Cow::into_owned).ok_or(DecodeError::TooMuchToMend)
}

/// How a large `i32` is shown.
#[derive(Clone, Copy, PartialEq)]
enum Pass {
    /// As zero if it could be a length, and otherwise as an impossible count.
    Survey,
    /// As an impossible count, unless the survey found it to be a length.
    Probe,
    /// As it is.
    Final,
}

/// The true value of the number that was just replaced by the length of nothing.
#[derive(Clone, Copy)]
enum Withheld {
    Varint(usize),
    Int(usize),
}

struct Guard<'a> {
    whole: &'a Bytes,
    rest: &'a [u8],
    pass: Pass,
    next_pass: Option<Pass>,
    /// Where the large byte strings start that have an `i32` length, in ascending order.
    lengths: &'a mut Vec<usize>,
    withheld: Option<Withheld>,
    /// Where the last number ends that was shown as an impossible count.
    impossible_at: Option<usize>,
    fields: usize,
    /// Where the decoder asked for bytes last, and where it is known to ask for strings.
    last_reader: &'static Location<'static>,
    string_reader: Option<&'static Location<'static>>,
    mended_bytes: usize,
    refusal: Option<DecodeError>,
}

impl<'a> Guard<'a> {
    fn new(
        whole: &'a Bytes,
        pass: Pass,
        lengths: &'a mut Vec<usize>,
        string_reader: Option<&'static Location<'static>>,
    ) -> Self {
        let rest = whole;
        Self {
            whole,
            rest,
            pass,
            next_pass: None,
            lengths,
            withheld: None,
            impossible_at: None,
            fields: 0,
            last_reader: Location::caller(),
            string_reader,
            mended_bytes: 0,
            refusal: None,
        }
    }

    fn position(&self) -> usize {
        self.whole.len() - self.rest.len()
    }

    /// The decoder has moved on without asking for bytes, so a withheld number was no length.
    #[inline]
    fn settle(&mut self) {
        match self.withheld.take() {
            Some(Withheld::Varint(_)) => self.refusal = Some(DecodeError::TooLong),
            Some(Withheld::Int(_)) => self.next_pass = Some(Pass::Probe),
            None => {}
        }
    }

    #[cold]
    fn mend(&mut self, string: Bytes) -> Result<Bytes, NotEnoughBytesError> {
        if str::from_utf8(&string).is_ok() {
            return Ok(string);
        }
        mend(&string, &mut self.mended_bytes).map(Bytes::from).map_err(|refusal| {
            self.refusal = Some(refusal);
            NotEnoughBytesError
        })
    }

    fn show_large_int(&mut self, value: i32) -> i32 {
        match self.pass {
            Pass::Final => value,
            Pass::Probe if self.lengths.binary_search(&self.position()).is_ok() => value,
            Pass::Survey if value as usize <= self.rest.len() => {
                self.withheld = Some(Withheld::Int(value as usize));
                0
            }
            Pass::Survey | Pass::Probe => {
                self.next_pass.get_or_insert(Pass::Final);
                self.impossible_at = Some(self.position());
                IMPOSSIBLE_COUNT
            }
        }
    }
}

impl Buf for Guard<'_> {
    /// A refused message seems to end, which stops the decoder.
    #[inline]
    fn remaining(&self) -> usize {
        if self.refusal.is_some() { 0 } else { self.rest.len() }
    }

    #[inline]
    fn chunk(&self) -> &[u8] {
        self.rest
    }

    #[inline]
    fn advance(&mut self, count: usize) {
        self.settle();
        self.rest.advance(count);
        self.fields += 1;
        if self.fields > MAX_MESSAGE_FIELDS {
            self.refusal = Some(DecodeError::TooManyFields);
        }
    }

    /// The decoder reads varints and booleans this way, and nothing else.
    #[inline]
    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        let ended = TryGetError { requested: 1, available: 0 };
        let byte = *self.rest.first().filter(|_| self.refusal.is_none()).ok_or(ended)?;
        if byte >= 0x80 {
            let mut after = self.rest;
            let value = varint::take_unsigned_int(&mut after).unwrap_or(u64::MAX);
            // A compact count is one more than the number of elements.
            if value > MAX_ARRAY_ELEMENTS as u64 + 1 {
                self.advance(self.rest.len() - after.len());
                self.withheld = Some(Withheld::Varint(value.try_into().unwrap_or(usize::MAX)));
                return Ok(1);
            }
        }
        self.advance(1);
        Ok(byte)
    }

    #[inline]
    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        let ended = TryGetError { requested: 4, available: self.remaining() };
        let bytes = self.rest.first_chunk().filter(|_| self.refusal.is_none()).ok_or(ended)?;
        let value = i32::from_be_bytes(*bytes);
        self.advance(4);
        Ok(if value > MAX_ARRAY_ELEMENTS as i32 { self.show_large_int(value) } else { value })
    }
}

impl ByteBuf for Guard<'_> {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.whole.slice_ref(&self.rest[range])
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        let bytes = self.peek_bytes(0..size);
        self.advance(size);
        bytes
    }

    #[track_caller]
    fn try_get_bytes(&mut self, shown: usize) -> Result<Bytes, NotEnoughBytesError> {
        let size = match self.withheld.take() {
            // The stand-in was 1: a compact length asks for one byte less, a tag's size for as many.
            Some(Withheld::Varint(value)) => (value - 1).saturating_add(shown),
            Some(Withheld::Int(value)) => {
                self.lengths.push(self.position());
                value
            }
            None => shown,
        };
        if size > self.remaining() {
            return Err(NotEnoughBytesError);
        }
        self.last_reader = Location::caller();
        let bytes = self.get_bytes(size);
        if self.string_reader == Some(self.last_reader) { self.mend(bytes) } else { Ok(bytes) }
    }
}
