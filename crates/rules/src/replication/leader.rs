//! A partition's leader for one epoch: the high watermark, and who should be in the ISR.

use kring_wire::ids::{BrokerEpoch, BrokerId, LeaderEpoch, Offset, PartitionEpoch, PartitionId};

use super::{IsrAnswer, IsrProposal};
use crate::metadata::{Image, PartitionState};

/// How long a refused proposal is not made again.
const REFUSAL_BACKOFF_MS: u64 = 100;
/// A follower outside the ISR that is further behind than this is not waited for.
const JOINING_LAG_MS: u64 = 100;

#[derive(Clone, Copy, Debug)]
pub struct LeaderRules {
    pub min_insync_replicas: usize,
    pub max_lag_ms: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct LogEnds {
    pub high_watermark: Offset,
    /// The end of what is written, or synced where `flush.messages` asks for that.
    pub readable: Offset,
    /// The offset that the next record gets.
    pub assigned: Offset,
}

/// What a follower has stored, in the current leader epoch and in a log that does not diverge.
#[derive(Clone, Copy, Debug)]
pub struct FollowerProgress {
    pub broker: BrokerId,
    pub broker_epoch: BrokerEpoch,
    /// It can be beyond the leader's readable end.
    pub offset: Offset,
    pub log_start: Offset,
    /// It copies in the lane of those that are in sync, so waiting for it holds up no producer.
    pub is_tailing: bool,
}

#[derive(Clone, Debug)]
pub struct Leader {
    partition: PartitionId,
    id: BrokerId,
    own_epoch: BrokerEpoch,
    leader_epoch: LeaderEpoch,
    partition_epoch: PartitionEpoch,
    elected_ms: u64,
    epoch_start: Offset,
    log_end: Offset,
    high_watermark: Offset,
    min_isr: usize,
    max_lag_ms: u64,
    followers: Vec<Follower>,
    proposal_is_pending: bool,
    propose_after_ms: u64,
    /// The follower that holds the watermark back, unless the leader's own write does.
    slowest: Option<BrokerId>,
    /// The same just before the watermark last rose.
    last_awaited: Option<BrokerId>,
}

/// How far a follower is behind its leader.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FollowerLag {
    pub records: u64,
    /// Since it last had everything, as far as this leader knows.
    pub millis: u64,
}

/// Over several partitions: all the records, and the longest time.
impl std::ops::AddAssign for FollowerLag {
    fn add_assign(&mut self, other: Self) {
        *self =
            Self { records: self.records + other.records, millis: self.millis.max(other.millis) };
    }
}

#[derive(Clone, Debug)]
struct Follower {
    id: BrokerId,
    in_isr: bool,
    /// The pending proposal adds it, and may already be stored.
    joining: bool,
    /// Its broker epoch in the image, if it may join the ISR.
    registered: Option<BrokerEpoch>,
    progress: Option<FollowerProgress>,
    /// When it last had everything that the leader had.
    caught_up_ms: Option<u64>,
    /// The leader's end at some time, and that time. Under load a follower is never at the end.
    goal: Option<(Offset, u64)>,
}

impl Follower {
    fn end(&self) -> Option<Offset> {
        self.progress.map(|progress| progress.offset)
    }

    fn has(&self, end: Offset) -> bool {
        self.end() >= Some(end)
    }

    /// What it stored in an earlier life says nothing of its disk now (KIP-903).
    fn may_join(&self) -> bool {
        self.progress.is_some_and(|it| it.is_tailing && Some(it.broker_epoch) == self.registered)
    }

    fn advance(&mut self, now_ms: u64, progress: FollowerProgress, leader_end: Offset) {
        self.progress = Some(progress);
        if self.has(leader_end) {
            (self.caught_up_ms, self.goal) = (Some(now_ms), None);
            return;
        }
        let reached = self.goal.take_if(|(end, _)| progress.offset >= *end);
        self.caught_up_ms = self.caught_up_ms.max(reached.map(|(_, at_ms)| at_ms));
        self.goal.take_if(|(_, at_ms)| !self.in_isr && now_ms > *at_ms + JOINING_LAG_MS);
        self.goal.get_or_insert((leader_end, now_ms));
    }
}

impl Leader {
    /// `image` names `id` as the leader of `partition`.
    pub fn new(
        now_ms: u64,
        id: BrokerId,
        partition: PartitionId,
        image: &Image,
        rules: LeaderRules,
        ends: LogEnds,
    ) -> Self {
        let mut leader = Self {
            partition,
            id,
            own_epoch: image.brokers.get(&id).map_or(BrokerEpoch::NONE, |broker| broker.epoch),
            leader_epoch: state_of(image, partition).leader_epoch,
            partition_epoch: PartitionEpoch::NONE,
            elected_ms: now_ms,
            epoch_start: ends.assigned,
            log_end: ends.readable,
            high_watermark: ends.high_watermark,
            min_isr: 1,
            max_lag_ms: rules.max_lag_ms,
            followers: Vec::new(),
            proposal_is_pending: false,
            propose_after_ms: 0,
            slowest: None,
            last_awaited: None,
        };
        leader.on_image(now_ms, image, rules);
        leader
    }

    /// Takes a newer image in which the leader epoch is the same.
    pub fn on_image(&mut self, now_ms: u64, image: &Image, rules: LeaderRules) {
        let state = state_of(image, self.partition);
        if state.partition_epoch > self.partition_epoch {
            self.adopt(now_ms, state);
        }
        for follower in &mut self.followers {
            let available = image.is_active(follower.id) && !state.offline.contains(&follower.id);
            follower.registered = available.then(|| image.brokers[&follower.id].epoch);
        }
        self.min_isr = rules.min_insync_replicas.min(state.replicas.len());
        self.max_lag_ms = rules.max_lag_ms;
        self.raise_high_watermark(now_ms);
    }

    /// A newer partition epoch settles the pending proposal, which can no longer be stored.
    fn adopt(&mut self, now_ms: u64, state: &PartitionState) {
        self.partition_epoch = state.partition_epoch;
        self.proposal_is_pending = false;
        let known = std::mem::take(&mut self.followers);
        for &id in state.replicas.iter().filter(|&&id| id != self.id) {
            let in_isr = state.isr.contains(&id);
            // One that was taken out of the ISR has to report again before it is believed.
            let known = known.iter().find(|it| it.id == id && (in_isr || !it.in_isr));
            let caught_up_ms = known.and_then(|known| known.caught_up_ms);
            self.followers.push(Follower {
                id,
                in_isr,
                joining: false,
                registered: None,
                progress: known.and_then(|known| known.progress),
                goal: known.and_then(|known| known.goal),
                caught_up_ms: caught_up_ms.or(in_isr.then_some(now_ms)),
            });
        }
    }

    pub fn on_log_end(&mut self, now_ms: u64, end: Offset) {
        // An idle follower reports nothing, so its lag starts with the first new record.
        for follower in self.followers.iter_mut().filter(|it| it.has(self.log_end)) {
            follower.caught_up_ms = Some(now_ms);
        }
        self.log_end = end;
        self.raise_high_watermark(now_ms);
    }

    /// The log has dropped the batches of a failed write, and now ends at `assigned`. That can be
    /// beyond its readable end: what a restart has found is committed, maybe, but not yet synced.
    pub fn on_rollback(&mut self, assigned: Offset) {
        self.epoch_start = self.epoch_start.min(assigned);
    }

    /// Records what a follower has stored, which may move the high watermark or grow the ISR.
    pub fn on_progress(&mut self, now_ms: u64, progress: FollowerProgress) -> Option<IsrProposal> {
        let follower = self.followers.iter_mut().find(|follower| follower.id == progress.broker)?;
        // A process that has been replaced says nothing of the replica that is in the ISR now.
        let newest = follower.registered.max(follower.progress.map(|last| last.broker_epoch));
        if newest > Some(progress.broker_epoch) {
            return None;
        }
        follower.advance(now_ms, progress, self.log_end);
        self.review(now_ms)
    }

    /// Moves the watermark and proposes what is due. Call it after `on_image`, `on_answer`, and at
    /// `next_review_ms`.
    pub fn review(&mut self, now_ms: u64) -> Option<IsrProposal> {
        self.raise_high_watermark(now_ms);
        if self.proposal_is_pending || now_ms < self.propose_after_ms {
            return None;
        }
        let belongs = |follower: &Follower| match follower.in_isr {
            true => self.keeps_up(follower, now_ms),
            false => self.keeps_up(follower, now_ms) && self.is_ready_to_join(follower),
        };
        if self.followers.iter().all(|follower| belongs(follower) == follower.in_isr) {
            return None;
        }
        let member = |it: &Follower| (it.id, it.registered.unwrap_or(BrokerEpoch::NONE));
        let mut isr = vec![(self.id, self.own_epoch)];
        isr.extend(self.followers.iter().filter(|follower| belongs(follower)).map(member));
        for follower in &mut self.followers {
            follower.joining = !follower.in_isr && isr.iter().any(|&(id, _)| id == follower.id);
        }
        self.proposal_is_pending = true;
        let Self { partition, id: leader, leader_epoch, partition_epoch, .. } = *self;
        Some(IsrProposal { partition, leader, leader_epoch, partition_epoch, isr })
    }

    pub fn on_answer(&mut self, now_ms: u64, proposal: &IsrProposal, answer: IsrAnswer) {
        let epochs = (proposal.leader_epoch, proposal.partition_epoch);
        if answer == IsrAnswer::Refused && epochs == (self.leader_epoch, self.partition_epoch) {
            self.proposal_is_pending = false;
            self.propose_after_ms = now_ms + REFUSAL_BACKOFF_MS;
            self.followers.iter_mut().for_each(|follower| follower.joining = false);
        }
    }

    /// When `review` may next have something to do although nothing else has happened.
    pub fn next_review_ms(&self, now_ms: u64) -> Option<u64> {
        let behind = self.followers.iter().filter(|it| !it.has(self.log_end));
        let falls_out = behind.filter_map(|it| Some(it.caught_up_ms? + self.max_lag_ms + 1));
        falls_out.chain([self.propose_after_ms]).filter(|&at_ms| at_ms > now_ms).min()
    }

    fn keeps_up(&self, follower: &Follower, now_ms: u64) -> bool {
        follower.has(self.log_end)
            || follower.caught_up_ms.is_some_and(|at_ms| now_ms <= at_ms + self.max_lag_ms)
    }

    /// An earlier leader may have committed anything below this epoch's start.
    fn is_ready_to_join(&self, follower: &Follower) -> bool {
        follower.may_join() && follower.has(self.high_watermark.max(self.epoch_start))
    }

    /// Both the stored and the proposed members must hold every committed record (KIP-497). One
    /// that is about to join is waited for too, or under load it would never reach the watermark.
    fn awaits(&self, follower: &Follower, now_ms: u64) -> bool {
        follower.in_isr
            || follower.joining
            || (follower.may_join() && self.keeps_up(follower, now_ms))
    }

    /// Whether the watermark waits for `broker`, so that a throttle on it would stall producers.
    pub fn waits_for(&self, broker: BrokerId, now_ms: u64) -> bool {
        self.followers.iter().any(|it| it.id == broker && self.awaits(it, now_ms))
    }

    fn raise_high_watermark(&mut self, now_ms: u64) {
        // The replicas that left below the minimum stay eligible to lead only while nothing new is
        // committed (KIP-966).
        if self.is_under_min_isr() {
            return;
        }
        let awaited = self.followers.iter().filter(|it| self.awaits(it, now_ms));
        // The followers may be ahead of the leader's own write.
        let own = (Some(self.log_end), None);
        let (end, slowest) = awaited.map(|it| (it.end(), Some(it.id))).fold(own, Ord::min);
        let former = std::mem::replace(&mut self.slowest, slowest);
        if let Some(end) = end.filter(|&end| end > self.high_watermark) {
            (self.high_watermark, self.last_awaited) = (end, former);
        }
    }

    pub fn slowest_follower(&self) -> Option<BrokerId> {
        self.slowest
    }

    /// The follower that the watermark had waited for when it last rose, if it was one.
    pub fn last_awaited_follower(&self) -> Option<BrokerId> {
        self.last_awaited
    }

    /// One that has not reported yet has what is committed if it is in the ISR, and else nothing.
    pub fn lags(
        &self,
        now_ms: u64,
        log_start: Offset,
    ) -> impl Iterator<Item = (BrokerId, FollowerLag)> {
        self.followers.iter().map(move |it| {
            let assumed = if it.in_isr { self.high_watermark } else { log_start };
            let records = (self.log_end - it.end().unwrap_or(assumed)).max(0) as u64;
            let since_ms = it.caught_up_ms.unwrap_or(self.elected_ms);
            let millis = if records == 0 { 0 } else { now_ms.saturating_sub(since_ms) };
            (it.id, FollowerLag { records, millis })
        })
    }

    pub fn high_watermark(&self) -> Offset {
        self.high_watermark
    }

    pub fn epoch(&self) -> LeaderEpoch {
        self.leader_epoch
    }

    /// Until then, an earlier leader may have shown clients a higher watermark than this one has.
    pub fn has_reached_epoch_start(&self) -> bool {
        self.high_watermark >= self.epoch_start
    }

    pub fn is_under_min_isr(&self) -> bool {
        1 + self.followers.iter().filter(|follower| follower.in_isr).count() < self.min_isr
    }

    pub fn is_under_replicated(&self) -> bool {
        self.followers.iter().any(|follower| !follower.in_isr)
    }

    /// The longest time since a follower in the ISR last had everything.
    pub fn in_sync_lag_ms(&self, now_ms: u64) -> u64 {
        let behind = self.followers.iter().filter(|it| it.in_isr && !it.has(self.log_end));
        behind.filter_map(|it| now_ms.checked_sub(it.caught_up_ms?)).max().unwrap_or(0)
    }

    pub fn has_followers(&self) -> bool {
        !self.followers.is_empty()
    }

    pub fn has_follower(&self, broker: BrokerId) -> bool {
        self.followers.iter().any(|follower| follower.id == broker)
    }

    /// Whether acknowledgements may be waiting for this follower, so that it must not be throttled.
    pub fn is_in_sync(&self, broker: BrokerId) -> bool {
        self.followers.iter().any(|it| it.id == broker && (it.in_isr || it.joining))
    }

    /// The followers in the ISR that hold `offset`, each with its log's end.
    pub fn followers_holding(&self, offset: Offset) -> impl Iterator<Item = (BrokerId, Offset)> {
        let members = self.followers.iter().filter(|it| it.in_isr).filter_map(|it| it.progress);
        members
            .filter(move |it| (it.log_start..=it.offset).contains(&offset))
            .map(|it| (it.broker, it.offset))
    }

    /// The lowest log start among the live replicas, given the leader's own.
    pub fn low_watermark(&self, log_start: Offset) -> Offset {
        let live = self.followers.iter().filter(|follower| follower.registered.is_some());
        let start = |it: &Follower| it.progress.map_or(Offset(0), |it| it.log_start);
        live.map(start).fold(log_start, Offset::min)
    }
}

fn state_of(image: &Image, partition: PartitionId) -> &PartitionState {
    image.partition(partition).expect("a leader's partition is in the image")
}
