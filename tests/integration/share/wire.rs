//! A share group's requests to its coordinator, and a member's to a leader.

use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::alter_share_group_offsets_request::{
    AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
};
use kafka_protocol::messages::delete_share_group_offsets_request::DeleteShareGroupOffsetsRequestTopic;
use kafka_protocol::messages::describe_share_group_offsets_request::{
    DescribeShareGroupOffsetsRequestGroup, DescribeShareGroupOffsetsRequestTopic,
};
use kafka_protocol::messages::describe_share_group_offsets_response::DescribeShareGroupOffsetsResponseGroup;
use kafka_protocol::messages::share_acknowledge_request::{AcknowledgePartition, AcknowledgeTopic};
use kafka_protocol::messages::share_fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::share_fetch_response::PartitionData;
use kafka_protocol::messages::*;
use uuid::Uuid;

use crate::conformance::steps::{SET, alter_request, describe_request};
use crate::groups::wire::{Code, Group};
use crate::harness::{Batch, Client, Connection, Topic, eventually, eventually_some, text, unique};

pub const GROUP_RESOURCE: i8 = 32;
pub const FROM_THE_START: &str = "share.auto.offset.reset=earliest";

/// The types of acknowledgement.
pub const GAP: i8 = 0;
pub const ACCEPT: i8 = 1;
pub const RELEASE: i8 = 2;
pub const REJECT: i8 = 3;
pub const RENEW: i8 = 4;

/// The epoch that leaves a group or closes a session.
pub const FINAL: i32 = -1;

/// First offset, last offset, and one type for all offsets or one for each.
pub type Acknowledgement<'a> = (i64, i64, &'a [i8]);

/// First offset, last offset and delivery count.
pub type Acquired = (i64, i64, i16);

pub struct ShareGroup {
    pub id: GroupId,
    pub client: Client,
    /// The connection, with the requests that other kinds of group have too.
    pub coordinator: Group,
}

impl ShareGroup {
    /// Settings are `key=value`.
    pub fn new(client: &Client, settings: &[&str]) -> Self {
        let group = Self::named(client, &unique("share"));
        if !settings.is_empty() {
            group.set(settings);
        }
        group
    }

    /// Waits until the coordinator has loaded.
    pub fn named(client: &Client, id: &str) -> Self {
        let coordinator = Group::named(client, id);
        Self { id: coordinator.id.clone(), client: client.clone(), coordinator }
    }

    /// Returns once every live broker acts on the settings.
    #[track_caller]
    pub fn set(&self, settings: &[&str]) {
        store(&self.client, &self.id, settings);
        // Kafka shows a change just before it applies it, and applies changes in order.
        store(&self.client, &unique("marker"), &[FROM_THE_START]);
    }

    /// A member says nothing new.
    pub fn beat_request(&self, member: &str, epoch: i32) -> ShareGroupHeartbeatRequest {
        ShareGroupHeartbeatRequest::default()
            .with_group_id(self.id.clone())
            .with_member_id(text(member))
            .with_member_epoch(epoch)
    }

    pub fn join_request(&self, member: &str, topics: &[&Topic]) -> ShareGroupHeartbeatRequest {
        let names = topics.iter().map(|topic| topic.wire_name()).collect();
        self.beat_request(member, 0).with_subscribed_topic_names(Some(names))
    }

    #[track_caller]
    pub fn beat(&mut self, request: ShareGroupHeartbeatRequest) -> ShareGroupHeartbeatResponse {
        self.coordinator.call(1, request)
    }

    /// Joins, and sends heartbeats until the member has this many partitions.
    #[track_caller]
    pub fn join(&mut self, id: &str, topics: &[&Topic], partitions: usize) -> Member {
        let mut member = Member { id: id.to_owned(), epoch: 0, assigned: Vec::new() };
        member.hear(self.beat(self.join_request(id, topics)));
        self.beat_until(&mut member, partitions);
        member
    }

    #[track_caller]
    pub fn refresh(&mut self, member: &mut Member) {
        member.hear(self.beat(self.beat_request(&member.id, member.epoch)));
    }

    #[track_caller]
    pub fn beat_until(&mut self, member: &mut Member, partitions: usize) {
        eventually("the member has its partitions", || {
            self.refresh(member);
            member.assigned.len() == partitions
        });
    }

    #[track_caller]
    pub fn leave(&mut self, member: &str) {
        assert_eq!(self.beat(self.beat_request(member, FINAL)).error_code.err(), None);
    }

    /// Has a member come and go, after which every partition of the topic has state.
    #[track_caller]
    pub fn initialize(&mut self, topic: &Topic) {
        let partitions = self.client.metadata(&[&topic.name]).topics[0].partitions.len();
        self.join("founder", &[topic], partitions);
        self.leave("founder");
    }

    /// One with a new id, at the leader of partition 0. A leader does not ask whether it has joined.
    pub fn consumer(&self, topic: &Topic) -> ShareConsumer {
        self.consumer_on(self.client.leader(topic, 0), topic)
    }

    pub fn consumer_on(&self, connection: Connection, topic: &Topic) -> ShareConsumer {
        let (group, topic) = (self.id.clone(), topic.clone());
        ShareConsumer { group, id: unique("member"), topic, connection, epoch: 0, version: 2 }
    }

    pub fn describe(&mut self) -> share_group_describe_response::DescribedGroup {
        let request = ShareGroupDescribeRequest::default().with_group_ids(vec![self.id.clone()]);
        self.coordinator.call(1, request).groups.remove(0)
    }

    /// `None` asks for all that the group has.
    pub fn offsets_request(
        &self,
        topics: Option<&[(&Topic, &[i32])]>,
    ) -> DescribeShareGroupOffsetsRequest {
        let topic = |(topic, partitions): &(&Topic, &[i32])| {
            DescribeShareGroupOffsetsRequestTopic::default()
                .with_topic_name(topic.wire_name())
                .with_partitions(partitions.to_vec())
        };
        let group = DescribeShareGroupOffsetsRequestGroup::default()
            .with_group_id(self.id.clone())
            .with_topics(topics.map(|topics| topics.iter().map(topic).collect()));
        DescribeShareGroupOffsetsRequest::default().with_groups(vec![group])
    }

    pub fn offsets(
        &mut self,
        topics: Option<&[(&Topic, &[i32])]>,
    ) -> DescribeShareGroupOffsetsResponseGroup {
        self.coordinator.call(1, self.offsets_request(topics)).groups.remove(0)
    }

    /// The stored start offset and the lag of partition 0.
    #[track_caller]
    pub fn progress(&mut self, topic: &Topic) -> (i64, i64) {
        let group = self.offsets(Some(&[(topic, &[0])]));
        assert_eq!(group.error_code.err(), None);
        let partition = &group.topics[0].partitions[0];
        assert_eq!(partition.error_code.err(), None);
        (partition.start_offset, partition.lag)
    }

    /// Each entry is a partition and its new start offset.
    pub fn alter_offsets_request(
        &self,
        topic: &Topic,
        offsets: &[(i32, i64)],
    ) -> AlterShareGroupOffsetsRequest {
        let partition = |&(index, offset): &(i32, i64)| {
            AlterShareGroupOffsetsRequestPartition::default()
                .with_partition_index(index)
                .with_start_offset(offset)
        };
        let topic = AlterShareGroupOffsetsRequestTopic::default()
            .with_topic_name(topic.wire_name())
            .with_partitions(offsets.iter().map(partition).collect());
        AlterShareGroupOffsetsRequest::default()
            .with_group_id(self.id.clone())
            .with_topics(vec![topic])
    }

    pub fn delete_offsets_request(&self, topics: &[&Topic]) -> DeleteShareGroupOffsetsRequest {
        let topic = |topic: &&Topic| {
            DeleteShareGroupOffsetsRequestTopic::default().with_topic_name(topic.wire_name())
        };
        DeleteShareGroupOffsetsRequest::default()
            .with_group_id(self.id.clone())
            .with_topics(topics.iter().map(topic).collect())
    }
}

/// Sets a group's settings, and waits until every live broker shows them.
#[track_caller]
fn store(client: &Client, group: &str, settings: &[&str]) {
    let pairs = settings.iter().map(|it| it.split_once('=').expect("a setting is key=value"));
    let changes: Vec<_> = pairs.map(|(key, value)| (SET, key, Some(value))).collect();
    let reply = client.connect().call(1, &alter_request(GROUP_RESOURCE, group, &changes));
    assert_eq!(reply.responses[0].error_code.err(), None, "{reply:?}");
    let question = describe_request(GROUP_RESOURCE, group, None);
    for address in client.brokers().values() {
        let mut connection = Connection::open(address);
        eventually("the broker has the group's settings", || {
            let shown = connection.call(4, &question).results.remove(0).configs;
            changes.iter().all(|&(_, key, value)| {
                shown.iter().any(|it| it.name.as_str() == key && it.value.as_deref() == value)
            })
        });
    }
}

/// What a member has heard from its coordinator.
#[derive(Clone, Debug)]
pub struct Member {
    pub id: String,
    pub epoch: i32,
    /// Topic ids and partitions, in order.
    pub assigned: Vec<(Uuid, i32)>,
}

impl Member {
    #[track_caller]
    pub fn hear(&mut self, reply: ShareGroupHeartbeatResponse) {
        assert_eq!(reply.error_code.err(), None, "{:?}", reply.error_message);
        self.epoch = reply.member_epoch;
        if let Some(assignment) = reply.assignment {
            let topics = assignment.topic_partitions.iter();
            self.assigned = topics
                .flat_map(|topic| topic.partitions.iter().map(|&index| (topic.topic_id, index)))
                .collect();
            self.assigned.sort_unstable();
        }
    }
}

/// One share session on one topic. Its short methods are about partition 0.
pub struct ShareConsumer {
    pub group: GroupId,
    pub id: String,
    pub topic: Topic,
    pub connection: Connection,
    /// The session epoch of the next request.
    pub epoch: i32,
    /// Of ShareFetch and ShareAcknowledge; 2 at first.
    pub version: i16,
}

impl ShareConsumer {
    /// Does not wait, and names partition 0 only to open the session.
    pub fn fetch_request(&self) -> ShareFetchRequest {
        ShareFetchRequest::default()
            .with_group_id(Some(self.group.clone()))
            .with_member_id(Some(text(&self.id)))
            .with_share_session_epoch(self.epoch)
            .with_min_bytes(1)
            .with_max_records(500)
            .with_batch_size(500)
            .with_topics(if self.epoch == 0 { self.naming(&[0]) } else { Vec::new() })
    }

    /// The topics of a fetch that adds these partitions to the session.
    pub fn naming(&self, partitions: &[i32]) -> Vec<FetchTopic> {
        let partition = |&index: &i32| FetchPartition::default().with_partition_index(index);
        let topic = FetchTopic::default().with_topic_id(self.topic.id);
        vec![topic.with_partitions(partitions.iter().map(partition).collect())]
    }

    /// A fetch that carries acknowledgements.
    pub fn piggyback_request(&self, batches: &[Acknowledgement]) -> ShareFetchRequest {
        let batch = |&(first, last, types): &Acknowledgement| {
            share_fetch_request::AcknowledgementBatch::default()
                .with_first_offset(first)
                .with_last_offset(last)
                .with_acknowledge_types(types.to_vec())
        };
        let mut topics = self.naming(&[0]);
        topics[0].partitions[0].acknowledgement_batches = batches.iter().map(batch).collect();
        self.fetch_request().with_topics(topics)
    }

    #[track_caller]
    pub fn call_fetch(&mut self, request: ShareFetchRequest) -> ShareFetchResponse {
        let reply = self.connection.call(self.version, &request);
        self.advance(request.share_session_epoch, reply.error_code);
        reply
    }

    /// What one fetch acquires. A leader that has yet to read the state may give nothing.
    #[track_caller]
    pub fn fetch(&mut self) -> Vec<Acquired> {
        let reply = self.call_fetch(self.fetch_request());
        acquired(&reply)
    }

    /// Fetches until it acquires something.
    #[track_caller]
    pub fn poll(&mut self) -> Vec<Acquired> {
        acquired(&self.poll_with(|request| request))
    }

    /// The same with adjusted requests, and the whole reply.
    #[track_caller]
    pub fn poll_with(
        &mut self,
        adjust: impl Fn(ShareFetchRequest) -> ShareFetchRequest,
    ) -> ShareFetchResponse {
        eventually_some("records are acquired", || {
            let reply = self.call_fetch(adjust(self.fetch_request().with_max_wait_ms(100)));
            (!acquired(&reply).is_empty()).then_some(reply)
        })
    }

    pub fn acknowledge_request(
        &self,
        partition: i32,
        batches: &[Acknowledgement],
    ) -> ShareAcknowledgeRequest {
        let batch = |&(first, last, types): &Acknowledgement| {
            share_acknowledge_request::AcknowledgementBatch::default()
                .with_first_offset(first)
                .with_last_offset(last)
                .with_acknowledge_types(types.to_vec())
        };
        let partition = AcknowledgePartition::default()
            .with_partition_index(partition)
            .with_acknowledgement_batches(batches.iter().map(batch).collect());
        let topic = AcknowledgeTopic::default().with_topic_id(self.topic.id);
        ShareAcknowledgeRequest::default()
            .with_group_id(Some(self.group.clone()))
            .with_member_id(Some(text(&self.id)))
            .with_share_session_epoch(self.epoch)
            .with_topics(vec![topic.with_partitions(vec![partition])])
    }

    #[track_caller]
    pub fn call_acknowledge(
        &mut self,
        request: ShareAcknowledgeRequest,
    ) -> ShareAcknowledgeResponse {
        let reply = self.connection.call(self.version, &request);
        self.advance(request.share_session_epoch, reply.error_code);
        reply
    }

    /// The error of the request, or else of its partition.
    #[track_caller]
    pub fn acknowledge(&mut self, batches: &[Acknowledgement]) -> Code {
        let renews = batches.iter().any(|(_, _, types)| types.contains(&RENEW));
        let request = self.acknowledge_request(0, batches);
        let reply = self.call_acknowledge(request.with_is_renew_ack(renews && self.version >= 2));
        reply.error_code.err().or_else(|| reply.responses[0].partitions[0].error_code.err())
    }

    /// Ends the session. Its records are released soon after.
    #[track_caller]
    pub fn close(&mut self) {
        let request = self.acknowledge_request(0, &[]).with_topics(Vec::new());
        let reply = self.call_acknowledge(request.with_share_session_epoch(FINAL));
        assert_eq!(reply.error_code.err(), None);
    }

    fn advance(&mut self, sent: i32, error_code: i16) {
        if error_code == 0 {
            self.epoch = sent + 1;
        }
    }
}

/// Of whichever topics, by index.
pub fn partitions(reply: &ShareFetchResponse) -> Vec<&PartitionData> {
    let mut all: Vec<_> = reply.responses.iter().flat_map(|topic| &topic.partitions).collect();
    all.sort_by_key(|partition| partition.partition_index);
    all
}

/// The ranges in a reply that has no error.
#[track_caller]
pub fn acquired(reply: &ShareFetchResponse) -> Vec<Acquired> {
    let partitions = partitions(reply);
    assert!(reply.error_code == 0 && partitions.iter().all(|it| it.error_code == 0), "{reply:?}");
    let ranges = partitions.into_iter().flat_map(|partition| &partition.acquired_records);
    ranges.map(|range| (range.first_offset, range.last_offset, range.delivery_count)).collect()
}

/// The batches in a reply, which may hold more than was acquired.
pub fn batches(reply: &ShareFetchResponse) -> Vec<Batch> {
    let records = partitions(reply).into_iter().filter_map(|it| it.records.as_ref());
    records.flat_map(|bytes| Batch::read_all(bytes)).collect()
}
