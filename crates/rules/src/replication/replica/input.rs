//! What happens to a replica.

use std::ops::Range;

use kring_wire::Epochs;
use kring_wire::ids::{BrokerEpoch, LeaderEpoch, Offset};

use crate::metadata::Image;
use crate::replication::{
    EpochEnd, FollowerProgress, IsrAnswer, IsrProposal, LeaderRules, LogEnds,
};

pub enum Input<'a> {
    /// The image or the settings may have changed.
    Metadata(Metadata<'a>),
    /// The replica is deleted, or its broker shuts down.
    Stop,

    /// A batch has been appended.
    Appended,
    /// Ends `Effect::ScheduleFlush`.
    FlushDue,

    /// A leader's readable end has moved.
    Written { now_ms: u64 },
    /// A follower has said how far its log reaches.
    FollowerStored { now_ms: u64, progress: FollowerProgress },
    /// The next image has another leader.
    HandOver,
    /// Ends `Effect::ProposeIsr`.
    IsrAnswered { now_ms: u64, proposal: &'a IsrProposal, answer: IsrAnswer },
    /// Ends `Effect::ScheduleReview`.
    ReviewDue { now_ms: u64, due_ms: u64 },

    /// The offsets of the first batch that a leader has sent for an empty log.
    FirstBatch(Range<Offset>),
    /// The bounds that the leader of `epoch` has last sent, after it has accepted this log.
    Copied { epoch: LeaderEpoch, high_watermark: Offset, log_start: Offset },
    /// The log has stored all that the leader of this epoch had a moment ago.
    CaughtUp(LeaderEpoch),
    /// The leader cannot go on from this log's end.
    Diverged(Divergence<'a>),
    /// Ends `Effect::Cut`, whether or not that has succeeded.
    Truncated,
    /// What is before this offset is durably deleted.
    StartStored(Offset),
    /// Ends `Effect::RaiseStart`.
    RaisingStartEnded,

    /// The log has changed, and has a failure or damage.
    LogFault,
    /// Ends `Effect::Repair`.
    RepairEnded,
    /// A reader got `size` bytes that were not in the page cache.
    ColdRead { now_ms: u64, from: Offset, size: usize },
    /// Ends `Effect::Report`.
    Reported,
    /// Ends `Effect::Heal`.
    RemedyEnded { has_succeeded: bool },
    /// Ends `Effect::BackOff`.
    BackoffEnded,

    /// The log should be at this place in `log.dirs`. Naming its own cancels a move.
    Relocate { to: usize },
    /// The copy has taken the place of the log's files.
    Switched { to: usize },
    /// The copy cannot be made.
    RelocationFailed { to: usize },
    /// Ends `Effect::StartRelocation`.
    RelocationEnded,
    /// It leaves its shard, which `Replica::can_depart` has allowed.
    Depart,
    /// It has reached the other shard.
    Arrive,
}

impl Input<'_> {
    /// These come at the rate of requests, and change no phase.
    pub(super) fn comes_with_requests(&self) -> bool {
        matches!(
            self,
            Self::Appended
                | Self::Written { .. }
                | Self::FollowerStored { .. }
                | Self::Copied { .. }
                | Self::ColdRead { .. }
        )
    }
}

pub struct Metadata<'a> {
    pub now_ms: u64,
    pub image: &'a Image,
    /// This process's broker epoch, once the image has it.
    pub registration: Option<BrokerEpoch>,
    pub rules: LeaderRules,
    /// `follower.replication.throttled.replicas` names this replica.
    pub is_throttled: bool,
    /// `flush.ms`, if it is set.
    pub flush_ms: Option<u64>,
}

pub enum Divergence<'a> {
    /// The leader's log has less of an epoch than this one, whose epochs are `own`.
    Epoch { leaders: EpochEnd, own: &'a Epochs, is_compacted: bool, high_watermark: Offset },
    /// The leader's log does not have this one's end.
    OutOfRange { log_start: Offset, last_epoch: LeaderEpoch, high_watermark: Offset },
}

/// What a step knows of the log.
#[derive(Clone, Copy, Debug)]
pub struct LogStatus {
    pub start: Offset,
    pub ends: LogEnds,
    /// After a crash this can be beyond the high watermark.
    pub committed: Offset,
    pub failure: Option<Failure>,
    /// Unless the failure is `Damage` too, the rest of the log can be read.
    pub is_damaged: bool,
}

/// Why a log refuses appends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// What is stored is unharmed.
    Shortage { is_full_disk: bool },
    /// It cannot be used until it is healed.
    Damage,
    /// Nothing in its log directory can be trusted.
    Disk,
    /// This log alone is beyond use.
    Log,
    /// It was closed on purpose.
    Closed,
}

impl LogStatus {
    pub(super) fn is_offline(&self) -> bool {
        !matches!(self.failure, None | Some(Failure::Shortage { .. }))
    }
}
