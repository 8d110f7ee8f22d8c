//! A replica that follows: where it subscribes, what it takes from its leader, and where it cuts.

use std::ops::Range;

use kring_wire::ids::{BrokerId, LeaderEpoch, Offset};

use super::leading::Overlap;
use super::phase::Phase;
use super::role::Assignment;
use super::{Cut, Divergence, Effect, Effects, LogStatus, Metadata, Notice, Replica};
use crate::replication::{is_ahead_of_leader, truncation_point};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Following {
    pub source: Source,
    pub epoch: LeaderEpoch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    pub leader: BrokerId,
    pub lane: Lane,
}

/// Keeps bulk copying from delaying the batches that producers wait for. Each has its own streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    InSync,
    CatchUp,
    /// Held to the operator's rate, to that of the balancer's plan, or to the lower of them.
    Throttled {
        by_setting: bool,
        by_plan: bool,
    },
}

/// How the log compares with that of the current epoch's leader.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Unknown,
    /// It is outside the ISR still, but has reached the watermark.
    CaughtUp,
    /// It knows records to be committed that the leader lacks. With `conflicts`, the leader has
    /// committed others in their place.
    Ahead {
        conflicts: bool,
    },
}

impl Standing {
    pub fn is_ahead(self) -> bool {
        matches!(self, Self::Ahead { .. })
    }
}

/// A follower's log start trails its leader's. DeleteRecords waits for the durable one.
#[derive(Debug)]
pub struct LogStart {
    durable: Offset,
    leaders: Offset,
    raising: Raising,
}

#[derive(Debug, PartialEq)]
enum Raising {
    Idle,
    Running,
}

impl LogStart {
    pub fn new(durable: Offset) -> Self {
        Self { durable, leaders: Offset(0), raising: Raising::Idle }
    }

    pub fn is_rising(&self) -> bool {
        self.raising == Raising::Running
    }

    fn wanted(&self, high_watermark: Offset) -> Option<Offset> {
        Some(self.leaders.min(high_watermark)).filter(|&wanted| wanted > self.durable)
    }

    fn on_leaders(&mut self, start: Offset, high_watermark: Offset, effects: &mut Effects) {
        self.leaders = start;
        if self.wanted(high_watermark).is_some() && !self.is_rising() {
            self.raising = Raising::Running;
            effects.push(Effect::RaiseStart);
        }
    }

    pub fn on_stored(&mut self, start: Offset, log: &LogStatus) {
        self.durable = start.min(log.start);
    }

    /// What the leader said was meant for the log as it was.
    pub fn on_rewritten(&mut self, durable: Offset) {
        (self.durable, self.leaders) = (durable, Offset(0));
    }
}

impl Replica {
    /// The log start that it tells the leader.
    #[inline]
    pub fn durable_start(&self) -> Offset {
        self.start.durable
    }

    /// The leader's log start, as far as this log is committed, if that is not durable here yet.
    pub fn wanted_start(&self, log: &LogStatus) -> Option<Offset> {
        self.start.wanted(log.ends.high_watermark)
    }

    pub(super) fn follow(
        &mut self,
        leader: BrokerId,
        assignment: &Assignment,
        metadata: &Metadata<'_>,
        effects: &mut Effects,
    ) {
        let source = Source { leader, lane: self.lane(assignment, metadata) };
        let following = Following { source, epoch: assignment.leader_epoch };
        if self.following() != Some(following) {
            self.resign(effects);
            self.phase.begin(|_| Phase::Following(following));
            self.overlap = Overlap::Allowed;
            effects.push(Effect::Follow(source));
        }
        if assignment.is_in_isr {
            self.standing = Standing::Unknown;
            effects.push(Effect::DiscardDamagedFiles);
        }
    }

    fn lane(&self, assignment: &Assignment, metadata: &Metadata<'_>) -> Lane {
        if assignment.is_in_isr || self.standing == Standing::CaughtUp {
            return Lane::InSync;
        }
        let by_plan = metadata.image.pace_of(self.partition, self.broker).is_some();
        match (metadata.is_throttled, by_plan) {
            (false, false) => Lane::CatchUp,
            (by_setting, by_plan) => Lane::Throttled { by_setting, by_plan },
        }
    }

    /// Takes over the leader's high watermark and log start, as far as this log reaches.
    pub(super) fn on_copied(
        &mut self,
        epoch: LeaderEpoch,
        high_watermark: Offset,
        log_start: Offset,
        log: &LogStatus,
        effects: &mut Effects,
    ) {
        if self.copying().is_none_or(|it| it.epoch != epoch) {
            return;
        }
        let committed = high_watermark.min(log.ends.readable).max(log.ends.high_watermark);
        if committed > log.ends.high_watermark {
            effects.push(Effect::RaiseHighWatermark(committed));
        }
        self.start.on_leaders(log_start, committed, effects);
    }

    pub(super) fn on_caught_up(&mut self, epoch: LeaderEpoch, effects: &mut Effects) {
        if self.copying().is_some_and(|it| it.epoch == epoch && it.source.lane != Lane::InSync) {
            self.standing = Standing::CaughtUp;
            effects.push(Effect::Reconcile);
        }
    }

    pub(super) fn on_raising_start_ended(&mut self, effects: &mut Effects) {
        self.start.raising = Raising::Idle;
        effects.push(Effect::Acknowledge);
    }

    /// The leader's log may start in the middle of a batch, which is copied whole.
    pub(super) fn on_first_batch(
        &mut self,
        offsets: Range<Offset>,
        log: &LogStatus,
        effects: &mut Effects,
    ) {
        if let Some(following) = self.copying()
            && log.start == log.ends.assigned
            && offsets.start < log.start
            && log.start < offsets.end
        {
            self.cut(following, Cut::RestartAt(offsets.start), effects);
        }
    }

    pub(super) fn on_divergence(
        &mut self,
        divergence: &Divergence<'_>,
        log: &LogStatus,
        effects: &mut Effects,
    ) {
        let Some((following, assignment)) = self.copying().zip(self.assignment) else { return };
        let Comparison { agreed, last_epoch, leaders_watermark } = divergence.compare(log);
        if is_ahead_of_leader(agreed, log.committed, last_epoch, assignment.unclean_epoch) {
            effects.push(Effect::Log(Notice::AheadOfLeader { from: agreed, until: log.committed }));
            self.standing = Standing::Ahead { conflicts: leaders_watermark > agreed };
            self.resign(effects);
            return self.heal(log, effects);
        }
        if agreed < log.committed {
            effects.push(Effect::Log(Notice::CuttingCommitted { to: agreed }));
        }
        let (notice, cut) = divergence.cut(log);
        effects.push(Effect::Log(notice));
        self.cut(following, cut, effects);
    }

    fn cut(&mut self, following: Following, cut: Cut, effects: &mut Effects) {
        self.phase.begin(|_| Phase::Truncating(Some(following)));
        effects.extend([Effect::StopFollowing, Effect::Cut(cut)]);
    }

    pub(super) fn on_truncated(&mut self, log: &LogStatus, effects: &mut Effects) {
        let Phase::Truncating(_) = self.phase else { return };
        self.phase.end_job();
        self.start.on_rewritten(self.start.durable.min(log.start));
        self.on_log_fault(log, effects);
        self.resume(effects);
    }

    /// After a job, which has ended the subscription.
    pub(super) fn resume(&self, effects: &mut Effects) {
        effects.extend(self.copying().map(|following| Effect::Follow(following.source)));
        effects.push(Effect::Reconcile);
    }
}

struct Comparison {
    /// The two logs may be the same up to here.
    agreed: Offset,
    last_epoch: LeaderEpoch,
    leaders_watermark: Offset,
}

impl Divergence<'_> {
    fn compare(&self, log: &LogStatus) -> Comparison {
        match *self {
            Self::Epoch { leaders, own, is_compacted, high_watermark } => Comparison {
                // Compaction may have left the leader nothing of an epoch, so that the cut goes deeper.
                agreed: match is_compacted {
                    true => leaders.1,
                    false => truncation_point(own, log.ends.assigned, leaders),
                },
                last_epoch: own.last(),
                leaders_watermark: high_watermark,
            },
            Self::OutOfRange { log_start, last_epoch, high_watermark } => {
                Comparison { agreed: log_start, last_epoch, leaders_watermark: high_watermark }
            }
        }
    }

    fn cut(&self, log: &LogStatus) -> (Notice, Cut) {
        match *self {
            Self::Epoch { leaders, own, .. } => {
                let to = truncation_point(own, log.ends.assigned, leaders);
                // A batch that straddles the start would outlive a cut there, and differ again.
                let cut = if to <= log.start { Cut::RestartAt(to) } else { Cut::Truncate(to) };
                (Notice::Diverged { from: log.ends.assigned, to }, cut)
            }
            Self::OutOfRange { log_start, .. } => {
                (Notice::OutOfRange { leaders_start: log_start }, Cut::RestartAt(log_start))
            }
        }
    }
}
