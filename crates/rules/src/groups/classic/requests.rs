//! The classic protocol's requests, each taken to a classic group or to a consumer group.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{HeartbeatRequest, JoinGroupRequest, SyncGroupRequest};

use super::group::{Claim, ClassicGroup};
use super::join::JoiningMember;
use crate::coordinator::Ticket;
use crate::groups::answer::{Explained, Outcome, code_of};
use crate::groups::coordinator::{Caller, GroupCoordinator, Step};
use crate::groups::key::Subject;

impl GroupCoordinator {
    /// Answers the ticket in this step or a later one.
    pub fn join(
        &mut self,
        ticket: Ticket,
        caller: &Caller,
        request: &JoinGroupRequest,
        step: &mut Step,
    ) {
        if let Err(error) = self.try_join(ticket, caller, request, step) {
            step.reply(ticket, Err(error));
        }
    }

    fn try_join(
        &mut self,
        ticket: Ticket,
        caller: &Caller,
        request: &JoinGroupRequest,
        step: &mut Step,
    ) -> Outcome<()> {
        if !self.settings.classic_session_timeouts_ms.contains(&request.session_timeout_ms) {
            return Err(ResponseError::InvalidSessionTimeout);
        }
        self.refuse_share(&request.group_id).or(Err(ResponseError::InconsistentGroupProtocol))?;
        let id = self.admit_group(&request.group_id)?;
        let joiner = JoiningMember::new(caller, request, self.random_id())?;
        let is_classic = self.classic.contains_key(&id);
        if !is_classic && self.is_empty(&id) && !joiner.is_new {
            return Err(ResponseError::UnknownMemberId);
        }
        if joiner.protocol_type.is_empty() || joiner.member.protocols.is_empty() {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        if !is_classic && !self.is_empty(&id) {
            let response = self.join_as_classic_member(&id, joiner, step)?;
            step.reply(ticket, Ok(response.into()));
            return Ok(());
        }
        self.dissolve_consumer_group(&id, step);
        let group = self.classic.entry(id.clone()).or_insert_with(|| ClassicGroup::new(id.clone()));
        let outcome = group.join(ticket, joiner, &self.settings, step);
        self.log_snapshot_if_due(&id, step);
        if let Some(instance) = &request.group_instance_id {
            self.log_new_holder(&id, instance, step);
        }
        outcome
    }

    /// A static member that got a new id in an unfinished rebalance would be fenced by the next
    /// coordinator, which starts from the last snapshot. So that snapshot gets the id now.
    fn log_new_holder(&mut self, id: &str, instance: &str, step: &mut Step) {
        let holder = self.classic.get(id).and_then(|group| group.members.holder_of(instance));
        let mended = holder.zip(self.store.classic.get(id));
        if let Some(snapshot) = mended.and_then(|(holder, old)| old.with_holder(instance, holder)) {
            self.log(id, Subject::Classic, Some(snapshot.write()), step);
        }
    }

    /// Answers the ticket in this step or a later one.
    pub fn sync(&mut self, ticket: Ticket, request: &SyncGroupRequest, step: &mut Step) {
        let claim = Claim {
            member: &request.member_id,
            instance: request.group_instance_id.as_deref(),
            generation: request.generation_id,
        };
        let group = &request.group_id;
        match self.with_classic(group, step, |group, step| group.sync(ticket, claim, request, step))
        {
            Some(Ok(())) => {}
            Some(Err(error)) => step.reply(ticket, Err(error)),
            None => {
                let outcome = self.sync_as_classic_member(claim, request, step);
                step.reply(ticket, outcome.map(Into::into));
            }
        }
    }

    pub fn heartbeat(&mut self, request: &HeartbeatRequest, step: &mut Step) -> Outcome<()> {
        let claim = Claim {
            member: &request.member_id,
            instance: request.group_instance_id.as_deref(),
            generation: request.generation_id,
        };
        match self.classic.get(request.group_id.as_str()) {
            Some(group) => group.heartbeat(claim, step),
            None => self.heartbeat_as_classic_member(&request.group_id, claim, step),
        }
    }

    pub fn leave(
        &mut self,
        group: &str,
        leavers: &[MemberIdentity],
        step: &mut Step,
    ) -> Vec<MemberResponse> {
        let outcomes = self
            .with_classic(group, step, |group, step| group.leave(leavers, step))
            .unwrap_or_else(|| self.leave_consumer_group(group, leavers, step));
        let respond = |(leaver, outcome): (&MemberIdentity, _)| {
            MemberResponse::default()
                .with_member_id(leaver.member_id.clone())
                .with_group_instance_id(leaver.group_instance_id.clone())
                .with_error_code(code_of(outcome))
        };
        leavers.iter().zip(outcomes).map(respond).collect()
    }

    pub fn describe_classic(&self, group: &str) -> Result<DescribedGroup, Explained> {
        self.classic
            .get(group)
            .map(ClassicGroup::describe)
            .ok_or_else(|| self.not_found(group, "classic"))
    }

    /// `None` if there is no such classic group.
    pub(in crate::groups) fn with_classic<T>(
        &mut self,
        id: &str,
        step: &mut Step,
        change: impl FnOnce(&mut ClassicGroup, &mut Step) -> T,
    ) -> Option<T> {
        let result = change(self.classic.get_mut(id)?, step);
        self.log_snapshot_if_due(id, step);
        Some(result)
    }

    fn log_snapshot_if_due(&mut self, id: &str, step: &mut Step) {
        if let Some(group) = self.classic.get_mut(id)
            && std::mem::take(&mut group.unlogged)
        {
            let value = group.snapshot(step.now_ms).write();
            self.log(id, Subject::Classic, Some(value), step);
        }
    }

    pub(in crate::groups) fn resume_classic_groups(&mut self, step: &mut Step) {
        for (id, snapshot) in &self.store.classic {
            let mut group = ClassicGroup::resume(id.clone(), snapshot.clone(), step);
            if snapshot.members.len() > self.settings.classic_max_size {
                group.rebalance(step);
            }
            self.classic.insert(id.clone(), group);
        }
        for id in self.store.offsets.groups() {
            if !self.exists(id) {
                self.classic.insert(id.clone(), ClassicGroup::new(id.clone()));
            }
        }
    }
}
