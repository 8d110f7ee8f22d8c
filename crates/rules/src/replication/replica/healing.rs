//! What a replica does about damage in its log.
//!
//! It asks the controller to list it as offline, which keeps it out of the ISR. Once that is in the
//! image and another replica leads, it empties its log, and asks to be let back in. One that can
//! still be read is listed only while another complete replica can lead, so an only copy serves on.
//! That one drops what is damaged once the operator has accepted the loss.
//!
//! A follower whose leader lacks committed records keeps them, and tells the controller too. So does
//! a leader that needs a new epoch after a rollback.

use kafka_protocol::ResponseError;
use kring_wire::ids::{LeaderEpoch, Offset};

use super::following::Standing;
use super::phase::Phase;
use super::role::Assignment;
use super::{Effect, Effects, LogStatus, Notice, Remedy, Replica};
use crate::link::{Condition, ConditionReport};

/// A reader that gets the same records again after this long may have found them damaged.
const STUCK_AFTER_MS: u64 = 500;
const REST_AFTER_CHECK_MS: u64 = 10_000;

#[derive(Debug, Default)]
pub struct Damage {
    /// The leader epoch in which it became known. Only a later acceptance of loss covers it.
    known_since: Option<LeaderEpoch>,
    /// Where a recent read of cold records began, and from when a repeat has them checked.
    cold_read: Option<(Offset, u64)>,
}

/// The controller is told one thing at a time, and again until the image shows that it has heard.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reporting {
    Idle,
    Sending(ConditionReport),
    /// The last report or remedy has changed nothing.
    BackingOff,
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Report(ConditionReport),
    Heal(Remedy),
}

impl Damage {
    /// Records go from the page cache to the socket unchecked, so only their reader sees a flipped
    /// bit. All that it can do then is to ask for them again.
    pub fn on_cold_read(&mut self, now_ms: u64, from: Offset, size: usize, effects: &mut Effects) {
        match self.cold_read {
            Some((offset, due_ms)) if offset == from && now_ms >= due_ms => {
                self.cold_read = Some((from, now_ms + REST_AFTER_CHECK_MS));
                effects.push(Effect::Verify { from, size });
            }
            // Other readers must not hide one that is stuck.
            Some((_, due_ms)) if now_ms < due_ms + STUCK_AFTER_MS => {}
            _ => self.cold_read = Some((from, now_ms + STUCK_AFTER_MS)),
        }
    }
}

impl Replica {
    /// Follows every change of the log's damage or of the image.
    pub(super) fn heal(&mut self, log: &LogStatus, effects: &mut Effects) {
        self.note_damage(log, effects);
        if self.reporting != Reporting::Idle || matches!(self.phase, Phase::Healing(_)) {
            return;
        }
        match self.next_action(log) {
            Some(Action::Report(report)) => {
                self.reporting = Reporting::Sending(report);
                effects.push(Effect::Report(report));
            }
            // Otherwise the end of the job that has the log leads here again.
            Some(Action::Heal(remedy)) if self.phase.is_steady() => {
                effects.push(Effect::FailAppends(ResponseError::KafkaStorageError));
                self.leave_role(effects);
                self.phase.begin(|_| Phase::Healing(remedy));
                effects.push(Effect::Heal(remedy));
            }
            _ => {}
        }
    }

    fn note_damage(&mut self, log: &LogStatus, effects: &mut Effects) {
        if !log.is_damaged {
            self.damage.known_since = None;
        } else if let (None, Some(assignment)) = (self.damage.known_since, &self.assignment) {
            self.damage.known_since = Some(assignment.leader_epoch);
            effects.push(Effect::Log(Notice::Damaged));
        }
    }

    pub(super) fn is_remedy_due(&self, log: &LogStatus) -> bool {
        self.reporting == Reporting::Idle && matches!(self.next_action(log), Some(Action::Heal(_)))
    }

    fn next_action(&self, log: &LogStatus) -> Option<Action> {
        let assignment = self.assignment.as_ref().filter(|_| !self.is_stopped())?;
        let epoch = assignment.registration?;
        let condition = match log.is_damaged {
            true if self.is_loss_accepted(assignment) => {
                return Some(Action::Heal(Remedy::Salvage));
            }
            true if assignment.is_listed_offline => {
                return assignment.leader.map(|_| Action::Heal(Remedy::StartAfresh));
            }
            true => condition_of_damaged(assignment, log).or(self.condition_of_epoch())?,
            false => self.condition_of_sound(assignment).filter(|_| !log.is_offline())?,
        };
        let (broker, partition, partition_epoch) =
            (self.broker, self.partition, assignment.partition_epoch);
        let report = ConditionReport { broker, epoch, partition, partition_epoch, condition };
        Some(Action::Report(report))
    }

    fn is_loss_accepted(&self, assignment: &Assignment) -> bool {
        assignment.leader == Some(self.broker)
            && self.damage.known_since.is_some_and(|epoch| epoch < assignment.unclean_epoch)
    }

    fn condition_of_sound(&self, assignment: &Assignment) -> Option<Condition> {
        let is_complete = assignment.is_in_isr || assignment.is_eligible;
        match self.standing {
            _ if assignment.is_listed_offline => Some(Condition::Emptied),
            Standing::Ahead { conflicts } if is_complete || !assignment.awaits_acceptance => {
                Some(Condition::AheadOfLeader { conflicts })
            }
            _ => self.condition_of_epoch(),
        }
    }

    fn condition_of_epoch(&self) -> Option<Condition> {
        (self.is_epoch_spent() && self.phase.is_steady()).then_some(Condition::RolledBack)
    }

    pub(super) fn on_reported(&mut self, log: &LogStatus, effects: &mut Effects) {
        let Reporting::Sending(report) = self.reporting else { return };
        self.reporting = Reporting::Idle;
        self.heal_after(Action::Report(report), log, effects);
    }

    pub(super) fn on_remedy_ended(
        &mut self,
        has_succeeded: bool,
        log: &LogStatus,
        effects: &mut Effects,
    ) {
        let Phase::Healing(remedy) = self.phase else { return };
        self.phase.end_job();
        if has_succeeded {
            self.damage.known_since = None;
            self.start.on_rewritten(log.start);
        }
        self.heal_after(Action::Heal(remedy), log, effects);
        effects.push(Effect::Reconcile);
    }

    fn heal_after(&mut self, last: Action, log: &LogStatus, effects: &mut Effects) {
        if self.next_action(log) == Some(last) {
            self.reporting = Reporting::BackingOff;
            effects.push(Effect::BackOff);
        }
        self.heal(log, effects);
    }

    pub(super) fn on_backoff_ended(&mut self, log: &LogStatus, effects: &mut Effects) {
        let Reporting::BackingOff = self.reporting else { return };
        self.reporting = Reporting::Idle;
        self.heal(log, effects);
    }
}

/// An only copy says so until the controller has marked the partition.
fn condition_of_damaged(assignment: &Assignment, log: &LogStatus) -> Option<Condition> {
    let is_news =
        assignment.has_substitute || (assignment.is_in_isr && !assignment.awaits_acceptance);
    match log.is_offline() {
        true => Some(Condition::Unreadable),
        false => is_news.then_some(Condition::Damaged),
    }
}
