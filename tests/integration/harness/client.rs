//! Finds the right broker, and does the chores that set a test's stage.

use std::collections::BTreeMap;
use std::error::Error;
use std::time::Duration;

use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition,
};
use kafka_protocol::messages::{
    CreateTopicsRequest, DeleteRecordsRequest, DeleteTopicsRequest, FindCoordinatorRequest,
    MetadataResponse,
};

use super::{Batch, Connection, LATEST, Record, Topic, eventually, eventually_ok, text, unique};

/// How long one of several brokers, which may be frozen, gets before the next is tried.
const TURN: Duration = Duration::from_secs(3);

type Attempt<T> = Result<T, Box<dyn Error>>;

#[derive(Clone, Copy, Debug)]
pub enum Coordinator {
    Group = 0,
    Transaction = 1,
    Share = 2,
}

/// Holds no connection and caches nothing, so it stays right across restarts and elections.
/// Every method waits for its brokers, and panics on an error that it does not wait out.
#[derive(Clone)]
pub struct Client {
    bootstrap: String,
}

impl Client {
    /// `bootstrap` is a list of addresses with commas between them.
    pub fn new(bootstrap: &str) -> Self {
        Self { bootstrap: bootstrap.to_owned() }
    }

    pub fn bootstrap(&self) -> &str {
        &self.bootstrap
    }

    /// A new connection to the first broker that answers.
    #[track_caller]
    pub fn connect(&self) -> Connection {
        let answering = |address| {
            let mut probe = Connection::try_open(address).ok()?;
            probe.set_timeout(TURN);
            probe.try_metadata(&[]).ok().map(|_| address)
        };
        eventually_ok("a broker answers", || -> Attempt<_> {
            let address = if self.bootstrap.contains(',') {
                self.bootstrap.split(',').find_map(answering).ok_or("none does")?
            } else {
                &self.bootstrap
            };
            Ok(Connection::try_open(address)?)
        })
    }

    /// The brokers and these topics, none of which is created by asking.
    #[track_caller]
    pub fn metadata(&self, topics: &[&str]) -> MetadataResponse {
        eventually_ok("a broker sends metadata", || self.connect().try_metadata(topics))
    }

    /// The address of each live broker, by id.
    pub fn brokers(&self) -> BTreeMap<i32, String> {
        let entry = |broker: &MetadataResponseBroker| (broker.node_id.0, address(broker));
        self.metadata(&[]).brokers.iter().map(entry).collect()
    }

    /// Leader, epoch, replicas and ISR as one broker sees them now.
    #[track_caller]
    pub fn partition(&self, topic: &Topic, partition: i32) -> MetadataResponsePartition {
        eventually_ok("the partition is listed", || find(&self.metadata(&[&topic.name]), partition))
    }

    /// A new connection to a broker that leads the partition and serves it.
    #[track_caller]
    pub fn leader(&self, topic: &Topic, partition: i32) -> Connection {
        eventually_ok("the partition has a leader", || -> Attempt<_> {
            let metadata = self.metadata(&[&topic.name]);
            let leader = find(&metadata, partition)?.leader_id;
            let broker = metadata.brokers.iter().find(|broker| broker.node_id == leader);
            let mut connection = Connection::try_open(&address(broker.ok_or("none is live")?))?;
            connection.set_timeout(TURN);
            let reply = connection.try_call(7, &topic.list_offsets_request(partition, LATEST))?;
            check(reply.topics[0].partitions[0].error_code)?;
            connection.set_timeout(super::PATIENCE);
            Ok(connection)
        })
    }

    /// A new connection to the coordinator of a key. It may still be loading.
    #[track_caller]
    pub fn coordinator(&self, kind: Coordinator, key: &str) -> Connection {
        let request = FindCoordinatorRequest::default()
            .with_key_type(kind as i8)
            .with_coordinator_keys(vec![text(key)]);
        eventually_ok("there is a coordinator", || -> Attempt<_> {
            let reply = self.connect().try_call(6, &request)?.coordinators.remove(0);
            check(reply.error_code)?;
            Ok(Connection::try_open(&format!("{}:{}", reply.host, reply.port))?)
        })
    }

    /// A topic with a new name and one replica. Settings are `key=value`.
    #[track_caller]
    pub fn new_topic(&self, partitions: i32, settings: &[&str]) -> Topic {
        self.create_topic(&unique("topic"), partitions, 1, settings)
    }

    /// Creates a topic, and waits until each of its partitions is served.
    #[track_caller]
    pub fn create_topic(
        &self,
        name: &str,
        partitions: i32,
        replicas: i16,
        settings: &[&str],
    ) -> Topic {
        let config = |setting: &&str| {
            let (key, value) = setting.split_once('=').expect("a setting is key=value");
            CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
        };
        let wanted = CreatableTopic::default()
            .with_name(text(name).into())
            .with_num_partitions(partitions)
            .with_replication_factor(replicas)
            .with_configs(settings.iter().map(config).collect());
        let request = CreateTopicsRequest::default().with_topics(vec![wanted]);
        let created = self.connect().call(7, &request).topics.remove(0);
        assert_eq!(created.error_code.err(), None, "{name}: {:?}", created.error_message);
        let topic = Topic { name: name.to_owned(), id: created.topic_id };
        (0..partitions).for_each(|partition| drop(self.leader(&topic, partition)));
        topic
    }

    /// A topic that somebody else creates, once it is there.
    #[track_caller]
    pub fn topic(&self, name: &str) -> Topic {
        eventually_ok("the topic exists", || -> Attempt<_> {
            let listed = self.metadata(&[name]).topics.remove(0);
            check(listed.error_code)?;
            Ok(Topic { name: name.to_owned(), id: listed.topic_id })
        })
    }

    /// Deletes a topic, and waits until it is no longer listed.
    #[track_caller]
    pub fn delete_topic(&self, topic: &Topic) {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![topic.wire_name()])
            .with_timeout_ms(60_000);
        assert_eq!(self.connect().call(5, &request).responses[0].error_code.err(), None);
        eventually("the topic is gone", || self.metadata(&[&topic.name]).topics[0].error_code != 0);
    }

    /// Moves the start of partition 0, on every live replica.
    #[track_caller]
    pub fn delete_records(&self, topic: &Topic, offset: i64) {
        let partitions = vec![DeleteRecordsPartition::default().with_offset(offset)];
        let topics = vec![
            DeleteRecordsTopic::default().with_name(topic.wire_name()).with_partitions(partitions),
        ];
        let request = DeleteRecordsRequest::default().with_topics(topics).with_timeout_ms(60_000);
        let reply = self.leader(topic, 0).call(2, &request);
        assert_eq!(reply.topics[0].partitions[0].low_watermark, offset, "{reply:?}");
    }

    /// Appends a batch with `acks=all`, and returns its first offset.
    #[track_caller]
    pub fn produce(&self, topic: &Topic, partition: i32, batch: &Batch) -> i64 {
        let request = topic.produce_request(partition, batch.encode());
        let reply = self.leader(topic, partition).call(11, &request);
        let answer = &reply.responses[0].partition_responses[0];
        assert_eq!(answer.error_code.err(), None, "{:?}", answer.error_message);
        answer.base_offset
    }

    /// The offset for a timestamp, [`super::EARLIEST`] or [`LATEST`].
    #[track_caller]
    pub fn offset(&self, topic: &Topic, partition: i32, timestamp: i64) -> i64 {
        let request = topic.list_offsets_request(partition, timestamp);
        let reply = self.leader(topic, partition).call(7, &request);
        assert_eq!(reply.topics[0].partitions[0].error_code.err(), None);
        reply.topics[0].partitions[0].offset
    }

    /// Every batch up to the high watermark, markers and aborted ones too.
    #[track_caller]
    pub fn batches(&self, topic: &Topic, partition: i32) -> Vec<Batch> {
        let mut offset = self.offset(topic, partition, super::EARLIEST);
        let mut leader = self.leader(topic, partition);
        let mut batches = Vec::new();
        loop {
            let reply = leader.call(12, &topic.fetch_request(&[(partition, offset)]));
            let answer = &reply.responses[0].partitions[0];
            assert_eq!(answer.error_code.err(), None, "fetching from offset {offset}");
            let fetched = Batch::read_all(answer.records.as_ref().unwrap());
            let Some(last) = fetched.last() else { return batches };
            offset = last.last_offset() + 1;
            batches.extend(fetched);
        }
    }

    /// The records of those batches, without the markers.
    #[track_caller]
    pub fn records(&self, topic: &Topic, partition: i32) -> Vec<Record> {
        let batches = self.batches(topic, partition).into_iter();
        batches.filter(|batch| !batch.control).flat_map(|batch| batch.records).collect()
    }

    /// The values of those records, as text.
    #[track_caller]
    pub fn values(&self, topic: &Topic, partition: i32) -> Vec<String> {
        self.records(topic, partition).iter().map(Record::text).collect()
    }
}

fn address(broker: &MetadataResponseBroker) -> String {
    format!("{}:{}", broker.host, broker.port)
}

fn check(error_code: i16) -> Attempt<()> {
    error_code.err().map_or(Ok(()), |error| Err(error.into()))
}

fn find(metadata: &MetadataResponse, index: i32) -> Attempt<MetadataResponsePartition> {
    check(metadata.topics[0].error_code)?;
    let mut partitions = metadata.topics[0].partitions.iter();
    let found = partitions.find(|partition| partition.partition_index == index);
    Ok(found.ok_or("the topic has no such partition")?.clone())
}
