//! What the log says.
//!
//! Compaction keeps any later record of a key and drops any earlier one, so a record may come
//! before the one that created its group. Each key therefore sets its own piece of state.

use std::collections::BTreeMap;

use kring_wire::ids::Offset;

use super::classic::Snapshot;
use super::consumer::ConsumerGroup;
use super::key::{Key, Subject};
use super::name::Name;
use super::offsets::{Committed, Offsets};
use super::share::ShareGroup;
use crate::coordinator::{Entry, UnreadableRecord};

#[derive(Debug, Default, PartialEq)]
pub struct Store {
    pub offsets: Offsets,
    pub classic: BTreeMap<Name, Snapshot>,
    pub consumer: BTreeMap<Name, ConsumerGroup>,
    pub share: BTreeMap<Name, ShareGroup>,
}

impl Store {
    pub fn replay(&mut self, position: Offset, entry: Entry) -> Result<(), UnreadableRecord> {
        let (record, transaction) = match entry {
            Entry::Record { record, transaction } => (record, transaction),
            Entry::Marker { producer, committed } => {
                self.offsets.end_transaction(producer, committed);
                return Ok(());
            }
        };
        let Key { group, subject } = Key::read(&record.key)?;
        match (subject, record.value.as_deref()) {
            (Subject::Offset { topic, partition }, Some(value)) => {
                let committed = Committed::read(value, position)?;
                self.offsets.insert(group, topic, partition, committed, transaction);
            }
            (Subject::Offset { topic, partition }, None) => {
                self.offsets.remove(group, topic, partition);
            }
            (Subject::Classic, Some(value)) => {
                self.classic.insert(Name::trusted(group), Snapshot::read(value)?);
            }
            (Subject::Classic, None) => drop(self.classic.remove(group)),
            (Subject::Consumer(part), value) => {
                let stored = self.consumer.entry(Name::trusted(group)).or_default();
                stored.replay(part, value)?;
                if stored.is_gone() {
                    self.consumer.remove(group);
                }
            }
            (Subject::Share(part), value) => {
                let stored = self.share.entry(Name::trusted(group)).or_default();
                stored.replay(part, value)?;
                if stored.is_gone() {
                    self.share.remove(group);
                }
            }
        }
        Ok(())
    }
}
