//! How a member enters a classic group, or enters it again.

use std::collections::BTreeSet;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use uuid::Uuid;

use super::group::{ClassicGroup, Phase};
use super::members::{Member, Protocol};
use crate::coordinator::Ticket;
use crate::groups::answer::Outcome;
use crate::groups::coordinator::{Caller, Step, Timer};
use crate::groups::name::Name;
use crate::groups::settings::{
    MAX_BATCH_BYTES, MAX_MEMBERS, MAX_SUBSCRIPTION_BYTES, Settings, delay,
};

/// From here on a member first asks for an id, so that a retried join leaves no ghost (KIP-394).
const REQUIRES_MEMBER_ID_VERSION: i16 = 4;
const SKIP_ASSIGNMENT_VERSION: i16 = 9;

/// A checked JoinGroup request.
pub struct JoiningMember {
    pub version: i16,
    pub id: Name,
    /// It brought no id, so `id` is a new one.
    pub is_new: bool,
    pub protocol_type: Name,
    pub member: Member,
}

impl JoiningMember {
    pub fn new(caller: &Caller, request: &JoinGroupRequest, random_id: Uuid) -> Outcome<Self> {
        let instance = Name::nullable(request.group_instance_id.as_deref())?;
        let is_new = request.member_id.is_empty();
        let prefix = instance.as_deref().unwrap_or(&caller.client_id);
        let id = if is_new { &format!("{prefix}-{random_id}") } else { request.member_id.as_str() };
        let id = Name::new(id)?;
        let mut seen = BTreeSet::new();
        let protocols = request.protocols.iter().filter(|it| seen.insert(&it.name)).map(|it| {
            Ok(Protocol {
                name: Name::new(&it.name)?,
                metadata: Bytes::copy_from_slice(&it.metadata),
            })
        });
        let member = Member {
            instance,
            client_id: Name::new(&caller.client_id)?,
            client_host: caller.host(),
            rebalance_timeout_ms: match caller.version {
                0 => request.session_timeout_ms,
                _ => request.rebalance_timeout_ms,
            },
            session_timeout_ms: request.session_timeout_ms,
            protocols: protocols.collect::<Outcome<_>>()?,
            assignment: Bytes::new(),
        };
        if member.size() > MAX_SUBSCRIPTION_BYTES {
            return Err(ResponseError::InvalidRequest);
        }
        let protocol_type = Name::new(&request.protocol_type)?;
        Ok(Self { version: caller.version, id, is_new, protocol_type, member })
    }

    pub fn needs_invitation(&self) -> bool {
        self.is_new && self.member.instance.is_none() && self.version >= REQUIRES_MEMBER_ID_VERSION
    }

    pub fn invitation(&self) -> JoinGroupResponse {
        JoinGroupResponse::default()
            .with_error_code(ResponseError::MemberIdRequired.code())
            .with_member_id(self.id.wire())
    }
}

impl ClassicGroup {
    /// Unless it fails, the ticket is answered now or when the rebalance allows.
    pub(super) fn join(
        &mut self,
        ticket: Ticket,
        joiner: JoiningMember,
        settings: &Settings,
        step: &mut Step,
    ) -> Outcome<()> {
        let instance = joiner.member.instance.as_deref();
        let former = instance.and_then(|it| self.members.holder_of(it)).filter(|_| joiner.is_new);
        let former = former.cloned();
        self.check_room(former.as_ref().unwrap_or(&joiner.id), &joiner, settings, step)?;
        let shares_protocol =
            joiner.member.protocols.iter().any(|each| self.members.all_support(&each.name));
        if !shares_protocol || !self.is_empty() && joiner.protocol_type != self.protocol_type {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        if let Some(former) = former {
            self.replace_static(ticket, &former, joiner, step);
        } else if joiner.needs_invitation() {
            let timer = Timer::session(&self.id, &joiner.id);
            step.schedule(timer, delay(joiner.member.session_timeout_ms));
            step.reply(ticket, Ok(joiner.invitation().into()));
            self.invited.insert(joiner.id);
        } else if joiner.is_new || instance.is_none() && self.invited.remove(&joiner.id) {
            self.add(ticket, joiner, settings, step);
        } else {
            self.identify(&joiner.id, instance)?;
            self.rejoin(ticket, joiner, step);
        }
        Ok(())
    }

    /// `present_id` is the id under which the joining member is in the group, if it is.
    fn check_room(
        &mut self,
        present_id: &Name,
        joiner: &JoiningMember,
        settings: &Settings,
        step: &mut Step,
    ) -> Outcome<()> {
        let size_before = self.members.get(present_id).map(|(_, member)| member.size());
        // A rebalance takes the first to come, which shrinks a group to a limit that was lowered.
        let has_room = match self.phase {
            Phase::Gathering { .. } | Phase::Preparing => {
                self.joining.contains_key(present_id)
                    || self.joining.len() < settings.classic_max_size
            }
            _ => size_before.is_some() || self.members.count() < settings.classic_max_size,
        };
        let known = size_before.is_some() || self.invited.contains(present_id);
        let bytes = self.members.size() - size_before.unwrap_or(0) + joiner.member.size();
        if has_room
            && bytes <= MAX_BATCH_BYTES
            && (known || self.members.count() + self.invited.len() < MAX_MEMBERS)
        {
            return Ok(());
        }
        if known {
            self.expel(present_id, ResponseError::GroupMaxSizeReached, step);
        }
        Err(ResponseError::GroupMaxSizeReached)
    }

    fn add(&mut self, ticket: Ticket, joiner: JoiningMember, settings: &Settings, step: &mut Step) {
        let JoiningMember { id, member, protocol_type, .. } = joiner;
        self.protocol_type = protocol_type;
        self.leader.get_or_insert_with(|| id.clone());
        self.members.insert(id.clone(), member);
        if self.is_empty() {
            self.start_gathering(settings.initial_rebalance_delay_ms, step);
        } else if let Phase::Gathering { arrivals, .. } = &mut self.phase {
            *arrivals = true;
        }
        self.await_rebalance(ticket, id, step);
    }

    fn rejoin(&mut self, ticket: Ticket, joiner: JoiningMember, step: &mut Step) {
        let JoiningMember { id, member, .. } = joiner;
        let Some((_, old)) = self.members.get(&id) else { return };
        // The leader joins again when it has seen a change that calls for a new assignment.
        let settled = self.phase == Phase::Completing
            || self.phase == Phase::Stable && self.leader.as_ref() != Some(&id);
        if settled && old.protocols == member.protocols {
            return step.reply(ticket, Ok(self.joined(&id).into()));
        }
        let (instance, assignment) = (old.instance.clone(), old.assignment.clone());
        self.members.insert(id.clone(), Member { instance, assignment, ..member });
        self.await_rebalance(ticket, id, step);
    }

    /// A restarted static member takes over its former self's assignment, under a new id.
    fn replace_static(
        &mut self,
        ticket: Ticket,
        former: &Name,
        joiner: JoiningMember,
        step: &mut Step,
    ) {
        let JoiningMember { id, member, version, .. } = joiner;
        let was_leader = self.leader.as_ref() == Some(former);
        let old = self.remove(former, ResponseError::FencedInstanceId, step);
        let assignment = old.map(|old| old.assignment).unwrap_or_default();
        self.members.insert(id.clone(), Member { assignment, ..member });
        if was_leader {
            self.leader = Some(id.clone());
        }
        if self.phase != Phase::Stable || self.members.elect_protocol() != self.protocol {
            return self.await_rebalance(ticket, id, step);
        }
        self.unlogged = true;
        self.renew_session(&id, step);
        let mut response = self.joined(&id);
        if was_leader && version >= SKIP_ASSIGNMENT_VERSION {
            response.skip_assignment = true;
        } else if was_leader {
            // An older client that saw its own id here would assign again, and nobody would hear.
            response.leader = former.wire();
            response.members.clear();
        }
        step.reply(ticket, Ok(response.into()));
    }

    fn await_rebalance(&mut self, ticket: Ticket, id: Name, step: &mut Step) {
        if let Some(abandoned) = self.joining.insert(id, ticket) {
            step.reply(abandoned, Err(ResponseError::RebalanceInProgress));
        }
        self.rebalance(step);
    }

    pub(super) fn joined(&self, id: &Name) -> JoinGroupResponse {
        let response = JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_type(Some(self.protocol_type.wire()))
            .with_protocol_name(self.protocol.as_ref().map(Name::wire))
            .with_leader(self.leader.as_ref().map(Name::wire).unwrap_or_default())
            .with_member_id(id.wire());
        if self.leader.as_ref() != Some(id) {
            return response;
        }
        let members = self.members.iter().map(|(id, member)| {
            JoinGroupResponseMember::default()
                .with_member_id(id.wire())
                .with_group_instance_id(member.instance.as_ref().map(Name::wire))
                .with_metadata(member.metadata(self.protocol.as_ref()).cloned().unwrap_or_default())
        });
        response.with_members(members.collect())
    }
}
