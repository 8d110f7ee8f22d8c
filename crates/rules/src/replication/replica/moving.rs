//! Two kinds of move: of the log to another log directory, and of the replica to another shard.

use super::healing::Reporting;
use super::phase::Phase;
use super::{Effect, Effects, LogStatus, Replica};

/// A move between log directories. The log is copied while it is in use, so this is no phase.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Relocation {
    Idle,
    /// Where the log should be. Once that is where it is, the task only has to clean up.
    Running {
        wanted: usize,
    },
}

impl Replica {
    /// The log's place in `log.dirs`.
    pub fn directory(&self) -> usize {
        self.directory
    }

    /// The log directory that the log should be copied to now.
    pub fn destination(&self, log: &LogStatus) -> Option<usize> {
        let Relocation::Running { wanted } = self.relocation else { return None };
        (wanted != self.directory && !log.is_offline()).then_some(wanted)
    }

    pub(super) fn relocate(&mut self, to: usize, effects: &mut Effects) {
        effects.push(match self.relocation {
            Relocation::Idle => Effect::StartRelocation,
            Relocation::Running { .. } => Effect::WakeRelocation,
        });
        self.relocation = Relocation::Running { wanted: to };
    }

    /// A move to another place, which was asked for meanwhile, still stands.
    pub(super) fn on_relocation_failed(&mut self, to: usize) {
        if self.relocation == (Relocation::Running { wanted: to }) {
            self.relocation = Relocation::Running { wanted: self.directory };
        }
    }

    /// Whether nothing that lasts binds it to its shard.
    pub fn can_move(&self, log: &LogStatus) -> bool {
        log.failure.is_none() && !log.is_damaged && self.relocation == Relocation::Idle
    }

    /// Whether it can leave at this moment.
    pub fn can_depart(&self, log: &LogStatus) -> bool {
        self.can_move(log) && self.phase.is_steady() && !self.has_task()
    }

    pub(super) fn has_task(&self) -> bool {
        self.relocation != Relocation::Idle
            || self.reporting != Reporting::Idle
            || self.start.is_rising()
    }

    pub(super) fn depart(&mut self, log: &LogStatus) {
        assert!(self.can_depart(log), "the replica is bound to its shard");
        self.phase.begin(Phase::Moving);
    }

    /// Its timers and its subscription have stayed behind.
    pub(super) fn arrive(&mut self, effects: &mut Effects) {
        assert!(matches!(self.phase, Phase::Moving(_)), "only what has departed arrives");
        self.phase.end_job();
        if let Some(leadership) = self.phase.leadership_mut() {
            leadership.review_ms = None;
        }
        self.flush.on_due(effects);
        self.resume(effects);
    }
}
