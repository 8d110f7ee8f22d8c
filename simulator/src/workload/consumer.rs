//! A consumer without a group. It reads every partition through fetch sessions, from leaders and
//! followers, and now and then asks a leader about offsets.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::fetch_request::ForgottenTopic;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{FetchRequest, OffsetForLeaderEpochRequest};
use kring_runtime::{control, simulation};

use super::client::{Client, Outcome, outcome};
use super::fetch::{self, EARLIEST, FETCH_VERSION, Isolation, LATEST, Position, Wanted};
use super::topics::{Partition, Topic};
use super::{checkers, milliseconds, one_in, paths};

struct Consumer {
    client: Client,
    isolation: Isolation,
    max_bytes: i32,
    cursors: BTreeMap<Partition, Cursor>,
    sessions: BTreeMap<i32, Session>,
}

#[derive(Default)]
struct Cursor {
    position: Position,
    /// The replica that is read in place of the leader, until it fails.
    replica: Option<i32>,
    /// The high watermark that a leader has last listed.
    latest: i64,
}

/// What a broker remembers of the consumer. The default asks for a new session.
#[derive(Default)]
struct Session {
    id: i32,
    epoch: i32,
    wanted: BTreeMap<Partition, Wanted>,
}

pub async fn run(client: Client, isolation: Isolation) {
    let max_bytes = if one_in(3) { 600 } else { 1 << 20 };
    let (cursors, sessions) = Default::default();
    let mut consumer = Consumer { client, isolation, max_bytes, cursors, sessions };
    let interval_ms = fastrand::u64(80..250);
    loop {
        control::sleep(milliseconds(50..interval_ms)).await;
        // Whatever has failed comes up again in a later round.
        let _ = consumer.poll().await;
    }
}

impl Consumer {
    async fn poll(&mut self) -> Outcome<()> {
        self.client.refresh().await;
        let (&partition, leadership) =
            fastrand::choice(&self.client.partitions).ok_or(UnknownTopicOrPartition)?;
        let cursor = self.cursors.entry(partition).or_default();
        if one_in(6) {
            cursor.replica = fastrand::choice(leadership.replicas.iter().copied());
        }
        // Only a fetch names the topic by its id, so other answers may be about its successor.
        match fastrand::u8(..16) {
            0 if partition.topic != Topic::Scratch => self.list_latest(partition).await,
            1 if partition.topic != Topic::Scratch => self.validate_position(partition).await,
            2 | 3 if partition.topic == Topic::Plain => self.search_by_time(partition).await,
            _ => self.fetch_with(partition).await,
        }
    }

    fn source(&mut self, partition: Partition) -> Outcome<(i32, Wanted)> {
        let leadership = self.client.leadership(partition)?;
        let cursor = self.cursors.entry(partition).or_default();
        let (offset, leader_epoch) = (cursor.position.offset, leadership.epoch);
        let broker = cursor.replica.unwrap_or(leadership.leader);
        Ok((broker, Wanted { offset, leader_epoch, max_bytes: self.max_bytes }))
    }

    /// Fetches the partition, and all others that are read from the same broker.
    async fn fetch_with(&mut self, partition: Partition) -> Outcome<()> {
        let (broker, _) = self.source(partition)?;
        let known: Vec<_> = self.client.partitions.keys().copied().collect();
        let wanted = known.into_iter().filter_map(|partition| {
            let (source, wanted) = self.source(partition).ok()?;
            (source == broker).then_some((partition, wanted))
        });
        let wanted: BTreeMap<_, _> = wanted.collect();
        let answers = self.fetch(broker, &wanted).await.inspect_err(|_| {
            wanted.keys().for_each(|&partition| self.cursor(partition).replica = None);
        })?;
        for (partition, data) in answers {
            self.on_answer(partition, data).await?;
        }
        Ok(())
    }

    async fn fetch(
        &mut self,
        broker: i32,
        wanted: &BTreeMap<Partition, Wanted>,
    ) -> Outcome<Vec<(Partition, PartitionData)>> {
        let session = self.sessions.remove(&broker).unwrap_or_default();
        let request = session.request(self.isolation, wanted);
        let response = self.client.call(broker, FETCH_VERSION, &request).await?;
        outcome(response.error_code)?;
        if response.session_id != 0 {
            let (id, epoch) = (response.session_id, session.epoch + 1);
            self.sessions.insert(broker, Session { id, epoch, wanted: wanted.clone() });
        }
        let answers = response.responses.into_iter().flat_map(|topic| {
            topic.partitions.into_iter().map(move |data| {
                let answered = (topic.topic_id, data.partition_index);
                let partition = wanted.keys().find(|it| (it.topic_id, it.index) == answered);
                (*partition.expect("only a partition of the session is answered"), data)
            })
        });
        Ok(answers.collect())
    }

    async fn on_answer(&mut self, partition: Partition, data: PartitionData) -> Outcome<()> {
        let cursor = self.cursors.entry(partition).or_default();
        let Err(error) = self.client.leader_outcome(data.error_code) else {
            let (history, position) = (&mut self.client.history(), &mut cursor.position);
            if !fetch::read(history, partition, position, self.isolation, data).is_empty() {
                simulation::trace(format_args!("read {partition} up to {}", position.offset));
                let leader = self.client.partitions.get(&partition).map(|it| it.leader);
                if cursor.replica.is_some() && cursor.replica != leader {
                    simulation::reached(paths::FOLLOWER_READ);
                }
            }
            return Ok(());
        };
        if cursor.replica.take().is_none() && error == OffsetOutOfRange {
            let start = fetch::list_offset(&mut self.client, partition, self.isolation, EARLIEST);
            cursor.position = Position { offset: start.await?.offset, epoch: None };
        }
        Ok(())
    }

    async fn list_latest(&mut self, partition: Partition) -> Outcome<()> {
        let isolation = Isolation::ReadUncommitted;
        let latest =
            fetch::list_offset(&mut self.client, partition, isolation, LATEST).await?.offset;
        let earlier = std::mem::replace(&mut self.cursor(partition).latest, latest);
        self.client
            .history()
            .check(|_| checkers::offsets::latest_rises(partition, earlier, latest));
        Ok(())
    }

    /// Asks where the epoch of the last batch ends, as a consumer does to notice a truncation.
    async fn validate_position(&mut self, partition: Partition) -> Outcome<()> {
        let leadership = self.client.leadership(partition)?;
        let Position { offset, epoch: Some(epoch) } = self.cursor(partition).position else {
            return Ok(());
        };
        let query = OffsetForLeaderPartition::default()
            .with_partition(partition.index)
            .with_current_leader_epoch(leadership.epoch)
            .with_leader_epoch(epoch);
        let topic = OffsetForLeaderTopic::default()
            .with_topic(partition.topic.wire_name())
            .with_partitions(vec![query]);
        let request = OffsetForLeaderEpochRequest::default()
            .with_replica_id((-1).into())
            .with_topics(vec![topic]);
        let response = self.client.call(leadership.leader, 4, &request).await?;
        let answer = &response.topics[0].partitions[0];
        self.client.leader_outcome(answer.error_code)?;
        let end = answer.end_offset;
        self.client.history().check(|_| checkers::offsets::no_truncation(partition, offset, end));
        Ok(())
    }

    async fn search_by_time(&mut self, partition: Partition) -> Outcome<()> {
        let known =
            fastrand::choice(self.client.history().log(partition).committed.values().copied());
        let Some(time) = known else { return Ok(()) };
        let found = fetch::list_offset(&mut self.client, partition, self.isolation, time).await?;
        // A deposed leader may not know yet that the record is committed.
        if found.offset >= 0 {
            self.client.history().check(|history| {
                checkers::offsets::search_finds_the_first(history, partition, time, found.offset);
            });
        }
        Ok(())
    }

    fn cursor(&mut self, partition: Partition) -> &mut Cursor {
        self.cursors.entry(partition).or_default()
    }
}

impl Session {
    /// Names only what differs from what the broker remembers.
    fn request(&self, isolation: Isolation, wanted: &BTreeMap<Partition, Wanted>) -> FetchRequest {
        let changed =
            wanted.iter().filter(|&(partition, it)| self.wanted.get(partition) != Some(it));
        let forgotten = self.wanted.keys().filter(|it| !wanted.contains_key(it)).map(|it| {
            ForgottenTopic::default().with_topic_id(it.topic_id).with_partitions(vec![it.index])
        });
        fetch::request(isolation, changed.map(|(&partition, &wanted)| (partition, wanted)))
            .with_session_id(self.id)
            .with_session_epoch(self.epoch)
            .with_forgotten_topics_data(forgotten.collect())
    }
}
