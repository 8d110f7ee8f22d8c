//! What a replica asks its shard to do.

use kafka_protocol::ResponseError;
use kring_wire::ids::{LeaderEpoch, Offset};
use smallvec::SmallVec;

use super::Source;
use crate::link::ConditionReport;
use crate::replication::IsrProposal;

/// Two fit without an allocation, which covers the usual step of a produce or a fetch.
pub type Effects = SmallVec<[Effect; 2]>;

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Give `Input::Metadata` again. It is always a step's last effect, so none is left outdated.
    Reconcile,
    /// Tell the operator.
    Log(Notice),

    /// Raise the log's high watermark, and answer what has waited for that.
    RaiseHighWatermark(Offset),
    /// Answer every append that waits.
    FailAppends(ResponseError),
    /// Have all waiting requests look at the replica again.
    WakeReaders,
    /// Dismiss the followers that it serves no longer, hear the others again, and admit new ones.
    ReviewFollowers,
    ScheduleFlush {
        delay_ms: u64,
    },
    Flush,

    ProposeIsr(IsrProposal),
    ScheduleReview {
        due_ms: u64,
    },
    /// Start the coordinator of an internal topic's partition, unless it runs.
    LoadCoordinator(LeaderEpoch),
    UnloadCoordinator,

    /// Subscribe there, at the log's end.
    Follow(Source),
    /// End the subscription, if there is one.
    StopFollowing,
    /// Tell the leader what is stored.
    Acknowledge,
    Cut(Cut),
    /// Delete before `Replica::wanted_start` for as long as there is one.
    RaiseStart,

    /// Wait a little, and try once to roll back what a shortage has left.
    Repair,
    /// Delete the files that healing has kept, since the disk is full.
    MakeRoom,
    /// Delete them since the copy that replaces them is complete.
    DiscardDamagedFiles,
    ReportFailedDisk,
    ReportFailedLog,
    /// Check the batches that a reader seems to be stuck at.
    Verify {
        from: Offset,
        size: usize,
    },
    Report(ConditionReport),
    Heal(Remedy),
    /// Wait a little before a report or a remedy is repeated.
    BackOff,

    /// Copy the log to `Replica::destination` for as long as there is one.
    StartRelocation,
    /// That destination may have changed.
    WakeRelocation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// Remove every batch that reaches this offset.
    Truncate(Offset),
    /// Remove everything, and start at this offset.
    RestartAt(Offset),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// Empty the log, to copy it anew from the leader.
    StartAfresh,
    /// Drop what is damaged, and keep the rest.
    Salvage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    Leading(LeaderEpoch),
    Diverged { from: Offset, to: Offset },
    OutOfRange { leaders_start: Offset },
    CuttingCommitted { to: Offset },
    AheadOfLeader { from: Offset, until: Offset },
    OutOfRoom,
    Damaged,
}
