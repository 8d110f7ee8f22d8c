//! The classic protocol's requests, answered by a consumer group.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{JoinGroupResponse, SyncGroupRequest, SyncGroupResponse};

use super::conversion::classic_member_profile;
use super::embedded::{CONSUMER_PROTOCOL, write_assignment};
use crate::groups::answer::Outcome;
use crate::groups::classic::{Claim, JoiningMember};
use crate::groups::consumer::{Arrival, Member, Stage};
use crate::groups::coordinator::{GroupCoordinator, Step, Timer};
use crate::groups::name::Name;
use crate::groups::settings::delay;

impl GroupCoordinator {
    /// The answer names no leader, so the member goes on to ask for its assignment.
    pub(in crate::groups) fn join_as_classic_member(
        &mut self,
        id: &Name,
        joiner: JoiningMember,
        step: &mut Step,
    ) -> Outcome<JoinGroupResponse> {
        let replaces = self.admit_classic_member(id, &joiner)?;
        if joiner.needs_invitation() {
            return Ok(joiner.invitation());
        }
        let JoiningMember { id: member, member: classic, .. } = joiner;
        let protocol = classic.protocols.first().map(|protocol| protocol.name.wire());
        let timeout_ms = classic.rebalance_timeout_ms;
        let (profile, subscription) =
            classic_member_profile(classic).ok_or(ResponseError::InconsistentGroupProtocol)?;
        self.consumer_group(id).check_room_for(id, replaces.as_ref(), &member, &profile)?;
        let reported = Some(subscription.owned.resolve(&self.image));
        self.receive(
            id,
            Arrival {
                id: member.clone(),
                replaces,
                profile: Some(profile),
                reported,
                access: None,
            },
            step,
        );
        self.told_to_rejoin.remove(&(id.clone(), member.clone()));
        step.schedule(Timer::rebalance(id, &member), delay(timeout_ms));
        let response = JoinGroupResponse::default()
            .with_generation_id(self.consumer_member(id, &member).progress.epoch)
            .with_protocol_type(Some(CONSUMER_PROTOCOL.into()))
            .with_protocol_name(protocol)
            .with_member_id(member.wire());
        // It may have replaced the last static member of the other protocol.
        self.downgrade_if_due(id, step);
        Ok(response)
    }

    /// Gives the static member whose place the joining member takes, if there is one.
    fn admit_classic_member(&self, id: &Name, joiner: &JoiningMember) -> Outcome<Option<Name>> {
        let group = self.consumer_group(id);
        let instance = joiner.member.instance.as_deref();
        if instance.is_some() && !joiner.is_new {
            group.identify(&joiner.id, instance)?;
        }
        let former = instance.and_then(|it| group.holder_of(it)).filter(|_| joiner.is_new);
        if former.is_none() && group.member(&joiner.id).is_none() {
            self.check_room_beside(group.size())?;
        }
        let may_mix = self.settings.upgrade || self.settings.downgrade;
        let protocols = &joiner.member.protocols;
        if !may_mix
            || *joiner.protocol_type != *CONSUMER_PROTOCOL
            || !protocols.iter().any(|protocol| group.all_classic_members_support(&protocol.name))
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        Ok(former.map(|former| former.id.clone()))
    }

    fn verify_classic_member(&self, id: &str, claim: Claim) -> Outcome<(Name, Member<'_>)> {
        let (id, group) =
            self.store.consumer.get_key_value(id).ok_or(ResponseError::UnknownMemberId)?;
        let member = group.identify(claim.member, claim.instance)?;
        if member.profile.classic.is_none() {
            return Err(ResponseError::UnknownMemberId);
        }
        if member.progress.epoch != claim.generation {
            return Err(ResponseError::IllegalGeneration);
        }
        Ok((id.clone(), member))
    }

    pub(in crate::groups) fn sync_as_classic_member(
        &mut self,
        claim: Claim,
        request: &SyncGroupRequest,
        step: &mut Step,
    ) -> Outcome<SyncGroupResponse> {
        let (id, member) = self.verify_classic_member(&request.group_id, claim)?;
        let protocol = member
            .profile
            .classic
            .iter()
            .flat_map(|classic_member| &classic_member.protocols)
            .next();
        let protocol = protocol.map(|protocol| protocol.name.wire());
        if request.protocol_type.as_deref().is_some_and(|kind| kind != CONSUMER_PROTOCOL)
            || request.protocol_name.is_some() && request.protocol_name != protocol
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        self.renew_session(&id, member, step);
        // A member that must revoke needs the assignment that tells it so, whatever came since.
        let is_behind = member.progress.epoch < self.consumer_group(&id).target_epoch();
        if is_behind && member.progress.stage != Stage::Revoking {
            return Err(self.summon(id, claim.member, step));
        }
        let assignment = write_assignment(member.progress.assigned.keys(), &self.image);
        let key = (id, member.id.clone());
        if !self.told_to_rejoin.contains(&key) {
            step.cancel(Timer::rebalance(&key.0, &key.1));
        }
        Ok(SyncGroupResponse::default()
            .with_protocol_type(Some(CONSUMER_PROTOCOL.into()))
            .with_protocol_name(protocol)
            .with_assignment(assignment))
    }

    pub(in crate::groups) fn heartbeat_as_classic_member(
        &mut self,
        id: &str,
        claim: Claim,
        step: &mut Step,
    ) -> Outcome<()> {
        let (id, member) = self.verify_classic_member(id, claim)?;
        self.renew_session(&id, member, step);
        self.review_subscriptions(&id, false, step);
        let group = self.consumer_group(&id);
        let Member { progress, .. } = self.consumer_member(&id, claim.member);
        let must_rejoin = match progress.stage {
            _ if progress.epoch < group.epoch() => true,
            Stage::Stable => false,
            Stage::Revoking => true,
            Stage::Waiting => (self.goal(&id, claim.member).iter())
                .all(|it| progress.assigned.contains_key(it) || !group.is_owned(it)),
        };
        if must_rejoin { Err(self.summon(id, claim.member, step)) } else { Ok(()) }
    }

    /// The time in which a classic member must rejoin counts from when it is first told.
    fn summon(&mut self, id: Name, member: &str, step: &mut Step) -> ResponseError {
        let Member { id: member, profile, .. } = self.consumer_member(&id, member);
        let (timer, timeout_ms) = (Timer::rebalance(&id, member), profile.rebalance_timeout_ms);
        if self.told_to_rejoin.insert((id, member.clone())) {
            step.schedule(timer, delay(timeout_ms));
        }
        ResponseError::RebalanceInProgress
    }

    /// Administrators also remove members of the consumer protocol this way.
    pub(in crate::groups) fn leave_consumer_group(
        &mut self,
        id: &str,
        leavers: &[MemberIdentity],
        step: &mut Step,
    ) -> Vec<Outcome<()>> {
        let Some((id, group)) = self.store.consumer.get_key_value(id) else {
            return vec![Err(ResponseError::UnknownMemberId); leavers.len()];
        };
        let mut leaving = Vec::new();
        let outcomes = leavers.iter().map(|leaver| {
            let member = match (leaver.member_id.as_str(), leaver.group_instance_id.as_deref()) {
                ("", Some(instance)) => {
                    group.holder_of(instance).ok_or(ResponseError::UnknownMemberId)
                }
                (member, instance) => group.identify(member, instance),
            };
            member.map(|member| leaving.push(member.id.clone()))
        });
        let outcomes = outcomes.collect();
        self.expel(&id.clone(), &leaving, step);
        outcomes
    }
}
