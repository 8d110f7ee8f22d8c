//! Produce from version 3 on, read and answered without an allocation.

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::produce_response::{NodeEndpoint, PartitionProduceResponse};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::reader::{NamedTopic, Reader};
use super::writer::Writer;
use super::{DecodeError, EncodeError, RequestHead};
use crate::ids::Offset;

const FIRST_VERSION_WITH_LOG_START: i16 = 5;
const FIRST_VERSION_WITH_MESSAGES: i16 = 8;
const FIRST_FLEXIBLE_VERSION: i16 = 9;
const FIRST_VERSION_WITH_TOPIC_IDS: i16 = 13;

#[derive(Debug, PartialEq)]
pub struct ProduceFields {
    pub client_id: StrBytes,
    pub transactional_id: Option<StrBytes>,
    pub acks: i16,
    pub timeout_ms: i32,
}

/// Adds each topic with its number of partitions, and each partition with its records.
pub fn read_produce(
    frame: &Bytes,
    version: i16,
    topics: &mut Vec<(NamedTopic, usize)>,
    partitions: &mut Vec<(i32, Bytes)>,
) -> Result<ProduceFields, DecodeError> {
    let (mut reader, client_id) = Reader::after_header(frame, version >= FIRST_FLEXIBLE_VERSION)?;
    let transactional_id = reader.nullable_string()?;
    let (acks, timeout_ms) = (reader.i16()?, reader.i32()?);
    for _ in 0..reader.count()? {
        let (topic, count) =
            (reader.topic(version >= FIRST_VERSION_WITH_TOPIC_IDS)?, reader.count()?);
        topics.push((topic, count));
        for _ in 0..count {
            partitions.push((reader.i32()?, reader.bytes()?));
            reader.skip_tagged_fields()?;
        }
        reader.skip_tagged_fields()?;
    }
    reader.skip_tagged_fields()?;
    Ok(ProduceFields { client_id, transactional_id, acks, timeout_ms })
}

/// Where a batch was stored.
#[derive(Clone, Copy, Debug)]
pub struct Appended {
    pub base_offset: Offset,
    /// -1 unless the topic uses the broker's time.
    pub log_append_time_ms: i64,
    pub log_start: Offset,
}

/// Each topic is begun, given exactly its partitions, and ended.
pub struct ProduceResponseWriter<'a>(Writer<'a>);

impl<'a> ProduceResponseWriter<'a> {
    pub fn begin(
        buffer: &'a mut BytesMut,
        head: RequestHead,
        topics: usize,
    ) -> Result<Self, EncodeError> {
        let mut writer = Writer::begin(buffer, head, head.version >= FIRST_FLEXIBLE_VERSION);
        writer.length(topics).map(|()| Self(writer))
    }

    pub fn begin_topic(
        &mut self,
        name: &str,
        id: Uuid,
        partitions: usize,
    ) -> Result<(), EncodeError> {
        self.0.topic(name, id, self.0.version >= FIRST_VERSION_WITH_TOPIC_IDS)?;
        self.0.length(partitions)
    }

    pub fn appended(&mut self, index: i32, appended: Appended) -> Result<(), EncodeError> {
        let writer = &mut self.0;
        writer.put(index.to_be_bytes());
        writer.put(0_i16.to_be_bytes());
        writer.put(appended.base_offset.0.to_be_bytes());
        writer.put(appended.log_append_time_ms.to_be_bytes());
        if writer.version >= FIRST_VERSION_WITH_LOG_START {
            writer.put(appended.log_start.0.to_be_bytes());
        }
        if writer.version >= FIRST_VERSION_WITH_MESSAGES {
            writer.length(0)?;
            writer.null_string();
        }
        writer.tag_count(0);
        Ok(())
    }

    pub fn refused(&mut self, partition: &PartitionProduceResponse) -> Result<(), EncodeError> {
        self.0.structure(partition)
    }

    pub fn end_topic(&mut self) {
        self.0.tag_count(0);
    }

    pub fn finish(
        mut self,
        throttle_ms: i32,
        endpoints: &[NodeEndpoint],
    ) -> Result<(), EncodeError> {
        self.0.put(throttle_ms.to_be_bytes());
        self.0.endpoints(endpoints)?;
        self.0.finish(0).map(drop)
    }
}
