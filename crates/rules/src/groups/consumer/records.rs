//! The values of Kafka's records for consumer groups.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use kring_wire::ids::{PartitionId, TopicId};

use super::progress::{Held, Progress, Stage};
use crate::coordinator::UnreadableRecord;
use crate::coordinator::fields::{Reader, Writer};
use crate::groups::classic::Protocol;
use crate::groups::key::open_value;
use crate::groups::name::Name;

const VERSION: i16 = 0;

type Read<T> = Result<T, UnreadableRecord>;

pub type Assignment = BTreeSet<PartitionId>;

pub fn by_topic<'a>(
    partitions: impl IntoIterator<Item = &'a PartitionId>,
) -> BTreeMap<TopicId, Vec<i32>> {
    let mut topics: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for partition in partitions {
        topics.entry(partition.topic).or_default().push(partition.index);
    }
    topics
}

/// A record's value, less its version and the way it ends.
pub trait Value: Sized {
    fn read_fields(reader: &mut Reader) -> Read<Self>;

    fn write_fields(&self, writer: &mut Writer);

    /// `None` is a tombstone.
    fn read(bytes: Option<&[u8]>) -> Read<Option<Self>> {
        let read = |bytes| Self::read_fields(&mut open_value(bytes, VERSION)?.flexible(true));
        bytes.map(read).transpose()
    }

    fn write(&self) -> Bytes {
        let mut writer = Writer::flexible(VERSION);
        self.write_fields(&mut writer);
        writer.finish()
    }
}

/// `ConsumerGroupMetadataValue`, whose stamp is a hash of the subscribed topics, and
/// `ConsumerGroupTargetAssignmentMetadataValue`, whose stamp is the time of the assignment.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Epoch {
    pub number: i32,
    pub stamp: i64,
}

impl Value for Epoch {
    fn read_fields(reader: &mut Reader) -> Read<Self> {
        Ok(Self { number: reader.i32()?, stamp: reader.first_tag(Reader::i64)?.unwrap_or(0) })
    }

    fn write_fields(&self, writer: &mut Writer) {
        writer.i32(self.number).tags(1).tag(0, |field| field.i64(self.stamp));
    }
}

/// `ConsumerGroupMemberMetadataValue`: what a member has said about itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    pub instance: Option<Name>,
    pub rack: Option<Name>,
    pub client_id: Name,
    pub client_host: Name,
    pub topics: BTreeSet<Name>,
    pub pattern: Option<Name>,
    pub rebalance_timeout_ms: i32,
    pub assignor: Option<Name>,
    pub classic: Option<ClassicMetadata>,
}

/// Of a member that speaks the classic protocol.
#[derive(Clone, Debug, PartialEq)]
pub struct ClassicMetadata {
    pub session_timeout_ms: i32,
    pub protocols: Vec<Protocol>,
}

impl Profile {
    /// What the member's own choices add to its record.
    pub fn subscription_bytes(&self) -> usize {
        let protocols = self.classic.iter().flat_map(|classic_member| &classic_member.protocols);
        let names = self.topics.iter().chain(&self.pattern);
        names.map(|name| name.len() + 1).sum::<usize>()
            + protocols.map(|it| it.name.len() + it.metadata.len()).sum::<usize>()
    }

    /// All that the member `id` can make large in its records.
    pub fn stored_bytes(&self, id: &str) -> usize {
        let names = [&self.client_id].into_iter().chain(&self.instance).chain(&self.rack);
        self.subscription_bytes() + key_bytes(id) + names.map(|name| name.len()).sum::<usize>()
    }
}

/// What the three records of a member repeat of a group's or a member's id.
pub fn key_bytes(id: &str) -> usize {
    3 * id.len()
}

impl Value for Profile {
    fn read_fields(reader: &mut Reader) -> Read<Self> {
        Ok(Self {
            instance: Name::read_nullable(reader)?,
            rack: Name::read_nullable(reader)?,
            client_id: Name::read(reader)?,
            client_host: Name::read(reader)?,
            topics: reader.array(Name::read)?,
            pattern: Name::read_nullable(reader)?.filter(|pattern| !pattern.is_empty()),
            rebalance_timeout_ms: reader.i32()?,
            assignor: Name::read_nullable(reader)?,
            classic: reader.first_tag(ClassicMetadata::read)?.flatten(),
        })
    }

    fn write_fields(&self, writer: &mut Writer) {
        writer.nullable_string(self.instance.as_deref()).nullable_string(self.rack.as_deref());
        writer.string(&self.client_id).string(&self.client_host);
        writer.array(&self.topics, |writer, topic| writer.string(topic));
        writer.string(self.pattern.as_deref().unwrap_or_default());
        writer.i32(self.rebalance_timeout_ms).nullable_string(self.assignor.as_deref());
        match &self.classic {
            Some(classic_member) => writer.tags(1).tag(0, |field| classic_member.write(field)),
            None => writer.end(),
        };
    }
}

impl ClassicMetadata {
    /// A structure that may be null starts with a byte that says whether it is there.
    const PRESENT: i8 = 1;

    fn read(reader: &mut Reader) -> Read<Option<Self>> {
        if reader.i8()? != Self::PRESENT {
            return Ok(None);
        }
        let session_timeout_ms = reader.i32()?;
        let protocols = reader.array(|reader| {
            let protocol = Protocol { name: Name::read(reader)?, metadata: reader.bytes()? };
            reader.end().map(|()| protocol)
        })?;
        Ok(Some(Self { session_timeout_ms, protocols }))
    }

    fn write<'a>(&self, writer: &'a mut Writer) -> &'a mut Writer {
        writer.i8(Self::PRESENT).i32(self.session_timeout_ms);
        writer
            .array(&self.protocols, |writer, it| writer.string(&it.name).bytes(&it.metadata).end());
        writer.end()
    }
}

/// `ConsumerGroupTargetAssignmentMemberValue`.
impl Value for Assignment {
    fn read_fields(reader: &mut Reader) -> Read<Self> {
        let topics: Vec<_> = reader.array(|reader| {
            let partitions = read_partitions(reader)?;
            reader.end().map(|()| partitions)
        })?;
        Ok(topics.into_iter().flatten().collect())
    }

    fn write_fields(&self, writer: &mut Writer) {
        writer.array(by_topic(self), |writer, (topic, indexes)| {
            writer.uuid(topic.0).array(indexes, Writer::i32).end()
        });
        writer.end();
    }
}

fn read_partitions(reader: &mut Reader) -> Read<Vec<PartitionId>> {
    let topic = TopicId(reader.uuid()?);
    reader.array(|reader| Ok(PartitionId { topic, index: reader.i32()? }))
}

/// `ConsumerGroupCurrentMemberAssignmentValue`.
impl Value for Progress {
    fn read_fields(reader: &mut Reader) -> Read<Self> {
        let (epoch, previous_epoch) = (reader.i32()?, reader.i32()?);
        let stage = match reader.i8()? {
            0 => Stage::Stable,
            1 => Stage::Revoking,
            2 => Stage::Waiting,
            other => return Err(UnreadableRecord(format!("it has the unknown state {other}"))),
        };
        let (assigned, revoking) = (read_held(reader)?, read_held(reader)?);
        Ok(Self { epoch, previous_epoch, stage, assigned, revoking })
    }

    fn write_fields(&self, writer: &mut Writer) {
        writer.i32(self.epoch).i32(self.previous_epoch).i8(self.stage as i8);
        for held in [&self.assigned, &self.revoking] {
            writer.array(by_topic(held.keys()), |writer, (topic, indexes)| {
                let since = indexes.iter().map(|&index| held[&PartitionId { topic, index }]);
                writer.uuid(topic.0).array(indexes.iter().copied(), Writer::i32);
                writer.tags(1).tag(0, |field| field.array(since, Writer::i32))
            });
        }
        writer.end();
    }
}

fn read_held(reader: &mut Reader) -> Read<Held> {
    let topics: Vec<_> = reader.array(|reader| {
        let partitions = read_partitions(reader)?;
        let since: Vec<i32> =
            reader.first_tag(|field| field.array(Reader::i32))?.unwrap_or_default();
        if since.len() != partitions.len() {
            return Err(UnreadableRecord("it lacks the epochs of its partitions".to_owned()));
        }
        Ok(partitions.into_iter().zip(since))
    })?;
    Ok(topics.into_iter().flatten().collect())
}

/// `ConsumerGroupRegularExpressionValue`: the topics that a pattern matched.
#[derive(Clone, Debug, PartialEq)]
pub struct Matches {
    pub topics: BTreeSet<Name>,
    pub image_sequence: i64,
    pub matched_at_ms: i64,
}

impl Value for Matches {
    fn read_fields(reader: &mut Reader) -> Read<Self> {
        let topics = reader.array(Name::read)?;
        Ok(Self { topics, image_sequence: reader.i64()?, matched_at_ms: reader.i64()? })
    }

    fn write_fields(&self, writer: &mut Writer) {
        writer.array(&self.topics, |writer, topic| writer.string(topic));
        writer.i64(self.image_sequence).i64(self.matched_at_ms).end();
    }
}
