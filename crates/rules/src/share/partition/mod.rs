//! What a partition's leader knows of one share group: which records are done, which are lent to a
//! member, and how often each has been delivered.
//!
//! A change takes effect at once, and reaches the coordinator with the next write. Two rules keep an
//! accepted record from being delivered again:
//!
//! - An acknowledgement is confirmed only once it is stored.
//! - A fetch gets a record that was there before it only after a write that began after it. A
//!   successor has fenced that write before it confirms anything, so a deposed leader that still
//!   runs hands out nothing.

mod acknowledging;
mod acquiring;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use kafka_protocol::messages::read_share_group_state_response::PartitionResult as Stored;
use kafka_protocol::messages::write_share_group_state_request::{PartitionData, StateBatch};
use kring_wire::ids::Offset;

pub use self::acknowledging::Acknowledgement;
pub use self::acquiring::{Acquired, Demand, Wanted};
use super::runs::Runs;
use super::state::Delivery;

pub type Member = Arc<str>;

/// The group's settings.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub lock_ms: u64,
    pub max_deliveries: i16,
    /// How far beyond the first record that is not done a record may be acquired.
    pub max_in_flight: i64,
    pub may_renew: bool,
}

pub struct SharePartition {
    /// From the first record that is not done to the last that has been acquired.
    records: Runs<Record>,
    state_epoch: i32,
    /// Spans what the coordinator has yet to be sent, and what it is being sent.
    unwritten: Option<Range<Offset>>,
    in_flight: Option<Range<Offset>>,
    /// Writes are numbered from 1, and one is under way at a time.
    last_begun: u64,
    last_stored: u64,
    is_write_due: bool,
    pub tally: Tally,
}

/// Counts offsets until the driver takes it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub acquired: usize,
    pub accepted: usize,
    pub released: usize,
    pub rejected: usize,
    pub expired: usize,
    /// Released or expired at the delivery limit.
    pub exhausted: usize,
}

/// When a request came, in the terms of one share partition.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// The first write that begins after it.
    write: u64,
    log_end: Offset,
}

#[derive(Clone, Debug, PartialEq)]
struct Record {
    delivery: Delivery,
    deliveries: i16,
    /// Only a record that is not done has one.
    lock: Option<Lock>,
    /// Those that were first acquired with it. They stay a range of their own.
    batch: Range<Offset>,
}

#[derive(Clone, Debug, PartialEq)]
struct Lock {
    member: Member,
    until_ms: u64,
}

impl Record {
    const NEW: Self = Self {
        delivery: Delivery::Available,
        deliveries: 0,
        lock: None,
        batch: Offset(0)..Offset(0),
    };

    fn is_available(&self) -> bool {
        self.delivery == Delivery::Available && self.lock.is_none()
    }

    fn finish(&mut self, delivery: Delivery) {
        *self = Self { delivery, deliveries: self.deliveries, ..Self::NEW };
    }
}

impl Tally {
    pub const NAMES: [&str; 6] =
        ["acquired", "accepted", "released", "rejected", "expired", "exhausted"];

    /// In the order of [`Self::NAMES`].
    pub fn take(&mut self) -> [usize; 6] {
        let Self { acquired, accepted, released, rejected, expired, exhausted } =
            std::mem::take(self);
        [acquired, accepted, released, rejected, expired, exhausted]
    }
}

impl Arrival {
    /// For a request that comes while the state is being read.
    pub fn before_load(log_end: Offset) -> Self {
        Self { write: 1, log_end }
    }
}

impl SharePartition {
    /// A group that has no position in the partition yet begins at `default_start`.
    pub fn load(stored: &Stored, default_start: Offset) -> Self {
        let start = Offset::from_wire(stored.start_offset).unwrap_or(default_start);
        let mut records = Runs::empty_at(start);
        for batch in &stored.state_batches {
            records.extend_to(Offset(batch.first_offset), Record::NEW);
            let record = Record {
                delivery: Delivery::from_wire(batch.delivery_state).unwrap_or(Delivery::Available),
                deliveries: batch.delivery_count,
                lock: None,
                batch: Offset(batch.first_offset)..Offset(batch.last_offset).next(),
            };
            records.extend_to(Offset(batch.last_offset).next(), record);
        }
        let mut partition = Self {
            records,
            state_epoch: stored.state_epoch,
            unwritten: None,
            in_flight: None,
            last_begun: 0,
            last_stored: 0,
            // The first write stores that start, or a successor could choose a later one.
            is_write_due: true,
            tally: Tally::default(),
        };
        partition.advance();
        partition
    }

    /// The first offset that is not done.
    pub fn start(&self) -> Offset {
        self.records.start()
    }

    pub fn arrive(&self, log_end: Offset) -> Arrival {
        Arrival { write: self.last_begun + 1, log_end }
    }

    /// Whether a write that began after `arrival` is stored, and so all that the request changed.
    pub fn has_stored_since(&self, arrival: Arrival) -> bool {
        self.last_stored >= arrival.write
    }

    /// Whether a fetch may have the records from `first` on.
    pub fn may_deliver(&self, arrival: Arrival, first: Offset) -> bool {
        self.has_stored_since(arrival) || self.last_stored > 0 && first >= arrival.log_end
    }

    /// Sees to it that [`Self::has_stored_since`] comes true.
    pub fn request_write(&mut self, arrival: Arrival) {
        self.is_write_due |= self.last_begun < arrival.write;
    }

    pub fn is_write_due(&self) -> bool {
        self.is_write_due
    }

    /// The caller adds the partition and its leader epoch, and then calls [`Self::end_write`].
    pub fn begin_write(&mut self) -> PartitionData {
        (self.is_write_due, self.in_flight) = (false, self.unwritten.take());
        self.last_begun += 1;
        let runs = self.in_flight.clone().into_iter().flat_map(|it| self.records.within(it));
        let batches = runs.filter_map(|(offsets, record)| {
            // A lock is not stored, and a delivery counts only once it has ended.
            let deliveries = record.deliveries - i16::from(record.lock.is_some());
            let batch = StateBatch::default()
                .with_first_offset(offsets.start.0)
                .with_last_offset(offsets.end.0 - 1)
                .with_delivery_state(record.delivery as i8)
                .with_delivery_count(deliveries);
            (deliveries > 0 || record.delivery.is_done()).then_some(batch)
        });
        PartitionData::default()
            .with_state_epoch(self.state_epoch)
            .with_start_offset(self.start().0)
            .with_state_batches(batches.collect())
    }

    /// A write that may have been lost is made again, with whatever has changed since.
    pub fn end_write(&mut self, is_stored: bool) {
        let written = self.in_flight.take();
        if is_stored {
            self.last_stored = self.last_begun;
        } else {
            self.note_change(written.unwrap_or(self.start()..self.start()));
        }
    }

    /// For records that retention or DeleteRecords has removed.
    pub fn follow_log_start(&mut self, log_start: Offset) {
        if log_start > self.start() {
            self.records.forget_before(log_start);
            self.note_change(log_start..log_start);
        }
    }

    pub fn has_available(&self, offsets: Range<Offset>) -> bool {
        offsets.end > self.records.end()
            || self.records.within(offsets).any(|(_, record)| record.is_available())
    }

    /// For offsets that have no record, or an aborted one. Says whether any was available.
    pub fn skip(&mut self, offsets: Range<Offset>) -> bool {
        if !self.has_available(offsets.clone()) {
            return false;
        }
        self.records.extend_to(offsets.end, Record::NEW);
        self.records.update(offsets.clone(), |record| {
            if record.is_available() {
                record.finish(Delivery::Archived);
            }
        });
        self.note_change(offsets);
        true
    }

    /// When the next lock expires.
    pub fn next_expiry_ms(&self) -> Option<u64> {
        self.records.iter().filter_map(|(_, record)| Some(record.lock.as_ref()?.until_ms)).min()
    }

    pub fn expire_locks(&mut self, now_ms: u64, limits: &Limits) {
        self.tally.expired += self.release_where(|lock| lock.until_ms <= now_ms, limits);
    }

    /// For a member whose session has ended.
    pub fn release_all_of(&mut self, member: &str, limits: &Limits) {
        self.tally.released += self.release_where(|lock| *lock.member == *member, limits);
    }

    fn release_where(&mut self, is_over: impl Fn(&Lock) -> bool, limits: &Limits) -> usize {
        let runs = self.records.iter().filter(|(_, it)| it.lock.as_ref().is_some_and(&is_over));
        let runs: Vec<_> = runs.map(|(offsets, _)| offsets).collect();
        runs.iter().for_each(|offsets| self.release(offsets.clone(), limits));
        runs.iter().map(count).sum()
    }

    /// All of `offsets` are locked.
    fn release(&mut self, offsets: Range<Offset>, limits: &Limits) {
        let is_exhausted = |record: &Record| record.deliveries >= limits.max_deliveries;
        let exhausted = self.records.within(offsets.clone()).filter(|(_, it)| is_exhausted(it));
        self.tally.exhausted += exhausted.map(|(offsets, _)| count(&offsets)).sum::<usize>();
        self.records.update(offsets.clone(), |record| match is_exhausted(record) {
            true => record.finish(Delivery::Archived),
            false => record.lock = None,
        });
        self.note_change(offsets);
    }

    fn note_change(&mut self, offsets: Range<Offset>) {
        let former = self.unwritten.take().unwrap_or(offsets.clone());
        self.unwritten = Some(former.start.min(offsets.start)..former.end.max(offsets.end));
        self.is_write_due = true;
        self.advance();
    }

    fn advance(&mut self) {
        let done = self.records.iter().take_while(|(_, record)| record.delivery.is_done());
        if let Some((offsets, _)) = done.last() {
            self.records.forget_before(offsets.end);
        }
    }
}

fn count(offsets: &Range<Offset>) -> usize {
    (offsets.end - offsets.start) as usize
}
