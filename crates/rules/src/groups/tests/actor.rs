//! A simulated consumer, which answers errors as the real clients do.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{JoinGroupResponse, SyncGroupResponse};
use kafka_protocol::protocol::StrBytes;
use kring_wire::ids::{PartitionId, TopicId};

use super::rig::{self, GROUP, Rig, outcome};
use crate::coordinator::Ticket;
use crate::groups::Outcome;
use crate::groups::consumer::{Assignment, by_topic};
use crate::groups::mixed::{Subscription, read_assignment, write_assignment};
use crate::groups::name::wire;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    Eager,
    Cooperative,
    Modern,
}

#[derive(Clone, Debug)]
enum Stage {
    Outside,
    Joining(Ticket),
    Joined(Box<JoinGroupResponse>),
    Syncing(Ticket),
    Working,
}

#[derive(Clone, Debug)]
pub struct Actor {
    pub style: Style,
    pub instance: Option<StrBytes>,
    pub topics: Vec<&'static str>,
    pub owned: Assignment,
    pub stalled_until_ms: i64,
    id: StrBytes,
    generation: i32,
    stage: Stage,
    leads: bool,
    /// The next heartbeat of the consumer protocol carries every field.
    unsure: bool,
    reported: Assignment,
}

/// Whether the last assignment by a classic leader is out of date, which only a leader notices.
pub type Outdated = bool;

impl Actor {
    pub fn new(
        style: Style,
        number: u32,
        instance: Option<StrBytes>,
        topics: Vec<&'static str>,
    ) -> Self {
        Self {
            style,
            instance,
            topics,
            owned: Assignment::new(),
            stalled_until_ms: 0,
            id: if style == Style::Modern { wire(&format!("m{number}")) } else { StrBytes::new() },
            generation: 0,
            stage: Stage::Outside,
            leads: false,
            unsure: false,
            reported: Assignment::new(),
        }
    }

    pub fn is_working(&self) -> bool {
        matches!(self.stage, Stage::Working)
    }

    pub fn act(&mut self, rig: &mut Rig, outdated: &mut Outdated) {
        if self.style == Style::Modern {
            return self.beat(rig);
        }
        let outcome = match self.stage.clone() {
            Stage::Outside => return self.join(rig),
            Stage::Joining(ticket) => rig.reply(ticket).map_or(Ok(()), |it| self.on_joined(it)),
            Stage::Joined(joined) => return self.sync(rig, &joined, outdated),
            Stage::Syncing(ticket) => {
                rig.reply(ticket).map_or(Ok(()), |it| self.on_synced(it, rig))
            }
            Stage::Working if self.leads && *outdated => Err(ResponseError::RebalanceInProgress),
            Stage::Working => rig.heartbeat(&self.identity()),
        };
        if let Err(error) = outcome {
            self.on_error(error);
        }
    }

    /// Its last request may or may not have had an effect.
    pub fn lose_answer(&mut self) {
        self.unsure = true;
        if !self.is_working() {
            self.stage = Stage::Outside;
        }
    }

    pub fn resubscribe(&mut self, topics: Vec<&'static str>) {
        self.topics = topics;
        self.unsure = true;
        if self.style != Style::Modern {
            self.stage = Stage::Outside;
        }
    }

    pub fn leave(self, rig: &mut Rig) {
        if self.style == Style::Modern {
            let epoch = if self.instance.is_some() { -2 } else { -1 };
            rig.consumer_heartbeat(
                &rig::consumer_beat(&self.id, epoch).with_instance_id(self.instance),
            );
        } else {
            let leaver = MemberIdentity::default().with_member_id(self.id);
            rig.step(|groups, step| groups.leave(GROUP, &[leaver], step));
        }
    }

    pub fn commit(&self, rig: &mut Rig, topic: &str, partition: i32, offset: i64) -> Outcome<()> {
        let request = rig::commit_request(topic, partition, offset)
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_generation_id_or_member_epoch(self.generation);
        rig.commit(&request)
    }

    fn identity(&self) -> JoinGroupResponse {
        JoinGroupResponse::default()
            .with_member_id(self.id.clone())
            .with_generation_id(self.generation)
    }

    fn on_error(&mut self, error: ResponseError) {
        use ResponseError::*;
        self.stage = Stage::Outside;
        match error {
            RebalanceInProgress | NotCoordinator => {}
            IllegalGeneration | FencedMemberEpoch | UnreleasedInstanceId => self.owned.clear(),
            UnknownMemberId | GroupIdNotFound => {
                self.owned.clear();
                if self.style != Style::Modern {
                    self.id = StrBytes::new();
                }
            }
            _ => panic!("{self:?} did nothing to deserve {error:?}"),
        }
    }

    fn join(&mut self, rig: &mut Rig) {
        if self.style == Style::Eager {
            self.owned.clear();
        }
        let image = rig.coordinator.image.clone();
        let owned = self
            .owned
            .iter()
            .filter_map(|it| Some((&*image.topics.get(&it.topic)?.name, it.index)));
        let request = rig::join_request(rig::subscription(&self.topics, &Vec::from_iter(owned)))
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone());
        self.stage = Stage::Joining(rig.join(9, &request));
    }

    fn on_joined(&mut self, reply: Outcome<JoinGroupResponse>) -> Outcome<()> {
        let joined = reply?;
        self.id = joined.member_id.clone();
        self.stage = Stage::Outside;
        if joined.error_code != ResponseError::MemberIdRequired.code() {
            self.generation = joined.generation_id;
            self.leads = joined.leader == joined.member_id;
            self.stage = Stage::Joined(Box::new(joined));
        }
        Ok(())
    }

    fn sync(&mut self, rig: &mut Rig, joined: &JoinGroupResponse, outdated: &mut Outdated) {
        let mut request = rig::sync_request(joined).with_group_instance_id(self.instance.clone());
        let assigns = self.leads && !joined.skip_assignment;
        let mut withheld = false;
        if assigns {
            request.assignments = assign(rig, joined, &mut withheld);
        }
        let logged = rig.log.len();
        self.stage = Stage::Syncing(rig.sync(&request));
        if assigns && rig.log.len() > logged {
            *outdated = withheld;
        }
    }

    fn on_synced(&mut self, reply: Outcome<SyncGroupResponse>, rig: &Rig) -> Outcome<()> {
        let assigned = read_assignment(&reply?.assignment, &rig.coordinator.image).unwrap();
        let revokes = !self.owned.is_subset(&assigned);
        self.owned = assigned;
        self.stage = if revokes { Stage::Outside } else { Stage::Working };
        Ok(())
    }

    fn beat(&mut self, rig: &mut Rig) {
        let epoch = if self.is_working() { self.generation } else { 0 };
        let mut request = rig::consumer_beat(&self.id, epoch);
        if epoch == 0 || self.unsure {
            // A lone topic is subscribed to by a pattern.
            let (names, pattern) = match self.topics[..] {
                [topic] => (&[][..], format!("[{topic}z]")),
                _ => (&self.topics[..], String::new()),
            };
            request = rig::consumer_join(&self.id, names).with_member_epoch(epoch);
            request.subscribed_topic_regex = Some(wire(&pattern));
        }
        if self.unsure || self.reported != self.owned {
            let topics = by_topic(&self.owned).into_iter().map(|(topic, indexes)| {
                TopicPartitions::default().with_topic_id(topic.0).with_partitions(indexes)
            });
            request.topic_partitions = Some(topics.collect());
        }
        let response = rig.consumer_heartbeat(&request.with_instance_id(self.instance.clone()));
        if let Err(error) = outcome(response.error_code) {
            return self.on_error(error);
        }
        (self.stage, self.unsure, self.reported) = (Stage::Working, false, self.owned.clone());
        self.generation = response.member_epoch;
        if let Some(assignment) = response.assignment {
            let partitions = assignment.topic_partitions.into_iter().flat_map(|each| {
                let topic = TopicId(each.topic_id);
                each.partitions.into_iter().map(move |index| PartitionId { topic, index })
            });
            self.owned = partitions.collect();
        }
    }
}

/// Deals partitions out in turn, and holds back any that another member still has.
fn assign(
    rig: &Rig,
    joined: &JoinGroupResponse,
    withheld: &mut bool,
) -> Vec<SyncGroupRequestAssignment> {
    let image = &rig.coordinator.image;
    let members =
        joined.members.iter().map(|it| (&it.member_id, Subscription::read(&it.metadata).unwrap()));
    let members: Vec<_> = members.collect();
    let mut shares: BTreeMap<&StrBytes, Assignment> = BTreeMap::new();
    for (partition, _) in image.partitions() {
        let name = &*image.topics[&partition.topic].name;
        let audience =
            members.iter().filter(|(_, subscription)| subscription.topics.contains(name));
        let Some((chosen, _)) = audience.cycle().nth(partition.index as usize) else { continue };
        if members
            .iter()
            .any(|(id, it)| id != chosen && it.owned.resolve(image).contains(&partition))
        {
            *withheld = true;
        } else {
            shares.entry(chosen).or_default().insert(partition);
        }
    }
    let assignments = shares.into_iter().map(|(id, share)| {
        SyncGroupRequestAssignment::default()
            .with_member_id(id.clone())
            .with_assignment(write_assignment(share.iter(), image))
    });
    assignments.collect()
}
