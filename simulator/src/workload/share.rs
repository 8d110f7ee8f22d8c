//! A member of a share group. It fetches every partition of the group's topics, whatever it is
//! assigned, so that members that know of different leaders meet on one partition.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use kafka_protocol::messages::share_fetch_request::{
    AcknowledgementBatch, FetchPartition, FetchTopic, ForgottenTopic,
};
use kafka_protocol::messages::share_fetch_response::PartitionData;
use kafka_protocol::messages::{
    DescribeShareGroupOffsetsRequest, ShareFetchRequest, ShareGroupHeartbeatRequest,
};
use kafka_protocol::protocol::StrBytes;
use kring_runtime::{control, simulation};
use kring_wire::Batch;
use uuid::Uuid;

use super::client::{Client, Coordinator, Outcome, is_retriable, outcome};
use super::groups::offsets::group_id;
use super::history::Transaction;
use super::operator::settings::{self, Resource};
use super::topics::{Partition, Topic};
use super::{fetch, milliseconds, one_in, paths};

const GROUP: &str = "share";
const GAP: i8 = 0;
const ACCEPT: i8 = 1;
const RELEASE: i8 = 2;
const REJECT: i8 = 3;

/// How the group differs from one seed to the next.
#[derive(Clone)]
pub struct Terms {
    pub topics: Vec<Topic>,
    pub delivery_limit: usize,
    pub starts_at_earliest: bool,
    pub reads_committed: bool,
}

/// What to say of each offset.
type Verdicts = BTreeMap<Partition, BTreeMap<i64, i8>>;

pub struct Member {
    client: Client,
    terms: Terms,
    id: StrBytes,
    epoch: i32,
    /// It accepts every record.
    is_eager: bool,
    sessions: BTreeMap<i32, Session>,
}

#[derive(Default)]
struct Session {
    epoch: i32,
    partitions: Vec<Partition>,
    unsent: Verdicts,
}

impl Terms {
    pub fn random() -> Self {
        let topics = Topic::ALL.into_iter().filter(|&topic| topic == Topic::Plain || one_in(2));
        Self {
            topics: topics.collect(),
            // Under a low limit, fetches without an answer can explain any drop.
            delivery_limit: if one_in(5) { 3 } else { 25 },
            starts_at_earliest: !one_in(4),
            reads_committed: fastrand::bool(),
        }
    }

    pub async fn apply(&self, client: &mut Client) -> Outcome<()> {
        let isolation = if self.reads_committed { "read_committed" } else { "read_uncommitted" };
        for (key, value) in [
            (
                "share.auto.offset.reset",
                if self.starts_at_earliest { "earliest" } else { "latest" },
            ),
            ("share.delivery.count.limit", &self.delivery_limit.to_string()),
            ("share.isolation.level", isolation),
        ] {
            settings::alter(client, Resource::Group(GROUP), &[key], Some(value.into())).await?;
        }
        Ok(())
    }
}

pub async fn run(client: Client, terms: Terms) {
    let (mut member, interval_ms) = (Member::new(client, terms, false), fastrand::u64(60..300));
    loop {
        control::sleep(milliseconds(20..interval_ms)).await;
        if one_in(6) {
            _ = member.heartbeat().await;
        }
        member.client.refresh().await;
        let leaders = member.client.partitions.values().map(|it| it.leader).filter(|&it| it >= 0);
        if let Some(broker) = fastrand::choice(Vec::from_iter(leaders)) {
            _ = member.fetch(broker).await;
        }
    }
}

impl Member {
    pub fn new(client: Client, terms: Terms, is_eager: bool) -> Self {
        let (id, sessions) = (Uuid::new_v4().to_string().into(), BTreeMap::new());
        Self { client, terms, id, epoch: 0, is_eager, sessions }
    }

    /// Succeeds if the member has partitions.
    pub async fn heartbeat(&mut self) -> Outcome<()> {
        let request = ShareGroupHeartbeatRequest::default()
            .with_group_id(group_id(GROUP))
            .with_member_id(self.id.clone())
            .with_member_epoch(self.epoch)
            .with_subscribed_topic_names(Some(
                self.terms.topics.iter().map(|it| it.wire_name()).collect(),
            ));
        let response = self
            .client
            .coordinate(Coordinator::Group(GROUP), 1, &request, |it| it.error_code)
            .await;
        if response.as_ref().is_err_and(|&error| !is_retriable(error)) {
            self.epoch = 0;
        }
        let response = response?;
        self.epoch = response.member_epoch;
        response
            .assignment
            .filter(|it| !it.topic_partitions.is_empty())
            .map(drop)
            .ok_or(RebalanceInProgress)
    }

    /// Succeeds once the group is done with all that is before `end`.
    pub async fn drain(&mut self, partition: Partition, end: i64) -> Outcome<()> {
        _ = self.heartbeat().await;
        self.client.refresh().await;
        let leader = self.client.leadership(partition)?.leader;
        while self.fetch(leader).await? > 0 {}
        let group = DescribeShareGroupOffsetsRequestGroup::default().with_group_id(group_id(GROUP));
        let request =
            DescribeShareGroupOffsetsRequest::default().with_groups(vec![group.with_topics(None)]);
        let coordinator = Coordinator::Group(GROUP);
        let response =
            self.client.coordinate(coordinator, 1, &request, |it| it.groups[0].error_code).await?;
        let topics =
            response.groups[0].topics.iter().filter(|it| it.topic_id == partition.topic_id);
        let mut found =
            topics.flat_map(|it| &it.partitions).filter(|it| it.partition_index == partition.index);
        if found.any(|it| it.start_offset >= end) { Ok(()) } else { Err(OffsetNotAvailable) }
    }

    /// Acknowledges what the last fetch from `broker` got, and gives the number of new offsets.
    async fn fetch(&mut self, broker: i32) -> Outcome<usize> {
        let session = self.sessions.remove(&broker).unwrap_or_default();
        let is_wanted = |partition: &Partition| self.terms.topics.contains(&partition.topic);
        let led =
            self.client.partitions.iter().filter(|(it, led)| led.leader == broker && is_wanted(it));
        let partitions = Vec::from_iter(led.map(|(&partition, _)| partition));
        let closes = !self.is_eager && session.epoch > 0 && one_in(30);
        let request = self.request(&session, &partitions, closes);

        let named = Vec::from_iter(partitions.iter().chain(session.unsent.keys()).copied());
        let sent_at = self.client.history().share.on_fetch(&named, finished(&session.unsent));
        let response = self.client.call(broker, 2, &request).await?;
        self.client.history().share.on_answer(&named);
        outcome(response.error_code)?;

        let mut unsent = Verdicts::new();
        for topic in response.responses {
            for data in topic.partitions {
                let is_it = |it: &&Partition| {
                    (it.topic_id, it.index) == (topic.topic_id, data.partition_index)
                };
                let &partition =
                    named.iter().find(is_it).expect("only a partition of the session is answered");
                _ = self.client.leader_outcome(data.error_code);
                if data.acknowledge_error_code == 0 {
                    self.confirm(partition, &session.unsent);
                }
                let verdicts = self.judge(partition, data, sent_at);
                unsent.extend((!verdicts.is_empty()).then_some((partition, verdicts)));
            }
        }
        let count = unsent.values().map(BTreeMap::len).sum();
        if !closes {
            self.sessions.insert(broker, Session { epoch: session.epoch + 1, partitions, unsent });
        }
        Ok(count)
    }

    fn request(
        &self,
        session: &Session,
        partitions: &[Partition],
        closes: bool,
    ) -> ShareFetchRequest {
        let new = partitions
            .iter()
            .filter(|it| !session.partitions.contains(it) && !session.unsent.contains_key(it));
        let topics = new.chain(session.unsent.keys()).map(|partition| {
            let batches =
                session.unsent.get(partition).into_iter().flatten().map(|(&offset, &kind)| {
                    let batch = AcknowledgementBatch::default().with_acknowledge_types(vec![kind]);
                    batch.with_first_offset(offset).with_last_offset(offset)
                });
            let asked = FetchPartition::default().with_partition_index(partition.index);
            let asked = asked.with_acknowledgement_batches(batches.collect());
            FetchTopic::default().with_topic_id(partition.topic_id).with_partitions(vec![asked])
        });
        let forgotten = session.partitions.iter().filter(|it| !partitions.contains(it)).map(|it| {
            ForgottenTopic::default().with_topic_id(it.topic_id).with_partitions(vec![it.index])
        });
        ShareFetchRequest::default()
            .with_group_id(Some(group_id(GROUP)))
            .with_member_id(Some(self.id.clone()))
            .with_share_session_epoch(if closes { -1 } else { session.epoch })
            .with_max_wait_ms(if self.is_eager { 0 } else { fastrand::i32(0..200) })
            .with_min_bytes(if one_in(5) { 300 } else { 1 })
            .with_max_bytes(if one_in(5) { 300 } else { 1 << 20 })
            .with_max_records(if self.is_eager { 500 } else { fastrand::i32(1..30) })
            .with_batch_size(fastrand::i32(1..30))
            .with_share_acquire_mode(fastrand::i8(0..=1))
            .with_topics(topics.collect())
            .with_forgotten_topics_data(forgotten.collect())
    }

    fn confirm(&self, partition: Partition, sent: &Verdicts) {
        for (_, offset) in finished(sent).filter(|&(it, _)| it == partition) {
            self.client.history().share.on_confirmed(partition, offset);
            simulation::reached(paths::SHARE_CONFIRMED);
        }
    }

    /// Tells the history of the acquired records, and decides what becomes of each offset.
    fn judge(
        &self,
        partition: Partition,
        data: PartitionData,
        sent_at: usize,
    ) -> BTreeMap<i64, i8> {
        let (mut bytes, mut records) = (data.records.unwrap_or_default(), BTreeMap::new());
        let mut history = self.client.history();
        while let Ok(Some(batch)) = Batch::split_from(&mut bytes) {
            records.extend(fetch::identify(&history, partition, &batch));
        }
        // Records are sent unchecked, so those from a damaged disk are given back.
        let absent = if bytes.is_empty() { GAP } else { RELEASE };
        let mut verdicts = BTreeMap::new();
        for range in data.acquired_records {
            let (first, last, count) =
                (range.first_offset, range.last_offset, range.delivery_count);
            simulation::trace(format_args!(
                "acquired {partition} {first}..={last}, delivery {count}"
            ));
            for offset in first..=last {
                history.on_share_delivery(partition, offset, count as usize, sent_at);
                let Some(&id) = records.get(&offset) else {
                    verdicts.insert(offset, absent);
                    continue;
                };
                history.on_committed(partition, offset, id);
                if let Some(transaction) =
                    history.records[&id].transaction.filter(|_| self.terms.reads_committed)
                {
                    history.on_transaction_end(
                        transaction,
                        Transaction::Committed,
                        &format!("{partition} at {offset}"),
                    );
                }
                match if self.is_eager { u8::MAX } else { fastrand::u8(..40) } {
                    // Its lock expires.
                    0 => None,
                    1..5 => verdicts.insert(offset, RELEASE),
                    5 => verdicts.insert(offset, REJECT),
                    _ => verdicts.insert(offset, ACCEPT),
                };
            }
        }
        verdicts
    }
}

fn finished(verdicts: &Verdicts) -> impl Iterator<Item = (Partition, i64)> {
    verdicts.iter().flat_map(|(&partition, verdicts)| {
        let finished = verdicts.iter().filter(|(_, kind)| matches!(**kind, ACCEPT | REJECT));
        finished.map(move |(&offset, _)| (partition, offset))
    })
}
