//! The records of the group, transaction and share coordinators. The input's first byte chooses one, and
//! the parts of the rest are its log: a byte for the kind, the key's length, the key and the value.

use std::net::Ipv4Addr;
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, GroupId, InitializeShareGroupStateRequest, OffsetCommitRequest,
    ReadShareGroupStateRequest, ShareGroupHeartbeatRequest, WriteShareGroupStateRequest,
    read_share_group_state_request,
};
use kafka_protocol::protocol::StrBytes;
use kring_config::{Config, GroupConfigs};
use kring_rules::acl::Access;
use kring_rules::coordinator::fields::Writer;
use kring_rules::coordinator::{Coordinator, Entry, Record, Step};
use kring_rules::groups::{self, Caller, GroupCoordinator};
use kring_rules::metadata::{Image, PartitionState, Topic};
use kring_rules::share::{self, Demand, Limits, ShareCoordinator, SharePartition, StateCall};
use kring_rules::transactions::{self, TransactionCoordinator};
use kring_wire::ids::{ClusterId, LeaderEpoch, Offset, PartitionId, ProducerId, TopicId};
use uuid::Uuid;

use super::{SEPARATOR, parts, within};

const GROUPS: u8 = 0;
const TRANSACTIONS: u8 = 1;
const SHARES: u8 = 2;

const VALUE: u8 = 0;
const TOMBSTONE: u8 = 1;
const IN_TRANSACTION: u8 = 2;
const COMMIT: u8 = 3;
const ABORT: u8 = 4;

const PRODUCER: ProducerId = ProducerId(7);
const NOW_MS: i64 = 1_700_000_000_000;
/// Timers start others, and some never end.
const TIMER_ROUNDS: usize = 3;

trait Subject: Coordinator {
    const IS_COMPACTED: bool = true;

    fn empty() -> Self;

    /// What clients can learn of the stored state.
    fn view(&self) -> Vec<String>;

    /// Does something that builds on the stored state.
    fn work(&mut self, step: &mut Step<Self>);

    /// Lets its calls succeed, where a successor would otherwise get further than it has.
    fn finish_calls(&mut self, _: &mut Step<Self>) {}
}

pub fn check(input: &[u8]) -> bool {
    let Some((&subject, log)) = input.split_first() else { return false };
    let log: Vec<_> = parts(log).filter_map(entry).collect();
    match subject {
        GROUPS => check_log::<GroupCoordinator>(log),
        SHARES => check_log::<ShareCoordinator>(log),
        _ => check_log::<TransactionCoordinator>(log),
    }
}

fn entry(part: &[u8]) -> Option<Entry> {
    let &[kind, key_bytes, ref rest @ ..] = part else { return None };
    if let COMMIT | ABORT = kind {
        return Some(Entry::Marker { producer: PRODUCER, committed: kind == COMMIT });
    }
    let (key, value) = rest.split_at_checked(key_bytes.into())?;
    let value = (kind != TOMBSTONE).then(|| Bytes::copy_from_slice(value));
    let record = Record { key: Bytes::copy_from_slice(key), value };
    Some(Entry::Record { record, transaction: (kind == IN_TRANSACTION).then_some(PRODUCER) })
}

fn check_log<C: Subject>(mut log: Vec<Entry>) -> bool {
    let Some((mut coordinator, mut step)) = load::<C>(&log) else { return false };
    if let Some(records) = log.iter().map(outside_transactions).collect::<Option<Vec<_>>>()
        && C::IS_COMPACTED
    {
        check_compaction(&coordinator, &records);
    }

    coordinator.work(&mut step);
    for _ in 0..TIMER_ROUNDS {
        for (timer, delay_ms) in std::mem::take(&mut step.timers) {
            if delay_ms.is_some() {
                coordinator.on_timer(timer, &mut step);
            }
        }
    }
    coordinator.finish_calls(&mut step);
    log.extend(step.records.into_iter().map(plain));
    let (successor, _) = load::<C>(&log).expect("a coordinator reads what it writes");
    assert_eq!(successor.view(), coordinator.view(), "the state is not what the log says");
    true
}

fn check_compaction<C: Subject>(loaded: &C, records: &[&Record]) {
    let is_last = |&(place, record): &(usize, &&Record)| {
        records[place + 1..].iter().all(|later| later.key != record.key)
    };
    let compacted = records.iter().enumerate().filter(is_last);
    let compacted: Vec<_> = compacted.map(|(_, &record)| plain(record.clone())).collect();
    assert_eq!(load::<C>(&compacted).unwrap().0.view(), loaded.view(), "compaction changes it");

    let tombstones = records.iter().map(|record| Record { key: record.key.clone(), value: None });
    let erased: Vec<_> = compacted.into_iter().chain(tombstones.map(plain)).collect();
    assert_eq!(load::<C>(&erased).unwrap().0.view(), [""; 0], "tombstones leave something behind");
}

fn outside_transactions(entry: &Entry) -> Option<&Record> {
    match entry {
        Entry::Record { record, transaction: None } => Some(record),
        _ => None,
    }
}

fn plain(record: Record) -> Entry {
    Entry::Record { record, transaction: None }
}

fn load<C: Subject>(log: &[Entry]) -> Option<(C, Step<C>)> {
    let mut coordinator = C::empty();
    for (entry, offset) in log.iter().zip(0..) {
        let bytes = match entry {
            Entry::Record { record, .. } => record.value.as_ref().map_or(0, Bytes::len),
            Entry::Marker { .. } => 1024,
        };
        let replay = || coordinator.replay(Offset(offset), entry.clone());
        within((64 << 10) + 256 * bytes, replay).ok()?;
    }
    let mut step = Step::new(NOW_MS, Offset(log.len() as i64));
    coordinator.on_loaded(&mut step);
    Some((coordinator, step))
}

impl Subject for GroupCoordinator {
    fn empty() -> Self {
        thread_local! {
            static START: (groups::Settings, Arc<Image>) = {
                let config = Config::default();
                (groups::Settings::new(&config, GroupConfigs::new(&config).into()), image().into())
            };
        }
        START.with(|(settings, image)| Self::new(settings.clone(), image.clone(), 0))
    }

    /// A classic group's rebalance is not stored, so of such a group only the offsets count.
    fn view(&self) -> Vec<String> {
        let offsets = self.commits().map(|(group, topic, offsets)| {
            format!("{group:?} {topic:?} {:?}", Vec::from_iter(offsets))
        });
        let groups = self.list(&Default::default());
        let consumer = groups.iter().filter_map(|it| self.describe_consumer(&it.group_id).ok());
        let share = groups.iter().filter_map(|it| self.describe_share(&it.group_id).ok());
        let groups = consumer.map(|it| format!("{it:?}")).chain(share.map(|it| format!("{it:?}")));
        offsets.chain(groups).collect()
    }

    /// A new member converts a classic group, which reads its members' subscriptions too.
    fn work(&mut self, step: &mut Step<Self>) {
        for group in self.list(&Default::default()) {
            drop(self.describe_classic(&group.group_id));
            self.share_heartbeat(&caller(), &sharing(group.group_id.clone(), "newcomer"), step);
            self.consumer_heartbeat(&caller(), &joining(group.group_id, "newcomer"), step);
        }
    }

    fn finish_calls(&mut self, step: &mut Step<Self>) {
        while let Some(effect) = step.effects.pop() {
            if let groups::Effect::Call(round) = effect {
                self.end_round(&round, None, step);
            }
        }
    }
}

impl Subject for TransactionCoordinator {
    fn empty() -> Self {
        let settings = transactions::Settings {
            max_timeout_ms: 900_000,
            id_expiration_ms: 1000,
            marker_wait_ms: 100,
            max_id_bytes: 1 << 20,
        };
        Self::new(settings, LeaderEpoch(1))
    }

    fn view(&self) -> Vec<String> {
        self.transactions().map(|transaction| format!("{transaction:?}")).collect()
    }

    fn work(&mut self, step: &mut Step<Self>) {
        for markers in std::mem::take(&mut step.effects) {
            self.on_markers_written(&markers, step).expect("these markers were asked for");
        }
    }
}

impl Subject for ShareCoordinator {
    const IS_COMPACTED: bool = false;

    fn empty() -> Self {
        Self::new(share::Settings { updates_per_snapshot: 2, prune_bytes: 500 }, image().into())
    }

    fn view(&self) -> Vec<String> {
        vec![format!("{:?}", self.summary(share_key()))]
    }

    /// A leader loads the state, delivers and releases what it can, and writes that back.
    fn work(&mut self, step: &mut Step<Self>) {
        const LIMITS: Limits =
            Limits { lock_ms: 1, max_deliveries: 5, max_in_flight: 100, may_renew: true };
        let read =
            read_share_group_state_request::PartitionData::default().with_leader_epoch(i32::MAX);
        let Ok(stored) = ReadShareGroupStateRequest::run(self, share_key(), &read, step) else {
            return;
        };
        let mut leader = SharePartition::load(&stored, Offset(0));
        if let Some(wanted) = leader.wanted(Demand::ONE, Offset(1 << 40), &LIMITS) {
            leader.acquire((&"m".into(), 0), &wanted, &[wanted.offsets.end + 5], &LIMITS);
        }
        leader.expire_locks(1, &LIMITS);
        let write = leader.begin_write().with_leader_epoch(i32::MAX);
        _ = WriteShareGroupStateRequest::run(self, share_key(), &write, step);
    }
}

fn share_key() -> (Arc<str>, PartitionId) {
    ("g".into(), PartitionId { topic: TopicId(Uuid::max()), index: 0 })
}

/// With the topic `t`, of two partitions.
pub(super) fn image() -> Image {
    let (mut image, id) = (Image::empty(ClusterId::from(Uuid::max())), TopicId(Uuid::max()));
    let partitions = vec![PartitionState::default(); 2];
    let topic = Topic { id, name: "t".into(), partitions, overrides: Default::default() };
    image.topic_ids.insert(topic.name.clone(), id);
    image.topics.insert(id, topic.into());
    image
}

fn caller() -> Caller {
    Caller {
        version: 1,
        client_id: "client".into(),
        address: Ipv4Addr::LOCALHOST.into(),
        access: Access::default(),
    }
}

fn joining(group: GroupId, member: &'static str) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(group)
        .with_member_id(member.into())
        .with_rebalance_timeout_ms(1000)
        .with_subscribed_topic_names(Some(vec![StrBytes::from("t").into()]))
        .with_topic_partitions(Some(Vec::new()))
}

fn sharing(group: GroupId, member: &'static str) -> ShareGroupHeartbeatRequest {
    ShareGroupHeartbeatRequest::default()
        .with_group_id(group)
        .with_member_id(member.into())
        .with_subscribed_topic_names(Some(vec![StrBytes::from("t").into()]))
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |subject: u8, log: Vec<Vec<u8>>| [vec![subject], log.join(SEPARATOR)].concat();
    let part = |kind: u8, record: &Record| {
        let kind = if record.value.is_some() { kind } else { TOMBSTONE };
        let value = record.value.as_deref().unwrap_or_default();
        [&[kind, record.key.len() as u8][..], &record.key, value].concat()
    };
    let values = |records: &[Record]| records.iter().map(|record| part(VALUE, record)).collect();
    let (commit, converted) = (commit(), converted_group());
    let mut seeds = vec![
        seed(GROUPS, values(&[classic_group(), commit.clone()])),
        seed(GROUPS, values(&[converted, vec![commit.clone()]].concat())),
        seed(GROUPS, vec![part(IN_TRANSACTION, &commit), vec![COMMIT, 0]]),
        seed(GROUPS, vec![part(VALUE, &commit), part(IN_TRANSACTION, &commit), vec![ABORT, 0]]),
        seed(GROUPS, values(&share_group())),
        seed(SHARES, values(&share_states())),
    ];
    for version in 0..=1 {
        let each = (0..6).map(|phase| values(&[transaction(version, phase)]));
        seeds.extend(each.map(|log| seed(TRANSACTIONS, log)));
    }
    seeds
}

fn group_id() -> GroupId {
    StrBytes::from("g").into()
}

fn written(number: i16, write: impl FnOnce(&mut Writer) -> &mut Writer) -> Bytes {
    let mut writer = Writer::plain(number);
    write(&mut writer);
    writer.finish()
}

/// Kafka's `GroupMetadataValue`, with one consumer that has both partitions.
fn classic_group() -> Record {
    fn partitions(writer: &mut Writer) -> &mut Writer {
        writer.array(["t"], |writer, topic| writer.string(topic).array([0, 1], Writer::i32))
    }
    let subscription = written(3, |writer| {
        partitions(writer.array(["t"], Writer::string).bytes(&[])).i32(1).string("rack")
    });
    let assignment = written(0, |writer| partitions(writer).bytes(&[]));
    let value = written(3, |writer| {
        writer.string("consumer").i32(1).string("range").string("m").i64(NOW_MS);
        writer.array(["m"], |writer, member| {
            writer.string(member).string("instance").string("client").string("/host");
            writer.i32(1000).i32(10_000).bytes(&subscription).bytes(&assignment)
        })
    });
    Record { key: written(2, |writer| writer.string("g")), value: Some(value) }
}

/// Every kind of record that a consumer group has, as the coordinator writes them.
fn converted_group() -> Vec<Record> {
    let (mut groups, mut step) = load::<GroupCoordinator>(&[plain(classic_group())]).unwrap();
    let request = joining(group_id(), "n").with_subscribed_topic_regex(Some("t.*".into()));
    assert_eq!(groups.consumer_heartbeat(&caller(), &request, &mut step).error_code, 0);
    step.records
}

fn share_group() -> Vec<Record> {
    let (mut groups, mut step) = load::<GroupCoordinator>(&[]).unwrap();
    assert_eq!(
        groups.share_heartbeat(&caller(), &sharing(group_id(), "m"), &mut step).error_code,
        0
    );
    step.records
}

fn share_states() -> Vec<Record> {
    let (mut states, mut step) = load::<ShareCoordinator>(&[]).unwrap();
    InitializeShareGroupStateRequest::run(&mut states, share_key(), &Default::default(), &mut step)
        .unwrap();
    (0..2).for_each(|_| states.work(&mut step));
    step.records
}

fn commit() -> Record {
    let (mut groups, mut step) = load::<GroupCoordinator>(&[]).unwrap();
    let topic = OffsetCommitRequestTopic::default()
        .with_name(StrBytes::from("t").into())
        .with_partitions(vec![OffsetCommitRequestPartition::default().with_committed_offset(5)]);
    let request = OffsetCommitRequest::default()
        .with_group_id(group_id())
        .with_retention_time_ms(1000)
        .with_topics(vec![topic]);
    groups.commit(2, &request, &mut step);
    step.records.pop().expect("the commit is logged")
}

/// Kafka's `TransactionLogValue`.
fn transaction(version: i16, phase: i8) -> Record {
    let mut value = if version == 0 { Writer::plain(version) } else { Writer::flexible(version) };
    value.i64(PRODUCER.0).i16(i16::MAX - 1).i32(60_000).i8(phase);
    value.array(["t"], |value, topic| value.string(topic).array([0, 1], Writer::i32).end());
    value.i64(NOW_MS).i64(NOW_MS - 1);
    if version > 0 {
        value.tags(4).tag(0, |field| field.i64(6)).tag(1, |field| field.i64(8));
        value.tag(2, |field| field.i16(2)).tag(10_000, |field| field.i16(3));
    }
    Record { key: written(0, |writer| writer.string("id")), value: Some(value.finish()) }
}
