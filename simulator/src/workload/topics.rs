//! The topics that the clients use, each for one way of keeping records.

use std::fmt;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::{CreateTopicsRequest, DeleteTopicsRequest, TopicName};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::client::{Client, Outcome, outcome};
use super::one_in;

pub const REPLICATION_FACTOR: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    /// Keeps everything.
    Plain,
    /// Loses its oldest records to retention and DeleteRecords.
    Trimmed,
    Compacted,
    /// Keeps everything, and takes the transactions.
    Transactional,
    /// Is deleted, and created again under its name.
    Scratch,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Partition {
    pub topic: Topic,
    pub topic_id: Uuid,
    pub index: i32,
}

/// How the topics differ from one seed to the next.
#[derive(Clone, Copy)]
pub struct Layout {
    pub retention: Retention,
    /// Whether [`Topic::Plain`] takes records of tens of KiB, for which it needs larger segments.
    pub has_large_records: bool,
}

/// Of [`Topic::Trimmed`].
#[derive(Clone, Copy, Debug)]
pub enum Retention {
    Bytes(usize),
    Milliseconds(i64),
    Forever,
}

impl Layout {
    pub fn random() -> Self {
        let retention = match fastrand::u8(..3) {
            0 => Retention::Bytes(fastrand::usize(1000..5000)),
            1 => Retention::Milliseconds(fastrand::i64(1500..5000)),
            _ => Retention::Forever,
        };
        Self { retention, has_large_records: one_in(4) }
    }
}

impl Topic {
    pub const ALL: [Self; 5] =
        [Self::Plain, Self::Trimmed, Self::Compacted, Self::Transactional, Self::Scratch];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Trimmed => "trimmed",
            Self::Compacted => "compacted",
            Self::Transactional => "transactional",
            Self::Scratch => "scratch",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|topic| topic.name() == name)
    }

    pub fn wire_name(self) -> TopicName {
        StrBytes::from_static_str(self.name()).into()
    }

    pub fn initial_partitions(self) -> i32 {
        match self {
            Self::Plain | Self::Transactional => 2,
            Self::Trimmed | Self::Compacted | Self::Scratch => 1,
        }
    }

    fn settings(self, layout: Layout) -> Vec<(&'static str, String)> {
        let segment_bytes = ("segment.bytes", fastrand::u32(800..2000).to_string());
        match (self, layout.retention) {
            (Self::Trimmed, Retention::Bytes(bytes)) => {
                vec![segment_bytes, ("retention.bytes", bytes.to_string())]
            }
            (Self::Trimmed, Retention::Milliseconds(age_ms)) => {
                vec![segment_bytes, ("retention.ms", age_ms.to_string())]
            }
            (Self::Trimmed, Retention::Forever) => vec![segment_bytes],
            (Self::Compacted, _) => vec![
                segment_bytes,
                ("cleanup.policy", "compact".into()),
                ("delete.retention.ms", "1000".into()),
                ("min.cleanable.dirty.ratio", "0.2".into()),
            ],
            (Self::Plain, _) if layout.has_large_records => {
                vec![("segment.bytes", "131072".into())]
            }
            (Self::Plain | Self::Transactional | Self::Scratch, _) => Vec::new(),
        }
    }

    /// Succeeds if the topic exists afterwards.
    pub async fn create(self, client: &mut Client) -> Outcome<()> {
        let config = |(name, value): (&'static str, String)| {
            CreatableTopicConfig::default().with_name(name.into()).with_value(Some(value.into()))
        };
        let settings = self.settings(client.history().layout);
        let topic = CreatableTopic::default()
            .with_name(self.wire_name())
            .with_num_partitions(self.initial_partitions())
            .with_replication_factor(REPLICATION_FACTOR as i16)
            .with_configs(settings.into_iter().map(config).collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(client.broker_timeout_ms());
        match outcome(client.call_any(7, &request).await?.topics[0].error_code) {
            Err(ResponseError::TopicAlreadyExists) => Ok(()),
            other => other,
        }
    }
}

/// Names the topic by its id, so that a late request cannot delete its successor.
pub async fn delete(client: &mut Client, topic_id: Uuid) -> Outcome<()> {
    client.history().doomed_topics.insert(topic_id);
    let topic = DeleteTopicState::default().with_name(None).with_topic_id(topic_id);
    let request = DeleteTopicsRequest::default()
        .with_topics(vec![topic])
        .with_timeout_ms(client.broker_timeout_ms());
    outcome(client.call_any(6, &request).await?.responses[0].error_code)
}

impl fmt::Display for Partition {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}-{}", self.topic.name(), self.index)?;
        match self.topic {
            Topic::Scratch => write!(formatter, " ({:08x})", self.topic_id.as_fields().0),
            _ => Ok(()),
        }
    }
}
