//! A replica on broker 1, with as much of an image and a log as its tests need.

use kring_wire::Epochs;
use kring_wire::ids::{
    BrokerEpoch, BrokerId, ClusterId, LeaderEpoch, Offset, PartitionId, TopicId,
};
use uuid::Uuid;

use super::{Cut, Divergence, Effect, Failure, Input, LogStatus, Metadata, Replica};
use crate::metadata::{Broker, Change, Image, PartitionState};
use crate::replication::{FollowerProgress, LeaderRules, LogEnds};

pub const ME: BrokerId = BrokerId(1);
pub const OTHER: BrokerId = BrokerId(2);
const PARTITION: PartitionId = PartitionId { topic: TopicId(Uuid::nil()), index: 0 };
const RULES: LeaderRules = LeaderRules { min_insync_replicas: 1, max_lag_ms: 1000 };

pub struct Scene {
    pub replica: Replica,
    pub log: LogStatus,
    pub now_ms: u64,
    pub registration: Option<BrokerEpoch>,
    image: Image,
}

impl Scene {
    /// The log has ten records of epoch 0, and knows five to be committed.
    pub fn opened() -> Self {
        let (mut image, replicas) = (Image::empty(ClusterId::from(Uuid::nil())), vec![ME, OTHER]);
        for &id in &replicas {
            image.apply(&Change::Broker { id, broker: Broker::default() });
        }
        let state = PartitionState { isr: replicas.clone(), replicas, ..Default::default() };
        let (id, name, overrides) = (PARTITION.topic, "topic".into(), Default::default());
        let replicas = vec![state.replicas.clone()];
        image.apply(&Change::CreateTopic { id, name, overrides, replicas });
        image.apply(&Change::Partition { id: PARTITION, state });
        let (start, committed, end) = (Offset(0), Offset(5), Offset(10));
        let ends = LogEnds { high_watermark: committed, readable: end, assigned: end };
        Self {
            replica: Replica::new(ME, PARTITION, 0, start),
            log: LogStatus { start, ends, committed, failure: None, is_damaged: false },
            now_ms: 0,
            registration: Some(Broker::default().epoch),
            image,
        }
    }

    pub fn led_by(leader: BrokerId) -> Self {
        let mut scene = Self::opened();
        scene.elect(Some(leader));
        scene
    }

    pub fn state(&self) -> &PartitionState {
        self.image.partition(PARTITION).unwrap()
    }

    pub fn step(&mut self, input: Input<'_>) -> Vec<Effect> {
        let effects = self.replica.step(input, &self.log).into_vec();
        self.carry_out(effects)
    }

    /// Does at once what a shard does at once, and adds the effects of that.
    fn carry_out(&mut self, mut effects: Vec<Effect>) -> Vec<Effect> {
        for effect in &effects {
            if let &Effect::RaiseHighWatermark(offset) = effect {
                let LogEnds { high_watermark, readable, .. } = self.log.ends;
                assert!(high_watermark < offset && offset <= readable);
                self.log.ends.high_watermark = offset;
                self.log.committed = self.log.committed.max(offset);
            }
        }
        let reconciles = effects.pop_if(|last| *last == Effect::Reconcile).is_some();
        assert!(!effects.contains(&Effect::Reconcile), "it comes last");
        if reconciles {
            effects.extend(self.reconcile());
        }
        effects
    }

    pub fn reconcile(&mut self) -> Vec<Effect> {
        let metadata = Metadata {
            now_ms: self.now_ms,
            image: &self.image,
            registration: self.registration,
            rules: RULES,
            is_throttled: false,
            flush_ms: Some(100),
        };
        let effects = self.replica.step(Input::Metadata(metadata), &self.log).into_vec();
        self.carry_out(effects)
    }

    pub fn publish(&mut self, change: impl FnOnce(&mut PartitionState)) -> Vec<Effect> {
        let mut state = self.state().clone();
        change(&mut state);
        state.partition_epoch = state.partition_epoch.next();
        self.image.apply(&Change::Partition { id: PARTITION, state });
        self.reconcile()
    }

    pub fn elect(&mut self, leader: Option<BrokerId>) -> Vec<Effect> {
        self.publish(|state| {
            (state.leader, state.leader_epoch) = (leader, state.leader_epoch.next())
        })
    }

    pub fn elect_uncleanly(&mut self, leader: BrokerId) -> Vec<Effect> {
        self.publish(|state| {
            (state.leader, state.leader_epoch) = (Some(leader), state.leader_epoch.next());
            state.unclean_epoch = state.leader_epoch;
        })
    }

    pub fn fail(&mut self, failure: Failure) -> Vec<Effect> {
        self.log.failure = Some(failure);
        self.log.is_damaged |= failure == Failure::Damage;
        self.step(Input::LogFault)
    }

    pub fn damage(&mut self) -> Vec<Effect> {
        self.log.is_damaged = true;
        self.step(Input::LogFault)
    }

    pub fn copied(&mut self, high_watermark: i64, log_start: i64) -> Vec<Effect> {
        let (high_watermark, log_start) = (Offset(high_watermark), Offset(log_start));
        self.step(Input::Copied { epoch: self.state().leader_epoch, high_watermark, log_start })
    }

    pub fn follower_stores(&mut self, end: i64) -> Vec<Effect> {
        let (broker, broker_epoch, offset) = (OTHER, Broker::default().epoch, Offset(end));
        let progress =
            FollowerProgress { broker, broker_epoch, offset, log_start: offset, is_tailing: true };
        self.step(Input::FollowerStored { now_ms: self.now_ms, progress })
    }

    /// The leader says that epoch 0 ends at `offset` in its log.
    pub fn diverge_at(&mut self, offset: i64) -> Vec<Effect> {
        let (mut own, leaders) = (Epochs::default(), (LeaderEpoch(0), Offset(offset)));
        own.observe(LeaderEpoch(0), Offset(0));
        let (own, is_compacted, high_watermark) = (&own, false, Offset(offset));
        self.step(Input::Diverged(Divergence::Epoch { leaders, own, is_compacted, high_watermark }))
    }

    pub fn cut(&mut self, cut: Cut) {
        let (Cut::Truncate(end) | Cut::RestartAt(end)) = cut;
        let start = if let Cut::Truncate(_) = cut { self.log.start.min(end) } else { end };
        let committed = self.log.committed.clamp(start, end);
        let ends = LogEnds { high_watermark: committed, readable: end, assigned: end };
        self.log = LogStatus { start, ends, committed, ..self.log };
    }
}
