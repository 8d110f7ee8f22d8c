//! Kafka's `OffsetCommitValue`.

use bytes::Bytes;
use kring_wire::ids::{Offset, TopicId};

use crate::coordinator::UnreadableRecord;
use crate::coordinator::fields::Writer;
use crate::groups::key::open_value;

const VERSION: i16 = 4;
const TOPIC_TAG: usize = 0;
/// Kafka keeps an expiry time only in version 1, which has no room for the topic's id. Its
/// readers pass over a tag that they do not know.
const EXPIRY_TAG: usize = 10_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Committed {
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: Box<str>,
    pub committed_at_ms: i64,
    /// From the retention time that old versions of OffsetCommit may ask for.
    pub expires_at_ms: Option<i64>,
    /// Tells a topic from a later one of the same name.
    pub topic: TopicId,
    /// Of its record in the log. The later record wins, whichever transaction ends first.
    pub position: Offset,
}

impl Committed {
    pub fn read(bytes: &[u8], position: Offset) -> Result<Self, UnreadableRecord> {
        let mut reader = open_value(bytes, VERSION)?.flexible(true);
        let (offset, leader_epoch) = (reader.i64()?, reader.i32()?);
        let (metadata, committed_at_ms) = (reader.string()?.into(), reader.i64()?);
        let (mut topic, mut expires_at_ms) = (None, None);
        reader.tags(|tag, mut field| {
            match tag {
                TOPIC_TAG => topic = Some(TopicId(field.uuid()?)),
                EXPIRY_TAG => expires_at_ms = Some(field.i64()?),
                _ => {}
            }
            Ok(())
        })?;
        let topic = topic.ok_or_else(|| UnreadableRecord("it has no topic id".to_owned()))?;
        Ok(Self { offset, leader_epoch, metadata, committed_at_ms, expires_at_ms, topic, position })
    }

    pub fn write(&self) -> Bytes {
        let mut writer = Writer::flexible(VERSION);
        writer.i64(self.offset).i32(self.leader_epoch).string(&self.metadata);
        writer.i64(self.committed_at_ms).tags(1 + usize::from(self.expires_at_ms.is_some()));
        writer.tag(TOPIC_TAG, |field| field.uuid(self.topic.0));
        if let Some(expires_at_ms) = self.expires_at_ms {
            writer.tag(EXPIRY_TAG, |field| field.i64(expires_at_ms));
        }
        writer.finish()
    }
}
