//! Partitions change shards under clients that retry nothing.

use std::collections::VecDeque;
use std::thread;
use std::time::Duration;

use kafka_protocol::messages::produce_request::PartitionProduceData;
use kafka_protocol::messages::{FetchRequest, ProduceRequest, ProduceResponse};

use crate::harness::{Batch, Broker, Connection, LATEST, Pending, Topic, eventually};

pub const EAGER: [&str; 2] =
    ["kring.shard.balance.interval.ms=1000", "kring.shard.balance.busy.ratio=0"];
pub const PARTITIONS: i32 = 16;
const IN_FLIGHT: usize = 5;

/// A new topic's partitions alternate between two shards, so these all start on one.
pub fn every_other(first: i32) -> Vec<i32> {
    (first..PARTITIONS).step_by(2).collect()
}

pub fn moves(broker: &Broker) -> f64 {
    broker.metric("kring_partitions_moved_total", &[])
}

/// Sends the next number to each of its partitions, as an idempotent producer.
pub struct Numberer {
    connection: Connection,
    topic: Topic,
    partitions: Vec<i32>,
    pending: VecDeque<(i32, Pending<ProduceRequest>)>,
    pub sent: i32,
}

impl Numberer {
    pub fn new(broker: &Broker, topic: &Topic, partitions: &[i32]) -> Self {
        let (connection, topic, partitions) = (broker.connect(), topic.clone(), partitions.into());
        Self { connection, topic, partitions, pending: VecDeque::new(), sent: 0 }
    }

    pub fn send(&mut self) {
        let batch = Batch::of([self.sent.to_string()]).by(7, 0, self.sent).encode();
        let mut request = self.topic.produce_request(0, batch);
        let data = &mut request.topic_data[0].partition_data;
        let copy = |&index| PartitionProduceData::clone(&data[0]).with_index(index);
        *data = self.partitions.iter().map(copy).collect();
        self.pending.push_back((self.sent, self.connection.send(9, &request)));
        self.sent += 1;
    }

    pub fn await_replies(&mut self, left_in_flight: usize) {
        while self.pending.len() > left_in_flight {
            let (number, pending) = self.pending.pop_front().unwrap();
            let reply: ProduceResponse = self.connection.receive(pending);
            for answer in &reply.responses[0].partition_responses {
                assert_eq!(
                    (answer.error_code, answer.base_offset),
                    (0, number.into()),
                    "{answer:?}"
                );
            }
        }
    }
}

/// Reads all partitions in one fetch session, which must never end.
struct Tailer {
    connection: Connection,
    topic: Topic,
    positions: Vec<(i32, i64)>,
    next: FetchRequest,
}

impl Tailer {
    fn new(broker: &Broker, topic: &Topic, partitions: &[i32]) -> Self {
        let positions: Vec<_> = partitions.iter().map(|&index| (index, 0)).collect();
        let next = topic.fetch_request(&positions).with_session_epoch(0);
        Self { connection: broker.connect(), topic: topic.clone(), positions, next }
    }

    /// The wait is far longer than the harness's patience, so a lost wake-up fails the test.
    fn fetch(&mut self) {
        let reply = self.connection.call(12, &self.next.clone().with_max_wait_ms(3_600_000));
        assert!(reply.error_code == 0 && reply.session_id != 0, "{reply:?}");
        let mut moved = Vec::new();
        for answer in reply.responses.iter().flat_map(|topic| &topic.partitions) {
            assert_eq!(answer.error_code, 0);
            let position =
                self.positions.iter_mut().find(|it| it.0 == answer.partition_index).unwrap();
            for record in
                Batch::read_all(answer.records.as_ref().unwrap()).iter().flat_map(|it| &it.records)
            {
                assert_eq!((record.offset, record.text()), (position.1, position.1.to_string()));
                position.1 += 1;
            }
            moved.push(*position);
        }
        let request = self.topic.fetch_request(&moved).with_session_id(reply.session_id);
        self.next = request.with_session_epoch(self.next.session_epoch + 1);
    }
}

/// Writes, tails and looks up offsets until `is_done`. Returns each partition's number of records.
pub fn keep_busy(
    broker: &Broker,
    topic: &Topic,
    partitions: &[i32],
    is_done: impl Fn() -> bool,
) -> i32 {
    let mut writer = Numberer::new(broker, topic, partitions);
    let (mut tailer, mut asker) = (Tailer::new(broker, topic, partitions), broker.connect());
    let (progress, sent) = std::sync::mpsc::channel::<i64>();
    thread::scope(|scope| {
        scope.spawn(move || {
            for count in sent {
                while tailer.positions.iter().any(|&(_, offset)| offset < count) {
                    tailer.fetch();
                }
            }
        });
        eventually("the partitions have moved", || {
            for &index in partitions.iter().cycle().take(100) {
                writer.send();
                progress.send(writer.sent.into()).unwrap();
                writer.await_replies(IN_FLIGHT - 1);
                let reply = asker.call(7, &topic.list_offsets_request(index, LATEST));
                assert_eq!(reply.topics[0].partitions[0].error_code, 0);
                thread::sleep(Duration::from_millis(5));
            }
            is_done()
        });
        writer.await_replies(0);
        drop(progress);
    });
    writer.sent
}

#[test]
fn hot_partitions_spread_over_the_shards_without_a_failed_request() {
    let mut broker = Broker::start(&EAGER);
    let topic = broker.client().new_topic(PARTITIONS, &["segment.bytes=1048576", "flush.ms=200"]);
    let count = keep_busy(&broker, &topic, &every_other(0), || moves(&broker) >= 3.0);
    assert!(broker.metric("kring_partitions", &[("shard", "1")]) >= 11.0);

    broker.stop();
    broker.restart();
    let numbers: Vec<_> = (0..count).map(|number| number.to_string()).collect();
    for index in every_other(0) {
        assert_eq!(broker.client().values(&topic, index), numbers);
    }
}
