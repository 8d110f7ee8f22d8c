//! What one partition has acknowledged, what was promised of it, and which copies faults destroyed.

use std::collections::{BTreeMap, BTreeSet};

use kring_rules::metadata::{Image, PartitionState};
use kring_wire::ids::{BrokerEpoch, BrokerId, LeaderEpoch};

use super::{Cluster, Observation};
use crate::simulator::broker::Record;
use crate::simulator::message::Token;
use crate::simulator::scenario::{min_insync_replicas, partitions};

pub struct Promise {
    pub record: Record,
    /// The record survives until this many of its copies are destroyed.
    pub copies: usize,
}

pub struct Ledger {
    pub partition: i32,
    pub allows_unclean_election: bool,
    /// By offset.
    pub promises: Vec<Promise>,
    /// The last epoch whose leader came from outside the ISR and the eligible set. Its log is the
    /// truth from then on, whatever an earlier leader still commits.
    pub recovered_in: LeaderEpoch,
    destroyed: BTreeMap<Token, BTreeSet<BrokerId>>,
    /// The controller cannot know of a broker's loss until it registers with a later epoch.
    damaged_in: BTreeMap<BrokerId, BrokerEpoch>,
}

impl Ledger {
    pub fn new(partition: i32, allows_unclean_election: bool) -> Self {
        Self {
            partition,
            allows_unclean_election,
            promises: Vec::new(),
            recovered_in: LeaderEpoch::NONE,
            destroyed: BTreeMap::new(),
            damaged_in: BTreeMap::new(),
        }
    }

    pub fn state<'a>(&self, image: &'a Image) -> Option<&'a PartitionState> {
        partitions(image).get(self.partition as usize)
    }

    /// The first acknowledged offset at which `records` has something else, or nothing.
    pub fn first_missing(&self, records: &[Record]) -> Option<usize> {
        let last = self.promises.last()?;
        if records.get(self.promises.len() - 1) == Some(&last.record) {
            return None;
        }
        (0..self.promises.len()).find(|&at| records.get(at) != Some(&self.promises[at].record))
    }

    pub fn destroyed_copies(&self, record: Record) -> usize {
        self.destroyed.get(&record.id).map_or(0, BTreeSet::len)
    }

    pub fn has_unreported_loss(&self, image: &Image, broker: BrokerId) -> bool {
        self.damaged_in.get(&broker).is_some_and(|epoch| image.brokers[&broker].epoch <= *epoch)
    }

    pub fn note(&mut self, cluster: &Cluster, seen: &Observation) {
        match *seen {
            Observation::Committed { leader, partition, epoch, length, copies }
                if partition == self.partition && epoch >= self.recovered_in =>
            {
                let copies = copies.min(self.minimum(&cluster.store.image));
                let committed = &cluster.records(leader, partition)[..length];
                let new = committed.iter().skip(self.promises.len());
                self.promises.extend(new.map(|&record| Promise { record, copies }));
            }
            Observation::Lost { broker, partition, ref records } if partition == self.partition => {
                self.damaged_in.insert(broker, cluster.store.last_broker_epoch);
                for record in records {
                    self.destroyed.entry(*record).or_default().insert(broker);
                }
            }
            Observation::Stored { ref before, ref after } => self.on_stored(cluster, before, after),
            _ => {}
        }
    }

    fn on_stored(&mut self, cluster: &Cluster, before: &Image, after: &Image) {
        let Some((old, new)) = self.state(before).zip(self.state(after)) else { return };
        if new.leader.is_some_and(|it| !old.isr.contains(&it) && !old.eligible.contains(&it)) {
            self.recovered_in = new.leader_epoch;
        }
        let minimum = self.minimum(after);
        let is_intact = |&member: &BrokerId| {
            !self.has_unreported_loss(after, member)
                && self.first_missing(cluster.records(member, self.partition)).is_none()
        };
        let is_whole = new.isr.len() >= minimum && new.isr.iter().all(is_intact);
        let at_most = minimum.min(copies_left_by_cancelling(old, new).unwrap_or(minimum));
        for promise in &mut self.promises {
            promise.copies = if is_whole { minimum } else { promise.copies.min(at_most) };
        }
        if is_whole {
            self.destroyed.clear();
        }
    }

    pub fn minimum(&self, image: &Image) -> usize {
        min_insync_replicas(image).min(self.state(image).map_or(0, |state| state.replicas.len()))
    }
}

/// Cancelling a move may remove complete replicas, but never the last.
fn copies_left_by_cancelling(old: &PartitionState, new: &PartitionState) -> Option<usize> {
    let mut holders = old.isr.iter().chain(&old.eligible).chain(&old.last_known);
    let is_cancelled = holders.any(|it| old.adding.contains(it) && !new.replicas.contains(it));
    is_cancelled.then_some((new.isr.len() + new.eligible.len()).max(1))
}
