//! A classic group's state, and what can be asked of it.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};

use super::members::Members;
use super::snapshot::Snapshot;
use crate::coordinator::Ticket;
use crate::groups::answer::Outcome;
use crate::groups::coordinator::{Step, Timer};
use crate::groups::mixed::{CONSUMER_PROTOCOL, Subscription};
use crate::groups::name::Name;
use crate::groups::settings::delay;

#[derive(Debug)]
pub struct ClassicGroup {
    pub(super) id: Name,
    pub(super) phase: Phase,
    pub(super) generation: i32,
    /// Empty for a group that has only ever had offsets.
    pub(super) protocol_type: Name,
    pub(super) protocol: Option<Name>,
    pub(super) leader: Option<Name>,
    pub(super) members: Members,
    /// Member ids that have been given out and not yet used.
    pub(super) invited: BTreeSet<Name>,
    pub(super) joining: BTreeMap<Name, Ticket>,
    pub(super) syncing: BTreeMap<Name, Ticket>,
    /// Members that have not asked for their assignment in this generation.
    pub(super) unsynced: BTreeSet<Name>,
    /// The current step must log a snapshot.
    pub(super) unlogged: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Phase {
    Empty {
        since_ms: Option<i64>,
    },
    /// The first rebalance, which goes on while members keep arriving, so that one is enough.
    Gathering {
        pause_ms: i32,
        remaining_ms: i32,
        arrivals: bool,
    },
    /// Waits for every member to join.
    Preparing,
    /// Waits for the leader's assignment.
    Completing,
    Stable,
}

/// Who a request says it is from.
#[derive(Clone, Copy, Debug)]
pub struct Claim<'a> {
    pub member: &'a str,
    pub instance: Option<&'a str>,
    pub generation: i32,
}

impl Claim<'_> {
    pub fn is_anonymous(self) -> bool {
        self.generation < 0 && self.member.is_empty() && self.instance.is_none()
    }
}

impl ClassicGroup {
    pub fn new(id: Name) -> Self {
        Self {
            id,
            phase: Phase::Empty { since_ms: None },
            generation: 0,
            protocol_type: Name::default(),
            protocol: None,
            leader: None,
            members: Members::default(),
            invited: BTreeSet::new(),
            joining: BTreeMap::new(),
            syncing: BTreeMap::new(),
            unsynced: BTreeSet::new(),
            unlogged: false,
        }
    }

    /// Gives every member a full session in which to find the new coordinator.
    pub fn resume(id: Name, snapshot: Snapshot, step: &mut Step) -> Self {
        let mut group = Self {
            phase: Phase::Empty { since_ms: Some(snapshot.taken_at_ms) },
            generation: snapshot.generation,
            protocol_type: snapshot.protocol_type,
            protocol: snapshot.protocol,
            leader: snapshot.leader,
            ..Self::new(id)
        };
        for (id, member) in snapshot.members {
            group.phase = Phase::Stable;
            group.members.insert(id.clone(), member);
            group.renew_session(&id, step);
        }
        group
    }

    pub fn snapshot(&self, now_ms: i64) -> Snapshot {
        Snapshot {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            taken_at_ms: now_ms,
            members: self.members.iter().map(|(id, member)| (id.clone(), member.clone())).collect(),
        }
    }

    pub fn state_name(&self) -> &'static str {
        match self.phase {
            Phase::Empty { .. } => "Empty",
            Phase::Gathering { .. } | Phase::Preparing => "PreparingRebalance",
            Phase::Completing => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    pub fn protocol_type(&self) -> &str {
        &self.protocol_type
    }

    pub fn is_of_consumers(&self) -> bool {
        self.protocol_type() == CONSUMER_PROTOCOL
    }

    pub fn is_empty(&self) -> bool {
        matches!(self.phase, Phase::Empty { .. })
    }

    pub fn empty_since_ms(&self) -> Option<i64> {
        if let Phase::Empty { since_ms } = self.phase { since_ms } else { None }
    }

    pub fn is_rebalancing(&self) -> bool {
        !self.invited.is_empty() || !matches!(self.phase, Phase::Empty { .. } | Phase::Stable)
    }

    /// `None` if some member's metadata does not tell.
    pub fn subscribed_topics(&self) -> Option<BTreeSet<Name>> {
        let mut topics = BTreeSet::new();
        for (_, member) in self.members.iter() {
            let metadata =
                member.metadata(self.protocol.as_ref()).filter(|_| self.is_of_consumers());
            topics.append(&mut Subscription::read(metadata?).ok()?.topics);
        }
        Some(topics)
    }

    pub(super) fn identify(&self, member: &str, instance: Option<&str>) -> Outcome<&Name> {
        if let Some(instance) = instance {
            let holder = self.members.holder_of(instance).ok_or(ResponseError::UnknownMemberId)?;
            if **holder != *member {
                return Err(ResponseError::FencedInstanceId);
            }
        }
        self.members.get(member).map(|(id, _)| id).ok_or(ResponseError::UnknownMemberId)
    }

    pub(super) fn verify(&self, claim: Claim) -> Outcome<&Name> {
        let id = self.identify(claim.member, claim.instance)?;
        if claim.generation != self.generation {
            return Err(ResponseError::IllegalGeneration);
        }
        Ok(id)
    }

    pub(super) fn renew_session(&self, member: &str, step: &mut Step) {
        if let Some((id, member)) = self.members.get(member) {
            step.schedule(Timer::session(&self.id, id), delay(member.session_timeout_ms));
        }
    }

    pub(super) fn heartbeat(&self, claim: Claim, step: &mut Step) -> Outcome<()> {
        self.renew_session(self.verify(claim)?, step);
        match self.phase {
            Phase::Completing | Phase::Stable => Ok(()),
            _ => Err(ResponseError::RebalanceInProgress),
        }
    }

    /// Members commit while a rebalance is being prepared, before they give up their partitions.
    pub fn admit_commit(&self, claim: Claim, transactional: bool, step: &mut Step) -> Outcome<()> {
        if claim.generation < 0 && self.is_empty() {
            return Ok(());
        }
        let id = self.verify(claim)?;
        if transactional {
            return Ok(());
        }
        if self.phase == Phase::Completing {
            return Err(ResponseError::RebalanceInProgress);
        }
        self.renew_session(id, step);
        Ok(())
    }

    /// Subscriptions and assignments are shown only while they are settled.
    pub(super) fn describe(&self) -> DescribedGroup {
        let protocol = self.protocol.as_ref().filter(|_| self.phase == Phase::Stable);
        let members = self.members.iter().map(|(id, member)| {
            DescribedGroupMember::default()
                .with_member_id(id.wire())
                .with_group_instance_id(member.instance.as_ref().map(Name::wire))
                .with_client_id(member.client_id.wire())
                .with_client_host(member.client_host.wire())
                .with_member_metadata(member.metadata(protocol).cloned().unwrap_or_default())
                .with_member_assignment(
                    protocol.map(|_| member.assignment.clone()).unwrap_or_default(),
                )
        });
        DescribedGroup::default()
            .with_group_id(self.id.wire().into())
            .with_group_state(self.state_name().into())
            .with_protocol_type(self.protocol_type.wire())
            .with_protocol_data(protocol.map(Name::wire).unwrap_or_default())
            .with_members(members.collect())
    }
}
