//! ShareGroupHeartbeat, by which a member joins, learns its assignment and leaves.

use std::collections::BTreeSet;

use crc_fast::{CrcAlgorithm, Digest};
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::share_group_heartbeat_response::{self as response, TopicPartitions};
use kafka_protocol::messages::{
    ShareGroupHeartbeatRequest as Request, ShareGroupHeartbeatResponse as Response,
};
use kring_wire::ids::{PartitionId, TopicId};

use super::assignor;
use super::group::ShareGroup;
use super::records::{GroupEpoch, Profile, Progress};
use crate::groups::answer::{Explained, refuse};
use crate::groups::consumer::{Assignment, Epoch, Subscriber, Value, by_topic};
use crate::groups::coordinator::{Caller, Effect, GroupCoordinator, Rebalance, Step, Timer};
use crate::groups::key::{SharePart, Subject};
use crate::groups::name::Name;
use crate::groups::settings::{MAX_BATCH_BYTES, MAX_SUBSCRIPTION_BYTES, delay};

// The member epochs that stand for a request.
const JOIN: i32 = 0;
const LEAVE: i32 = -1;

impl GroupCoordinator {
    pub fn share_heartbeat(
        &mut self,
        caller: &Caller,
        request: &Request,
        step: &mut Step,
    ) -> Response {
        let outcome = check(request).and_then(|()| match request.member_epoch {
            LEAVE => self.leave_share_group(request, step),
            _ => self.hear(caller, request, step),
        });
        outcome.unwrap_or_else(|it| {
            Response::default().with_error_code(it.0.code()).with_error_message(it.message())
        })
    }

    pub(super) fn find_share_group(&self, id: &str) -> Result<(Name, &ShareGroup), Explained> {
        let (id, group) =
            self.store.share.get_key_value(id).ok_or_else(|| self.not_found(id, "share"))?;
        Ok((id.clone(), group))
    }

    /// Checks that a share group exists or may be created.
    pub(super) fn admit_share_group(&self, id: &str) -> Result<Name, Explained> {
        if !self.exists(id) {
            return Ok(self.admit_group(id)?);
        }
        match self.find_share_group(id)? {
            // Clients ask again, and then find no group.
            (_, group) if group.states.is_doomed => Err(CoordinatorLoadInProgress.into()),
            (id, _) => Ok(id),
        }
    }

    pub(super) fn log_share(
        &mut self,
        id: &str,
        part: SharePart,
        value: &impl Value,
        step: &mut Step,
    ) {
        self.log(id, Subject::Share(part), Some(value.write()), step);
    }

    fn hear(
        &mut self,
        caller: &Caller,
        request: &Request,
        step: &mut Step,
    ) -> Result<Response, Explained> {
        let id = match request.member_epoch {
            JOIN => self.admit_share_group(&request.group_id)?,
            _ => self.find_share_group(&request.group_id)?.0,
        };
        let (member, none) = (Name::new(&request.member_id)?, ShareGroup::default());
        let group = self.store.share.get(&id).unwrap_or(&none);
        let old = group.profiles.get(&member);
        self.check_member(group, &member, request.member_epoch)?;
        // A client sends every field after an error, when it may have missed an assignment.
        let may_have_missed = request.subscribed_topic_names.is_some()
            || group.progress.get(&member).is_some_and(|known| known.epoch != request.member_epoch);
        let new = revise(old, caller, request)?;
        let is_resubscribed = old.is_none_or(|old| old.topics != new.topics);
        if old != Some(&new) {
            let others = group.profiles.iter().filter(|(other, _)| **other != member);
            let bytes = others.chain([(&member, &new)]).map(|(id, it)| it.stored_bytes(id));
            if bytes.sum::<usize>() > MAX_BATCH_BYTES {
                return refuse(GroupMaxSizeReached, "The members' subscriptions are too large.");
            }
            self.log_share(&id, SharePart::Profile(&member), &new, step);
        }

        self.review_share_group(&id, is_resubscribed, step);
        self.update_share_target(&id, step);
        let has_changed = self.follow_target(&id, &member, is_resubscribed, step);
        self.renew_share_session(&id, &member, step);

        let progress = &self.store.share[&id].progress[&member];
        let topics = by_topic(&progress.assigned).into_iter().map(|(topic, indexes)| {
            TopicPartitions::default().with_topic_id(topic.0).with_partitions(indexes)
        });
        let assignment = || response::Assignment::default().with_topic_partitions(topics.collect());
        Ok(Response::default()
            .with_member_id(Some(member.wire()))
            .with_member_epoch(progress.epoch)
            .with_heartbeat_interval_ms(self.config_of(&id).share_heartbeat_interval_ms)
            .with_assignment((has_changed || may_have_missed).then(assignment)))
    }

    fn check_member(&self, group: &ShareGroup, member: &Name, epoch: i32) -> Result<(), Explained> {
        let most = self.settings.share_max_size;
        match group.progress.get(member) {
            None if epoch != JOIN => Err(UnknownMemberId.into()),
            None if group.profiles.len() >= most => refuse(
                GroupMaxSizeReached,
                format!("The share group has its limit of {most} members."),
            ),
            Some(known) if ![JOIN, known.epoch, known.previous_epoch].contains(&epoch) => refuse(
                FencedMemberEpoch,
                format!("The member's epoch is {}; it must rejoin.", known.epoch),
            ),
            _ => Ok(()),
        }
    }

    /// Raises the epoch if the members have `changed`, or the partitions that they can be given.
    fn review_share_group(&mut self, id: &Name, changed: bool, step: &mut Step) {
        if !self.resolved.insert(id.clone()) && !changed {
            return;
        }
        let profiles = self.store.share[id].profiles.values();
        let topics: BTreeSet<_> = profiles.flat_map(|it| self.topic_ids(it)).collect();
        let sizes =
            topics.iter().map(|topic| (*topic, self.image.topics[topic].partitions.len() as i32));
        let wanted = sizes
            .flat_map(|(topic, size)| (0..size).map(move |index| PartitionId { topic, index }));
        self.initialize(id, Vec::from_iter(wanted).into_iter(), step);
        self.start_round(id, step);

        let (group, mut digest) = (&self.store.share[id], Digest::new(CrcAlgorithm::Crc64Nvme));
        for partition in group.initialized().filter(|it| topics.contains(&it.topic)) {
            digest.update(partition.topic.0.as_bytes());
            digest.update(&partition.index.to_be_bytes());
        }
        let hash = digest.finalize().cast_signed();
        if changed || group.epoch.is_none_or(|epoch| epoch.hash != hash) {
            let epoch = GroupEpoch { number: group.epoch().saturating_add(1), hash };
            self.log_share(id, SharePart::Epoch, &epoch, step);
            step.effects.push(Effect::Rebalanced(Rebalance::Share));
        }
    }

    fn topic_ids(&self, profile: &Profile) -> BTreeSet<TopicId> {
        profile
            .topics
            .iter()
            .filter_map(|name| self.image.topic_ids.get(&**name).copied())
            .collect()
    }

    /// A burst of changes shares one run of the assignor, but a member that is alone does not wait.
    fn update_share_target(&mut self, id: &Name, step: &mut Step) {
        let group = &self.store.share[id];
        let age_ms = step.now_ms.saturating_sub(group.target_epoch.unwrap_or_default().stamp);
        let is_recent =
            (0..self.config_of(id).share_assignment_interval_ms.into()).contains(&age_ms);
        if group.target_epoch() >= group.epoch() || is_recent && group.profiles.len() > 1 {
            return;
        }
        let none = Assignment::new();
        let subscribers = group.profiles.iter().map(|(member, profile)| Subscriber {
            topics: self.topic_ids(profile),
            previous: group.targets.get(member).unwrap_or(&none),
        });
        let targets = assignor::assign(group.initialized(), &Vec::from_iter(subscribers));
        let targets = group.profiles.keys().cloned().zip(targets);
        let changed =
            Vec::from_iter(targets.filter(|(member, it)| group.targets.get(member) != Some(it)));
        let epoch = Epoch { number: group.epoch(), stamp: step.now_ms };
        for (member, target) in changed {
            self.log_share(id, SharePart::Target(&member), &target, step);
        }
        self.log_share(id, SharePart::TargetEpoch, &epoch, step);
    }

    /// Says whether the member's partitions have changed.
    fn follow_target(
        &mut self,
        id: &Name,
        member: &Name,
        is_resubscribed: bool,
        step: &mut Step,
    ) -> bool {
        let (group, none) = (&self.store.share[id], Progress::default());
        let (old, epoch) = (group.progress.get(member).unwrap_or(&none), group.target_epoch());
        if old.epoch == epoch && !is_resubscribed {
            return false;
        }
        let (topics, target) = (self.topic_ids(&group.profiles[member]), group.targets.get(member));
        let assigned =
            target.into_iter().flatten().filter(|it| topics.contains(&it.topic)).copied();
        let previous_epoch = if old.epoch == epoch { old.previous_epoch } else { old.epoch };
        let new = Progress { epoch, previous_epoch, assigned: assigned.collect() };
        let has_changed = new.assigned != old.assigned;
        self.log_share(id, SharePart::Progress(member), &new, step);
        has_changed
    }

    fn renew_share_session(&self, id: &Name, member: &Name, step: &mut Step) {
        step.schedule(
            Timer::session(id, member),
            delay(self.config_of(id).share_session_timeout_ms),
        );
    }

    fn leave_share_group(
        &mut self,
        request: &Request,
        step: &mut Step,
    ) -> Result<Response, Explained> {
        let (id, group) = self.find_share_group(&request.group_id)?;
        let (member, _) =
            group.profiles.get_key_value(request.member_id.as_str()).ok_or(UnknownMemberId)?;
        self.expel_share_member(&id, &member.clone(), step);
        Ok(Response::default()
            .with_member_id(Some(request.member_id.clone()))
            .with_member_epoch(LEAVE))
    }

    pub(in crate::groups) fn expel_share_member(
        &mut self,
        id: &Name,
        member: &Name,
        step: &mut Step,
    ) {
        // First, so that the group has a record when the member's are gone.
        self.review_share_group(id, false, step);
        for part in
            [SharePart::Progress(member), SharePart::Target(member), SharePart::Profile(member)]
        {
            self.log(id, Subject::Share(part), None, step);
        }
        step.cancel(Timer::session(id, member));
        self.review_share_group(id, true, step);
        if self.store.share[id].is_empty() {
            self.update_share_target(id, step);
        }
    }

    pub(in crate::groups) fn resume_share_groups(&mut self, step: &mut Step) {
        for (id, group) in &self.store.share {
            group.profiles.keys().for_each(|member| self.renew_share_session(id, member, step));
        }
        self.resume_rounds(step);
    }
}

fn check(request: &Request) -> Result<(), Explained> {
    let names = request.subscribed_topic_names.as_deref().unwrap_or_default();
    let faults = [
        (request.member_id.trim().is_empty(), "The member id is empty."),
        (request.group_id.trim().is_empty(), "The group id is empty."),
        (request.rack_id.as_ref().is_some_and(|it| it.trim().is_empty()), "The rack id is empty."),
        (request.member_epoch == JOIN && names.is_empty(), "A join needs topic names."),
        (request.member_epoch < LEAVE, "The member epoch is below -1."),
        (
            names.iter().map(|name| name.len() + 1).sum::<usize>() > MAX_SUBSCRIPTION_BYTES,
            "The subscription is too large.",
        ),
    ];
    faults
        .into_iter()
        .find(|(found, _)| *found)
        .map_or(Ok(()), |(_, it)| refuse(InvalidRequest, it))
}

/// A field that the request leaves out has not changed.
fn revise(
    old: Option<&Profile>,
    caller: &Caller,
    request: &Request,
) -> Result<Profile, ResponseError> {
    Ok(Profile {
        rack: Name::nullable(request.rack_id.as_deref())?.or_else(|| old?.rack.clone()),
        client_id: Name::new(&caller.client_id)?,
        client_host: caller.host(),
        topics: match &request.subscribed_topic_names {
            Some(names) => names.iter().map(|name| Name::new(name)).collect::<Result<_, _>>()?,
            None => old.map(|old| old.topics.clone()).unwrap_or_default(),
        },
    })
}
