//! Reads a request's fields in place, within the limits of the guarded decoder.
//!
//! `kafka-protocol` allocates for every array. Produce and Fetch cannot afford that, so they are
//! read with this, and tests hold the two against each other.

use bytes::Bytes;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::guard::{DecodeError, MAX_ARRAY_ELEMENTS, MAX_MESSAGE_FIELDS, mend};
use super::varint;

pub(super) struct Reader<'a> {
    frame: &'a Bytes,
    rest: &'a [u8],
    is_flexible: bool,
    fields: usize,
    mended_bytes: usize,
}

/// A topic as a request names it: by name, or in later versions by id.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NamedTopic {
    pub name: StrBytes,
    pub id: Uuid,
}

#[cold]
pub(super) fn malformed(fault: &str) -> DecodeError {
    DecodeError::Malformed(fault.to_owned())
}

macro_rules! integers {
    ($($kind:ident)+) => {$(
        #[inline]
        pub fn $kind(&mut self) -> Result<$kind, DecodeError> {
            self.array().map($kind::from_be_bytes)
        }
    )+};
}

impl<'a> Reader<'a> {
    /// Reads the request's header, and returns its client id.
    pub fn after_header(
        frame: &'a Bytes,
        is_flexible: bool,
    ) -> Result<(Self, StrBytes), DecodeError> {
        // The client id keeps its old form in every version.
        let mut reader =
            Self { frame, rest: frame, is_flexible: false, fields: 0, mended_bytes: 0 };
        reader.array::<8>()?;
        let client_id = reader.nullable_string()?.unwrap_or_default();
        reader.is_flexible = is_flexible;
        reader.skip_tagged_fields()?;
        Ok((reader, client_id))
    }

    #[inline]
    fn take(&mut self, length: usize) -> Result<&'a [u8], DecodeError> {
        self.fields += 1;
        if self.fields > MAX_MESSAGE_FIELDS {
            return Err(DecodeError::TooManyFields);
        }
        self.rest.split_off(..length).ok_or_else(|| malformed("it is cut short"))
    }

    #[inline]
    fn array<const BYTES: usize>(&mut self) -> Result<[u8; BYTES], DecodeError> {
        Ok(self.take(BYTES)?.try_into().expect("so many were taken"))
    }

    integers!(i8 i16 i32 i64);

    #[inline]
    fn varint(&mut self) -> Result<usize, DecodeError> {
        self.take(0)?;
        let value = varint::take_unsigned_int(&mut self.rest).and_then(|it| it.try_into().ok());
        value.ok_or_else(|| malformed("a varint has no end"))
    }

    /// `None` stands for null. `fixed` reads the form of the versions that are not flexible.
    #[inline]
    fn length(
        &mut self,
        fixed: impl FnOnce(&mut Self) -> Result<i32, DecodeError>,
    ) -> Result<Option<usize>, DecodeError> {
        if self.is_flexible {
            return Ok(self.varint()?.checked_sub(1));
        }
        match fixed(self)? {
            -1 => Ok(None),
            length => length.try_into().map(Some).map_err(|_| malformed("a length is negative")),
        }
    }

    /// Of an array's elements.
    #[inline]
    pub fn count(&mut self) -> Result<usize, DecodeError> {
        let count = self.length(Self::i32)?.ok_or_else(|| malformed("an array is null"))?;
        if count > MAX_ARRAY_ELEMENTS { Err(DecodeError::TooLong) } else { Ok(count) }
    }

    /// Null is the same as none.
    #[inline]
    pub fn bytes(&mut self) -> Result<Bytes, DecodeError> {
        let length = self.length(Self::i32)?.unwrap_or(0);
        Ok(self.frame.slice_ref(self.take(length)?))
    }

    pub fn nullable_string(&mut self) -> Result<Option<StrBytes>, DecodeError> {
        let Some(length) = self.length(|it| it.i16().map(i32::from))? else { return Ok(None) };
        let bytes = self.take(length)?;
        match StrBytes::from_utf8(self.frame.slice_ref(bytes)) {
            Ok(text) => Ok(Some(text)),
            Err(_) => mend(bytes, &mut self.mended_bytes).map(|text| Some(text.into())),
        }
    }

    pub fn string(&mut self) -> Result<StrBytes, DecodeError> {
        self.nullable_string()?.ok_or_else(|| malformed("a string is null"))
    }

    pub fn topic(&mut self, is_named_by_id: bool) -> Result<NamedTopic, DecodeError> {
        Ok(match is_named_by_id {
            true => NamedTopic { id: Uuid::from_bytes(self.array()?), name: StrBytes::default() },
            false => NamedTopic { id: Uuid::nil(), name: self.string()? },
        })
    }

    /// `read` gets each tag, and a reader for that field alone.
    #[inline]
    pub fn tagged_fields(
        &mut self,
        mut read: impl FnMut(usize, Self) -> Result<(), DecodeError>,
    ) -> Result<(), DecodeError> {
        let count = if self.is_flexible { self.varint()? } else { 0 };
        for _ in 0..count {
            let (tag, length) = (self.varint()?, self.varint()?);
            read(tag, Self { rest: self.take(length)?, ..*self })?;
        }
        Ok(())
    }

    #[inline]
    pub fn skip_tagged_fields(&mut self) -> Result<(), DecodeError> {
        self.tagged_fields(|_, _| Ok(()))
    }
}
