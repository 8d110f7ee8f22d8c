//! Stands in for the shard: a log, a clock and timers around one coordinator.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, GroupId, HeartbeatRequest,
    JoinGroupRequest, JoinGroupResponse, OffsetCommitRequest, SyncGroupRequest, SyncGroupResponse,
    TxnOffsetCommitRequest,
};
use kring_config::{Config, GroupConfig, GroupConfigs};
use kring_wire::ids::{ClusterId, Offset, ProducerId, TopicId};
use uuid::Uuid;

use crate::acl::Access;
use crate::coordinator::fields::Writer;
use crate::coordinator::{Coordinator, Entry, Ticket};
use crate::groups::name::wire;
use crate::groups::{
    Answer, Caller, Effect, GroupCoordinator, Outcome, Round, Settings, Step, Timer,
};
use crate::metadata::{Image, PartitionState, Topic};

pub const GROUP: &str = "group";
pub const SESSION_MS: i32 = 10_000;
pub const REBALANCE_MS: i32 = 30_000;
pub const RETENTION_MS: i32 = 1_000_000;
pub const CHECK_MS: i32 = 5000;

pub struct Rig {
    pub coordinator: GroupCoordinator,
    pub now_ms: i64,
    pub log: Vec<(Offset, Entry)>,
    /// The tickets that have not been answered.
    pub waiting: BTreeSet<Ticket>,
    /// The calls to share coordinators that are under way.
    pub rounds: Vec<Round>,
    replies: BTreeMap<Ticket, Outcome<Answer>>,
    timers: Vec<(i64, Timer)>,
    end: Offset,
    /// Numbers tickets, topics and loads.
    serial: u64,
}

pub fn for_all_groups(settings: &mut Settings, adjust: impl FnOnce(&mut GroupConfig)) {
    let mut group = GroupConfig::clone(settings.groups.get(""));
    adjust(&mut group);
    settings.groups = Arc::new(group.into());
}

impl Rig {
    /// With the topics `a` and `b`, of four partitions each.
    pub fn new(adjust: impl FnOnce(&mut Settings)) -> Self {
        let config = Config::default();
        let mut settings = Settings {
            initial_rebalance_delay_ms: 0,
            classic_session_timeouts_ms: 0..=i32::MAX,
            offsets_retention_ms: RETENTION_MS.into(),
            retention_check_interval_ms: CHECK_MS as u64,
            ..Settings::new(&config, Arc::new(GroupConfigs::new(&config)))
        };
        for_all_groups(&mut settings, |group| {
            (group.consumer_session_timeout_ms, group.share_session_timeout_ms) =
                (SESSION_MS, SESSION_MS);
            (group.consumer_assignment_interval_ms, group.share_assignment_interval_ms) = (0, 0);
        });
        adjust(&mut settings);
        let image = Arc::new(Image::empty(ClusterId::from(Uuid::nil())));
        let mut rig = Self {
            coordinator: GroupCoordinator::new(settings, image, 0),
            now_ms: 1_700_000_000_000,
            log: Vec::new(),
            waiting: BTreeSet::new(),
            rounds: Vec::new(),
            replies: BTreeMap::new(),
            timers: Vec::new(),
            end: Offset(0),
            serial: 0,
        };
        rig.reload();
        rig.set_topic("a", 4);
        rig.set_topic("b", 4);
        rig
    }

    pub fn step<T>(&mut self, run: impl FnOnce(&mut GroupCoordinator, &mut Step) -> T) -> T {
        let mut step = Step::new(self.now_ms, self.end);
        let result = run(&mut self.coordinator, &mut step);
        let transaction = step.transaction.map(|(producer, _)| producer);
        for record in step.records {
            self.append(Entry::Record { record, transaction });
        }
        for (ticket, reply) in step.replies {
            assert!(self.waiting.remove(&ticket), "{ticket:?} is answered twice");
            self.replies.insert(ticket, reply);
        }
        for effect in step.effects {
            if let Effect::Call(round) = effect {
                self.rounds.push(round);
            }
        }
        for (timer, delay_ms) in step.timers {
            self.timers.retain(|(_, other)| *other != timer);
            self.timers.extend(delay_ms.map(|delay_ms| (self.now_ms + delay_ms as i64, timer)));
        }
        result
    }

    fn append(&mut self, entry: Entry) {
        self.log.push((self.end, entry));
        self.end = self.end.next();
    }

    pub fn advance(&mut self, duration_ms: i32) {
        let until_ms = self.now_ms + i64::from(duration_ms);
        loop {
            self.timers.sort_by_key(|(due_ms, _)| *due_ms);
            if self.timers.first().is_none_or(|(due_ms, _)| *due_ms > until_ms) {
                break;
            }
            let (due_ms, timer) = self.timers.remove(0);
            self.now_ms = due_ms;
            self.step(|groups, step| groups.on_timer(timer, step));
        }
        self.now_ms = until_ms;
    }

    pub fn replayed(&mut self) -> GroupCoordinator {
        self.serial += 1;
        let GroupCoordinator { settings, image, .. } = &self.coordinator;
        let mut fresh = GroupCoordinator::new(settings.clone(), image.clone(), self.serial);
        for (offset, entry) in &self.log {
            fresh.replay(*offset, entry.clone()).unwrap();
        }
        fresh
    }

    /// Moves the coordinator, which fails every waiting request.
    pub fn reload(&mut self) {
        self.coordinator = self.replayed();
        self.timers.clear();
        self.rounds.clear();
        for ticket in std::mem::take(&mut self.waiting) {
            self.replies.insert(ticket, Err(kafka_protocol::ResponseError::NotCoordinator));
        }
        self.step(GroupCoordinator::on_loaded);
    }

    pub fn answered(&self) -> BTreeSet<Ticket> {
        self.replies.keys().copied().collect()
    }

    /// The later answers were still held back, waiting for their records to be replicated.
    pub fn retract_answers_except(&mut self, answered: &BTreeSet<Ticket>) {
        let held = self.replies.extract_if(.., |ticket, _| !answered.contains(ticket));
        self.waiting.extend(held.map(|(ticket, _)| ticket));
    }

    /// Creates or grows a topic, or with no partitions deletes it.
    pub fn set_topic(&mut self, name: &str, partitions: usize) {
        self.serial += 1;
        let mut image = Image::clone(&self.coordinator.image);
        let id =
            image.topic_ids.remove(name).unwrap_or(TopicId(Uuid::from_u64_pair(1, self.serial)));
        image.topics.remove(&id);
        if partitions > 0 {
            let partitions = vec![PartitionState::default(); partitions];
            let topic = Topic { id, name: name.into(), partitions, overrides: BTreeMap::new() };
            image.topics.insert(id, Arc::new(topic));
            image.topic_ids.insert(name.into(), id);
        }
        self.step(|groups, step| groups.follow(Arc::new(image), step));
    }

    fn ticket(&mut self) -> Ticket {
        self.serial += 1;
        self.waiting.insert(Ticket(self.serial));
        Ticket(self.serial)
    }

    /// `None` while the request waits.
    pub fn reply<T: TryFrom<Answer>>(&mut self, ticket: Ticket) -> Option<Outcome<T>> {
        Some(self.replies.remove(&ticket)?.map(|answer| answer.try_into().ok().unwrap()))
    }

    pub fn join(&mut self, version: i16, request: &JoinGroupRequest) -> Ticket {
        let ticket = self.ticket();
        self.step(|groups, step| groups.join(ticket, &caller(version), request, step));
        ticket
    }

    pub fn sync(&mut self, request: &SyncGroupRequest) -> Ticket {
        let ticket = self.ticket();
        self.step(|groups, step| groups.sync(ticket, request, step));
        ticket
    }

    pub fn joined(&mut self, ticket: Ticket) -> JoinGroupResponse {
        self.reply(ticket).expect("an answer").unwrap()
    }

    /// Takes the only member of a new classic group through its first rebalance.
    pub fn settle(&mut self, request: &JoinGroupRequest) -> JoinGroupResponse {
        let ticket = self.join(3, request);
        self.advance(0);
        let joined = self.joined(ticket);
        let ticket = self.sync(&sync_request(&joined));
        self.reply::<SyncGroupResponse>(ticket).unwrap().unwrap();
        joined
    }

    pub fn heartbeat(&mut self, joined: &JoinGroupResponse) -> Outcome<()> {
        let request = HeartbeatRequest::default()
            .with_group_id(group_id())
            .with_member_id(joined.member_id.clone())
            .with_generation_id(joined.generation_id);
        self.step(|groups, step| groups.heartbeat(&request, step))
    }

    pub fn consumer_heartbeat(
        &mut self,
        request: &ConsumerGroupHeartbeatRequest,
    ) -> ConsumerGroupHeartbeatResponse {
        self.step(|groups, step| groups.consumer_heartbeat(&caller(1), request, step))
    }

    pub fn commit(&mut self, request: &OffsetCommitRequest) -> Outcome<()> {
        let response = self.step(|groups, step| groups.commit(9, request, step));
        outcome(response.topics[0].partitions[0].error_code)
    }

    /// To partition 0 of `a`.
    pub fn commit_in_transaction(&mut self, producer: i64, offset: i64) {
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(wire("a").into())
            .with_partitions(vec![partition]);
        let request = TxnOffsetCommitRequest::default()
            .with_group_id(group_id())
            .with_producer_id(producer.into())
            .with_topics(vec![topic]);
        let response = self.step(|groups, step| groups.commit_in_transaction(&request, step));
        assert_eq!(response.topics[0].partitions[0].error_code, 0);
    }

    pub fn end_transaction(&mut self, producer: i64, committed: bool) {
        let marker = Entry::Marker { producer: ProducerId(producer), committed };
        self.coordinator.replay(self.end, marker.clone()).unwrap();
        self.append(marker);
    }

    /// The stable offset of a partition, or -1.
    pub fn fetch(&self, topic: &str, partition: i32) -> Outcome<i64> {
        let topic = OffsetFetchRequestTopics::default()
            .with_name(wire(topic).into())
            .with_partition_indexes(vec![partition]);
        let request = OffsetFetchRequestGroup::default()
            .with_group_id(group_id())
            .with_topics(Some(vec![topic]));
        let partition = self.coordinator.fetch(&request, true)?.remove(0).partitions.remove(0);
        outcome(partition.error_code).map(|()| partition.committed_offset)
    }

    /// The group's type and state, or "none".
    pub fn state(&self) -> String {
        let listed = self.coordinator.list(&Default::default());
        let group = listed.iter().find(|group| group.group_id == group_id());
        group.map_or("none".to_owned(), |group| {
            format!("{} {}", group.group_type, group.group_state)
        })
    }
}

pub fn outcome(code: i16) -> Outcome<()> {
    code.err().map_or(Ok(()), Err)
}

pub fn group_id() -> GroupId {
    wire(GROUP).into()
}

pub fn caller(version: i16) -> Caller {
    Caller {
        version,
        client_id: "client".into(),
        address: Ipv4Addr::LOCALHOST.into(),
        access: Access::default(),
    }
}

/// A consumer's metadata, with the partitions that it has.
pub fn subscription(topics: &[&str], owned: &[(&str, i32)]) -> Bytes {
    let mut writer = Writer::plain(1);
    writer.array(topics.iter().copied(), Writer::string).bytes(&[]);
    writer.array(owned, |writer, &(topic, index)| writer.string(topic).array([index], Writer::i32));
    writer.finish()
}

pub fn join_request(metadata: Bytes) -> JoinGroupRequest {
    let protocol =
        JoinGroupRequestProtocol::default().with_name("range".into()).with_metadata(metadata);
    JoinGroupRequest::default()
        .with_group_id(group_id())
        .with_session_timeout_ms(SESSION_MS)
        .with_rebalance_timeout_ms(REBALANCE_MS)
        .with_protocol_type("consumer".into())
        .with_protocols(vec![protocol])
}

/// Of a new classic member that subscribes to `a`.
pub fn newcomer() -> JoinGroupRequest {
    join_request(subscription(&["a"], &[]))
}

pub fn sync_request(joined: &JoinGroupResponse) -> SyncGroupRequest {
    SyncGroupRequest::default()
        .with_group_id(group_id())
        .with_member_id(joined.member_id.clone())
        .with_generation_id(joined.generation_id)
}

/// A member of the consumer protocol says nothing new.
pub fn consumer_beat(member: &str, epoch: i32) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(group_id())
        .with_member_id(wire(member))
        .with_member_epoch(epoch)
}

pub fn consumer_join(member: &str, topics: &[&str]) -> ConsumerGroupHeartbeatRequest {
    consumer_beat(member, 0)
        .with_rebalance_timeout_ms(REBALANCE_MS)
        .with_subscribed_topic_names(Some(topics.iter().map(|topic| wire(topic).into()).collect()))
        .with_topic_partitions(Some(Vec::new()))
}

/// From outside the group.
pub fn commit_request(topic: &str, partition: i32, offset: i64) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition::default()
        .with_partition_index(partition)
        .with_committed_offset(offset);
    let topic = OffsetCommitRequestTopic::default()
        .with_name(wire(topic).into())
        .with_partitions(vec![partition]);
    OffsetCommitRequest::default().with_group_id(group_id()).with_topics(vec![topic])
}
