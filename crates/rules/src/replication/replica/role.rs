//! Taking the role that the image gives, and giving it up.

use kafka_protocol::ResponseError;
use kring_wire::ids::{BrokerEpoch, BrokerId, LeaderEpoch, PartitionEpoch};

use super::following::Standing;
use super::phase::{Phase, Role};
use super::{Effect, Effects, LogStatus, Metadata, Replica};
use crate::metadata::{Image, PartitionState};

/// What the latest image says of this replica.
#[derive(Clone, Copy, Debug)]
pub struct Assignment {
    pub registration: Option<BrokerEpoch>,
    pub leader: Option<BrokerId>,
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: PartitionEpoch,
    pub unclean_epoch: LeaderEpoch,
    pub is_in_isr: bool,
    pub is_eligible: bool,
    pub is_listed_offline: bool,
    /// Another replica has every committed record, and could lead now.
    pub has_substitute: bool,
    pub awaits_acceptance: bool,
}

impl Assignment {
    fn new(
        broker: BrokerId,
        registration: Option<BrokerEpoch>,
        image: &Image,
        state: &PartitionState,
    ) -> Self {
        let is_present = |id: &&BrokerId| image.is_active(**id) && !state.offline.contains(id);
        let mut complete = state.isr.iter().chain(state.eligible.iter().filter(is_present));
        Self {
            registration,
            leader: state.leader,
            leader_epoch: state.leader_epoch,
            partition_epoch: state.partition_epoch,
            unclean_epoch: state.unclean_epoch,
            is_in_isr: state.isr.contains(&broker),
            is_eligible: state.eligible.contains(&broker),
            is_listed_offline: state.offline.contains(&broker),
            has_substitute: complete.any(|&other| other != broker),
            awaits_acceptance: state.awaits_acceptance,
        }
    }

    pub fn allows_role(&self) -> bool {
        self.registration.is_some() && !self.is_listed_offline
    }
}

impl Replica {
    pub(super) fn on_metadata(
        &mut self,
        metadata: &Metadata<'_>,
        log: &LogStatus,
        effects: &mut Effects,
    ) {
        let Some(state) = metadata.image.partition(self.partition) else { return };
        if self.is_stopped() {
            return;
        }
        let assignment = Assignment::new(self.broker, metadata.registration, metadata.image, state);
        self.adopt(assignment);
        self.flush.delay_ms = metadata.flush_ms;

        let led_epoch = self.leader().map(|leader| leader.epoch());
        match assignment.leader.filter(|_| self.is_fit(&assignment, log)) {
            Some(leader) if leader == self.broker && led_epoch == Some(state.leader_epoch) => {
                self.lead_on(metadata, log, effects);
            }
            Some(leader) if self.phase.is_steady() => match leader == self.broker {
                true => self.lead(metadata, log, effects),
                false => self.follow(leader, &assignment, metadata, effects),
            },
            _ => self.resign(effects),
        }
        self.heal(log, effects);
    }

    fn adopt(&mut self, assignment: Assignment) {
        let former = self.assignment.replace(assignment);
        if former.is_none_or(|former| former.leader_epoch != assignment.leader_epoch) {
            self.standing = Standing::Unknown;
        }
        if let Phase::Opening = self.phase {
            self.phase = Phase::Idle;
        }
    }

    fn is_fit(&self, assignment: &Assignment, log: &LogStatus) -> bool {
        // One that caught up would join the ISR, and vouch for records that it cannot give.
        let is_damaged_outsider = log.is_damaged && !assignment.is_in_isr;
        assignment.allows_role()
            && !log.is_offline()
            && !is_damaged_outsider
            && !self.standing.is_ahead()
    }

    pub(super) fn stop(&mut self, effects: &mut Effects) {
        self.resign(effects);
        self.phase = Phase::Offline;
    }

    pub(super) fn resign(&mut self, effects: &mut Effects) {
        effects.push(Effect::FailAppends(ResponseError::NotLeaderOrFollower));
        self.leave_role(effects);
    }

    /// The appends that wait are left to the caller.
    pub(super) fn leave_role(&mut self, effects: &mut Effects) {
        match self.phase.take_role() {
            Role::Follower(_) => effects.push(Effect::StopFollowing),
            Role::Leader(_) => effects.push(Effect::ReviewFollowers),
            Role::None => {}
        }
        effects.extend([Effect::UnloadCoordinator, Effect::WakeReaders]);
    }
}
