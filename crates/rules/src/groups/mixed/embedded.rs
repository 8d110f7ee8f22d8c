//! The subscriptions and assignments that classic consumers wrap in opaque bytes.
//!
//! Each version only adds fields at the end, so a later one is read as the last one known.

use std::collections::BTreeSet;

use bytes::Bytes;
use kring_wire::ids::PartitionId;

use crate::coordinator::UnreadableRecord;
use crate::coordinator::fields::{Reader, Writer, unreadable};
use crate::groups::consumer::{Assignment, by_topic};
use crate::groups::name::Name;
use crate::metadata::Image;

pub const CONSUMER_PROTOCOL: &str = "consumer";

type Read<T> = Result<T, UnreadableRecord>;

/// Partitions by the name of their topic.
pub struct Named(Vec<(Name, Vec<i32>)>);

pub struct Subscription {
    pub topics: BTreeSet<Name>,
    /// An eager consumer lets go of everything before it joins, and so lists nothing.
    pub owned: Named,
    pub rack: Option<Name>,
}

impl Named {
    fn read(reader: &mut Reader) -> Read<Self> {
        reader.array(|reader| Ok((read_topic(reader)?, reader.array(Reader::i32)?))).map(Self)
    }

    /// Leaves out the topics that do not exist.
    pub fn resolve(&self, image: &Image) -> Assignment {
        let topics =
            self.0.iter().filter_map(|(name, all)| Some((image.topic_named(name)?.id, all)));
        topics
            .flat_map(|(topic, all)| all.iter().map(move |&index| PartitionId { topic, index }))
            .collect()
    }
}

impl Subscription {
    pub fn read(bytes: &[u8]) -> Read<Self> {
        let (version, mut reader) = Reader::open(bytes)?;
        let topics = reader.array(read_topic)?;
        let _user_data = reader.bytes()?;
        let owned = if version >= 1 { Named::read(&mut reader)? } else { Named(Vec::new()) };
        let rack = if version >= 3 {
            let _generation = reader.i32()?;
            read_name(&mut reader)?.filter(|rack| !rack.is_empty())
        } else {
            None
        };
        Ok(Self { topics, owned, rack })
    }
}

/// A client wrote it, so bytes that are not UTF-8 are replaced, as in a request.
fn read_name(reader: &mut Reader) -> Read<Option<Name>> {
    let text = reader.nullable_string_bytes()?.map(String::from_utf8_lossy);
    Name::nullable(text.as_deref()).map_err(|_| unreadable("a string is too long"))
}

fn read_topic(reader: &mut Reader) -> Read<Name> {
    read_name(reader)?.ok_or_else(|| unreadable("a topic's name is null"))
}

/// `None` if it is malformed, or has data of a custom assignor, which the coordinator cannot supply.
pub fn read_assignment(bytes: &[u8], image: &Image) -> Option<Assignment> {
    if bytes.is_empty() {
        return Some(Assignment::new());
    }
    let (_version, mut reader) = Reader::open(bytes).ok()?;
    let partitions = Named::read(&mut reader).ok()?;
    reader.bytes().ok()?.is_empty().then(|| partitions.resolve(image))
}

/// In version 0, which every client reads and no later version adds to.
pub fn write_assignment<'a>(
    partitions: impl Iterator<Item = &'a PartitionId>,
    image: &Image,
) -> Bytes {
    let topics = by_topic(partitions).into_iter();
    let topics = topics.filter_map(|(topic, all)| Some((&image.topics.get(&topic)?.name, all)));
    let mut writer = Writer::plain(0);
    writer.array(Vec::from_iter(topics), |writer, (name, all)| {
        writer.string(name).array(all, Writer::i32)
    });
    writer.bytes(&[]);
    writer.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subscription_need_not_be_utf8() {
        let bytes = b"\0\x03\0\0\0\x01\0\x02t\xff\0\0\0\0\0\0\0\0\0\0\0\0\0\x01\xe9";
        let Subscription { topics, rack, .. } = Subscription::read(bytes).unwrap();
        assert_eq!(Vec::from_iter(topics), [Name::trusted("t\u{fffd}")]);
        assert_eq!(rack.as_deref(), Some("\u{fffd}"));
    }
}
