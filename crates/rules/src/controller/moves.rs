//! Reassignment: add the new replicas, wait for the ISR, move leadership, remove the old.
//!
//! A move is nothing but the `adding` and `removing` of a stored partition, so any controller
//! carries it on.

use kafka_protocol::ResponseError;
use kring_wire::ids::{BrokerId, PartitionId};

use super::admin::Room;
use super::draft::Draft;
use super::partition::Edit;
use super::policy;
use super::recovery::has_no_complete_replica;
use crate::link::{Outcome, Refusal};
use crate::metadata::{PartitionState, assignment_bytes};

impl Draft<'_> {
    pub fn find_partition(&self, topic: &str, index: i32) -> Result<PartitionId, Refusal> {
        let message = match self.image.topic_named(topic) {
            Some(found) if found.partition(index).is_some() => {
                return Ok(PartitionId { topic: found.id, index });
            }
            Some(_) => format!("Unable to find partition {topic}:{index}."),
            None => format!("Unable to find a topic named {topic}."),
        };
        Err(Refusal::new(ResponseError::UnknownTopicOrPartition, message))
    }

    pub fn start_move(
        &mut self,
        id: PartitionId,
        target: Vec<BrokerId>,
        may_resize: bool,
        room: &mut Room,
    ) -> Outcome {
        self.check_replicas(&target)?;
        let present = self.image.partition(id).map_or(&[][..], |state| &state.replicas);
        self.check_uncordoned(without(&target, present))?;
        let started = self.edit(id, |edit| {
            let (from, to) = (edit.state.replicas.len() - edit.state.removing.len(), target.len());
            if from != to && !may_resize {
                let message = format!("The replication factor is changed from {from} to {to}");
                return Err(Refusal::new(ResponseError::InvalidReplicationFactor, message));
            }
            let moving = aim_at(&edit.state, target);
            let growth = assignment_bytes(&moving).saturating_sub(assignment_bytes(&edit.state));
            room.take(&edit.draft.image, id.topic, 0, growth)?;
            edit.state = moving;
            Ok(())
        });
        started.transpose().map(|_| None)
    }

    pub fn cancel_move(&mut self, id: PartitionId) -> Outcome {
        self.edit(id, |edit| edit.cancel_move()).transpose().map(|_| None)
    }
}

impl Edit<'_> {
    /// Removes the old replicas if the new ones are ready, and says whether it did.
    pub fn complete_move(&mut self) -> bool {
        let state = &self.state;
        if !state.is_moving() || !state.adding.iter().all(|new| state.isr.contains(new)) {
            return false;
        }
        let target = without(&state.replicas, &state.removing);
        let remaining = without(&state.isr, &state.removing);
        // A dead replica that stays holds the move up only below the minimum, where those that
        // are removed may have the only other copies.
        let minimum = policy::min_insync_replicas(&self.draft.image, self.topic, &target);
        // A lone copy may have been lost a moment ago, so a second is awaited if one can come.
        let would_be_alone = remaining.len() == 1
            && state.isr.len() > 1
            && self.has_candidate(&without(&target, &remaining));
        if remaining.len() < minimum || would_be_alone || !self.has_candidate(&remaining) {
            return false;
        }
        self.set_assignment(target, remaining);
        true
    }

    fn cancel_move(&mut self) -> Result<(), Refusal> {
        let state = &self.state;
        if !state.is_moving() {
            let message = "No partition reassignment is in progress.";
            return Err(Refusal::new(ResponseError::NoReassignmentInProgress, message));
        }
        let keeps_the_records = match has_no_complete_replica(state) {
            true => !state.last_known.iter().any(|member| state.adding.contains(member)),
            false => state.isr.iter().chain(&state.eligible).any(|id| !state.adding.contains(id)),
        };
        if !keeps_the_records {
            let message = format!(
                "Unable to revert partition assignment for {}:{} because it would remove the last \
                 complete replica.",
                self.topic.name, self.id.index
            );
            return Err(Refusal::new(ResponseError::InvalidReplicaAssignment, message));
        }
        let original = without(&state.replicas, &state.adding);
        let remaining = without(&state.isr, &state.adding);
        self.set_assignment(original, remaining);
        Ok(())
    }

    fn has_candidate(&self, among: &[BrokerId]) -> bool {
        among.iter().any(|broker| self.can_take_role(*broker))
    }

    fn set_assignment(&mut self, replicas: Vec<BrokerId>, isr: Vec<BrokerId>) {
        self.state.eligible.retain(|member| replicas.contains(member));
        self.state.replicas = replicas;
        self.state.isr = isr;
        self.state.adding.clear();
        self.state.removing.clear();
    }
}

/// The state in which a move to `target` begins, also in the middle of another move.
fn aim_at(state: &PartitionState, target: Vec<BrokerId>) -> PartitionState {
    let matters = |id: &BrokerId| {
        [&state.isr, &state.eligible, &state.last_known].iter().any(|set| set.contains(id))
    };
    // What the earlier move added in vain goes at once, unless the records may depend on it.
    let mut removing = without(&state.replicas, &target);
    removing.retain(|id| !state.adding.contains(id) || matters(id));
    let adding = without(&target, &without(&state.replicas, &state.adding));
    let replicas = [target, removing.clone()].concat();
    PartitionState { replicas, adding, removing, ..state.clone() }
}

fn without(brokers: &[BrokerId], unwanted: &[BrokerId]) -> Vec<BrokerId> {
    brokers.iter().copied().filter(|broker| !unwanted.contains(broker)).collect()
}
