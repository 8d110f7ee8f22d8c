//! One group's requests, on a connection to its coordinator.

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::OffsetFetchResponseGroup;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, Request, StrBytes};

use crate::harness::{
    Client, Connection, Coordinator, Topic, eventually, eventually_some, text, unique,
};

/// Longer than any test, so that nothing expires unless a test asks for it.
pub const LONG_MS: i32 = 600_000;

pub type Code = Option<ResponseError>;

pub struct Group {
    pub id: GroupId,
    pub client: Client,
    pub connection: Connection,
}

impl Group {
    pub fn new(client: &Client) -> Self {
        Self::named(client, &unique("group"))
    }

    /// Waits until the coordinator has loaded.
    pub fn named(client: &Client, id: &str) -> Self {
        let fetch = OffsetFetchRequest::default().with_group_id(text(id).into());
        let connection = eventually_some("the coordinator answers", || {
            let mut connection = client.coordinator(Coordinator::Group, id);
            (connection.try_call(7, &fetch).ok()?.error_code == 0).then_some(connection)
        });
        Self { id: text(id).into(), client: client.clone(), connection }
    }

    /// Another connection, for a request that waits.
    pub fn again(&self) -> Self {
        Self::named(&self.client, &self.id)
    }

    #[track_caller]
    pub fn call<R: Request>(&mut self, version: i16, request: R) -> R::Response {
        self.connection.call(version, &request)
    }

    /// Each protocol is a name and its metadata.
    pub fn join_request(&self, protocols: &[(&str, &[u8])]) -> JoinGroupRequest {
        let protocol = |(name, metadata): &(&str, &[u8])| {
            JoinGroupRequestProtocol::default()
                .with_name(text(name))
                .with_metadata(Bytes::copy_from_slice(metadata))
        };
        JoinGroupRequest::default()
            .with_group_id(self.id.clone())
            .with_session_timeout_ms(LONG_MS)
            .with_rebalance_timeout_ms(LONG_MS)
            .with_protocol_type("consumer".into())
            .with_protocols(protocols.iter().map(protocol).collect())
    }

    pub fn subscriber(&self, topic: &Topic) -> JoinGroupRequest {
        let subscription =
            ConsumerProtocolSubscription::default().with_topics(vec![text(&topic.name)]);
        self.join_request(&[("range", &embed(&subscription))])
    }

    /// Asks for a member id first, where the version demands it.
    pub fn join(&mut self, version: i16, request: &JoinGroupRequest) -> JoinGroupResponse {
        let response = self.call(version, request.clone());
        if response.error_code.err() != Some(ResponseError::MemberIdRequired) {
            return response;
        }
        self.call(version, request.clone().with_member_id(response.member_id))
    }

    pub fn sync_request(
        &self,
        member: &JoinGroupResponse,
        assignments: &[(&StrBytes, &[u8])],
    ) -> SyncGroupRequest {
        let assignment = |&(id, bytes): &(&StrBytes, &[u8])| {
            SyncGroupRequestAssignment::default()
                .with_member_id(id.clone())
                .with_assignment(Bytes::copy_from_slice(bytes))
        };
        SyncGroupRequest::default()
            .with_group_id(self.id.clone())
            .with_member_id(member.member_id.clone())
            .with_generation_id(member.generation_id)
            .with_assignments(assignments.iter().map(assignment).collect())
    }

    /// Makes a stable group of one member.
    #[track_caller]
    pub fn settle(&mut self, request: &JoinGroupRequest, assignment: &[u8]) -> JoinGroupResponse {
        let joined = self.join(9, request);
        assert_eq!(joined.error_code.err(), None);
        let sync = self.sync_request(&joined, &[(&joined.member_id, assignment)]);
        assert_eq!(self.call(3, sync).error_code.err(), None);
        joined
    }

    pub fn heartbeat_request(&self, member: &JoinGroupResponse) -> HeartbeatRequest {
        HeartbeatRequest::default()
            .with_group_id(self.id.clone())
            .with_member_id(member.member_id.clone())
            .with_generation_id(member.generation_id)
    }

    pub fn heartbeat(&mut self, member: &JoinGroupResponse) -> Code {
        self.call(4, self.heartbeat_request(member)).error_code.err()
    }

    pub fn await_rebalance(&mut self, member: &JoinGroupResponse) {
        eventually("a rebalance starts", || {
            self.heartbeat(member) == Some(ResponseError::RebalanceInProgress)
        });
    }

    /// Each leaver is a member id and an instance id.
    pub fn leave(&mut self, leavers: &[(&str, Option<&str>)]) -> Vec<Code> {
        let identity = |&(id, instance): &(&str, Option<&str>)| {
            MemberIdentity::default()
                .with_member_id(text(id))
                .with_group_instance_id(instance.map(text))
        };
        let request = LeaveGroupRequest::default().with_group_id(self.id.clone());
        let response = self.call(5, request.with_members(leavers.iter().map(identity).collect()));
        assert_eq!(response.error_code.err(), None);
        response.members.iter().map(|member| member.error_code.err()).collect()
    }

    /// From outside the group, to partition 0.
    pub fn commit_request(&self, topic: &Topic, offset: i64) -> OffsetCommitRequest {
        let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = OffsetCommitRequestTopic::default()
            .with_name(topic.wire_name())
            .with_partitions(vec![partition]);
        OffsetCommitRequest::default().with_group_id(self.id.clone()).with_topics(vec![topic])
    }

    pub fn commit(&mut self, version: i16, request: OffsetCommitRequest) -> Code {
        self.call(version, request).topics[0].partitions[0].error_code.err()
    }

    pub fn commit_as(&mut self, member: &str, generation: i32, topic: &Topic, offset: i64) -> Code {
        let request = self.commit_request(topic, offset).with_member_id(text(member));
        self.commit(9, request.with_generation_id_or_member_epoch(generation))
    }

    /// Of partition 0.
    pub fn fetch_request(&self, topic: &Topic) -> OffsetFetchRequestGroup {
        let topic = OffsetFetchRequestTopics::default()
            .with_name(topic.wire_name())
            .with_partition_indexes(vec![0]);
        OffsetFetchRequestGroup::default()
            .with_group_id(self.id.clone())
            .with_topics(Some(vec![topic]))
    }

    pub fn fetch(&mut self, request: OffsetFetchRequestGroup) -> OffsetFetchResponseGroup {
        self.call(9, OffsetFetchRequest::default().with_groups(vec![request])).groups.remove(0)
    }

    /// Of partition 0, or -1.
    pub fn committed(&mut self, topic: &Topic) -> i64 {
        self.fetch(self.fetch_request(topic)).topics[0].partitions[0].committed_offset
    }

    pub fn describe(&mut self, version: i16) -> describe_groups_response::DescribedGroup {
        self.call(version, DescribeGroupsRequest::default().with_groups(vec![self.id.clone()]))
            .groups
            .remove(0)
    }

    pub fn describe_consumers(
        &mut self,
        version: i16,
    ) -> consumer_group_describe_response::DescribedGroup {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![self.id.clone()]);
        self.call(version, request).groups.remove(0)
    }

    /// Its type and state as they are listed, or "none".
    pub fn state(&mut self) -> String {
        let listed = eventually_some("all groups are loaded", || {
            Some(self.call(5, ListGroupsRequest::default())).filter(|reply| reply.error_code == 0)
        });
        let group = listed.groups.iter().find(|group| group.group_id == self.id);
        group.map_or("none".to_owned(), |group| {
            format!("{} {}", group.group_type, group.group_state)
        })
    }

    pub fn delete(&mut self, version: i16) -> Code {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![self.id.clone()]);
        self.call(version, request).results[0].error_code.err()
    }

    /// A member of the consumer protocol says nothing new.
    pub fn beat_request(&self, member: &str, epoch: i32) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(self.id.clone())
            .with_member_id(text(member))
            .with_member_epoch(epoch)
    }

    pub fn entry_request(&self, member: &str, topics: &[&Topic]) -> ConsumerGroupHeartbeatRequest {
        self.beat_request(member, 0)
            .with_rebalance_timeout_ms(LONG_MS)
            .with_subscribed_topic_names(Some(
                topics.iter().map(|topic| topic.wire_name()).collect(),
            ))
            .with_topic_partitions(Some(Vec::new()))
    }

    pub fn beat(&mut self, request: ConsumerGroupHeartbeatRequest) -> Code {
        self.call(1, request).error_code.err()
    }

    /// Joins, and sends heartbeats until the member has this many partitions.
    #[track_caller]
    pub fn enter(&mut self, request: ConsumerGroupHeartbeatRequest, partitions: usize) -> Consumer {
        let mut consumer =
            Consumer { id: request.member_id.to_string(), epoch: 0, assigned: Vec::new() };
        consumer.hear(self.call(1, request));
        self.beat_until(&mut consumer, partitions);
        consumer
    }

    /// Confirms nothing, so whatever was taken from the member stays unreleased.
    #[track_caller]
    pub fn beat_until(&mut self, consumer: &mut Consumer, partitions: usize) {
        eventually("the member has its partitions", || {
            consumer.hear(self.call(1, self.beat_request(&consumer.id, consumer.epoch)));
            consumer.partitions().len() == partitions
        });
    }

    /// Tells the coordinator that the member has just what it was assigned.
    #[track_caller]
    pub fn confirm(&mut self, consumer: &mut Consumer) {
        let request = self.beat_request(&consumer.id, consumer.epoch);
        consumer.hear(self.call(1, request.with_topic_partitions(Some(consumer.assigned.clone()))));
    }
}

/// A member of the consumer protocol.
#[derive(Clone, Debug)]
pub struct Consumer {
    pub id: String,
    pub epoch: i32,
    pub assigned: Vec<TopicPartitions>,
}

impl Consumer {
    #[track_caller]
    pub fn hear(&mut self, response: ConsumerGroupHeartbeatResponse) {
        assert_eq!(response.error_code.err(), None, "{:?}", response.error_message);
        self.epoch = response.member_epoch;
        if let Some(assignment) = response.assignment {
            let topics = assignment.topic_partitions.into_iter().map(|topic| {
                TopicPartitions::default()
                    .with_topic_id(topic.topic_id)
                    .with_partitions(topic.partitions)
            });
            self.assigned = topics.collect();
        }
    }

    /// The indexes, of whichever topics, in order.
    pub fn partitions(&self) -> Vec<i32> {
        let mut all: Vec<_> =
            self.assigned.iter().flat_map(|topic| topic.partitions.clone()).collect();
        all.sort_unstable();
        all
    }
}

/// A subscription or an assignment as classic consumers send it, in version 3.
pub fn embed(message: &impl Encodable) -> Bytes {
    let mut bytes = Vec::new();
    bytes.put_i16(3);
    message.encode(&mut bytes, 3).unwrap();
    bytes.into()
}
