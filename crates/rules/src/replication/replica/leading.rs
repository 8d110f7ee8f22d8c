//! A replica that leads. [`Leader`] has the rules of one epoch; this turns them into effects.

use super::phase::Phase;
use super::{Effect, Effects, LogStatus, Metadata, Notice, Replica};
use crate::replication::{FollowerFetch, IsrAnswer, IsrProposal, Leader};

#[derive(Debug)]
pub struct Leadership {
    pub leader: Leader,
    /// When the timer of the next review ends.
    pub review_ms: Option<u64>,
}

impl Replica {
    /// A leader that stays leader has cut nothing, so the appends that wait may still be committed.
    pub(super) fn lead(&mut self, metadata: &Metadata<'_>, log: &LogStatus, effects: &mut Effects) {
        let &Metadata { now_ms, image, rules, .. } = metadata;
        let leader = Leader::new(now_ms, self.broker, self.partition, image, rules, log.ends);
        let (epoch, mut leadership) = (leader.epoch(), Leadership { leader, review_ms: None });
        self.leave_role(effects);
        effects.push(Effect::Log(Notice::Leading(epoch)));
        leadership.review(now_ms, log, effects);
        effects.push(Effect::LoadCoordinator(epoch));
        self.phase.begin(|_| Phase::Leading(leadership));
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
        // Whether a follower is throttled, or may join, depends on the image too.
        effects.push(Effect::WakeFollowers);
        leadership.review(metadata.now_ms, log, effects);
        if let Phase::Leading(leadership) = &self.phase {
            effects.push(Effect::LoadCoordinator(leadership.leader.epoch()));
        }
    }

    pub(super) fn on_written(&mut self, now_ms: u64, log: &LogStatus, effects: &mut Effects) {
        let Some(leadership) = self.phase.leadership_mut() else { return };
        leadership.leader.on_log_end(now_ms, log.ends.readable);
        leadership.commit(log, effects);
        leadership.schedule_review(now_ms, effects);
    }

    pub(super) fn on_follower_fetch(
        &mut self,
        now_ms: u64,
        fetch: FollowerFetch,
        log: &LogStatus,
        effects: &mut Effects,
    ) {
        let Some(leadership) = self.phase.leadership_mut() else { return };
        // This is late, from a session that the follower has left for another lane or shard.
        // The newer one must say again where it is, or the watermark would wait for it.
        let is_ahead = |(broker, end)| broker == fetch.broker && end > fetch.offset;
        if leadership.leader.followers_holding(fetch.offset).any(is_ahead) {
            effects.push(Effect::WakeFollowers);
        }
        let proposal = leadership.leader.on_follower_fetch(now_ms, fetch);
        if leadership.commit(log, effects) {
            leadership.schedule_review(now_ms, effects);
        }
        if let Some(proposal) = proposal {
            effects.push(Effect::ProposeIsr(proposal));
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
    fn commit(&self, log: &LogStatus, effects: &mut Effects) -> bool {
        let high_watermark = self.leader.high_watermark();
        let moves = high_watermark > log.ends.high_watermark;
        if moves {
            effects.push(Effect::RaiseHighWatermark(high_watermark));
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
