//! The contract between a coordinator, which is a pure state machine, and the shard that keeps its
//! records in a partition of an internal topic.
//!
//! A step decides, logs and replays at once, so the state may run ahead of what is replicated.
//! Nobody can tell, because a step's replies and effects are held back until every record logged
//! so far is committed. If that fails, the state is dropped and loaded from the log again.

pub mod fields;
pub mod partitioner;

use std::fmt::Debug;
use std::hash::Hash;

use bytes::Bytes;
use kring_wire::ids::{Offset, ProducerEpoch, ProducerId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub key: Bytes,
    /// `None` is a tombstone.
    pub value: Option<Bytes>,
}

/// What a coordinator reads back from its partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    Record { record: Record, transaction: Option<ProducerId> },
    Marker { producer: ProducerId, committed: bool },
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UnreadableRecord(pub String);

/// Names a request that is waiting for its reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

pub trait Coordinator: Sized + 'static {
    type Reply: 'static;
    /// Work for the shard, such as sending transaction markers.
    type Effect: 'static;
    type Timer: Clone + Debug + Eq + Hash + 'static;

    /// Loading and serving both change the stored part of the state through this function alone.
    fn replay(&mut self, offset: Offset, entry: Entry) -> Result<(), UnreadableRecord>;

    /// The whole log has been replayed: start the timers, and resume what was interrupted.
    fn on_loaded(&mut self, step: &mut Step<Self>);

    fn on_timer(&mut self, timer: Self::Timer, step: &mut Step<Self>);
}

/// The time at which a step runs, and everything that it asks for.
pub struct Step<C: Coordinator> {
    /// Milliseconds since the Unix epoch.
    pub now_ms: i64,
    /// The offset that the first of `records` gets.
    pub base_offset: Offset,
    /// False while the partition has too few replicas in sync to commit anything.
    pub can_commit: bool,
    /// Appended as one batch, so that all of them survive or none.
    pub records: Vec<Record>,
    /// Makes that batch a part of this producer's open transaction.
    pub transaction: Option<(ProducerId, ProducerEpoch)>,
    pub replies: Vec<(Ticket, C::Reply)>,
    pub effects: Vec<C::Effect>,
    /// Each timer with its new delay in milliseconds, or `None` to cancel it.
    pub timers: Vec<(C::Timer, Option<u64>)>,
}

impl<C: Coordinator> Step<C> {
    pub fn new(now_ms: i64, base_offset: Offset) -> Self {
        Self {
            now_ms,
            base_offset,
            can_commit: true,
            records: Vec::new(),
            transaction: None,
            replies: Vec::new(),
            effects: Vec::new(),
            timers: Vec::new(),
        }
    }

    /// Logs a record and replays it into `coordinator`.
    pub fn log(&mut self, coordinator: &mut C, record: Record) {
        let offset = self.base_offset + self.records.len() as i64;
        let transaction = self.transaction.map(|(producer, _)| producer);
        self.records.push(record.clone());
        coordinator
            .replay(offset, Entry::Record { record, transaction })
            .expect("a coordinator can read what it writes");
    }

    pub fn reply(&mut self, ticket: Ticket, reply: C::Reply) {
        self.replies.push((ticket, reply));
    }

    /// Starts `timer`, or starts it again if it is running.
    pub fn schedule(&mut self, timer: C::Timer, delay_ms: u64) {
        self.timers.push((timer, Some(delay_ms)));
    }

    pub fn cancel(&mut self, timer: C::Timer) {
        self.timers.push((timer, None));
    }
}
