//! A topic's identity, and plain requests about it for tests to adjust.

use std::sync::atomic::{AtomicU32, Ordering};

use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest, ProduceRequest, TopicName};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

/// The timestamps that ask ListOffsets for the two ends of a log.
pub const EARLIEST: i64 = -2;
pub const LATEST: i64 = -1;

/// A name that no other test of this process uses.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("{prefix}-{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A protocol string. `.into()` makes a `TopicName`, `GroupId` or `TransactionalId` of it.
pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

/// Requests made here carry both the name and the id, so they can be sent in any version.
#[derive(Clone, Debug)]
pub struct Topic {
    pub name: String,
    pub id: Uuid,
}

impl Topic {
    /// A topic that no broker has.
    pub fn unknown() -> Self {
        Self { name: unique("unknown"), id: Uuid::new_v4() }
    }

    pub fn wire_name(&self) -> TopicName {
        text(&self.name).into()
    }

    /// With `acks=all`.
    pub fn produce_request(&self, partition: i32, records: impl Into<Bytes>) -> ProduceRequest {
        let data = PartitionProduceData::default()
            .with_index(partition)
            .with_records(Some(records.into()));
        let topic = TopicProduceData::default()
            .with_name(self.wire_name())
            .with_topic_id(self.id)
            .with_partition_data(vec![data]);
        ProduceRequest::default().with_acks(-1).with_timeout_ms(60_000).with_topic_data(vec![topic])
    }

    /// A consumer's fetch of (partition, offset) pairs, 1 MiB of each, that does not wait.
    pub fn fetch_request(&self, positions: &[(i32, i64)]) -> FetchRequest {
        let partition = |&(index, offset): &(i32, i64)| {
            FetchPartition::default()
                .with_partition(index)
                .with_fetch_offset(offset)
                .with_partition_max_bytes(1 << 20)
        };
        let topic = FetchTopic::default()
            .with_topic(self.wire_name())
            .with_topic_id(self.id)
            .with_partitions(positions.iter().map(partition).collect());
        FetchRequest::default().with_min_bytes(1).with_topics(vec![topic])
    }

    pub fn list_offsets_request(&self, partition: i32, timestamp: i64) -> ListOffsetsRequest {
        let partition = ListOffsetsPartition::default()
            .with_partition_index(partition)
            .with_timestamp(timestamp);
        let topic = ListOffsetsTopic::default()
            .with_name(self.wire_name())
            .with_partitions(vec![partition]);
        ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic])
    }
}
