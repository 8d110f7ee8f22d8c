//! A replica that leads. [`Leader`] has the rules of one epoch; this turns them into effects.

use kring_wire::ids::LeaderEpoch;

use super::phase::Phase;
use super::{Effect, Effects, LogStatus, Metadata, Notice, Replica};
use crate::replication::{FollowerProgress, IsrAnswer, IsrProposal, Leader};

#[derive(Debug)]
pub struct Leadership {
    pub leader: Leader,
    /// When the timer of the next review ends.
    pub review_ms: Option<u64>,
    handover: Option<Handover>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Handover {
    /// It takes no more batches, and waits for those that it has to be committed.
    Draining,
    /// Its followers are dismissed, which lets them go on to the next leader.
    Drained,
}

/// Whether a leader sends batches that it has not written yet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Overlap {
    Allowed,
    /// Followers may hold batches that it has rolled back. Only the batches of a later epoch can be
    /// told from those, so it appends nothing more in this one.
    Spent(LeaderEpoch),
    /// Until a write succeeds. Otherwise a disk that stays full would cost an epoch for each attempt.
    Suspended,
}

impl Replica {
    /// A leader that stays leader has cut nothing, so the appends that wait may still be committed.
    pub(super) fn lead(&mut self, metadata: &Metadata<'_>, log: &LogStatus, effects: &mut Effects) {
        let &Metadata { now_ms, image, rules, .. } = metadata;
        let leader = Leader::new(now_ms, self.broker, self.partition, image, rules, log.ends);
        let epoch = leader.epoch();
        let mut leadership = Leadership { leader, review_ms: None, handover: None };
        if matches!(self.overlap, Overlap::Spent(spent) if spent != epoch) {
            self.overlap = Overlap::Suspended;
        }
        self.leave_role(effects);
        effects.push(Effect::Log(Notice::Leading(epoch)));
        leadership.review(now_ms, log, effects);
        self.phase.begin(|_| Phase::Leading(leadership));
        effects.push(Effect::ReviewFollowers);
        self.load_coordinator(effects);
    }

    /// For an image in which the leader epoch is the same.
    pub(super) fn lead_on(
        &mut self,
        metadata: &Metadata<'_>,
        log: &LogStatus,
        effects: &mut Effects,
    ) {
        let Some(leadership) = self.phase.leadership_mut() else { return };
        leadership.leader.on_image(metadata.now_ms, metadata.image, metadata.rules);
        leadership.review(metadata.now_ms, log, effects);
        effects.push(Effect::ReviewFollowers);
        self.load_coordinator(effects);
    }

    fn load_coordinator(&self, effects: &mut Effects) {
        let leader = self.leader().filter(|_| !self.is_rolling_back());
        effects.extend(leader.map(|leader| Effect::LoadCoordinator(leader.epoch())));
    }

    pub(super) fn on_written(&mut self, now_ms: u64, log: &LogStatus, effects: &mut Effects) {
        let Some(leadership) = self.phase.leadership_mut() else { return };
        leadership.leader.on_log_end(now_ms, log.ends.readable);
        leadership.commit(log, effects);
        leadership.schedule_review(now_ms, effects);
        if self.overlap == Overlap::Suspended {
            self.overlap = Overlap::Allowed;
        }
    }

    pub(super) fn on_progress(
        &mut self,
        now_ms: u64,
        progress: FollowerProgress,
        log: &LogStatus,
        effects: &mut Effects,
    ) {
        let Some(leadership) = self.phase.leadership_mut() else { return };
        let proposal = leadership.leader.on_progress(now_ms, progress);
        if leadership.commit(log, effects) {
            leadership.schedule_review(now_ms, effects);
        }
        effects.extend(proposal.map(Effect::ProposeIsr));
    }

    pub(super) fn hand_over(&mut self, log: &LogStatus, effects: &mut Effects) {
        let Some(leadership) = self.phase.leadership_mut() else { return };
        leadership.handover.get_or_insert(Handover::Draining);
        leadership.commit(log, effects);
    }

    #[inline]
    pub fn is_handing_over(&self) -> bool {
        self.phase.leadership().is_some_and(|it| it.handover.is_some())
    }

    /// The epoch in which followers may subscribe.
    pub fn replicating_epoch(&self) -> Option<LeaderEpoch> {
        let leadership =
            self.phase.leadership().filter(|it| it.handover != Some(Handover::Drained));
        leadership.map(|it| it.leader.epoch())
    }

    #[inline]
    pub fn may_send_unwritten(&self) -> bool {
        self.overlap == Overlap::Allowed
    }

    #[inline]
    pub(super) fn is_epoch_spent(&self) -> bool {
        matches!(self.overlap, Overlap::Spent(spent) if self.leader().map(Leader::epoch) == Some(spent))
    }

    /// What is not readable yet is about to be rolled back.
    pub(super) fn spend_epoch_if_sent(&mut self, log: &LogStatus) {
        if let Some(leader) = self.leader().filter(|leader| leader.has_followers())
            && self.overlap == Overlap::Allowed
            && log.ends.readable < log.ends.assigned
        {
            self.overlap = Overlap::Spent(leader.epoch());
        }
    }

    pub(super) fn on_isr_answer(
        &mut self,
        now_ms: u64,
        proposal: &IsrProposal,
        answer: IsrAnswer,
        log: &LogStatus,
        effects: &mut Effects,
    ) {
        let Some(leadership) = self.phase.leadership_mut() else { return };
        leadership.leader.on_answer(now_ms, proposal, answer);
        leadership.review(now_ms, log, effects);
    }

    pub(super) fn on_review_due(
        &mut self,
        now_ms: u64,
        due_ms: u64,
        log: &LogStatus,
        effects: &mut Effects,
    ) {
        let Some(leadership) = self.phase.leadership_mut() else { return };
        if leadership.review_ms.take_if(|&mut at_ms| at_ms == due_ms).is_some() {
            leadership.review(now_ms, log, effects);
        }
    }
}

impl Leadership {
    fn review(&mut self, now_ms: u64, log: &LogStatus, effects: &mut Effects) {
        let proposal = self.leader.review(now_ms);
        self.commit(log, effects);
        effects.extend(proposal.map(Effect::ProposeIsr));
        self.schedule_review(now_ms, effects);
    }

    /// Returns whether the high watermark moves.
    fn commit(&mut self, log: &LogStatus, effects: &mut Effects) -> bool {
        let high_watermark = self.leader.high_watermark();
        let moves = high_watermark > log.ends.high_watermark;
        if moves {
            effects.push(Effect::RaiseHighWatermark(high_watermark));
        }
        if self.handover == Some(Handover::Draining) && high_watermark >= log.ends.assigned {
            self.handover = Some(Handover::Drained);
            effects.push(Effect::ReviewFollowers);
        }
        moves
    }

    /// A review that is scheduled for an earlier time stands, and schedules the next itself.
    fn schedule_review(&mut self, now_ms: u64, effects: &mut Effects) {
        if let Some(due_ms) = self.leader.next_review_ms(now_ms)
            && self.review_ms.is_none_or(|at_ms| due_ms < at_ms)
        {
            self.review_ms = Some(due_ms);
            effects.push(Effect::ScheduleReview { due_ms });
        }
    }
}
