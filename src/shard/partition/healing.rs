//! What a replica does about damage in its log.
//!
//! It asks the controller to list it as offline, which keeps it out of the ISR. Once that is in the
//! image and another replica leads, it empties its log, and asks to be let back in. One that can
//! still be read is listed only while the ISR has another member, so an only copy serves on.
//! That one drops what is damaged once the operator has accepted the loss.
//!
//! A follower whose leader lacks committed records keeps them, and tells the controller too.

use std::cell::Cell;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kring_log::Records;
use kring_rules::link::{Condition, ConditionReport};
use kring_rules::metadata::PartitionState;
use kring_rules::replication::is_ahead_of_leader;
use kring_runtime::{self as runtime, Piece};
use kring_wire::ids::{LeaderEpoch, Offset};
use tracing::{error, warn};

use super::{Partition, REPAIR_BACKOFF_MS, Role};
use crate::shard::Timers;

/// A reader that gets the same records again after this long may have found them damaged.
const STUCK_AFTER_MS: u64 = 500;
const REST_AFTER_CHECK_MS: u64 = 10_000;

#[derive(Default)]
pub(super) struct Healing {
    is_running: Cell<bool>,
    /// The leader epoch in which the damage became known.
    damaged_in: Cell<Option<LeaderEpoch>>,
    /// The epoch of a leader that lacks records which this replica knows to be committed.
    ahead_in: Cell<Option<LeaderEpoch>>,
    /// That leader has committed other records in their place.
    conflicts: Cell<bool>,
    /// Where the last read of cold records began, and from when a repeat has them checked.
    cold_read: Cell<Option<(Offset, u64)>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Report(ConditionReport),
    StartAfresh,
    Salvage,
}

impl Partition {
    pub(in crate::shard) fn is_damaged(&self) -> bool {
        self.log.damage().is_some()
    }

    /// Call it when the log's damage or the image may have changed.
    pub(super) fn heal_if_needed(self: &Rc<Self>) {
        if let Some(damage) = self.log.damage()
            && self.healing.damaged_in.get().is_none()
            && let Some(state) = self.shard.view().image.partition(self.id())
        {
            self.healing.damaged_in.set(Some(state.leader_epoch));
            let (name, is_offline) = (self.log.stored().name, self.is_offline());
            error!(partition = %name, is_offline, "the replica needs a sound copy: {damage}");
        }
        if self.next_step().is_some() && !self.healing.is_running.replace(true) {
            runtime::spawn_background(Rc::clone(self).heal());
        }
    }

    fn next_step(&self) -> Option<Step> {
        let (view, partition) = (self.shard.view(), self.id());
        let (state, broker) = (view.image.partition(partition)?, view.config.node_id);
        let is_listed = state.offline.contains(&broker);
        let is_accepted = state.leader == Some(broker)
            && self.healing.damaged_in.get().is_some_and(|epoch| epoch < state.unclean_epoch);
        let is_complete = state.isr.contains(&broker) || state.eligible.contains(&broker);
        let condition = match (self.is_damaged(), self.is_offline()) {
            _ if matches!(*self.role.borrow(), Role::Stopped) => return None,
            _ if self.shard.is_stopping.get() || !view.is_registered() => return None,
            (true, _) if is_accepted => return Some(Step::Salvage),
            (true, _) if is_listed => return state.leader.map(|_| Step::StartAfresh),
            (true, true) => Condition::Unreadable,
            (true, false) if state.isr.iter().any(|&other| other != broker) => Condition::Damaged,
            (true, false) if state.isr == [broker] && !state.awaits_acceptance => {
                Condition::Damaged
            }
            (false, false) if is_listed => Condition::Emptied,
            (false, false)
                if self.is_ahead_of_leader(state) && (is_complete || !state.awaits_acceptance) =>
            {
                Condition::AheadOfLeader { conflicts: self.healing.conflicts.get() }
            }
            _ => return None,
        };
        let (epoch, partition_epoch) = (view.own_epoch?, state.partition_epoch);
        Some(Step::Report(ConditionReport { broker, epoch, partition, partition_epoch, condition }))
    }

    async fn heal(self: Rc<Self>) {
        while let Some(step) = self.next_step() {
            match step {
                Step::Report(report) => self.shard.control().report_condition(report).await,
                Step::StartAfresh => self.start_afresh().await,
                Step::Salvage => self.salvage().await,
            }
            if self.next_step() == Some(step) {
                self.shard.timers.sleep(REPAIR_BACKOFF_MS).await;
            }
        }
        self.healing.is_running.set(false);
    }

    async fn start_afresh(&self) {
        if self.log.start_afresh().await.is_ok() {
            warn!(partition = %self.log.stored().name, "copying a damaged replica anew from its leader");
            self.healing.damaged_in.take();
            self.durable_start.set(Offset(0));
            self.leader_start.set(Offset(0));
        }
    }

    async fn salvage(self: &Rc<Self>) {
        if self.log.salvage().await.is_ok() {
            let (name, end) = (self.log.stored().name, self.log.assigned_end());
            warn!(partition = %name, end = end.0, "going on with the sound part of a damaged log");
            self.healing.damaged_in.take();
            self.durable_start.set(self.log.start());
            self.reconcile();
        }
    }

    pub(super) fn is_ahead_of_leader(&self, state: &PartitionState) -> bool {
        self.healing.ahead_in.get() == Some(state.leader_epoch)
    }

    /// For a leader whose log agrees with this one only up to `offset`. A refusal ends the role.
    pub(super) fn refuses_to_cut_at(
        self: &Rc<Self>,
        offset: Offset,
        leaders_watermark: Offset,
    ) -> bool {
        let (view, name) = (self.shard.view(), self.log.stored().name);
        let Some(state) = view.image.partition(self.id()) else { return true };
        let committed = self.log.committed_end();
        if !is_ahead_of_leader(offset, committed, self.log.last_epoch(), state.unclean_epoch) {
            if offset < committed {
                warn!(partition = %name, to = offset.0, "cutting committed records after an unclean election");
            }
            return false;
        }
        error!(
            partition = %name, from = offset.0, until = committed.0,
            "the leader lacks committed records, so this replica keeps them and does not follow it"
        );
        self.healing.ahead_in.set(Some(state.leader_epoch));
        self.healing.conflicts.set(leaders_watermark > offset);
        self.reconcile();
        true
    }

    /// Records go from the page cache to the socket unchecked, so only their reader sees a flipped
    /// bit. All that it can do then is to ask for them again.
    pub(super) fn check_if_read_again(self: &Rc<Self>, from: Offset, records: &Records) {
        if !matches!(&records.pieces[..], [Piece::File(range)] if !range.resident) {
            return;
        }
        let (cold_read, now_ms) = (&self.healing.cold_read, Timers::now_ms());
        match cold_read.get().filter(|&(offset, _)| offset == from) {
            None => cold_read.set(Some((from, now_ms + STUCK_AFTER_MS))),
            Some((_, due_ms)) if now_ms < due_ms => {}
            Some(_) => {
                cold_read.set(Some((from, now_ms + REST_AFTER_CHECK_MS)));
                let (partition, size) = (Rc::clone(self), records.size);
                runtime::spawn_background(async move { _ = partition.verify(from, size).await });
            }
        }
    }

    /// As [`kring_log::Log::verify`], with the error that a reader gets.
    pub(in crate::shard) async fn verify(
        &self,
        from: Offset,
        max_bytes: usize,
    ) -> Result<Offset, ResponseError> {
        self.log.verify(from, max_bytes).await.map_err(|error| self.read_failed(&error))
    }
}
