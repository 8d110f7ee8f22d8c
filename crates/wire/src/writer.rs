//! Writes a response's fields at the end of a buffer that is used again and again.

use bytes::{BufMut, BytesMut};
use kafka_protocol::protocol::Encodable;
use uuid::Uuid;

use super::frame::{EncodeError, PREFIX_BYTES, RequestHead};
use super::varint;

pub(super) struct Writer<'a> {
    pub buffer: &'a mut BytesMut,
    pub version: i16,
    is_flexible: bool,
    /// Where the frame begins.
    start: usize,
}

impl<'a> Writer<'a> {
    pub fn begin(buffer: &'a mut BytesMut, head: RequestHead, is_flexible: bool) -> Self {
        let mut writer = Self { start: buffer.len(), buffer, version: head.version, is_flexible };
        writer.put([0; PREFIX_BYTES]);
        writer.put(head.correlation_id.to_be_bytes());
        writer.tag_count(0);
        writer
    }

    #[inline]
    pub fn put<const BYTES: usize>(&mut self, bytes: [u8; BYTES]) {
        self.buffer.extend_from_slice(&bytes);
    }

    /// Of an array or of bytes.
    pub fn length(&mut self, length: usize) -> Result<(), EncodeError> {
        let length = i32::try_from(length).map_err(|_| EncodeError::TooLarge)?;
        match self.is_flexible {
            true => varint::put_unsigned(self.buffer, length as u64 + 1),
            false => self.put(length.to_be_bytes()),
        }
        Ok(())
    }

    pub fn null_array(&mut self) {
        if self.is_flexible { self.put([0]) } else { self.put((-1_i32).to_be_bytes()) }
    }

    pub fn null_string(&mut self) {
        if self.is_flexible { self.put([0]) } else { self.put((-1_i16).to_be_bytes()) }
    }

    pub fn topic(&mut self, name: &str, id: Uuid, is_named_by_id: bool) -> Result<(), EncodeError> {
        if is_named_by_id {
            self.put(id.into_bytes());
            return Ok(());
        }
        match self.is_flexible {
            true => self.length(name.len())?,
            false => {
                self.put(i16::try_from(name.len()).map_err(EncodeError::invalid)?.to_be_bytes())
            }
        }
        self.buffer.put_slice(name.as_bytes());
        Ok(())
    }

    pub fn structure(&mut self, value: &impl Encodable) -> Result<(), EncodeError> {
        value.encode(self.buffer, self.version).map_err(EncodeError::invalid)
    }

    pub fn array(&mut self, values: &[impl Encodable]) -> Result<(), EncodeError> {
        self.length(values.len())?;
        values.iter().try_for_each(|value| self.structure(value))
    }

    #[inline]
    pub fn tag_count(&mut self, count: u8) {
        if self.is_flexible {
            self.put([count]);
        }
    }

    /// Versions that are not flexible leave it out.
    pub fn tagged(
        &mut self,
        tag: u8,
        write: impl FnOnce(&mut Self) -> Result<(), EncodeError>,
    ) -> Result<(), EncodeError> {
        if self.is_flexible {
            let start = self.buffer.len();
            write(self)?;
            let value = self.buffer[start..].to_vec();
            self.buffer.truncate(start);
            self.put([tag]);
            varint::put_unsigned(self.buffer, value.len() as u64);
            self.buffer.put_slice(&value);
        }
        Ok(())
    }

    /// The tagged fields that end both responses: the brokers that leader hints name, if any.
    pub fn endpoints(&mut self, endpoints: &[impl Encodable]) -> Result<(), EncodeError> {
        self.tag_count(u8::from(!endpoints.is_empty()));
        if endpoints.is_empty() { Ok(()) } else { self.tagged(0, |writer| writer.array(endpoints)) }
    }

    /// Fills in the length prefix, which also counts the bytes that the sender will splice in.
    /// Returns that length.
    pub fn finish(&mut self, spliced_bytes: usize) -> Result<usize, EncodeError> {
        let length = (self.buffer.len() - self.start - PREFIX_BYTES).saturating_add(spliced_bytes);
        let prefix = i32::try_from(length).map_err(|_| EncodeError::TooLarge)?;
        self.buffer[self.start..][..PREFIX_BYTES].copy_from_slice(&prefix.to_be_bytes());
        Ok(length)
    }
}
