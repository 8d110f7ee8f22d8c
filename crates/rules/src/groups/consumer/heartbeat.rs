//! ConsumerGroupHeartbeat, by which a member joins, reports, learns its assignment and leaves.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_heartbeat_response::{
    self as response, TopicPartitions,
};
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest as Request, ConsumerGroupHeartbeatResponse as Response,
};
use kafka_protocol::protocol::StrBytes;
use kring_config::pattern;
use kring_wire::ids::{PartitionId, TopicId};

use super::group::Member;
use super::membership::Arrival;
use super::progress::Progress;
use super::records::{Assignment, Profile, by_topic};
use crate::groups::answer::{Explained, Outcome, refuse};
use crate::groups::coordinator::{Caller, GroupCoordinator, Step, Timer};
use crate::groups::key::Part;
use crate::groups::name::Name;
use crate::groups::settings::{MAX_PATTERNS, MAX_SUBSCRIPTION_BYTES};

// The member epochs that stand for a request.
const JOIN: i32 = 0;
const LEAVE: i32 = -1;
/// A static member leaves, and its partitions wait for its return until its session ends.
const STEP_OUT: i32 = -2;

impl GroupCoordinator {
    pub fn consumer_heartbeat(
        &mut self,
        caller: &Caller,
        request: &Request,
        step: &mut Step,
    ) -> Response {
        let outcome =
            self.check_request(caller.version, request).and_then(|()| match request.member_epoch {
                JOIN => self.enter(caller, request, step),
                LEAVE | STEP_OUT => self.depart(request, step),
                _ => self.report(caller, request, step),
            });
        outcome.unwrap_or_else(|refusal| {
            Response::default()
                .with_error_code(refusal.0.code())
                .with_error_message(refusal.message())
        })
    }

    fn check_request(&self, version: i16, request: &Request) -> Result<(), Explained> {
        let is_blank = |text: Option<&str>| text.is_some_and(|text| text.trim().is_empty());
        let (epoch, joins) = (request.member_epoch, request.member_epoch == JOIN);
        let subscribes =
            request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
        let owns_nothing = request.topic_partitions.as_ref().is_some_and(Vec::is_empty);
        let names = request.subscribed_topic_names.iter().flatten();
        let faults = [
            (
                is_blank(Some(&request.member_id)) && (version > 0 || !joins),
                "the member id is empty",
            ),
            (is_blank(Some(&request.group_id)), "the group id is empty"),
            (is_blank(request.instance_id.as_deref()), "the instance id is empty"),
            (is_blank(request.rack_id.as_deref()), "the rack id is empty"),
            (joins && request.rebalance_timeout_ms == -1, "a join needs a rebalance timeout"),
            (joins && !owns_nothing, "a join needs an empty list of owned partitions"),
            (joins && !subscribes, "a join needs topic names or a pattern"),
            (epoch == STEP_OUT && request.instance_id.is_none(), "epoch -2 needs an instance id"),
            (epoch < STEP_OUT, "the member epoch is below -2"),
            (
                names.map(|name| name.len() + 1).sum::<usize>() > MAX_SUBSCRIPTION_BYTES,
                "the subscription is too large",
            ),
        ];
        if let Some((_, fault)) = faults.into_iter().find(|(found, _)| *found) {
            return refuse(ResponseError::InvalidRequest, fault);
        }
        let served = || self.settings.assignors.iter().map(|assignor| assignor.name());
        if request.server_assignor.as_deref().is_some_and(|wish| served().all(|name| name != wish))
        {
            let names = Vec::from_iter(served()).join(", ");
            return refuse(
                ResponseError::UnsupportedAssignor,
                format!("the assignors are: {names}"),
            );
        }
        Ok(())
    }

    fn enter(
        &mut self,
        caller: &Caller,
        request: &Request,
        step: &mut Step,
    ) -> Result<Response, Explained> {
        let id = self.admit_group(&request.group_id)?;
        let member = match request.member_id.as_str() {
            "" => Name::trusted(&URL_SAFE_NO_PAD.encode(self.random_id())),
            chosen => Name::new(chosen)?,
        };
        // Checked before a group is created or converted for it.
        let profile = self.revise(&id, &Profile::default(), caller, request)?;
        if !self.store.consumer.contains_key(&id) {
            let instance = request.instance_id.as_deref();
            (self.upgrade(&id, instance, step)).or_else(|(error, reason)| refuse(error, reason))?;
        }
        let replaces = self.find_replaced(&id, &member, request.instance_id.as_deref())?;
        self.consumer_group(&id).check_room_for(&id, replaces.as_ref(), &member, &profile)?;
        let (reported, access) = (Some(Assignment::new()), Some(caller.access.clone()));
        let arrival =
            Arrival { id: member.clone(), replaces, profile: Some(profile), reported, access };
        self.receive(&id, arrival, step);
        Ok(self.respond(&id, &member, true))
    }

    /// Gives the static member whose place the joining one takes, if there is one.
    fn find_replaced(
        &self,
        id: &Name,
        member: &Name,
        instance: Option<&str>,
    ) -> Outcome<Option<Name>> {
        let group = self.consumer_group(id);
        let Some(holder) = instance.and_then(|instance| group.holder_of(instance)) else {
            if group.member(member).is_none() {
                self.check_room_beside(group.size())?;
            }
            return Ok(None);
        };
        if holder.id == member {
            return Ok((holder.progress.epoch == STEP_OUT).then(|| member.clone()));
        }
        // A classic member never says that it steps out.
        let is_released = holder.progress.epoch == STEP_OUT || holder.profile.classic.is_some();
        if !is_released || group.member(member).is_some() {
            return Err(ResponseError::UnreleasedInstanceId);
        }
        Ok(Some(holder.id.clone()))
    }

    fn find_member(&self, request: &Request) -> Result<(Name, Member<'_>), Explained> {
        let Some((id, group)) = self.store.consumer.get_key_value(request.group_id.as_str()) else {
            return refuse(ResponseError::GroupIdNotFound, "there is no consumer group of this id");
        };
        Ok((id.clone(), group.identify(&request.member_id, request.instance_id.as_deref())?))
    }

    fn report(
        &mut self,
        caller: &Caller,
        request: &Request,
        step: &mut Step,
    ) -> Result<Response, Explained> {
        let (id, member) = self.find_member(request)?;
        let reported = request.topic_partitions.as_ref().map(|topics| {
            let partitions = topics.iter().flat_map(|each| {
                let topic = TopicId(each.topic_id);
                each.partitions.iter().map(move |&index| PartitionId { topic, index })
            });
            partitions.collect()
        });
        if !member.progress.accepts_epoch(request.member_epoch, reported.as_ref()) {
            let message =
                format!("the member's epoch is {}; it must rejoin", member.progress.epoch);
            return refuse(ResponseError::FencedMemberEpoch, message);
        }
        let subscribes =
            request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
        let has_timeout = request.rebalance_timeout_ms != -1;
        // A client sends every field after an error, when it may have missed an assignment.
        let may_have_missed = subscribes && has_timeout && reported.is_some()
            || request.member_epoch != member.progress.epoch;
        let has_news = subscribes
            || has_timeout
            || request.rack_id.is_some()
            || request.server_assignor.is_some();
        let profile =
            has_news.then(|| self.revise(&id, member.profile, caller, request)).transpose()?;
        let member = member.id.clone();
        if let Some(profile) = &profile {
            self.consumer_group(&id).check_room_for(&id, None, &member, profile)?;
        }
        let access = Some(caller.access.clone());
        let arrival = Arrival { id: member.clone(), replaces: None, profile, reported, access };
        let changed = self.receive(&id, arrival, step);
        Ok(self.respond(&id, &member, changed || may_have_missed))
    }

    /// A field that the request leaves out has not changed.
    fn revise(
        &self,
        id: &Name,
        old: &Profile,
        caller: &Caller,
        request: &Request,
    ) -> Result<Profile, Explained> {
        let revised = |new: &Option<StrBytes>, old: &Option<Name>| -> Outcome<_> {
            Ok(Name::nullable(new.as_deref())?.or_else(|| old.clone()))
        };
        // librdkafka sends an empty pattern when it has none.
        let pattern =
            revised(&request.subscribed_topic_regex, &old.pattern)?.filter(|it| !it.is_empty());
        if let Some(text) = &pattern {
            self.check_pattern(id, text)?;
        }
        Ok(Profile {
            instance: revised(&request.instance_id, &old.instance)?,
            rack: revised(&request.rack_id, &old.rack)?,
            client_id: Name::new(&caller.client_id)?,
            client_host: caller.host(),
            topics: match &request.subscribed_topic_names {
                Some(names) => names.iter().map(|name| Name::new(name)).collect::<Outcome<_>>()?,
                None => old.topics.clone(),
            },
            pattern,
            rebalance_timeout_ms: match request.rebalance_timeout_ms {
                -1 => old.rebalance_timeout_ms,
                timeout_ms => timeout_ms,
            },
            assignor: revised(&request.server_assignor, &old.assignor)?,
            classic: None,
        })
    }

    fn check_pattern(&self, id: &Name, text: &Name) -> Result<(), Explained> {
        let known = self.store.consumer.get(id).map(|group| &group.patterns);
        if known.is_some_and(|known| known.count(text) > 0) {
            return Ok(());
        }
        if known.is_some_and(|known| known.keys().count() >= MAX_PATTERNS) {
            let message = format!("a group has at most {MAX_PATTERNS} different patterns");
            return refuse(ResponseError::InvalidRequest, message);
        }
        let Err(reason) = pattern::compile(text) else { return Ok(()) };
        refuse(
            ResponseError::InvalidRegularExpression,
            format!("the pattern is not valid RE2: {reason}"),
        )
    }

    fn respond(&self, id: &str, member: &str, with_assignment: bool) -> Response {
        let member = self.consumer_member(id, member);
        let assignment = with_assignment.then(|| {
            let topics =
                by_topic(member.progress.assigned.keys()).into_iter().map(|(topic, indexes)| {
                    TopicPartitions::default().with_topic_id(topic.0).with_partitions(indexes)
                });
            response::Assignment::default().with_topic_partitions(topics.collect())
        });
        Response::default()
            .with_member_id(Some(member.id.wire()))
            .with_member_epoch(member.progress.epoch)
            .with_heartbeat_interval_ms(self.config_of(id).consumer_heartbeat_interval_ms)
            .with_assignment(assignment)
    }

    fn depart(&mut self, request: &Request, step: &mut Step) -> Result<Response, Explained> {
        let (id, Member { id: member, progress, .. }) = self.find_member(request)?;
        let member = member.clone();
        if request.member_epoch == STEP_OUT {
            let assigned = progress.assigned.clone();
            let progress = Progress { epoch: STEP_OUT, assigned, ..Progress::default() };
            self.log_part(&id, Part::Progress(&member), &progress, step);
            step.cancel(Timer::rebalance(&id, &member));
        } else {
            self.expel(&id, &[member], step);
        }
        Ok(Response::default()
            .with_member_id(Some(request.member_id.clone()))
            .with_member_epoch(request.member_epoch))
    }
}
