//! What a replica does when its log refuses appends.

use kafka_protocol::ResponseError;

use super::phase::Phase;
use super::{Effect, Effects, Failure, LogStatus, Notice, Replica};

impl Replica {
    /// A log tells of its fault at each change, so this is called many times for one.
    pub(super) fn on_log_fault(&mut self, log: &LogStatus, effects: &mut Effects) {
        if let Some(failure) = log.failure {
            effects.push(Effect::FailAppends(ResponseError::KafkaStorageError));
            if log.is_offline() {
                effects.push(Effect::WakeRelocation);
            }
            self.on_failure(failure, log, effects);
        }
        self.heal(log, effects);
    }

    fn on_failure(&mut self, failure: Failure, log: &LogStatus, effects: &mut Effects) {
        match failure {
            _ if self.is_stopped() => {}
            Failure::Shortage { is_full_disk } => self.on_shortage(is_full_disk, log, effects),
            Failure::Damage => self.resign(effects),
            Failure::Disk => {
                self.stop(effects);
                effects.push(Effect::ReportFailedDisk);
            }
            Failure::Log => {
                self.stop(effects);
                effects.push(Effect::ReportFailedLog);
            }
            Failure::Closed => self.stop(effects),
        }
    }

    /// A job that is under way looks at the log again when it ends.
    fn on_shortage(&mut self, is_full_disk: bool, log: &LogStatus, effects: &mut Effects) {
        if !self.phase.is_steady() {
            return;
        }
        self.spend_epoch_if_sent(log);
        self.phase.begin(Phase::OutOfRoom);
        effects.push(Effect::Log(Notice::OutOfRoom));
        if is_full_disk {
            effects.push(Effect::MakeRoom);
        }
        effects.extend([Effect::StopFollowing, Effect::UnloadCoordinator, Effect::Repair]);
    }

    pub(super) fn on_repair_ended(&mut self, log: &LogStatus, effects: &mut Effects) {
        let Phase::OutOfRoom(_) = self.phase else { return };
        // A log that is about to be replaced needs no repair, and may be what fills the disk.
        if matches!(log.failure, Some(Failure::Shortage { .. })) && !self.is_remedy_due(log) {
            return effects.push(Effect::Repair);
        }
        if let Some(leadership) = self.phase.leadership_mut() {
            leadership.leader.on_rollback(log.ends.assigned);
        }
        self.phase.end_job();
        self.heal(log, effects);
        self.resume(effects);
    }
}
