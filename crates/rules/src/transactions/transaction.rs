//! What is stored for one transactional id.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::StrBytes;
use kring_wire::ids::{ProducerEpoch, ProducerId};

/// One incarnation of a producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Producer {
    pub id: ProducerId,
    pub epoch: ProducerEpoch,
}

impl Producer {
    pub const NONE: Self = Self { id: ProducerId::NONE, epoch: ProducerEpoch::NONE };

    pub fn new(id: ProducerId) -> Self {
        Self { id, epoch: ProducerEpoch(0) }
    }

    pub fn from_wire(id: i64, epoch: i16) -> Self {
        Self { id: ProducerId(id), epoch: ProducerEpoch(epoch) }
    }

    /// The highest epoch is never given to a client, so that every client can still be fenced.
    pub(super) fn is_usable(self) -> bool {
        self.epoch.0 < i16::MAX
    }

    pub(super) fn raised(self) -> Self {
        Self { id: self.id, epoch: ProducerEpoch(self.epoch.0.saturating_add(1)) }
    }
}

/// How a transaction is ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// The producer keeps its epoch, so a late request can be taken for the next transaction's.
    Classic,
    /// Every transaction has an epoch of its own (KIP-890, `transaction.version` 2).
    EpochPerTransaction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Empty,
    Ongoing,
    /// The outcome is decided, and its markers are being written.
    Prepared {
        committed: bool,
    },
    Complete {
        committed: bool,
    },
}

impl Phase {
    /// In the order of their numbers in the log.
    pub const ALL: [Self; 6] = [
        Self::Empty,
        Self::Ongoing,
        Self::Prepared { committed: true },
        Self::Prepared { committed: false },
        Self::Complete { committed: true },
        Self::Complete { committed: false },
    ];

    /// Kafka's name, which the admin APIs show and filter by.
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Ongoing => "Ongoing",
            Self::Prepared { committed: true } => "PrepareCommit",
            Self::Prepared { committed: false } => "PrepareAbort",
            Self::Complete { committed: true } => "CompleteCommit",
            Self::Complete { committed: false } => "CompleteAbort",
        }
    }
}

/// Partition indexes by topic name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Partitions(BTreeMap<Arc<str>, BTreeSet<i32>>);

impl Partitions {
    pub fn insert(&mut self, topic: &str, index: i32) {
        match self.0.get_mut(topic) {
            Some(indexes) => drop(indexes.insert(index)),
            None => drop(self.0.insert(topic.into(), BTreeSet::from([index]))),
        }
    }

    pub fn contains(&self, topic: &str, index: i32) -> bool {
        self.0.get(topic).is_some_and(|indexes| indexes.contains(&index))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn topics(&self) -> impl ExactSizeIterator<Item = (&Arc<str>, &BTreeSet<i32>)> {
        self.0.iter()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, i32)> {
        self.0.iter().flat_map(|(topic, indexes)| indexes.iter().map(|&index| (&**topic, index)))
    }

    /// Makes one entry of a Kafka message for each topic.
    pub fn to_wire<T>(&self, mut entry: impl FnMut(TopicName, Vec<i32>) -> T) -> Vec<T> {
        let name = |topic: &str| StrBytes::from(topic.to_owned()).into();
        self.topics()
            .map(|(topic, indexes)| entry(name(topic), Vec::from_iter(indexes.clone())))
            .collect()
    }

    pub fn without(&self, others: &Self) -> Self {
        self.iter().filter(|&(topic, index)| !others.contains(topic, index)).collect()
    }
}

impl<'a> Extend<(&'a str, i32)> for Partitions {
    fn extend<I: IntoIterator<Item = (&'a str, i32)>>(&mut self, partitions: I) {
        for (topic, index) in partitions {
            self.insert(topic, index);
        }
    }
}

impl<'a> FromIterator<(&'a str, i32)> for Partitions {
    fn from_iter<I: IntoIterator<Item = (&'a str, i32)>>(partitions: I) -> Self {
        let mut all = Self::default();
        all.extend(partitions);
        all
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transaction {
    pub producer: Producer,
    /// Who the producer was before its epoch last rose. It may not have heard of that yet, and
    /// may ask again until the new epoch is first used.
    pub predecessor: Option<Producer>,
    /// The id that takes over once the markers are written, because the epochs are used up.
    pub next_id: Option<ProducerId>,
    pub protocol: Protocol,
    pub timeout_ms: i32,
    pub phase: Phase,
    pub partitions: Partitions,
    pub updated_ms: i64,
    pub started_ms: Option<i64>,
}

impl Transaction {
    /// A producer that has not begun a transaction yet.
    pub(super) fn empty(producer: Producer, timeout_ms: i32, now_ms: i64) -> Self {
        Self {
            producer,
            predecessor: None,
            next_id: None,
            protocol: Protocol::Classic,
            timeout_ms,
            phase: Phase::Empty,
            partitions: Partitions::default(),
            updated_ms: now_ms,
            started_ms: None,
        }
    }

    /// Who begins the next transaction.
    pub(super) fn successor(&self) -> Producer {
        self.next_id.map_or(self.producer, Producer::new)
    }
}
