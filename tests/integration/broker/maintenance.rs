//! Retention, and partitions and connections finding their shards.

use super::{PRODUCE_VERSION, outcome};
use crate::harness::{Batch, Broker, EARLIEST, Record, eventually};

#[test]
fn retention_deletes_by_size_and_by_age_and_keeps_the_producers() {
    let mut broker = Broker::start(&["log.retention.check.interval.ms=20"]);
    let client = broker.client();
    let by_size = client.new_topic(1, &["segment.bytes=1500", "retention.bytes=2000"]);
    (0..6).for_each(|_| _ = client.produce(&by_size, 0, &Batch::of(["x".repeat(1000)])));
    eventually("two segments are left", || client.offset(&by_size, 0, EARLIEST) == 4);

    let by_age = client.new_topic(1, &["retention.ms=50"]);
    let from_the_future =
        Batch::new([Record::new("a").at(crate::harness::now_ms() + 3_000_000)]).by(1, 0, 0);
    client.produce(&by_age, 0, &from_the_future);
    eventually("the idle active segment expires", || client.offset(&by_age, 0, EARLIEST) == 1);
    broker.restart();
    assert_eq!(broker.client().produce(&by_age, 0, &from_the_future), 0);
    assert_eq!(broker.client().produce(&by_age, 0, &Batch::of(["b"]).by(1, 0, 1)), 1);
}

#[test]
fn nothing_on_disk_depends_on_the_number_of_shards() {
    let mut broker = Broker::start(&["kring.shards=3"]);
    let topic = broker.client().new_topic(6, &[]);
    for (round, shards) in [1, 4, 2].into_iter().enumerate() {
        (0..6).for_each(|partition| {
            _ = broker.client().produce(&topic, partition, &Batch::of([round.to_string()]))
        });
        broker.set(&format!("kring.shards={shards}"));
        broker.restart();
    }
    assert!((0..6).all(|partition| broker.client().values(&topic, partition) == ["0", "1", "2"]));
    assert_eq!(broker.metric("kring_partitions", &[("shard", "1")]), 3.0);
}

#[test]
fn a_connection_moves_to_the_shard_of_its_records_without_losing_its_place() {
    let broker = Broker::start(&[]);
    let topic = broker.client().new_topic(2, &[]);
    let mut connection = broker.connect();
    for partition in [0, 1] {
        let request = |sequence| {
            topic.produce_request(partition, Batch::of(["a"]).by(1, 0, sequence).encode())
        };
        let pending: Vec<_> =
            (0..200).map(|sequence| connection.send(PRODUCE_VERSION, &request(sequence))).collect();
        assert!(
            pending
                .into_iter()
                .map(|pending| outcome(&connection.receive(pending)))
                .eq((0..200).map(|offset| (0, offset)))
        );
    }
    assert!(broker.metric("kring_connections_moved_total", &[]) >= 1.0);
}

#[test]
fn a_batch_reaches_its_segment_with_no_further_request() {
    let broker = Broker::start(&[]);
    let topic = broker.client().new_topic(1, &[]);
    ["a", "b"].iter().for_each(|value| _ = broker.client().produce(&topic, 0, &Batch::of([value])));
    broker.wait_for_segments(|_| true);
    let segment = broker.log_dir().join(format!("{}-0/{:020}.log", topic.name, 0));
    assert_eq!(Batch::read_all(&std::fs::read(segment).unwrap()).len(), 2);
}
