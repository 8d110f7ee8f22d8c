//! A partition with no replica that is known to be complete. Every replica is asked, and the
//! longest log leads. If even that is known to lack records, the operator must accept the loss.

use std::collections::BTreeMap;

use kring_wire::ids::{BrokerEpoch, BrokerId, LeaderEpoch, LogEnd, Offset, PartitionId};
use tracing::warn;

use super::damage::FOUND_WHILE_RUNNING;
use super::draft::Draft;
use super::partition::Edit;
use crate::link::{AwaitedPosition, Reply};
use crate::metadata::{Image, LossKind, PartitionState};

/// How far the replicas of leaderless partitions reach. Brokers tell each new controller again.
#[derive(Default)]
pub(super) struct Reports(BTreeMap<(PartitionId, BrokerId), (BrokerEpoch, AwaitedPosition)>);

impl Reports {
    pub fn forget_settled(&mut self, image: &Image) {
        self.0.retain(|(id, _), _| image.partition(*id).is_some_and(has_no_complete_replica));
    }
}

/// Nobody is known to hold every committed record.
pub(super) fn has_no_complete_replica(state: &PartitionState) -> bool {
    state.isr.is_empty() && state.eligible.is_empty()
}

/// The brokers that such a partition waits for. One that was unregistered is not expected back,
/// unless it was among the last in sync.
pub(super) fn absent_replicas(image: &Image, state: &PartitionState) -> Vec<BrokerId> {
    let is_expected =
        |id: &BrokerId| image.brokers.contains_key(id) || state.last_known.contains(id);
    state.replicas.iter().copied().filter(|id| is_expected(id) && !image.is_active(*id)).collect()
}

#[derive(Clone, Copy)]
struct Candidate {
    broker: BrokerId,
    end: LogEnd,
    committed: Offset,
    is_last_known: bool,
    has_lost_records: bool,
    /// It has run on without them, and may have other records at their offsets.
    may_have_overwritten: bool,
}

impl Draft<'_> {
    pub fn take_positions(
        &mut self,
        broker: BrokerId,
        epoch: BrokerEpoch,
        positions: &[AwaitedPosition],
    ) -> Reply {
        if !self.is_registered(broker, epoch) {
            return self.done();
        }
        for awaited in positions {
            let id = awaited.position.partition;
            if self.image.partition(id).is_some_and(|state| {
                has_no_complete_replica(state)
                    && state.leader_epoch == awaited.leader_epoch
                    && state.replicas.contains(&broker)
            }) {
                self.reports.0.insert((id, broker), (epoch, *awaited));
                self.edit(id, |_| {});
            }
        }
        self.done()
    }

    /// For the partitions of a topic that wait for it, or for all that do.
    pub fn accept_losses(&mut self, topic: Option<&str>) -> Reply {
        let (mut partitions, mut is_early) = (Vec::new(), false);
        for id in self.partitions_where(|state| state.awaits_acceptance) {
            let name = self.image.topics[&id.topic].name.clone();
            if topic.is_none_or(|topic| *topic == *name) {
                match self.edit(id, |edit| edit.accept_loss()) {
                    Some(true) => partitions.push((name, id.index)),
                    _ => is_early = true,
                }
            }
        }
        // A new controller has yet to hear from the replicas.
        if is_early && partitions.is_empty() {
            return Reply::Unavailable;
        }
        Reply::LossesAccepted { version: self.image.version, partitions }
    }
}

impl Edit<'_> {
    pub fn all_replicas_are_back(&self) -> bool {
        let is_registering =
            self.draft.registering.is_some_and(|it| self.state.replicas.contains(&it));
        !is_registering && absent_replicas(&self.draft.image, &self.state).is_empty()
    }

    pub fn elect_longest_log(&mut self) {
        let Some(candidates) = self.candidates() else { return };
        match longest(&candidates) {
            Some(best) if !self.is_known_to_lack_records(best, &candidates) => {
                // What an only replica may have lost is reported once, when its broker registers.
                if self.state.replicas.len() > 1 {
                    warn!(
                        topic = %self.topic.name, partition = self.id.index, leader = %best.broker,
                        last_known = ?self.state.last_known,
                        "no replica is known to be complete, so the longest log leads: \
                         acknowledged records may be lost"
                    );
                }
                self.lead_alone(best.broker);
            }
            Some(best) if self.allows_unclean_election() => self.lead_uncleanly(best.broker),
            _ => self.state.awaits_acceptance = self.best_remains(&candidates).is_some(),
        }
    }

    /// Of the replicas that are there, once they have reported.
    pub fn longest_present(&self) -> Option<BrokerId> {
        longest(&self.candidates()?).map(|best| best.broker)
    }

    /// Says whether it could.
    fn accept_loss(&mut self) -> bool {
        if self.state.leader.is_some() {
            self.allow_loss();
            return true;
        }
        let Some(leader) = self.candidates().and_then(|all| self.best_remains(&all)) else {
            return false;
        };
        self.state.offline.retain(|&replica| replica != leader);
        self.lead_uncleanly(leader);
        true
    }

    /// Those that can read their logs, once all of them have reported.
    fn candidates(&self) -> Option<Vec<Candidate>> {
        let state = &self.state;
        let candidate = |&broker: &BrokerId| {
            let (end, committed) = match state.replicas.len() {
                1 => (LogEnd::EMPTY, Offset(0)),
                _ => self.reported_by(broker)?,
            };
            // What it took for committed may have been given up since.
            let committed = if end.epoch < state.unclean_epoch { Offset(0) } else { committed };
            let is_last_known = state.last_known.contains(&broker);
            let loss = state.loss_of(broker);
            Some(Candidate {
                broker,
                end,
                committed,
                is_last_known,
                has_lost_records: loss.is_some(),
                may_have_overwritten: loss.is_some_and(|it| it.last_run == FOUND_WHILE_RUNNING),
            })
        };
        state.replicas.iter().filter(|&&id| self.can_take_role(id)).map(candidate).collect()
    }

    fn reported_by(&self, broker: BrokerId) -> Option<(LogEnd, Offset)> {
        let (epoch, report) = self.draft.reports.0.get(&(self.id, broker))?;
        let current = self.draft.is_registered(broker, *epoch)
            && report.leader_epoch == self.state.leader_epoch;
        current.then_some((report.position.end, report.position.committed))
    }

    fn is_known_to_lack_records(&self, best: Candidate, candidates: &[Candidate]) -> bool {
        let written = |member: &BrokerId| self.state.loss_of(*member)?.written;
        let is_later = |it: &Candidate| it.is_last_known && it.end.epoch > best.end.epoch;
        best.has_lost_records
            || self.state.last_known.iter().filter_map(written).any(|written| best.end < written)
            || candidates.iter().any(is_later)
            || self.depends_on_offline_members(candidates)
            || self.has_never_caught_up(best)
    }

    /// A last known member that is offline may have had more. If nobody knows, it is passed over
    /// while fewer copies are lost than an acknowledgement needs, and another member has records.
    fn depends_on_offline_members(&self, candidates: &[Candidate]) -> bool {
        let offline = self.state.last_known.iter().filter(|it| self.state.offline.contains(it));
        let unknown = offline.filter(|member| !self.has_known_end(**member)).count();
        let has_records = |it: &Candidate| it.is_last_known && it.end.offset > Offset(0);
        unknown > 0
            && (unknown >= self.min_insync_replicas() || !candidates.iter().any(has_records))
    }

    /// A replica that a move is adding starts empty, so its being the longest proves nothing.
    fn has_never_caught_up(&self, best: Candidate) -> bool {
        let is_lost = |&member: &BrokerId| {
            self.state.loss_of(member).is_some() && !self.has_known_end(member)
        };
        self.state.adding.contains(&best.broker) && self.state.last_known.iter().all(is_lost)
    }

    fn has_known_end(&self, member: BrokerId) -> bool {
        self.state.loss_of(member).is_some_and(|loss| loss.written.is_some())
    }

    /// What can be salvaged of a last known member is preferred to a replica that was behind.
    fn best_remains(&self, candidates: &[Candidate]) -> Option<BrokerId> {
        let unreadable = self.state.losses.iter().filter(|loss| loss.kind == LossKind::Unreadable);
        let unreadable = unreadable.filter(|loss| self.draft.image.is_active(loss.broker));
        let is_last_known = |broker| self.state.last_known.contains(&broker);
        let salvageable = unreadable.max_by_key(|loss| (is_last_known(loss.broker), loss.written));
        match (longest(candidates), salvageable.map(|loss| loss.broker)) {
            (Some(best), Some(other)) if best.end.offset == Offset(0) => Some(other),
            (Some(best), Some(other)) if !best.is_last_known && is_last_known(other) => Some(other),
            (best, other) => best.map(|best| best.broker).or(other),
        }
    }
}

fn longest(candidates: &[Candidate]) -> Option<Candidate> {
    let committed = candidates.iter().map(|it| it.committed).max()?;
    let reach = |it: &Candidate| if it.may_have_overwritten { it.committed } else { it.end.offset };
    let reaching = || candidates.iter().copied().filter(|it| reach(it) >= committed);
    let members = || reaching().filter(|it| it.is_last_known);
    // A replica that fell behind earlier may have diverged. So while a member may be complete, it
    // wins only where its log contains the best member's: in the same epoch, or if that is empty.
    let epoch = members()
        .map(|it| it.end.epoch)
        .max()
        .filter(|&epoch| epoch != LeaderEpoch::NONE && members().any(|it| !it.has_lost_records));
    let fitting = reaching().filter(|it| epoch.is_none_or(|epoch| it.end.epoch == epoch));
    // Of equals the last is taken, and that should be the earliest in the assignment.
    fitting.rev().max_by_key(|it| (it.end, !it.has_lost_records))
}
