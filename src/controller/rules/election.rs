//! Choosing a leader: from the ISR, else the eligible set, else the last known members, else,
//! where allowed, from whoever is left.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use tracing::warn;

use super::draft::Draft;
use super::partition::Edit;
use super::policy;
use crate::ids::{BrokerEpoch, BrokerId, LeaderEpoch, Offset, PartitionId};
use crate::link::{AwaitedPosition, Election, Outcome, Refusal, Reply};
use crate::metadata::{Image, PartitionState};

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

    pub fn elect_preferred_leaders(&mut self) {
        for id in self.partitions_where(|state| state.leader != state.replicas.first().copied()) {
            self.edit(id, |edit| edit.elect_preferred());
        }
    }

    pub fn elect(&mut self, topic: &str, index: i32, election: Election) -> Outcome {
        let unknown = |message| Refusal::new(ResponseError::UnknownTopicOrPartition, message);
        let id = self.image.topic_ids.get(topic).copied();
        let id = id.ok_or_else(|| unknown(format!("No such topic as {topic}")))?;
        let elected = self.edit(PartitionId { topic: id, index }, |edit| match election {
            Election::Preferred => edit.elect_preferred(),
            Election::Unclean => edit.elect_at_any_cost(),
        });
        match elected.ok_or_else(|| unknown(format!("No such partition as {topic}-{index}")))? {
            Ok(()) => Ok(None),
            Err(error @ ResponseError::ElectionNotNeeded) => {
                Err(Refusal::new(error, "Leader election not needed for topic partition."))
            }
            Err(error @ ResponseError::PreferredLeaderNotAvailable) => {
                Err(Refusal::new(error, "The preferred leader was not available."))
            }
            Err(error) => {
                Err(Refusal::new(error, "Eligible topic partition leaders are not available."))
            }
        }
    }
}

impl Edit<'_> {
    pub fn ensure_leader(&mut self) {
        if self.state.leader.is_some_and(|leader| self.state.isr.contains(&leader)) {
            return;
        }
        self.state.leader = self.first_candidate(&self.state.isr);
        if !self.state.isr.is_empty() {
            return;
        }
        if let Some(leader) = self.first_candidate(&self.state.eligible) {
            self.lead_alone(leader);
        } else if self.state.eligible.is_empty() && self.last_known_are_back() {
            self.elect_longest_log();
        } else if policy::allows_unclean_election(
            self.draft.unclean_by_default,
            &self.draft.image,
            self.topic,
        ) {
            self.elect_unclean();
        }
    }

    pub fn elect_preferred(&mut self) -> Result<(), ResponseError> {
        let preferred = self.state.replicas.first().copied();
        if self.state.leader == preferred {
            return Err(ResponseError::ElectionNotNeeded);
        }
        if self.first_candidate(&self.state.isr) != preferred {
            return Err(ResponseError::PreferredLeaderNotAvailable);
        }
        self.state.leader = preferred;
        Ok(())
    }

    fn elect_at_any_cost(&mut self) -> Result<(), ResponseError> {
        if self.state.leader.is_some() {
            return Err(ResponseError::ElectionNotNeeded);
        }
        self.elect_unclean();
        self.state.leader.map(drop).ok_or(ResponseError::EligibleLeadersNotAvailable)
    }

    fn elect_unclean(&mut self) {
        let leader = self.first_candidate(&self.state.last_known);
        let Some(leader) = leader.or_else(|| self.first_candidate(&self.state.replicas)) else {
            return;
        };
        warn!(
            topic = %self.topic.name, partition = self.id.index, %leader,
            "unclean leader election: acknowledged records may be lost"
        );
        // The new leader's log is the truth from now on, and the others may differ from it.
        self.state.eligible.clear();
        self.state.last_known.clear();
        self.lead_alone(leader);
    }

    /// A member that cannot read its log waits for a leader to heal from. It is passed over while
    /// fewer copies are lost than an acknowledgement needs, and another member has records.
    fn last_known_are_back(&self) -> bool {
        let PartitionState { last_known, offline, .. } = &self.state;
        let (lost, others): (Vec<_>, Vec<_>) =
            last_known.iter().copied().partition(|member| offline.contains(member));
        let has_records =
            |member: &BrokerId| self.reach_of(*member).is_some_and(|(_, end)| end > Offset(0));
        others.iter().all(|member| self.can_take_role(*member))
            && (lost.is_empty()
                || (lost.len() < self.min_insync_replicas() && others.iter().any(has_records)))
    }

    fn elect_longest_log(&mut self) {
        let replicas = self.state.replicas.iter().copied();
        let present: Vec<_> = replicas.filter(|replica| self.can_take_role(*replica)).collect();
        let leader = match present[..] {
            [only] => Some(only),
            _ => self.longest_log(&present),
        };
        let Some(leader) = leader else { return };
        // The loss of an only replica is reported once, when its broker registers.
        if self.state.replicas.len() > 1 {
            warn!(
                topic = %self.topic.name, partition = self.id.index, %leader,
                last_known = ?self.state.last_known,
                "no replica is known to be complete, so the longest log leads: \
                 acknowledged records may be lost"
            );
        }
        self.lead_alone(leader);
    }

    /// `None` until all who are present have reported.
    fn longest_log(&self, present: &[BrokerId]) -> Option<BrokerId> {
        let reach = |broker: &BrokerId| Some((self.reach_of(*broker)?, *broker));
        let mut logs = present.iter().map(reach).collect::<Option<Vec<_>>>()?;
        logs.sort_by_key(|(reach, _)| Reverse(*reach));
        let best_member = logs.iter().find(|(_, broker)| self.state.last_known.contains(broker));
        let ((last_epoch, _), _) = *best_member.or(logs.first())?;
        // A replica that fell behind earlier may have diverged, so it wins only where its log
        // contains that of the best member: in the same epoch, or because that one is empty.
        let contains_it = |epoch| epoch == last_epoch || last_epoch == LeaderEpoch::NONE;
        logs.iter().find(|((epoch, _), _)| contains_it(*epoch)).map(|(_, broker)| *broker)
    }

    fn reach_of(&self, broker: BrokerId) -> Option<(LeaderEpoch, Offset)> {
        let (epoch, report) = self.draft.reports.0.get(&(self.id, broker))?;
        let current = self.draft.is_registered(broker, *epoch)
            && report.leader_epoch == self.state.leader_epoch;
        current.then_some((report.position.last_epoch, report.position.end))
    }

    fn lead_alone(&mut self, leader: BrokerId) {
        self.state.leader = Some(leader);
        self.state.isr = vec![leader];
        self.raise_leader_epoch();
    }

    /// The earliest in the assignment.
    fn first_candidate(&self, among: &[BrokerId]) -> Option<BrokerId> {
        let mut replicas = self.state.replicas.iter().copied();
        replicas.find(|replica| among.contains(replica) && self.can_take_role(*replica))
    }
}
