//! The offsets of every group: those in force, and those of open transactions.

use std::collections::{BTreeMap, BTreeSet};

use kring_wire::ids::ProducerId;

use super::record::Committed;
use crate::groups::name::Name;

#[derive(Debug, Default, PartialEq)]
pub struct Offsets {
    groups: BTreeMap<Name, GroupOffsets>,
    /// The groups in which each producer has pending offsets.
    transactions: BTreeMap<ProducerId, BTreeSet<Name>>,
}

#[derive(Debug, Default, PartialEq)]
pub struct GroupOffsets {
    pub committed: Table,
    pending: BTreeMap<ProducerId, Table>,
}

/// By topic and partition.
#[derive(Debug, Default, PartialEq)]
pub struct Table(BTreeMap<Name, BTreeMap<i32, Committed>>);

/// Like `entry().or_default()`, but allocates nothing for a key that is there.
fn update<V: Default>(map: &mut BTreeMap<Name, V>, key: &str, change: impl FnOnce(&mut V)) {
    match map.get_mut(key) {
        Some(value) => change(value),
        None => change(map.entry(Name::trusted(key)).or_default()),
    }
}

impl Table {
    pub fn get(&self, topic: &str, partition: i32) -> Option<&Committed> {
        self.0.get(topic)?.get(&partition)
    }

    pub fn topics(&self) -> impl Iterator<Item = (&Name, &BTreeMap<i32, Committed>)> {
        self.0.iter()
    }

    fn iter(&self) -> impl Iterator<Item = (&Name, i32, &Committed)> {
        self.topics().flat_map(|(topic, partitions)| {
            partitions.iter().map(move |(&partition, committed)| (topic, partition, committed))
        })
    }

    fn insert(&mut self, topic: &str, partition: i32, committed: Committed) {
        update(&mut self.0, topic, |partitions| drop(partitions.insert(partition, committed)));
    }

    fn remove(&mut self, topic: &str, partition: i32) {
        let Some(partitions) = self.0.get_mut(topic) else { return };
        partitions.remove(&partition);
        if partitions.is_empty() {
            self.0.remove(topic);
        }
    }
}

impl GroupOffsets {
    pub fn is_pending(&self, topic: &str, partition: i32) -> bool {
        self.pending.values().any(|table| table.get(topic, partition).is_some())
    }

    /// The pending offsets, then those in force.
    pub fn all(&self) -> impl Iterator<Item = (&Name, i32, &Committed)> {
        self.pending.values().chain([&self.committed]).flat_map(Table::iter)
    }

    fn is_empty(&self) -> bool {
        self.committed.0.is_empty() && self.pending.is_empty()
    }
}

impl Offsets {
    pub fn of(&self, group: &str) -> Option<&GroupOffsets> {
        self.groups.get(group)
    }

    pub fn groups(&self) -> impl Iterator<Item = &Name> {
        self.groups.keys()
    }

    /// By group and topic.
    pub fn in_force(&self) -> impl Iterator<Item = (&Name, &Name, &BTreeMap<i32, Committed>)> {
        self.groups.iter().flat_map(|(group, offsets)| {
            offsets.committed.topics().map(move |(topic, partitions)| (group, topic, partitions))
        })
    }

    pub fn insert(
        &mut self,
        group: &str,
        topic: &str,
        partition: i32,
        committed: Committed,
        transaction: Option<ProducerId>,
    ) {
        update(&mut self.groups, group, |offsets| match transaction {
            None => offsets.committed.insert(topic, partition, committed),
            Some(producer) => {
                offsets.pending.entry(producer).or_default().insert(topic, partition, committed);
                self.transactions.entry(producer).or_default().insert(Name::trusted(group));
            }
        });
    }

    /// Pending offsets go too: they are earlier in the log, so compaction will drop them.
    pub fn remove(&mut self, group: &str, topic: &str, partition: i32) {
        let Some(offsets) = self.groups.get_mut(group) else { return };
        offsets.committed.remove(topic, partition);
        for table in offsets.pending.values_mut() {
            table.remove(topic, partition);
        }
        for (producer, _) in offsets.pending.extract_if(.., |_, table| table.0.is_empty()) {
            let groups = self.transactions.entry(producer).or_default();
            groups.remove(group);
            if groups.is_empty() {
                self.transactions.remove(&producer);
            }
        }
        if offsets.is_empty() {
            self.groups.remove(group);
        }
    }

    pub fn end_transaction(&mut self, producer: ProducerId, commit: bool) {
        for group in self.transactions.remove(&producer).unwrap_or_default() {
            let Some(offsets) = self.groups.get_mut(&group) else { continue };
            let pending = offsets.pending.remove(&producer).filter(|_| commit).unwrap_or_default();
            for (topic, partition, new) in pending.iter() {
                let old = offsets.committed.get(topic, partition);
                if old.is_none_or(|old| old.position < new.position) {
                    offsets.committed.insert(topic, partition, new.clone());
                }
            }
            if offsets.is_empty() {
                self.groups.remove(&group);
            }
        }
    }
}
