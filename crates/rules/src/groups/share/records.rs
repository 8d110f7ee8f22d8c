//! The values of Kafka's records for share groups, beside those that consumer groups have too.

use std::collections::{BTreeMap, BTreeSet};

use kring_wire::ids::TopicId;

use crate::coordinator::UnreadableRecord;
use crate::coordinator::fields::{Reader, Writer};
use crate::groups::consumer::{Assignment, Value};
use crate::groups::name::Name;

type Read<T> = Result<T, UnreadableRecord>;

/// The only state that a share group's member has.
const STABLE: i8 = 0;
/// For what Kafka's record has no field for.
const OWN_TAG: usize = 10_000;

/// `ShareGroupMetadataValue`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GroupEpoch {
    pub number: i32,
    /// Of the partitions that can be assigned.
    pub hash: i64,
}

impl Value for GroupEpoch {
    fn read_fields(reader: &mut Reader) -> Read<Self> {
        Ok(Self { number: reader.i32()?, hash: reader.i64()? })
    }

    fn write_fields(&self, writer: &mut Writer) {
        writer.i32(self.number).i64(self.hash).end();
    }
}

/// `ShareGroupMemberMetadataValue`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    pub rack: Option<Name>,
    pub client_id: Name,
    pub client_host: Name,
    pub topics: BTreeSet<Name>,
}

impl Profile {
    /// All that the member `id` can make large in its records.
    pub fn stored_bytes(&self, id: &str) -> usize {
        let names = self.topics.iter().chain(&self.rack).chain([&self.client_id]);
        id.len() + names.map(|name| name.len() + 1).sum::<usize>()
    }
}

impl Value for Profile {
    fn read_fields(reader: &mut Reader) -> Read<Self> {
        Ok(Self {
            rack: Name::read_nullable(reader)?,
            client_id: Name::read(reader)?,
            client_host: Name::read(reader)?,
            topics: reader.array(Name::read)?,
        })
    }

    fn write_fields(&self, writer: &mut Writer) {
        writer
            .nullable_string(self.rack.as_deref())
            .string(&self.client_id)
            .string(&self.client_host);
        writer.array(&self.topics, |writer, topic| writer.string(topic)).end();
    }
}

/// `ShareGroupCurrentMemberAssignmentValue`: what a member has been told.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Progress {
    pub epoch: i32,
    pub previous_epoch: i32,
    pub assigned: Assignment,
}

impl Value for Progress {
    fn read_fields(reader: &mut Reader) -> Read<Self> {
        let (epoch, previous_epoch, _state) = (reader.i32()?, reader.i32()?, reader.i8()?);
        Ok(Self { epoch, previous_epoch, assigned: Assignment::read_fields(reader)? })
    }

    fn write_fields(&self, writer: &mut Writer) {
        self.assigned.write_fields(writer.i32(self.epoch).i32(self.previous_epoch).i8(STABLE));
    }
}

/// `ShareGroupStatePartitionMetadataValue`: what the share coordinators have of a group.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct States {
    pub topics: BTreeMap<TopicId, TopicStates>,
    /// The group goes with its last state, and nobody may join it meanwhile.
    pub is_doomed: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TopicStates {
    pub name: Name,
    pub initializing: BTreeSet<i32>,
    pub initialized: BTreeSet<i32>,
    pub is_deleting: bool,
    /// Of every state that no reset has made. It is above those of a deleted group of this name.
    pub first_epoch: i32,
    /// Raised by each reset of offsets.
    pub last_epoch: i32,
    /// Its partitions when the group met it. The group gets all records of those added later.
    pub first_size: i32,
}

type Indexes = fn(&mut TopicStates) -> &mut BTreeSet<i32>;

const LISTS: [Indexes; 2] = [|it| &mut it.initializing, |it| &mut it.initialized];

impl Value for States {
    fn read_fields(reader: &mut Reader) -> Read<Self> {
        let mut topics = BTreeMap::<_, TopicStates>::new();
        for list in LISTS.map(Some).into_iter().chain([None]) {
            reader.array::<_, ()>(|reader| {
                let topic = topics.entry(TopicId(reader.uuid()?)).or_default();
                topic.name = Name::read(reader)?;
                match list {
                    Some(indexes) => *indexes(topic) = reader.array(Reader::i32)?,
                    None => topic.is_deleting = true,
                }
                reader.tags(|tag, mut field| {
                    if tag == OWN_TAG {
                        (topic.first_epoch, topic.last_epoch) = (field.i32()?, field.i32()?);
                        topic.first_size = field.i32()?;
                    }
                    Ok(())
                })
            })?;
        }
        let mut is_doomed = false;
        reader.tags(|tag, _| {
            is_doomed |= tag == OWN_TAG;
            Ok(())
        })?;
        Ok(Self { topics, is_doomed })
    }

    fn write_fields(&self, writer: &mut Writer) {
        let mut topics = self.topics.clone();
        for indexes in LISTS {
            let listed = topics.iter_mut().map(|(id, it)| (id, std::mem::take(indexes(it)), &*it));
            let listed = Vec::from_iter(listed.filter(|(_, indexes, _)| !indexes.is_empty()));
            writer.array(listed, |writer, (id, indexes, topic)| {
                writer.uuid(id.0).string(&topic.name).array(indexes, Writer::i32);
                writer.tags(1).tag(OWN_TAG, |field| {
                    field.i32(topic.first_epoch).i32(topic.last_epoch).i32(topic.first_size)
                })
            });
        }
        let deleting = Vec::from_iter(self.topics.iter().filter(|(_, topic)| topic.is_deleting));
        writer.array(deleting, |writer, (id, topic)| writer.uuid(id.0).string(&topic.name).end());
        match self.is_doomed {
            true => writer.tags(1).tag(OWN_TAG, |field| field),
            false => writer.end(),
        };
    }
}
