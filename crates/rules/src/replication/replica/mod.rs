//! One broker's copy of one partition, as a state machine.
//!
//! [`Replica::step`] takes an [`Input`] and returns [`Effects`], which the shard carries out in
//! their order. An effect that takes time ends with another input. `docs/replica.md` has a diagram.

mod effect;
mod failure;
mod flush;
mod following;
mod healing;
mod input;
mod leading;
mod moving;
mod phase;
#[cfg(test)]
mod properties;
mod role;
#[cfg(test)]
mod scenarios;
#[cfg(test)]
mod scene;

pub use effect::{Cut, Effect, Effects, Notice, Remedy};
pub use following::{Following, Lane, Source};
pub use input::{Divergence, Failure, Input, LogStatus, Metadata};
use kring_wire::ids::{BrokerId, Offset, PartitionId};

use self::flush::Flush;
use self::following::{LogStart, Standing};
use self::healing::{Damage, Reporting};
use self::leading::Overlap;
use self::moving::Relocation;
use self::phase::Phase;
use self::role::Assignment;
use super::Leader;

/// The phase says what the replica may do with its log, and is one thing at a time.
///
/// The fields after it are independent of it, since they go on through a change of role: a leader
/// may be copied to another disk, report damage and wait for its flush timer all at once.
#[derive(Debug)]
pub struct Replica {
    broker: BrokerId,
    partition: PartitionId,
    phase: Phase,
    /// Absent until an image has the partition.
    assignment: Option<Assignment>,
    standing: Standing,
    overlap: Overlap,
    start: LogStart,
    flush: Flush,
    damage: Damage,
    reporting: Reporting,
    /// The log's place in `log.dirs`.
    directory: usize,
    relocation: Relocation,
}

impl Replica {
    pub fn new(
        broker: BrokerId,
        partition: PartitionId,
        directory: usize,
        log_start: Offset,
    ) -> Self {
        Self {
            broker,
            partition,
            phase: Phase::Opening,
            assignment: None,
            standing: Standing::Unknown,
            overlap: Overlap::Allowed,
            start: LogStart::new(log_start),
            flush: Flush::default(),
            damage: Damage::default(),
            reporting: Reporting::Idle,
            directory,
            relocation: Relocation::Idle,
        }
    }

    /// `log` is the log as it is now.
    #[must_use]
    pub fn step(&mut self, input: Input<'_>, log: &LogStatus) -> Effects {
        let is_checked = cfg!(debug_assertions) || !input.comes_with_requests();
        let mut effects = Effects::new();
        self.dispatch(input, log, &mut effects);
        if is_checked {
            self.assert_invariants();
        }
        effects
    }

    fn dispatch(&mut self, input: Input<'_>, log: &LogStatus, effects: &mut Effects) {
        match input {
            Input::Metadata(metadata) => self.on_metadata(&metadata, log, effects),
            Input::Stop => self.stop(effects),

            Input::Appended => self.flush.on_append(effects),
            Input::FlushDue => self.flush.on_due(effects),

            Input::Written { now_ms } => self.on_written(now_ms, log, effects),
            Input::FollowerStored { now_ms, progress } => {
                self.on_progress(now_ms, progress, log, effects);
            }
            Input::HandOver => self.hand_over(log, effects),
            Input::IsrAnswered { now_ms, proposal, answer } => {
                self.on_isr_answer(now_ms, proposal, answer, log, effects);
            }
            Input::ReviewDue { now_ms, due_ms } => self.on_review_due(now_ms, due_ms, log, effects),

            Input::FirstBatch(offsets) => self.on_first_batch(offsets, log, effects),
            Input::Copied { epoch, high_watermark, log_start } => {
                self.on_copied(epoch, high_watermark, log_start, log, effects);
            }
            Input::CaughtUp(epoch) => self.on_caught_up(epoch, effects),
            Input::Diverged(divergence) => self.on_divergence(&divergence, log, effects),
            Input::Truncated => self.on_truncated(log, effects),
            Input::StartStored(start) => self.start.on_stored(start, log),
            Input::RaisingStartEnded => self.on_raising_start_ended(effects),

            Input::LogFault => self.on_log_fault(log, effects),
            Input::RepairEnded => self.on_repair_ended(log, effects),
            Input::ColdRead { now_ms, from, size } => {
                self.damage.on_cold_read(now_ms, from, size, effects);
            }
            Input::Reported => self.on_reported(log, effects),
            Input::RemedyEnded { has_succeeded } => {
                self.on_remedy_ended(has_succeeded, log, effects);
            }
            Input::BackoffEnded => self.on_backoff_ended(log, effects),

            Input::Relocate { to } => self.relocate(to, effects),
            Input::Switched { to } => self.directory = to,
            Input::RelocationFailed { to } => self.on_relocation_failed(to),
            Input::RelocationEnded => self.relocation = Relocation::Idle,
            Input::Depart => self.depart(log),
            Input::Arrive => self.arrive(effects),
        }
    }

    /// These hold whatever a peer or an image says, so only a fault in this module breaks one.
    fn assert_invariants(&self) {
        let leader = self.leader().map(|leader| (self.broker, leader.epoch()));
        let followed = self.following().map(|it| (it.source.leader, it.epoch));
        if let Some((leader, epoch)) = leader.or(followed) {
            let assignment = self.assignment.as_ref().expect("a role comes from an image");
            assert!(assignment.allows_role(), "a role needs a registered broker, listed as online");
            assert_eq!((Some(leader), epoch), (assignment.leader, assignment.leader_epoch));
            assert!(!self.standing.is_ahead(), "a replica that is ahead has no role");
        }
        match self.phase {
            Phase::Opening => assert!(self.assignment.is_none(), "an image ends the opening"),
            Phase::Healing(_) => assert_eq!(self.reporting, Reporting::Idle),
            Phase::Moving(_) => assert!(!self.has_task(), "a task cannot follow to another shard"),
            _ => {}
        }
    }

    /// Also while it is out of room, when it serves reads and keeps its ISR.
    #[inline]
    pub fn leader(&self) -> Option<&Leader> {
        self.phase.leadership().map(|leadership| &leadership.leader)
    }

    /// Also while it cannot copy.
    #[inline]
    pub fn following(&self) -> Option<Following> {
        self.phase.following()
    }

    /// Whom it follows, if its log takes batches now.
    #[inline]
    pub fn copying(&self) -> Option<Following> {
        let Phase::Following(following) = self.phase else { return None };
        Some(following)
    }

    /// Its producers' state is then ahead of its log, or its followers are.
    #[inline]
    pub fn is_rolling_back(&self) -> bool {
        matches!(self.phase, Phase::OutOfRoom(_)) || self.is_epoch_spent()
    }

    /// Whether it is offline for good. A damaged log is offline too, but only until it is healed.
    pub fn is_stopped(&self) -> bool {
        matches!(self.phase, Phase::Offline)
    }

    /// Whether [`Input::Appended`] would do anything.
    #[inline]
    pub fn needs_flush_timer(&self) -> bool {
        self.flush.needs_timer()
    }
}
