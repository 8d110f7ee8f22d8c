//! The field encodings of Kafka's record schemas, in their plain and flexible forms.

use bytes::{BufMut, Bytes};
use uuid::Uuid;

use super::UnreadableRecord;

/// The longest string that Kafka reads, in either form.
pub const MAX_STRING_BYTES: usize = i16::MAX as usize;

type Read<T> = Result<T, UnreadableRecord>;

pub fn unreadable(reason: &str) -> UnreadableRecord {
    UnreadableRecord(reason.to_owned())
}

pub struct Reader<'a> {
    rest: &'a [u8],
    flexible: bool,
}

impl<'a> Reader<'a> {
    /// Reads the number with which every key and value starts: a key's type, a value's version.
    pub fn open(bytes: &'a [u8]) -> Read<(i16, Self)> {
        let mut reader = Self { rest: bytes, flexible: false };
        Ok((reader.i16()?, reader))
    }

    #[must_use]
    pub fn flexible(self, flexible: bool) -> Self {
        Self { flexible, ..self }
    }

    fn take(&mut self, count: usize) -> Read<&'a [u8]> {
        self.rest.split_off(..count).ok_or_else(|| unreadable("it ends too early"))
    }

    fn fixed<const N: usize>(&mut self) -> Read<[u8; N]> {
        let mut bytes = [0; N];
        bytes.copy_from_slice(self.take(N)?);
        Ok(bytes)
    }

    pub fn i8(&mut self) -> Read<i8> {
        self.fixed().map(i8::from_be_bytes)
    }

    pub fn i16(&mut self) -> Read<i16> {
        self.fixed().map(i16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Read<i32> {
        self.fixed().map(i32::from_be_bytes)
    }

    pub fn i64(&mut self) -> Read<i64> {
        self.fixed().map(i64::from_be_bytes)
    }

    pub fn uuid(&mut self) -> Read<Uuid> {
        self.fixed().map(Uuid::from_bytes)
    }

    fn varint(&mut self) -> Read<usize> {
        let mut value = 0;
        for shift in (0..35).step_by(7) {
            let [byte] = self.fixed()?;
            value |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(unreadable("a length has more than five bytes"))
    }

    /// `None` stands for null.
    fn length(&mut self) -> Read<Option<usize>> {
        if self.flexible {
            return Ok(self.varint()?.checked_sub(1));
        }
        Ok(self.i32()?.try_into().ok())
    }

    /// A string that need not be UTF-8.
    pub fn nullable_string_bytes(&mut self) -> Read<Option<&'a [u8]>> {
        let length = if self.flexible { self.length()? } else { self.i16()?.try_into().ok() };
        let Some(length) = length else { return Ok(None) };
        if length > MAX_STRING_BYTES {
            return Err(unreadable("a string is too long"));
        }
        self.take(length).map(Some)
    }

    pub fn nullable_string(&mut self) -> Read<Option<&'a str>> {
        let text = self.nullable_string_bytes()?.map(str::from_utf8);
        text.transpose().map_err(|_| unreadable("a string is not UTF-8"))
    }

    pub fn string(&mut self) -> Read<&'a str> {
        self.nullable_string()?.ok_or_else(|| unreadable("a string is null"))
    }

    /// Copies, so that what is kept does not hold a whole batch in memory.
    pub fn bytes(&mut self) -> Read<Bytes> {
        let length = self.length()?.unwrap_or(0);
        self.take(length).map(Bytes::copy_from_slice)
    }

    /// A null array reads as an empty one.
    pub fn array<T, C: FromIterator<T>>(
        &mut self,
        mut element: impl FnMut(&mut Self) -> Read<T>,
    ) -> Read<C> {
        let count = self.length()?.unwrap_or(0);
        if count > self.rest.len() {
            return Err(unreadable("an array is longer than the record"));
        }
        (0..count).map(|_| element(self)).collect()
    }

    /// Ends a structure, and shows `field` each of its tagged fields.
    pub fn tags(&mut self, mut field: impl FnMut(usize, Self) -> Read<()>) -> Read<()> {
        let count = if self.flexible { self.varint()? } else { 0 };
        for _ in 0..count {
            let (tag, size) = (self.varint()?, self.varint()?);
            field(tag, Self { rest: self.take(size)?, flexible: true })?;
        }
        Ok(())
    }

    /// Ends a structure, and reads its tagged field 0 if it is there.
    pub fn first_tag<T>(&mut self, mut read: impl FnMut(&mut Self) -> Read<T>) -> Read<Option<T>> {
        let mut found = None;
        self.tags(|tag, mut field| {
            if tag == 0 {
                found = Some(read(&mut field)?);
            }
            Ok(())
        })?;
        Ok(found)
    }

    /// Ends a structure whose tagged fields are of no interest.
    pub fn end(&mut self) -> Read<()> {
        self.tags(|_, _| Ok(()))
    }
}

pub struct Writer {
    bytes: Vec<u8>,
    flexible: bool,
}

impl Writer {
    /// Starts a key of this type, or a value of this version.
    pub fn plain(number: i16) -> Self {
        // Holds a usual key or offset without growing.
        let mut writer = Self { bytes: Vec::with_capacity(96), flexible: false };
        writer.i16(number);
        writer
    }

    pub fn flexible(version: i16) -> Self {
        Self { flexible: true, ..Self::plain(version) }
    }

    pub fn finish(self) -> Bytes {
        self.bytes.into()
    }

    pub fn i8(&mut self, value: i8) -> &mut Self {
        self.bytes.put_i8(value);
        self
    }

    pub fn i16(&mut self, value: i16) -> &mut Self {
        self.bytes.put_i16(value);
        self
    }

    pub fn i32(&mut self, value: i32) -> &mut Self {
        self.bytes.put_i32(value);
        self
    }

    pub fn i64(&mut self, value: i64) -> &mut Self {
        self.bytes.put_i64(value);
        self
    }

    pub fn uuid(&mut self, value: Uuid) -> &mut Self {
        self.bytes.put_slice(value.as_bytes());
        self
    }

    fn varint(&mut self, mut value: usize) -> &mut Self {
        while value >= 0x80 {
            self.bytes.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.bytes.push(value as u8);
        self
    }

    fn length(&mut self, length: usize) -> &mut Self {
        if self.flexible { self.varint(length + 1) } else { self.i32(length as i32) }
    }

    /// The caller has checked `text` against [`MAX_STRING_BYTES`].
    pub fn string(&mut self, text: &str) -> &mut Self {
        let length = i16::try_from(text.len()).expect("strings are checked before they are logged");
        if self.flexible {
            self.length(text.len())
        } else {
            self.i16(length)
        };
        self.bytes.put_slice(text.as_bytes());
        self
    }

    pub fn nullable_string(&mut self, text: Option<&str>) -> &mut Self {
        match text {
            Some(text) => self.string(text),
            None if self.flexible => self.varint(0),
            None => self.i16(-1),
        }
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.length(bytes.len()).bytes.put_slice(bytes);
        self
    }

    pub fn array<T>(
        &mut self,
        elements: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
        mut element: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        let elements = elements.into_iter();
        self.length(elements.len());
        elements.fold(self, |writer, each| element(writer, each))
    }

    /// Ends a structure of a flexible version, which `count` calls of [`Self::tag`] then follow.
    pub fn tags(&mut self, count: usize) -> &mut Self {
        self.varint(count)
    }

    pub fn tag(&mut self, tag: usize, write: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        self.varint(tag);
        let start = self.bytes.len();
        let size = write(self).bytes.len() - start;
        // The size comes before the field, but is known only after it.
        self.varint(size).bytes[start..].rotate_left(size);
        self
    }

    /// Ends a structure that has no tagged fields.
    pub fn end(&mut self) -> &mut Self {
        if self.flexible { self.tags(0) } else { self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Read<(Vec<String>, Option<Bytes>)> {
        let mut reader = Reader::open(bytes)?.1.flexible(true);
        let names = reader.array(|reader| reader.string().map(str::to_owned))?;
        Ok((names, reader.first_tag(Reader::bytes)?))
    }

    #[test]
    fn a_value_reads_back_and_no_prefix_of_it_does() {
        let long = Bytes::from(vec![7; 300]);
        let mut writer = Writer::flexible(0);
        writer.array(["a", "é"], Writer::string).tags(2);
        writer.tag(0, |field| field.bytes(&long)).tag(9, |field| field.i64(1));
        let bytes = writer.finish();

        assert_eq!(read(&bytes).unwrap(), (vec!["a".to_owned(), "é".to_owned()], Some(long)));
        assert!((0..bytes.len()).all(|length| read(&bytes[..length]).is_err()));
    }

    #[test]
    fn a_claimed_length_allocates_nothing() {
        let error = read(&[0, 0, 0xff, 0xff, 0xff, 0xff, 0x07]).unwrap_err();
        assert_eq!(error.0, "an array is longer than the record");
    }
}
