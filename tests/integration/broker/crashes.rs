//! `kill -9` under load.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, thread};

use kafka_protocol::messages::InitProducerIdRequest;

use super::{PRODUCE_VERSION, outcome};
use crate::harness::{Batch, Broker, Connection, Topic, eventually};

const ROUNDS: usize = 20;
const PRODUCERS: i32 = 4;
const PARTITIONS: i32 = 6;
const IN_FLIGHT: usize = 5;
const RECORDS_PER_BATCH: usize = 3;

/// Sends its batches to the partitions in turn, and after a crash resends those it has no answer for.
struct Producer {
    id: i64,
    /// The offset of each acknowledged batch.
    acknowledged: Vec<i64>,
}

impl Producer {
    fn partition_of(batch: usize) -> i32 {
        batch as i32 % PARTITIONS
    }

    fn values(&self, batch: usize) -> Vec<String> {
        // Some are too large for the journal.
        let padding = ".".repeat(if batch.is_multiple_of(7) { 7000 } else { 20 });
        (0..RECORDS_PER_BATCH)
            .map(|record| format!("{} {batch} {record} {padding}", self.id))
            .collect()
    }

    /// Ends when the broker dies, or when `until` batches are acknowledged.
    fn produce(
        &mut self,
        address: &str,
        topic: &Topic,
        until: usize,
        progress: &AtomicUsize,
    ) -> std::io::Result<()> {
        let mut connection = Connection::try_open(address)?;
        let mut in_flight = std::collections::VecDeque::new();
        while self.acknowledged.len() < until {
            while let next = self.acknowledged.len() + in_flight.len()
                && in_flight.len() < IN_FLIGHT
                && next < until
            {
                let sequence = next / PARTITIONS as usize * RECORDS_PER_BATCH;
                let batch = Batch::of(self.values(next)).by(self.id, 0, sequence as i32);
                let request = topic.produce_request(Self::partition_of(next), batch.encode());
                in_flight.push_back(connection.try_send(PRODUCE_VERSION, &request)?);
            }
            let (error, offset) = outcome(&connection.try_receive(in_flight.pop_front().unwrap())?);
            assert_eq!(error, 0);
            self.acknowledged.push(offset);
            progress.fetch_add(1, Ordering::Relaxed);
        }
        Ok(())
    }
}

#[test]
fn twenty_kills_and_other_numbers_of_shards_lose_duplicate_and_reorder_no_acknowledged_record() {
    let mut broker = Broker::start(&["kring.shards=4"]);
    let topic = broker.client().new_topic(PARTITIONS, &["segment.bytes=200000"]);
    let new_id =
        || broker.connect().call(4, &InitProducerIdRequest::default().with_transactional_id(None));
    let mut producers: Vec<_> = (0..PRODUCERS)
        .map(|_| Producer { id: new_id().producer_id.0, acknowledged: Vec::new() })
        .collect();

    let (address, mut random) = (broker.address(), fastrand::Rng::with_seed(1));
    for _ in 0..ROUNDS {
        let progress = AtomicUsize::new(0);
        thread::scope(|scope| {
            for producer in &mut producers {
                let until = producer.acknowledged.len() + 10_000;
                let (address, topic, progress) = (&address, &topic, &progress);
                scope.spawn(move || producer.produce(address, topic, until, progress));
            }
            let enough = random.usize(50..300);
            eventually("records are acknowledged", || progress.load(Ordering::Relaxed) >= enough);
            broker.kill();
        });
        broker.set(&format!("kring.shards={}", random.usize(1..=4)));
        broker.restart();
    }

    for producer in &mut producers {
        let until = producer.acknowledged.len() + IN_FLIGHT;
        producer.produce(&address, &topic, until, &AtomicUsize::new(0)).unwrap();
    }
    let logs: Vec<_> =
        (0..PARTITIONS).map(|partition| broker.client().values(&topic, partition)).collect();
    for producer in &producers {
        for (batch, &offset) in producer.acknowledged.iter().enumerate() {
            let log = &logs[Producer::partition_of(batch) as usize];
            assert!(
                log[offset as usize..][..RECORDS_PER_BATCH] == producer.values(batch),
                "batch {batch} is lost"
            );
            let earlier = batch
                .checked_sub(PARTITIONS as usize)
                .map(|earlier| producer.acknowledged[earlier]);
            assert!(earlier < Some(offset), "batch {batch} is reordered");
        }
    }
    let batches: usize = producers.iter().map(|producer| producer.acknowledged.len()).sum();
    assert_eq!(
        logs.iter().map(Vec::len).sum::<usize>(),
        batches * RECORDS_PER_BATCH,
        "records are duplicated"
    );
    assert!(!broker.log().contains("may_have_lost_data=true"));
}

#[test]
fn a_reboot_without_a_clean_stop_may_have_lost_data() {
    let mut broker = Broker::start(&[]);
    let topic = broker.client().new_topic(1, &[]);
    broker.client().produce(&topic, 0, &Batch::of(["a"]));
    broker.stop();
    broker.set_env("KRING_BOOT_ID", "second");
    broker.restart();
    assert!(!broker.log().contains("may_have_lost_data=true"));

    broker.set_env("KRING_BOOT_ID", "third");
    broker.restart();
    assert!(broker.log().contains("may_have_lost_data=true"));
    assert_eq!(broker.client().values(&topic, 0), ["a"]);
}

#[test]
fn a_damaged_log_stays_offline_and_untouched_while_the_others_serve() {
    let mut broker = Broker::start(&[]);
    let client = broker.client();
    let topic = client.new_topic(2, &["segment.bytes=100"]);
    for (partition, value) in [(0, "a"), (0, "b"), (0, "c"), (1, "d")] {
        client.produce(&topic, partition, &Batch::of([value]));
    }
    broker.stop();
    let segment = |base: i64| broker.log_dir().join(format!("{}-0/{base:020}.log", topic.name));
    let (middle, last) = (segment(1), segment(2));
    let saved = fs::read(&middle).unwrap();
    fs::remove_file(&middle).unwrap();

    broker.restart();
    assert!(broker.log().contains("00000000000000000001.log is damaged"));
    assert_eq!(broker.client().values(&topic, 1), ["d"]);
    let refused = broker
        .connect()
        .call(PRODUCE_VERSION, &topic.produce_request(0, Batch::of(["e"]).encode()));
    assert_eq!(outcome(&refused), (kafka_protocol::ResponseError::KafkaStorageError.code(), -1));
    assert!(last.exists());

    broker.stop();
    fs::write(middle, saved).unwrap();
    broker.restart();
    assert_eq!(broker.client().values(&topic, 0), ["a", "b", "c"]);
}
