//! Choosing a leader: from the ISR, else the eligible set, else the longest log, else, where
//! allowed, from whoever is left.

use kafka_protocol::ResponseError;
use kring_wire::ids::{BrokerId, PartitionId};
use tracing::warn;

use super::draft::Draft;
use super::partition::Edit;
use super::policy;
use super::recovery::has_no_complete_replica;
use crate::link::{Election, Outcome, Refusal};

impl Draft<'_> {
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
        } else if self.state.eligible.is_empty() && self.all_replicas_are_back() {
            self.elect_longest_log();
        } else {
            self.state.awaits_acceptance = false;
            if self.allows_unclean_election() {
                self.elect_unclean();
            }
        }
    }

    pub fn allows_unclean_election(&self) -> bool {
        policy::allows_unclean_election(
            self.draft.unclean_by_default,
            &self.draft.image,
            self.topic,
        )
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
        let state = &self.state;
        let present = state.replicas.iter().copied().filter(|&replica| self.can_take_role(replica));
        let rank = |id: &BrokerId| (state.loss_of(*id).is_some(), !state.last_known.contains(id));
        let best = match has_no_complete_replica(state) {
            true => self.longest_present(),
            false => present.min_by_key(rank),
        };
        if let Some(leader) = best {
            self.lead_uncleanly(leader);
        }
    }

    pub fn lead_uncleanly(&mut self, leader: BrokerId) {
        warn!(
            topic = %self.topic.name, partition = self.id.index, %leader,
            "unclean leader election: acknowledged records may be lost"
        );
        self.lead_alone(leader);
        self.allow_loss();
    }

    pub fn lead_alone(&mut self, leader: BrokerId) {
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
