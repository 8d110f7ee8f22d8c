//! The phases of a classic rebalance, and the departures that start one.

use std::collections::BTreeMap;
use std::mem::take;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::group::{Claim, ClassicGroup, Phase};
use super::members::Member;
use crate::coordinator::Ticket;
use crate::groups::answer::Outcome;
use crate::groups::coordinator::{Effect, Rebalance, Step, Timer};
use crate::groups::name::Name;
use crate::groups::settings::{MAX_BATCH_BYTES, delay};

impl ClassicGroup {
    fn phase_timer(&self) -> Timer {
        Timer::Phase { group: self.id.clone() }
    }

    fn start_deadline(&self, step: &mut Step) {
        step.schedule(self.phase_timer(), delay(self.members.rebalance_timeout_ms()));
    }

    pub(super) fn start_gathering(&mut self, pause_ms: i32, step: &mut Step) {
        let remaining_ms = self.members.rebalance_timeout_ms().saturating_sub(pause_ms);
        self.phase = Phase::Gathering { pause_ms, remaining_ms, arrivals: false };
        step.schedule(self.phase_timer(), delay(pause_ms));
    }

    /// Starts a rebalance if there is none, and ends its first phase if nobody is missing.
    pub fn rebalance(&mut self, step: &mut Step) {
        if matches!(self.phase, Phase::Completing | Phase::Stable) {
            for (id, ticket) in take(&mut self.syncing) {
                step.reply(ticket, Err(ResponseError::RebalanceInProgress));
                self.renew_session(&id, step);
            }
            self.unsynced.clear();
            self.phase = Phase::Preparing;
            self.start_deadline(step);
        }
        self.complete_join_if_all_came(step);
    }

    fn complete_join_if_all_came(&mut self, step: &mut Step) {
        let all_came = self.joining.len() == self.members.count() && self.invited.is_empty();
        if self.phase == Phase::Preparing && all_came {
            self.complete_join(step);
        }
    }

    pub fn on_phase_timeout(&mut self, step: &mut Step) {
        match self.phase {
            Phase::Gathering { pause_ms, remaining_ms: left @ 1.., arrivals: true } => {
                let remaining_ms = left - pause_ms;
                self.phase = Phase::Gathering { pause_ms, remaining_ms, arrivals: false };
                step.schedule(self.phase_timer(), delay(pause_ms.min(left)));
            }
            Phase::Gathering { .. } | Phase::Preparing => self.complete_join(step),
            Phase::Completing | Phase::Stable if !self.unsynced.is_empty() => {
                for id in take(&mut self.unsynced) {
                    self.remove(&id, ResponseError::UnknownMemberId, step);
                }
                self.rebalance(step);
            }
            _ => {}
        }
    }

    fn complete_join(&mut self, step: &mut Step) {
        // A static member keeps its place until its session ends.
        let absent = (self.members.iter())
            .filter(|(id, member)| member.instance.is_none() && !self.joining.contains_key(*id));
        for id in absent.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.remove(&id, ResponseError::UnknownMemberId, step);
        }
        if self.joining.is_empty() && self.members.count() > 0 {
            self.phase = Phase::Preparing;
            // With a timeout of zero the group would spin, so it waits for a join or an expiry.
            if self.members.rebalance_timeout_ms() > 0 {
                self.start_deadline(step);
            }
            return;
        }
        let leader = self.leader.take().filter(|leader| self.joining.contains_key(leader));
        self.leader = leader.or_else(|| self.joining.keys().next().cloned());
        self.generation = self.generation.saturating_add(1);
        self.protocol = self.members.elect_protocol();
        if self.joining.is_empty() {
            self.phase = Phase::Empty { since_ms: Some(step.now_ms) };
            self.unlogged = true;
            return step.cancel(self.phase_timer());
        }
        self.phase = Phase::Completing;
        self.unsynced = self.members.iter().map(|(id, _)| id.clone()).collect();
        for (id, ticket) in take(&mut self.joining) {
            step.reply(ticket, Ok(self.joined(&id).into()));
            self.renew_session(&id, step);
        }
        self.start_deadline(step);
    }

    /// Unless it fails, the ticket is answered now or when the leader's assignment comes.
    pub(super) fn sync(
        &mut self,
        ticket: Ticket,
        claim: Claim,
        request: &SyncGroupRequest,
        step: &mut Step,
    ) -> Outcome<()> {
        let id = self.verify(claim)?.clone();
        let (kind, name) = (request.protocol_type.as_deref(), request.protocol_name.as_deref());
        if kind.is_some_and(|kind| kind != self.protocol_type())
            || name.is_some() && name != self.protocol.as_deref()
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        if !matches!(self.phase, Phase::Completing | Phase::Stable) {
            return Err(ResponseError::RebalanceInProgress);
        }
        if self.phase == Phase::Completing && self.leader.as_ref() == Some(&id) {
            self.accept_assignments(request, step)?;
        }
        if self.unsynced.remove(&id) && self.unsynced.is_empty() {
            step.cancel(self.phase_timer());
        }
        if let Some(abandoned) = self.syncing.insert(id, ticket) {
            step.reply(abandoned, Err(ResponseError::RebalanceInProgress));
        }
        if self.phase == Phase::Stable {
            self.hand_out_assignments(step);
        }
        Ok(())
    }

    fn accept_assignments(&mut self, request: &SyncGroupRequest, step: &mut Step) -> Outcome<()> {
        let given: BTreeMap<&str, &Bytes> =
            request.assignments.iter().map(|it| (it.member_id.as_str(), &it.assignment)).collect();
        if given.values().map(|bytes| bytes.len()).sum::<usize>() > MAX_BATCH_BYTES {
            self.rebalance(step);
            // What Kafka answers when the group's record is too large for its log.
            return Err(ResponseError::UnknownServerError);
        }
        self.members
            .assign(|id| given.get(id).map(|it| Bytes::copy_from_slice(it)).unwrap_or_default());
        step.effects.push(Effect::Rebalanced(Rebalance::Classic));
        self.phase = Phase::Stable;
        self.unlogged = true;
        Ok(())
    }

    fn hand_out_assignments(&mut self, step: &mut Step) {
        for (id, ticket) in take(&mut self.syncing) {
            let assignment = self.members.get(&id).map(|(_, member)| member.assignment.clone());
            let response = SyncGroupResponse::default()
                .with_protocol_type(Some(self.protocol_type.wire()))
                .with_protocol_name(self.protocol.as_ref().map(Name::wire))
                .with_assignment(assignment.unwrap_or_default());
            step.reply(ticket, Ok(response.into()));
            self.renew_session(&id, step);
        }
    }

    /// Several members that leave together cause one rebalance.
    pub(super) fn leave(
        &mut self,
        leavers: &[MemberIdentity],
        step: &mut Step,
    ) -> Vec<Outcome<()>> {
        let before = self.members.count();
        let outcomes = leavers.iter().map(|leaver| {
            let (member, instance) =
                (leaver.member_id.as_str(), leaver.group_instance_id.as_deref());
            let id = match (self.invited.get(member), instance) {
                (Some(id), _) => id,
                // An administrator names a static member by its instance alone.
                (None, Some(instance)) if member.is_empty() => {
                    self.members.holder_of(instance).ok_or(ResponseError::UnknownMemberId)?
                }
                (None, _) => self.identify(member, instance)?,
            };
            self.remove(&id.clone(), ResponseError::UnknownMemberId, step);
            Ok(())
        });
        let outcomes = outcomes.collect();
        self.carry_on(self.members.count() < before, step);
        outcomes
    }

    /// A member that waits for an answer cannot send heartbeats. The answer renews its session.
    pub fn expire(&mut self, id: &Name, step: &mut Step) {
        if !self.joining.contains_key(id) && !self.syncing.contains_key(id) {
            self.expel(id, ResponseError::UnknownMemberId, step);
        }
    }

    pub(super) fn expel(&mut self, id: &Name, reason: ResponseError, step: &mut Step) {
        let was_member = self.remove(id, reason, step).is_some();
        self.carry_on(was_member, step);
    }

    fn carry_on(&mut self, lost_members: bool, step: &mut Step) {
        if lost_members { self.rebalance(step) } else { self.complete_join_if_all_came(step) }
    }

    /// Forgets a member or an invitation, and fails its waiting requests with `reason`.
    pub(super) fn remove(
        &mut self,
        id: &Name,
        reason: ResponseError,
        step: &mut Step,
    ) -> Option<Member> {
        for ticket in self.joining.remove(id).into_iter().chain(self.syncing.remove(id)) {
            step.reply(ticket, Err(reason));
        }
        step.cancel(Timer::session(&self.id, id));
        self.invited.remove(id);
        self.unsynced.remove(id);
        self.members.remove(id)
    }

    /// Ends the group. Members that wait are told to join again, and find what took its place.
    pub fn disband(self, step: &mut Step) {
        for &ticket in self.joining.values().chain(self.syncing.values()) {
            step.reply(ticket, Err(ResponseError::RebalanceInProgress));
        }
        for id in self.members.iter().map(|(id, _)| id).chain(&self.invited) {
            step.cancel(Timer::session(&self.id, id));
        }
        step.cancel(self.phase_timer());
    }
}
