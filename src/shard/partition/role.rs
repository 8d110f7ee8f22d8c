//! Taking the role that the image gives, and carrying out what a leader's rules ask for.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kring_config::TopicConfig;
use kring_log::LogSettings;
use kring_rules::metadata::PartitionState;
use kring_rules::replication::{IsrProposal, Leader, LeaderRules, LogEnds};
use kring_runtime as runtime;
use kring_wire::ids::LeaderEpoch;
use tracing::debug;

use super::Partition;
use crate::shard::follower::{Lane, Source};
use crate::shard::{Timers, TopicView, View, coordination};

pub(super) enum Role {
    Idle,
    Leader(Leader),
    Follower {
        source: Source,
        epoch: LeaderEpoch,
    },
    /// Deleted, on a failed disk or shutting down; it takes no other role again.
    Stopped,
}

impl Partition {
    /// Brings the role and the log's settings in line with the shard's view.
    pub(in crate::shard) fn reconcile(self: &Rc<Self>) {
        let (view, id) = (self.shard.view(), self.id());
        let Ok(topic) = view.topic(id.topic) else { return };
        let Ok(state) = topic.state(id.index) else { return };
        if matches!(*self.role.borrow(), Role::Stopped) {
            return;
        }
        self.configure(&topic.config);
        let me = view.config.node_id;
        self.first_batches.set_in_sync(state.isr.contains(&me));
        // One that caught up would join the ISR, and vouch for records that it cannot give.
        let is_damaged_outsider = self.is_damaged() && !state.isr.contains(&me);
        let is_unfit = state.offline.contains(&me) || self.is_offline() || is_damaged_outsider;
        let usable = view.is_registered() && !is_unfit && !self.is_ahead_of_leader(state);
        match state.leader.filter(|_| usable) {
            Some(leader) if leader == me => self.lead(&view, topic, state),
            Some(leader) if !self.is_rebuilding.get() => {
                self.caught_up_in.update(|epoch| epoch.filter(|_| !state.isr.contains(&me)));
                let lane = match self.caught_up_in.get() == Some(state.leader_epoch) {
                    true => Lane::InSync,
                    false => Lane::for_replica(&view, topic, id, state),
                };
                self.follow(Source { leader, lane }, state.leader_epoch);
                if state.isr.contains(&me) {
                    self.log.discard_damaged_files();
                }
            }
            _ => self.take(Role::Idle),
        }
        self.replicas_moved.notify();
        self.heal_if_needed();
    }

    fn configure(&self, config: &TopicConfig) {
        let jitter_ms = config.segment_jitter_ms.min(config.segment_ms) as f64 * self.jitter;
        self.flush_ms.set(config.flush_ms);
        self.log.configure(LogSettings {
            segment_bytes: config.segment_bytes as u64,
            segment_ms: config.segment_ms - jitter_ms as i64,
            segment_index_bytes: config.segment_index_bytes as usize,
            index_interval_bytes: config.index_interval_bytes as u32,
            flush_messages: config.flush_messages,
        });
    }

    fn lead(self: &Rc<Self>, view: &View, topic: &TopicView, state: &PartitionState) {
        let now_ms = Timers::now_ms();
        let rules = LeaderRules {
            min_insync_replicas: topic.config.min_insync_replicas as usize,
            max_lag_ms: view.config.replica_lag_time_max_ms as u64,
        };
        if self.leader_epoch() == Some(state.leader_epoch) {
            _ = self.as_leader(|leader| leader.on_image(now_ms, &view.image, rules));
            // Whether a follower is throttled, or may join, depends on the image too.
            self.watchers.notify(true);
        } else if self.is_rebuilding.get() {
            return self.take(Role::Idle);
        } else {
            let ends = LogEnds {
                high_watermark: self.log.high_watermark(),
                readable: self.log.readable_end(),
                assigned: self.log.assigned_end(),
            };
            let me = view.config.node_id;
            self.take(Role::Leader(Leader::new(now_ms, me, self.id(), &view.image, rules, ends)));
            debug!(partition = %self.log.stored().name, epoch = state.leader_epoch.0, "leading");
        }
        self.review();
        if !self.is_rebuilding.get() && self.coordinator().is_none() {
            self.coordinator.replace(coordination::start(self, state.leader_epoch));
        }
    }

    fn follow(self: &Rc<Self>, source: Source, epoch: LeaderEpoch) {
        if self.following() != Some((source, epoch)) {
            self.take(Role::Follower { source, epoch });
            self.shard.start_following(source, self);
        }
    }

    pub(in crate::shard) fn following(&self) -> Option<(Source, LeaderEpoch)> {
        match *self.role.borrow() {
            Role::Follower { source, epoch } => Some((source, epoch)),
            _ => None,
        }
    }

    pub(in crate::shard) fn stand_down(&self) {
        self.take(Role::Stopped);
    }

    pub(super) fn take(&self, role: Role) {
        // A leader that stays leader has cut nothing, so what waits may still be committed.
        if !matches!(role, Role::Leader(_)) {
            self.fail_appends(ResponseError::NotLeaderOrFollower);
        }
        if let Role::Follower { source, .. } = self.role.replace(role) {
            self.shard.stop_following(source, self.id());
        }
        self.unload_coordinator();
        self.watchers.notify(false);
        self.replicas_moved.notify();
    }

    pub(super) fn unload_coordinator(&self) {
        if let Some(coordinator) = self.coordinator.take() {
            coordinator.unload();
        }
    }

    fn review(self: &Rc<Self>) {
        let proposal = self.as_leader(|leader| leader.review(Timers::now_ms()));
        self.carry_out(proposal.ok().flatten());
        self.schedule_review();
    }

    /// Follows every step of the leader's rules.
    pub(super) fn carry_out(self: &Rc<Self>, proposal: Option<IsrProposal>) {
        self.announce();
        let Some(proposal) = proposal else { return };
        let isr: Vec<_> = proposal.isr.iter().map(|(broker, _)| broker.0).collect();
        debug!(partition = %self.log.stored().name, ?isr, "proposing a new ISR");
        let partition = Rc::clone(self);
        runtime::spawn(async move {
            let answer = partition.shard.control().propose_isr(proposal.clone()).await;
            _ = partition.as_leader(|leader| leader.on_answer(Timers::now_ms(), &proposal, answer));
            partition.review();
        });
    }

    /// A review that is scheduled for an earlier time stands, and schedules the next itself.
    pub(super) fn schedule_review(self: &Rc<Self>) {
        let due_ms = match &*self.role.borrow() {
            Role::Leader(leader) => leader.next_review_ms(Timers::now_ms()),
            _ => None,
        };
        let Some(due_ms) = due_ms.filter(|&due_ms| due_ms < self.review_ms.get()) else { return };
        self.review_ms.set(due_ms);
        let (partition, due) = (Rc::downgrade(self), self.shard.timers.sleep_until(due_ms));
        runtime::spawn(async move {
            due.await;
            if let Some(partition) = partition.upgrade().filter(|it| it.review_ms.get() == due_ms) {
                partition.review_ms.set(u64::MAX);
                partition.review();
            }
        });
    }
}
