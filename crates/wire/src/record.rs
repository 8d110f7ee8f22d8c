//! Borrowed views of the records in a batch.

use super::compression::{self, Inflated};
use super::{BatchError, BatchHeader, varint};
use crate::ids::Offset;

/// The uncompressed records of one batch.
#[derive(Debug)]
pub struct Records<'a> {
    header: BatchHeader,
    bytes: Inflated<'a>,
}

impl<'a> Records<'a> {
    pub(super) fn open(
        header: BatchHeader,
        body: &'a [u8],
        inflate_limit: usize,
    ) -> Result<Self, BatchError> {
        Ok(Self { header, bytes: compression::inflate(header.codec()?, body, inflate_limit)? })
    }

    /// Ends after the first error. Bytes beyond the declared number of records are one.
    pub fn iter(&self) -> RecordIter<'_> {
        RecordIter { header: &self.header, rest: self.as_bytes(), index: 0, failed: false }
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        self.bytes.as_bytes()
    }
}

#[derive(Clone, Debug)]
pub struct RecordIter<'a> {
    header: &'a BatchHeader,
    rest: &'a [u8],
    index: i32,
    failed: bool,
}

impl<'a> Iterator for RecordIter<'a> {
    type Item = Result<RecordView<'a>, BatchError>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let declared = self.header.record_count;
        if self.failed || (self.index == declared && self.rest.is_empty()) {
            return None;
        }
        let error = if self.index >= declared || self.rest.is_empty() {
            BatchError::RecordCount(declared)
        } else if let Some(record) = RecordView::take(&mut self.rest, self.header) {
            self.index += 1;
            return Some(Ok(record));
        } else {
            BatchError::Record(self.index)
        };
        self.failed = true;
        Some(Err(error))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordView<'a> {
    pub offset: Offset,
    /// What a consumer sees: under LogAppendTime, the time of the batch.
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: RecordHeaders<'a>,
    /// The whole encoded record, from its length on.
    pub raw: &'a [u8],
    pub(super) offset_delta: i32,
    pub(super) timestamp_delta: i64,
    /// The encoded key, value and headers, which do not depend on the batch's header.
    content: &'a [u8],
}

impl<'a> RecordView<'a> {
    #[inline(always)]
    fn take(input: &mut &'a [u8], batch: &BatchHeader) -> Option<Self> {
        let start = *input;
        let mut rest = take_nullable(input)??;
        let _attributes = rest.split_off_first()?;
        let timestamp_delta = varint::take_long(&mut rest)?;
        let offset_delta = varint::take_int(&mut rest)?;
        let content = rest;
        Some(Self {
            offset: Offset(batch.base_offset.0.checked_add(offset_delta.into())?),
            timestamp: if batch.is_log_append_time() {
                batch.max_timestamp
            } else {
                batch.base_timestamp.wrapping_add(timestamp_delta)
            },
            key: take_nullable(&mut rest)?,
            value: take_nullable(&mut rest)?,
            headers: RecordHeaders::parse(rest)?,
            raw: &start[..start.len() - input.len()],
            offset_delta,
            timestamp_delta,
            content,
        })
    }

    /// Encodes the record again with other deltas.
    pub(super) fn put_moved(&self, output: &mut Vec<u8>, timestamp_delta: i64, offset_delta: i32) {
        put_head(output, timestamp_delta, offset_delta, self.content.len());
        output.extend_from_slice(self.content);
    }
}

/// A record's headers as pairs of key and value, in order. Keys may repeat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordHeaders<'a> {
    rest: &'a [u8],
}

impl<'a> RecordHeaders<'a> {
    /// The headers must fill `bytes` exactly.
    #[inline(always)]
    fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        let count = u32::try_from(varint::take_int(&mut bytes)?).ok()?;
        let mut walk = Self { rest: bytes };
        for _ in 0..count {
            walk.next()?;
        }
        walk.rest.is_empty().then_some(Self { rest: bytes })
    }
}

impl<'a> Iterator for RecordHeaders<'a> {
    type Item = (&'a [u8], Option<&'a [u8]>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        Some((take_nullable(&mut self.rest)??, take_nullable(&mut self.rest)?))
    }
}

/// The outer `None` is malformed input; the inner is a null.
#[inline(always)]
fn take_nullable<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(varint::take_int(input)?) {
        Ok(length) => input.split_off(..length).map(Some),
        Err(_) => Some(None),
    }
}

/// Writes a record up to its key. Key, value and headers will take `content_bytes`.
pub(super) fn put_head(
    output: &mut Vec<u8>,
    timestamp_delta: i64,
    offset_delta: i32,
    content_bytes: usize,
) {
    let deltas = varint::signed_size(timestamp_delta) + varint::signed_size(offset_delta.into());
    varint::put_signed(output, (1 + deltas + content_bytes) as i64);
    let attributes = 0;
    output.push(attributes);
    varint::put_signed(output, timestamp_delta);
    varint::put_signed(output, offset_delta.into());
}
