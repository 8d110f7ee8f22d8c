//! A log of one-record batches, with the three ends of the real one.

use kring_rules::replication::LogEnds;
use kring_wire::Epochs;
use kring_wire::ids::{LeaderEpoch, LogEnd, Offset};

use crate::simulator::message::Token;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    pub id: Token,
    pub epoch: LeaderEpoch,
    /// Of this record and all before it, so that two logs are compared at one offset.
    pub digest: u64,
}

#[derive(Clone, Default)]
pub struct Log {
    /// All that have an offset, written or not.
    pub records: Vec<Record>,
    pub epochs: Epochs,
    /// What a killed process leaves behind.
    pub written: usize,
    /// What a power cut leaves behind.
    pub synced: usize,
    pub high_watermark: usize,
    /// The highest watermark so far, which outlives a process but not a boot.
    pub committed: usize,
    checkpointed_watermark: usize,
}

pub fn offset(place: usize) -> Offset {
    Offset(place as i64)
}

pub fn place(offset: Offset) -> usize {
    usize::try_from(offset.0).expect("an offset is not negative")
}

impl Log {
    pub fn ends(&self) -> LogEnds {
        LogEnds {
            high_watermark: offset(self.high_watermark),
            readable: offset(self.written),
            assigned: self.end(),
        }
    }

    pub fn end(&self) -> Offset {
        offset(self.records.len())
    }

    pub fn log_end(&self) -> LogEnd {
        LogEnd { epoch: self.epochs.last(), offset: self.end() }
    }

    pub fn is_writing(&self) -> bool {
        self.written < self.records.len()
    }

    pub fn append(&mut self, id: Token, epoch: LeaderEpoch) {
        let earlier = self.records.last().map_or(0, |record| record.digest);
        let digest = (earlier.rotate_left(23) ^ id).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        self.epochs.observe(epoch, self.end());
        self.records.push(Record { id, epoch, digest });
    }

    pub fn sync(&mut self) {
        (self.synced, self.checkpointed_watermark) = (self.written, self.high_watermark);
    }

    /// Returns whether it moved.
    pub fn raise_high_watermark(&mut self, offset: Offset) -> bool {
        let former = self.high_watermark;
        self.high_watermark = place(offset).min(self.written).max(former);
        self.committed = self.committed.max(self.high_watermark);
        self.high_watermark > former
    }

    /// Durably keeps the first `length` records, and returns the others.
    pub fn truncate(&mut self, length: usize) -> Vec<Record> {
        let cut = self.records.split_off(length.min(self.records.len()));
        self.written = self.records.len();
        for end in [
            &mut self.synced,
            &mut self.high_watermark,
            &mut self.committed,
            &mut self.checkpointed_watermark,
        ] {
            *end = self.written.min(*end);
        }
        self.epochs = Epochs::default();
        for (place, record) in self.records.iter().enumerate() {
            self.epochs.observe(record.epoch, offset(place));
        }
        cut
    }

    /// Forgets what only the process knew.
    pub fn reopen(&mut self) {
        self.high_watermark = self.checkpointed_watermark;
    }
}
