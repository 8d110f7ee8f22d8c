//! Leaders' proposals for a new ISR.

use kring_wire::ids::{BrokerEpoch, BrokerId};

use super::draft::Draft;
use super::partition::Edit;
use crate::replication::{IsrAnswer, IsrProposal};

impl Draft<'_> {
    pub fn judge(&mut self, proposal: &IsrProposal) -> IsrAnswer {
        self.edit(proposal.partition, |edit| edit.judge(proposal)).unwrap_or(IsrAnswer::Superseded)
    }
}

impl Edit<'_> {
    fn judge(&mut self, proposal: &IsrProposal) -> IsrAnswer {
        if proposal.partition_epoch != self.state.partition_epoch {
            return IsrAnswer::Superseded;
        }
        if !self.is_well_formed(proposal) {
            return IsrAnswer::Refused;
        }
        // Present members need no check: one that lost data was removed when it registered.
        let joining = || proposal.isr.iter().filter(|(id, _)| !self.state.isr.contains(id));
        if joining().any(|(id, epoch)| self.has_restarted_since(*id, *epoch)) {
            return IsrAnswer::Refused;
        }
        let acceptable = joining()
            .all(|(id, epoch)| self.draft.is_registered(*id, *epoch) && self.can_take_role(*id));

        // A fence can be lifted, and a late copy of the proposal would then pass. So a refusal
        // for a passing reason raises the epoch too.
        self.raise_partition_epoch();
        if acceptable {
            self.set_isr(proposal.isr.iter().map(|(id, _)| *id).collect());
            if self.state.isr.len() >= self.min_insync_replicas() {
                // A live leader commits again, so those who lost data are mere stragglers now.
                self.state.last_known.clear();
            }
        }
        IsrAnswer::Superseded
    }

    fn is_well_formed(&self, proposal: &IsrProposal) -> bool {
        let state = &self.state;
        let proposed = |broker: &BrokerId| proposal.isr.iter().any(|(id, _)| id == broker);
        state.leader == Some(proposal.leader)
            && state.leader_epoch == proposal.leader_epoch
            && proposed(&proposal.leader)
            && state.replicas.iter().filter(|id| proposed(id)).count() == proposal.isr.len()
    }

    fn has_restarted_since(&self, broker: BrokerId, epoch: BrokerEpoch) -> bool {
        self.draft.image.brokers.get(&broker).is_some_and(|stored| stored.epoch > epoch)
    }
}
