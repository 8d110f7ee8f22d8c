//! Decides whether a producer's batch may be stored. The checks run in Kafka's order, so that a batch
//! with several faults gets the same error from both.

use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError;

use super::batch::verify_checksum;
use super::header::{MAGIC, MAGIC_POSITION, NO_TIMESTAMP, UNCOUNTED_BYTES, attribute};
use super::{BATCH_HEADER_BYTES, Batch, BatchError, BatchHeader, Codec, RecordView, Records};

/// The most records that one refusal names.
pub const MAX_RECORD_ERRORS: usize = 1_000;

/// The smallest length in any of Kafka's formats.
const MIN_LENGTH: i32 = 14;

#[derive(Clone, Copy, Debug)]
pub struct ProduceRules {
    /// Applies to the batch as it is sent and as it is stored, so after compression.
    pub max_batch_bytes: usize,
    pub inflate_limit: usize,
    pub require_keys: bool,
    pub log_append_time: bool,
    pub now_ms: i64,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    pub allow_zstd: bool,
    /// `None` keeps the producer's codec.
    pub target_codec: Option<Codec>,
    /// `None` is the codec's default.
    pub target_level: Option<i32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub error: ResponseError,
    pub message: String,
    /// The index in the batch of each of the first faulty records, and its fault.
    pub record_errors: Vec<(i32, String)>,
    /// The batch may yet pass with a higher `inflate_limit`.
    pub inflates_beyond_limit: bool,
}

impl Refusal {
    #[cold]
    fn new(error: ResponseError, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { error, message, record_errors: Vec::new(), inflates_beyond_limit: false }
    }

    fn invalid(message: impl Into<String>) -> Self {
        Self::new(ResponseError::InvalidRecord, message)
    }
}

impl From<BatchError> for Refusal {
    fn from(fault: BatchError) -> Self {
        let error = match fault {
            BatchError::Truncated | BatchError::Length(_) | BatchError::Checksum { .. } => {
                ResponseError::CorruptMessage
            }
            BatchError::Magic(..0 | 3..) => ResponseError::CorruptMessage,
            BatchError::Magic(_)
            | BatchError::Offsets { .. }
            | BatchError::Record(_)
            | BatchError::RecordCount(_) => ResponseError::InvalidRecord,
            // Kafka has no code of its own for these, and this one keeps clients from retrying.
            BatchError::UnknownCodec(_) | BatchError::Compression { .. } => {
                ResponseError::UnknownServerError
            }
            BatchError::InflatesBeyond(_) => ResponseError::MessageTooLarge,
        };
        let inflates_beyond_limit = matches!(fault, BatchError::InflatesBeyond(_));
        Self { inflates_beyond_limit, ..Self::new(error, fault.to_string()) }
    }
}

/// Checks one partition's `records` of a Produce request, and returns the batch to store. Its body is
/// the producer's own bytes, unless the topic asks for another codec or the records are misnumbered.
pub fn validate_produced(mut records: Bytes, rules: &ProduceRules) -> Result<Batch, Refusal> {
    let sent = only_batch(&records, rules)?;
    check_header(&sent)?;
    records.truncate(sent.size);
    records.advance(BATCH_HEADER_BYTES);

    // The topic decides on the type of timestamp, so the records are judged by their own times.
    // And only this log's compaction decides when a tombstone may go.
    let brokers_own = attribute::LOG_APPEND_TIME | attribute::DELETE_HORIZON;
    let mut header = BatchHeader { attributes: sent.attributes & !brokers_own, ..sent };
    let inflated = Records::open(header, &records, rules.inflate_limit)?;
    let survey = check_records(&inflated, sent.is_log_append_time(), rules)?;
    header.max_timestamp = survey.max_timestamp;
    if rules.log_append_time {
        header.attributes |= attribute::LOG_APPEND_TIME;
        header.max_timestamp = rules.now_ms;
    }

    let codec = sent.codec()?;
    let target = rules.target_codec.unwrap_or(codec);
    if target != codec || survey.misnumbered {
        let batch = Batch::seal_at_level(header, target, rules.target_level, renumber(&inflated)?);
        check_size(batch.header.size, rules)?;
        return Ok(batch);
    }
    drop(inflated);
    let mut batch = Batch { header, body: records };
    if header != sent {
        batch.reseal();
    }
    Ok(batch)
}

/// The size of the first batch, of any format, if all of it is there.
fn whole_batch_size(bytes: &[u8]) -> Result<Option<usize>, BatchError> {
    let Some(mut length) = bytes.get(8..UNCOUNTED_BYTES) else { return Ok(None) };
    let length = length.get_i32();
    if length < MIN_LENGTH {
        return Err(BatchError::Length(length));
    }
    match bytes.get(MAGIC_POSITION).map(|&magic| magic as i8) {
        None => Ok(None),
        Some(0..=MAGIC) => {
            Ok(Some(length as usize + UNCOUNTED_BYTES).filter(|&size| size <= bytes.len()))
        }
        Some(magic) => Err(BatchError::Magic(magic)),
    }
}

/// Checks the framing, the size and the checksum. Like Kafka, it ignores a partial second batch.
fn only_batch(records: &[u8], rules: &ProduceRules) -> Result<BatchHeader, Refusal> {
    let size = whole_batch_size(records)?
        .ok_or_else(|| Refusal::invalid("a partition's records must hold a whole batch"))?;
    let (whole, after) = records.split_at(size);
    let magic = whole[MAGIC_POSITION] as i8;
    if magic != MAGIC {
        return Err(BatchError::Magic(magic).into());
    }
    let header = BatchHeader::read(whole.first_chunk().ok_or(BatchError::Truncated)?);
    if !rules.allow_zstd && header.codec() == Ok(Codec::Zstd) {
        let message = "zstd needs Produce version 7 or later";
        return Err(Refusal::new(ResponseError::UnsupportedCompressionType, message));
    }
    if whole_batch_size(after)?.is_some() {
        return Err(Refusal::invalid("a partition's records must hold exactly one batch"));
    }
    if header.base_offset.0 != 0 {
        let offset = header.base_offset;
        return Err(Refusal::invalid(format!("a batch must start at offset 0, not {offset}")));
    }
    check_size(size, rules)?;
    verify_checksum(&header, whole)?;
    header.codec()?;
    Ok(header)
}

fn check_size(size: usize, rules: &ProduceRules) -> Result<(), Refusal> {
    let limit = rules.max_batch_bytes;
    if size > limit {
        let message = format!("the batch has {size} bytes, and max.message.bytes is {limit}");
        return Err(Refusal::new(ResponseError::MessageTooLarge, message));
    }
    Ok(())
}

fn check_header(header: &BatchHeader) -> Result<(), Refusal> {
    let (count, delta) = (header.record_count, header.last_offset_delta);
    let has_producer = header.producer_id.0 >= 0;
    let fault = if count <= 0 {
        format!("the batch declares {count} records")
    } else if delta != count - 1 {
        format!("the batch declares {count} records, but a last offset delta of {delta}")
    } else if header.is_control() {
        "clients may not write control records".to_owned()
    } else if has_producer && header.base_sequence < 0 {
        format!("producer {} sent the sequence {}", header.producer_id, header.base_sequence)
    } else if header.is_transactional() && !has_producer {
        "a transactional batch needs a producer id".to_owned()
    } else {
        return Ok(());
    };
    Err(Refusal::invalid(fault))
}

struct Survey {
    max_timestamp: i64,
    misnumbered: bool,
}

#[derive(Clone, Copy)]
enum Fault {
    NoKey,
    Timestamp(i64),
    TimestampType,
}

fn check_records(
    records: &Records,
    claims_append_time: bool,
    rules: &ProduceRules,
) -> Result<Survey, Refusal> {
    let mut survey = Survey { max_timestamp: NO_TIMESTAMP, misnumbered: false };
    let mut refusal = None;
    for (record, index) in records.iter().zip(0..) {
        let record = record?;
        survey.max_timestamp = survey.max_timestamp.max(record.timestamp);
        survey.misnumbered |= record.offset_delta != index;
        if let Some(fault) = find_fault(&record, claims_append_time, rules) {
            note_fault(&mut refusal, index, fault, rules);
        }
    }
    refusal.map_or(Ok(survey), Err)
}

#[inline]
fn find_fault(
    record: &RecordView,
    claims_append_time: bool,
    rules: &ProduceRules,
) -> Option<Fault> {
    if rules.require_keys && record.key.is_none() {
        Some(Fault::NoKey)
    } else if rules.log_append_time || record.timestamp == NO_TIMESTAMP {
        claims_append_time.then_some(Fault::TimestampType)
    } else {
        let age = rules.now_ms.saturating_sub(record.timestamp);
        let lead = record.timestamp.saturating_sub(rules.now_ms);
        (age > rules.timestamp_before_max_ms || lead > rules.timestamp_after_max_ms)
            .then_some(Fault::Timestamp(record.timestamp))
    }
}

#[cold]
fn note_fault(refusal: &mut Option<Refusal>, index: i32, fault: Fault, rules: &ProduceRules) {
    let refusal = refusal.get_or_insert_with(|| Refusal::invalid("some records have no key"));
    if !matches!(fault, Fault::NoKey) && refusal.error != ResponseError::InvalidTimestamp {
        refusal.error = ResponseError::InvalidTimestamp;
        refusal.message = "some records have an invalid timestamp".to_owned();
    }
    if refusal.record_errors.len() == MAX_RECORD_ERRORS {
        return;
    }
    let message = match fault {
        Fault::NoKey => "a compacted topic takes no record without a key".to_owned(),
        Fault::TimestampType => "a producer may not set the type LogAppendTime".to_owned(),
        Fault::Timestamp(timestamp) => format!(
            "timestamp {timestamp} is out of range: it must be within [{}, {}]",
            rules.now_ms.saturating_sub(rules.timestamp_before_max_ms),
            rules.now_ms.saturating_add(rules.timestamp_after_max_ms),
        ),
    };
    refusal.record_errors.push((index, message));
}

/// Some old clients do not number their records, and Kafka accepts their batches all the same.
fn renumber(records: &Records) -> Result<Vec<u8>, BatchError> {
    let mut numbered = Vec::with_capacity(records.as_bytes().len());
    for (record, index) in records.iter().zip(0..) {
        let record = record?;
        record.put_moved(&mut numbered, record.timestamp_delta, index);
    }
    Ok(numbered)
}
