//! The keys of Kafka's records in `__consumer_offsets`.

use bytes::Bytes;

use crate::coordinator::fields::{Reader, Writer};
use crate::coordinator::{Record, UnreadableRecord};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Key<'a> {
    pub group: &'a str,
    pub subject: Subject<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subject<'a> {
    Offset { topic: &'a str, partition: i32 },
    Classic,
    Consumer(Part<'a>),
    Share(SharePart<'a>),
}

/// A part of a consumer group. The text is a member's id, or a pattern.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part<'a> {
    Epoch,
    Profile(&'a str),
    TargetEpoch,
    Target(&'a str),
    Progress(&'a str),
    Pattern(&'a str),
}

/// A part of a share group. The text is a member's id.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SharePart<'a> {
    Epoch,
    Profile(&'a str),
    TargetEpoch,
    Target(&'a str),
    Progress(&'a str),
    States,
}

const OFFSET: i16 = 1;
const CLASSIC: i16 = 2;
const EPOCH: i16 = 3;
const PROFILE: i16 = 5;
const TARGET_EPOCH: i16 = 6;
const TARGET: i16 = 7;
const PROGRESS: i16 = 8;
const SHARE_PROFILE: i16 = 10;
const SHARE_EPOCH: i16 = 11;
const SHARE_TARGET_EPOCH: i16 = 12;
const SHARE_TARGET: i16 = 13;
const SHARE_PROGRESS: i16 = 14;
const SHARE_STATES: i16 = 15;
const PATTERN: i16 = 16;

impl<'a> Key<'a> {
    pub fn read(bytes: &'a [u8]) -> Result<Self, UnreadableRecord> {
        let (kind, mut reader) = Reader::open(bytes)?;
        let group = reader.string()?;
        let subject = match kind {
            OFFSET => Subject::Offset { topic: reader.string()?, partition: reader.i32()? },
            CLASSIC => Subject::Classic,
            EPOCH => Subject::Consumer(Part::Epoch),
            PROFILE => Subject::Consumer(Part::Profile(reader.string()?)),
            TARGET_EPOCH => Subject::Consumer(Part::TargetEpoch),
            TARGET => Subject::Consumer(Part::Target(reader.string()?)),
            PROGRESS => Subject::Consumer(Part::Progress(reader.string()?)),
            PATTERN => Subject::Consumer(Part::Pattern(reader.string()?)),
            SHARE_EPOCH => Subject::Share(SharePart::Epoch),
            SHARE_PROFILE => Subject::Share(SharePart::Profile(reader.string()?)),
            SHARE_TARGET_EPOCH => Subject::Share(SharePart::TargetEpoch),
            SHARE_TARGET => Subject::Share(SharePart::Target(reader.string()?)),
            SHARE_PROGRESS => Subject::Share(SharePart::Progress(reader.string()?)),
            SHARE_STATES => Subject::Share(SharePart::States),
            _ => return Err(UnreadableRecord(format!("its key has the unknown type {kind}"))),
        };
        Ok(Self { group, subject })
    }

    /// `None` makes a tombstone.
    pub fn record(self, value: Option<Bytes>) -> Record {
        let (kind, text) = match self.subject {
            Subject::Offset { topic, .. } => (OFFSET, Some(topic)),
            Subject::Classic => (CLASSIC, None),
            Subject::Consumer(Part::Epoch) => (EPOCH, None),
            Subject::Consumer(Part::Profile(member)) => (PROFILE, Some(member)),
            Subject::Consumer(Part::TargetEpoch) => (TARGET_EPOCH, None),
            Subject::Consumer(Part::Target(member)) => (TARGET, Some(member)),
            Subject::Consumer(Part::Progress(member)) => (PROGRESS, Some(member)),
            Subject::Consumer(Part::Pattern(pattern)) => (PATTERN, Some(pattern)),
            Subject::Share(SharePart::Epoch) => (SHARE_EPOCH, None),
            Subject::Share(SharePart::Profile(member)) => (SHARE_PROFILE, Some(member)),
            Subject::Share(SharePart::TargetEpoch) => (SHARE_TARGET_EPOCH, None),
            Subject::Share(SharePart::Target(member)) => (SHARE_TARGET, Some(member)),
            Subject::Share(SharePart::Progress(member)) => (SHARE_PROGRESS, Some(member)),
            Subject::Share(SharePart::States) => (SHARE_STATES, None),
        };
        let mut writer = Writer::plain(kind);
        writer.string(self.group);
        if let Some(text) = text {
            writer.string(text);
        }
        if let Subject::Offset { partition, .. } = self.subject {
            writer.i32(partition);
        }
        Record { key: writer.finish(), value }
    }
}

/// Starts reading a value, which must have the version that this coordinator writes.
pub fn open_value(bytes: &[u8], expected: i16) -> Result<Reader<'_>, UnreadableRecord> {
    match Reader::open(bytes)? {
        (version, reader) if version == expected => Ok(reader),
        (version, _) => {
            Err(UnreadableRecord(format!("its value has the unknown version {version}")))
        }
    }
}
