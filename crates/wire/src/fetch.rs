//! Fetch from version 4 on, read and answered without an allocation. The response is framed around
//! records that are sent from elsewhere.

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::fetch_response::{NodeEndpoint, PartitionData};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::reader::{NamedTopic, Reader, malformed};
use super::writer::Writer;
use super::{DecodeError, EncodeError, RequestHead};

const FIRST_VERSION_WITH_LOG_START: i16 = 5;
const FIRST_VERSION_WITH_SESSIONS: i16 = 7;
const FIRST_VERSION_WITH_LEADER_EPOCHS: i16 = 9;
const FIRST_VERSION_WITH_RACKS: i16 = 11;
const FIRST_FLEXIBLE_VERSION: i16 = 12;
const FIRST_VERSION_WITH_TOPIC_IDS: i16 = 13;
const FIRST_VERSION_WITH_REPLICA_STATE: i16 = 15;
const REPLICA_STATE_TAG: usize = 1;

/// What a version lacks has Kafka's default.
#[derive(Debug, PartialEq)]
pub struct FetchFields {
    pub client_id: StrBytes,
    pub replica_id: i32,
    pub max_wait_ms: i32,
    pub min_bytes: i32,
    pub max_bytes: i32,
    pub isolation_level: i8,
    pub session_id: i32,
    pub session_epoch: i32,
    /// Absent in the versions that have none.
    pub rack: Option<StrBytes>,
}

/// Hands over each partition that is wanted, and each that is to be forgotten.
pub fn read_fetch(
    frame: &Bytes,
    version: i16,
    mut want: impl FnMut(&NamedTopic, FetchPartition),
    mut forget: impl FnMut(&NamedTopic, i32),
) -> Result<FetchFields, DecodeError> {
    let (mut reader, client_id) = Reader::after_header(frame, version >= FIRST_FLEXIBLE_VERSION)?;
    let (has_sessions, has_ids) =
        (version >= FIRST_VERSION_WITH_SESSIONS, version >= FIRST_VERSION_WITH_TOPIC_IDS);
    let has_replica_state = version >= FIRST_VERSION_WITH_REPLICA_STATE;
    let mut fields = FetchFields {
        client_id,
        replica_id: if has_replica_state { -1 } else { reader.i32()? },
        max_wait_ms: reader.i32()?,
        min_bytes: reader.i32()?,
        max_bytes: reader.i32()?,
        isolation_level: reader.i8()?,
        session_id: if has_sessions { reader.i32()? } else { 0 },
        session_epoch: if has_sessions { reader.i32()? } else { -1 },
        rack: None,
    };
    read_topics(&mut reader, has_ids, |reader, topic| {
        read_partition(reader, version).map(|partition| want(topic, partition))
    })?;
    if has_sessions {
        read_topics(&mut reader, has_ids, |reader, topic| {
            reader.i32().map(|it| forget(topic, it))
        })?;
    }
    if version >= FIRST_VERSION_WITH_RACKS {
        fields.rack = Some(reader.string()?);
    }
    reader.tagged_fields(|tag, mut field| match tag {
        REPLICA_STATE_TAG if !has_replica_state => Err(malformed("a tag is not of this version")),
        REPLICA_STATE_TAG => {
            fields.replica_id = field.i32()?;
            field.i64().map(|_replica_epoch| ())
        }
        _ => Ok(()),
    })?;
    Ok(fields)
}

fn read_topics(
    reader: &mut Reader<'_>,
    has_ids: bool,
    mut read_partition: impl FnMut(&mut Reader<'_>, &NamedTopic) -> Result<(), DecodeError>,
) -> Result<(), DecodeError> {
    for _ in 0..reader.count()? {
        let topic = reader.topic(has_ids)?;
        (0..reader.count()?).try_for_each(|_| read_partition(reader, &topic))?;
        reader.skip_tagged_fields()?;
    }
    Ok(())
}

fn read_partition(reader: &mut Reader<'_>, version: i16) -> Result<FetchPartition, DecodeError> {
    let mut partition = FetchPartition::default().with_partition(reader.i32()?);
    if version >= FIRST_VERSION_WITH_LEADER_EPOCHS {
        partition.current_leader_epoch = reader.i32()?;
    }
    partition.fetch_offset = reader.i64()?;
    if version >= FIRST_FLEXIBLE_VERSION {
        partition.last_fetched_epoch = reader.i32()?;
    }
    if version >= FIRST_VERSION_WITH_LOG_START {
        partition.log_start_offset = reader.i64()?;
    }
    partition.partition_max_bytes = reader.i32()?;
    reader.skip_tagged_fields().map(|()| partition)
}

/// Each topic is begun, given exactly its partitions, and ended.
pub struct FetchResponseWriter<'a> {
    writer: Writer<'a>,
    throttle_position: usize,
    record_bytes: usize,
}

impl<'a> FetchResponseWriter<'a> {
    pub fn begin(
        buffer: &'a mut BytesMut,
        head: RequestHead,
        (error_code, session_id): (i16, i32),
        topics: usize,
    ) -> Result<Self, EncodeError> {
        let mut writer = Writer::begin(buffer, head, head.version >= FIRST_FLEXIBLE_VERSION);
        let throttle_position = writer.buffer.len();
        writer.put(0_i32.to_be_bytes());
        if head.version >= FIRST_VERSION_WITH_SESSIONS {
            writer.put(error_code.to_be_bytes());
            writer.put(session_id.to_be_bytes());
        }
        writer.length(topics)?;
        Ok(Self { writer, throttle_position, record_bytes: 0 })
    }

    pub fn begin_topic(
        &mut self,
        name: &str,
        id: Uuid,
        partitions: usize,
    ) -> Result<(), EncodeError> {
        self.writer.topic(name, id, self.writer.version >= FIRST_VERSION_WITH_TOPIC_IDS)?;
        self.writer.length(partitions)
    }

    /// Leaves `records` out, and returns the position in the buffer at which so many bytes belong.
    pub fn partition(
        &mut self,
        data: &PartitionData,
        record_bytes: usize,
    ) -> Result<usize, EncodeError> {
        let writer = &mut self.writer;
        writer.put(data.partition_index.to_be_bytes());
        writer.put(data.error_code.to_be_bytes());
        writer.put(data.high_watermark.to_be_bytes());
        writer.put(data.last_stable_offset.to_be_bytes());
        if writer.version >= FIRST_VERSION_WITH_LOG_START {
            writer.put(data.log_start_offset.to_be_bytes());
        }
        match &data.aborted_transactions {
            Some(aborted) => writer.array(aborted)?,
            None => writer.null_array(),
        }
        if writer.version >= FIRST_VERSION_WITH_RACKS {
            writer.put(data.preferred_read_replica.0.to_be_bytes());
        }
        writer.length(record_bytes)?;
        self.record_bytes = self.record_bytes.saturating_add(record_bytes);
        let gap = writer.buffer.len();

        let has_diverged = data.diverging_epoch != Default::default();
        let names_leader = data.current_leader != Default::default();
        writer.tag_count(u8::from(has_diverged) + u8::from(names_leader));
        if has_diverged {
            writer.tagged(0, |writer| writer.structure(&data.diverging_epoch))?;
        }
        if names_leader {
            writer.tagged(1, |writer| writer.structure(&data.current_leader))?;
        }
        Ok(gap)
    }

    pub fn end_topic(&mut self) {
        self.writer.tag_count(0);
    }

    /// `throttle_ms` is given the size of the response with its records.
    pub fn finish(
        mut self,
        endpoints: &[NodeEndpoint],
        throttle_ms: impl FnOnce(usize) -> i32,
    ) -> Result<(), EncodeError> {
        self.writer.endpoints(endpoints)?;
        let throttle_ms = throttle_ms(self.writer.finish(self.record_bytes)?).to_be_bytes();
        self.writer.buffer[self.throttle_position..][..throttle_ms.len()]
            .copy_from_slice(&throttle_ms);
        Ok(())
    }
}
