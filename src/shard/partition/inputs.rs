//! Telling the replica what the view and the log say.

use std::rc::Rc;

use kring_config::TopicConfig;
use kring_log::{LogSettings, StorageError};
use kring_rules::replication::{
    Effects, Failure, Input, LeaderRules, LogEnds, LogStatus, Metadata,
};

use super::Partition;
use crate::shard::Timers;

impl Partition {
    /// Gives the replica an input, and carries out the effects.
    pub(super) fn step(self: &Rc<Self>, input: Input<'_>) {
        for effect in self.decide(input) {
            self.carry_out(effect);
        }
    }

    pub(super) fn decide(&self, input: Input<'_>) -> Effects {
        self.replica.borrow_mut().step(input, &self.log_status())
    }

    pub(super) fn log_status(&self) -> LogStatus {
        let log = &self.log;
        LogStatus {
            start: log.start(),
            ends: LogEnds {
                high_watermark: log.high_watermark(),
                readable: log.readable_end(),
                assigned: log.assigned_end(),
            },
            committed: log.committed_end(),
            failure: log.failure().as_ref().map(classify),
            is_damaged: self.is_damaged(),
        }
    }

    /// Brings the role and the log's settings in line with the shard's view.
    pub(in crate::shard) fn reconcile(self: &Rc<Self>) {
        let (view, id) = (self.shard.view(), self.id());
        let Ok(topic) = view.topic(id.topic) else { return };
        let Ok(state) = topic.state(id.index) else { return };
        if self.replica.borrow().is_stopped() {
            return;
        }
        let (config, me) = (&topic.config, view.config.node_id);
        self.configure(config);
        self.uncommitted.set_in_sync(state.isr.contains(&me));
        self.step(Input::Metadata(Metadata {
            now_ms: Timers::now_ms(),
            image: &view.image,
            registration: view.own_epoch.filter(|_| view.is_registered()),
            rules: LeaderRules {
                min_insync_replicas: config.min_insync_replicas as usize,
                max_lag_ms: view.config.replica_lag_time_max_ms as u64,
            },
            is_throttled: config.follower_replication_throttled_replicas.contains(id.index, me),
            flush_ms: (config.flush_ms < i64::MAX).then_some(config.flush_ms as u64),
        }));
        self.replicas_moved.notify();
    }

    fn configure(&self, config: &TopicConfig) {
        let jitter_ms = config.segment_jitter_ms.min(config.segment_ms) as f64 * self.jitter;
        self.log.configure(LogSettings {
            segment_bytes: config.segment_bytes as u64,
            segment_ms: config.segment_ms - jitter_ms as i64,
            segment_index_bytes: config.segment_index_bytes as usize,
            index_interval_bytes: config.index_interval_bytes as u32,
            flush_messages: config.flush_messages,
        });
    }

    /// What has become readable is answered before a failure refuses the rest.
    pub(super) fn on_log_change(self: &Rc<Self>) {
        let has_grown = self.log.readable_end() != self.announced.get().end;
        if has_grown && self.replica.borrow().leader().is_some() {
            self.step(Input::Written { now_ms: Timers::now_ms() });
        } else if has_grown {
            self.on_copies_stored();
        }
        self.announce();
        // These come last, since they can reconcile the replica, and that reports a change again.
        self.note_if_caught_up();
        if self.log.failure().is_some() || self.is_damaged() {
            self.step(Input::LogFault);
        }
    }

    pub(super) fn on_append(self: &Rc<Self>) {
        if self.replica.borrow().needs_flush_timer() {
            self.step(Input::Appended);
        }
    }
}

fn classify(failure: &StorageError) -> Failure {
    match failure {
        StorageError::Io { .. } if failure.is_shortage() => {
            Failure::Shortage { is_full_disk: failure.is_full_disk() }
        }
        StorageError::Io { .. } | StorageError::Sync { .. } => Failure::Disk,
        StorageError::Damaged { .. } => Failure::Damage,
        StorageError::NewerFormat { .. } => Failure::Log,
        StorageError::Closed => Failure::Closed,
    }
}
