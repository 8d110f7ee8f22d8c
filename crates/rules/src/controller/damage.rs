//! What replicas report of their logs while they run: damage, and records that their leader lacks.

use kring_wire::ids::{BrokerEpoch, BrokerId};
use tracing::error;

use super::draft::Draft;
use super::partition::Edit;
use crate::link::{Condition, ConditionReport, Reply};
use crate::metadata::{Loss, LossKind};

/// The last run of a loss that no start has reported. No directory has this epoch, so only the ISR
/// ends such a loss.
pub(super) const FOUND_WHILE_RUNNING: BrokerEpoch = BrokerEpoch(i64::MAX);

impl Draft<'_> {
    pub fn take_condition(&mut self, report: ConditionReport) -> Reply {
        let ConditionReport { broker, epoch, partition, partition_epoch, condition } = report;
        let state = self.image.partition(partition);
        if state.is_some_and(|state| state.partition_epoch == partition_epoch)
            && self.is_registered(broker, epoch)
        {
            self.edit(partition, |edit| match condition {
                Condition::Damaged => edit.on_damage(broker),
                Condition::Unreadable => {
                    edit.take_offline(broker);
                    edit.note_loss(broker, LossKind::Unreadable);
                }
                Condition::Emptied => edit.on_emptied(broker),
                Condition::RolledBack => edit.raise_leader_epoch(),
                Condition::AheadOfLeader { conflicts } => edit.on_follower_ahead(broker, conflicts),
            });
        }
        self.done()
    }
}

impl Edit<'_> {
    pub fn take_offline(&mut self, broker: BrokerId) {
        if !self.state.offline.contains(&broker) {
            self.state.offline.push(broker);
        }
        // Where the others go on without it, nobody should wait for a broken disk.
        if self.distrust(broker) && self.state.isr.len() < self.min_insync_replicas() {
            self.state.last_known.push(broker);
        }
    }

    fn on_damage(&mut self, broker: BrokerId) {
        let mut complete = self.state.isr.iter().chain(&self.state.eligible);
        if complete.any(|&other| other != broker && self.can_take_role(other)) {
            self.take_offline(broker);
        } else if self.state.isr == [broker] {
            self.state.awaits_acceptance = true;
        }
    }

    fn on_emptied(&mut self, broker: BrokerId) {
        if self.state.offline.contains(&broker) {
            self.state.offline.retain(|&replica| replica != broker);
            self.note_loss(broker, LossKind::Short);
            // A subscription from before may still be at the leader, and vouch for the old log.
            self.raise_leader_epoch();
        }
    }

    /// While the follower counts as complete, nothing was committed without it, so the leader can
    /// go. Otherwise the whole ISR lacks the records, and gives way only if it has none of its own.
    /// An eligible replica has not followed that leader, so it stays eligible.
    fn on_follower_ahead(&mut self, follower: BrokerId, conflicts: bool) {
        let Some(leader) = self.state.leader.filter(|&leader| leader != follower) else { return };
        let complete = [self.state.isr.clone(), self.state.eligible.clone()].concat();
        let short = match complete.contains(&follower) {
            true => vec![leader],
            false if conflicts => {
                self.state.awaits_acceptance = true;
                return;
            }
            false => self.state.isr.clone(),
        };
        error!(
            topic = %self.topic.name, partition = self.id.index, %leader, %follower,
            "a leader lacks committed records that its follower has, so it is replaced"
        );
        self.set_loss(follower, None);
        for replica in short {
            self.distrust(replica);
            self.state.last_known.push(replica);
            self.note_loss(replica, LossKind::Short);
        }
    }

    fn note_loss(&mut self, broker: BrokerId, kind: LossKind) {
        let last_run = match kind {
            LossKind::Short => FOUND_WHILE_RUNNING,
            _ => self.draft.image.brokers[&broker].epoch,
        };
        let earlier = self.state.loss_of(broker).filter(|_| kind != LossKind::Short).copied();
        let loss = earlier.unwrap_or(Loss { broker, kind, last_run, written: None });
        self.set_loss(broker, Some(Loss { kind, ..loss }));
    }
}
