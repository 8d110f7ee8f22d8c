//! A share partition's stored state, and Kafka's records of it.

use std::ops::Range;
use std::sync::Arc;

use kring_wire::ids::{LeaderEpoch, Offset, PartitionId, TopicId};

use crate::coordinator::fields::{Reader, Writer, unreadable};
use crate::coordinator::{Record, UnreadableRecord};
use crate::share::runs::Runs;

const SNAPSHOT: i16 = 0;
const UPDATE: i16 = 1;
const VERSION: i16 = 0;
/// What a state takes in memory beside its group's id and its runs.
const STATE_BYTES: usize = 512;

type Read<T> = Result<T, UnreadableRecord>;

/// By Kafka's numbers. It has one for an acquired record too, which is never stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Delivery {
    Available = 0,
    Acknowledged = 2,
    /// Rejected, at its delivery limit, aborted or absent.
    Archived = 4,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Outcome {
    pub delivery: Delivery,
    pub deliveries: i16,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub partition: PartitionId,
    pub group: Arc<str>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct State {
    pub state_epoch: i32,
    pub leader_epoch: LeaderEpoch,
    /// Their start is -1 until the group has a position.
    pub runs: Runs<Outcome>,
    pub snapshot_epoch: i32,
    pub snapshot_offset: Offset,
    /// Since that snapshot.
    pub updates: u32,
}

pub enum Change {
    Snapshot(Snapshot),
    Update(Update),
    Deletion,
}

pub struct Snapshot {
    pub state_epoch: i32,
    pub timestamp_ms: i64,
    pub content: Update,
}

pub struct Update {
    pub snapshot_epoch: i32,
    pub leader_epoch: LeaderEpoch,
    pub start: Offset,
    pub batches: Vec<(Range<Offset>, Outcome)>,
}

impl Delivery {
    pub fn from_wire(state: i8) -> Option<Self> {
        [Self::Available, Self::Acknowledged, Self::Archived]
            .into_iter()
            .find(|&it| it as i8 == state)
    }

    pub fn is_done(self) -> bool {
        self != Self::Available
    }
}

impl Outcome {
    const NONE: Self = Self { delivery: Delivery::Available, deliveries: 0 };

    /// `None` unless these are the fields of a batch.
    pub fn batch(
        first: i64,
        last: i64,
        state: i8,
        deliveries: i16,
    ) -> Option<(Range<Offset>, Self)> {
        let outcome = Self { delivery: Delivery::from_wire(state)?, deliveries };
        let offsets = Offset::from_wire(first)?..Offset(last.checked_add(1)?);
        (!offsets.is_empty() && deliveries >= 0).then_some((offsets, outcome))
    }

    /// The greater of two stays, so the order in which writes arrive does not matter.
    fn progress(self) -> impl Ord {
        (self.delivery.is_done(), self.deliveries, self.delivery)
    }
}

impl Key {
    pub fn bytes(&self) -> usize {
        STATE_BYTES + self.group.len()
    }
}

impl State {
    pub fn new(Snapshot { state_epoch, content, .. }: Snapshot, snapshot_offset: Offset) -> Self {
        let Update { snapshot_epoch, leader_epoch, start, .. } = content;
        let runs = Runs::empty_at(start);
        let mut state =
            Self { state_epoch, leader_epoch, runs, snapshot_epoch, snapshot_offset, updates: 0 };
        state.apply(&content);
        Self { updates: 0, ..state }
    }

    pub fn apply(&mut self, update: &Update) {
        self.leader_epoch = self.leader_epoch.max(update.leader_epoch);
        self.updates = self.updates.saturating_add(1);
        self.runs.forget_before(update.start);
        for (offsets, new) in &update.batches {
            self.runs.extend_to(offsets.end, Outcome::NONE);
            self.runs.update(offsets.clone(), |old| {
                if new.progress() > old.progress() {
                    *old = *new;
                }
            });
        }
    }

    pub fn batches(&self) -> impl Iterator<Item = (Range<Offset>, Outcome)> {
        self.runs.iter().map(|(offsets, &it)| (offsets, it)).filter(|(_, it)| *it != Outcome::NONE)
    }

    /// The next one.
    pub fn snapshot(&self, timestamp_ms: i64) -> Snapshot {
        let content = Update {
            snapshot_epoch: self.snapshot_epoch.wrapping_add(1),
            leader_epoch: self.leader_epoch,
            start: self.runs.start(),
            batches: self.batches().collect(),
        };
        Snapshot { state_epoch: self.state_epoch, timestamp_ms, content }
    }
}

impl Change {
    pub fn read(record: &Record) -> Read<(Key, Self)> {
        let (kind, mut key) = Reader::open(&record.key)?;
        let group = key.string()?.into();
        let partition = PartitionId { topic: TopicId(key.uuid()?), index: key.i32()? };
        let change = match record.value.as_deref().map(Reader::open).transpose()? {
            None => Self::Deletion,
            Some((VERSION, value)) if matches!(kind, SNAPSHOT | UPDATE) => {
                Self::read_value(kind == SNAPSHOT, value.flexible(true))?
            }
            Some(_) => return Err(unreadable("it has an unknown type or version")),
        };
        Ok((Key { partition, group }, change))
    }

    fn read_value(is_snapshot: bool, mut value: Reader) -> Read<Self> {
        let snapshot_epoch = value.i32()?;
        let state_epoch = is_snapshot.then(|| value.i32()).transpose()?;
        let (leader_epoch, start) = (LeaderEpoch(value.i32()?), Offset(value.i64()?.max(-1)));
        let timestamp_ms = if is_snapshot { value.i64().and_then(|_| value.i64())? } else { 0 };
        let batches = value.array(|it| {
            let batch = Outcome::batch(it.i64()?, it.i64()?, it.i8()?, it.i16()?);
            it.end()?;
            batch.ok_or_else(|| unreadable("a batch of states is not valid"))
        })?;
        let content = Update { snapshot_epoch, leader_epoch, start, batches };
        Ok(match state_epoch {
            Some(state_epoch) => Self::Snapshot(Snapshot { state_epoch, timestamp_ms, content }),
            None => Self::Update(content),
        })
    }

    pub fn record(&self, Key { partition, group }: &Key) -> Record {
        let (kind, snapshot, content) = match self {
            Self::Snapshot(snapshot) => (SNAPSHOT, Some(snapshot), Some(&snapshot.content)),
            Self::Update(update) => (UPDATE, None, Some(update)),
            Self::Deletion => (SNAPSHOT, None, None),
        };
        let mut key = Writer::plain(kind);
        key.string(group).uuid(partition.topic.0).i32(partition.index);
        let value = content.map(|content| {
            let mut value = Writer::flexible(VERSION);
            value.i32(content.snapshot_epoch);
            if let Some(snapshot) = snapshot {
                value.i32(snapshot.state_epoch);
            }
            value.i32(content.leader_epoch.0).i64(content.start.0);
            if let Some(snapshot) = snapshot {
                value.i64(snapshot.timestamp_ms).i64(snapshot.timestamp_ms);
            }
            value.array(&content.batches, |value, (offsets, outcome)| {
                value.i64(offsets.start.0).i64(offsets.end.0 - 1);
                value.i8(outcome.delivery as i8).i16(outcome.deliveries).end()
            });
            value.end();
            value.finish()
        });
        Record { key: key.finish(), value }
    }
}
