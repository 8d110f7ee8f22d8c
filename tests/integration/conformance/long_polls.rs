//! Fetches that wait for `min_bytes` or `max_wait_ms`.

use std::time::{Duration, Instant};

use super::*;

fn poll(topic: &Topic, positions: &[(i32, i64)]) -> FetchRequest {
    topic.fetch_request(positions).with_max_wait_ms(FOR_EVER_MS)
}

/// Sends a fetch, and checks that it waits.
#[track_caller]
fn park(request: &FetchRequest) -> (Connection, Pending<FetchRequest>) {
    let mut connection = target().connect();
    let pending = connection.send(newest::<FetchRequest>(), request);
    assert!(connection.is_silent_for(A_MOMENT), "the fetch did not wait");
    (connection, pending)
}

#[test]
fn a_fetch_returns_what_there_is_when_its_time_is_up() {
    let topic = topic_with(&[&["a"]]);
    for (offset, expected) in [(0, values(&["a"])), (1, values(&[]))] {
        let request =
            topic.fetch_request(&[(0, offset)]).with_min_bytes(5000).with_max_wait_ms(200);
        let start = Instant::now();
        let partition = only_partition(call(&request));
        // Kafka's clock counts whole milliseconds.
        assert!(start.elapsed() >= Duration::from_millis(198), "{:?}", start.elapsed());
        assert_eq!((fetched(&partition), partition.high_watermark), (expected, 1));
    }
}

#[test]
fn a_fetch_does_not_wait_without_a_reason() {
    let topic = target().new_topic(2, &[]);
    target().produce(&topic, 1, &Batch::of(["a"]));
    let rows = [
        ("data in one partition", poll(&topic, &[(0, 0), (1, 0)]), 2),
        ("min_bytes of zero", poll(&topic, &[(0, 0)]).with_min_bytes(0), 1),
        ("a negative min_bytes", poll(&topic, &[(0, 0)]).with_min_bytes(-1), 1),
        ("a negative max_wait_ms", poll(&topic, &[(0, 0)]).with_max_wait_ms(-1), 1),
        ("an offset out of range", poll(&topic, &[(0, 0), (1, 9)]), 2),
        ("only an unknown partition", poll(&topic, &[(2, 0)]), 1),
        ("no partitions", poll(&topic, &[]), 0),
    ];
    check_table(rows, |request| {
        call(&request).responses.iter().map(|topic| topic.partitions.len()).sum::<usize>()
    });
}

#[test]
fn an_append_to_any_of_its_partitions_wakes_a_fetch() {
    let topic = target().new_topic(4, &[]);
    let mut positions = [(0, 0), (1, 0), (2, 0), (3, 0)];
    for written in [3, 0, 2, 1] {
        let (mut connection, pending) = park(&poll(&topic, &positions));
        target().produce(&topic, written, &Batch::of(["new"]));
        let partitions = connection.receive(pending).responses.remove(0).partitions;
        let expected =
            [0, 1, 2, 3].map(|index| values(if index == written { &["new"] } else { &[] }));
        assert_eq!(partitions.iter().map(fetched).collect::<Vec<_>>(), expected);
        positions[written as usize].1 = 1;
    }
}

#[test]
fn min_bytes_is_summed_over_the_partitions() {
    let topic = target().new_topic(4, &[]);
    let batch = Batch::of(["x".repeat(100)]);
    let four_batches = 4 * i32::try_from(batch.encode().len()).unwrap();
    target().produce(&topic, 0, &batch);
    let request = poll(&topic, &[(0, 0), (1, 0), (2, 0), (3, 0)]).with_min_bytes(four_batches);
    let (mut connection, pending) = park(&request);
    for partition in [1, 2] {
        target().produce(&topic, partition, &batch);
    }
    assert!(connection.is_silent_for(A_MOMENT));

    target().produce(&topic, 3, &batch);
    let partitions = connection.receive(pending).responses.remove(0).partitions;
    let counts: Vec<_> = partitions.iter().map(|answer| fetched(answer).unwrap().len()).collect();
    assert_eq!(counts, [1; 4]);
}

#[test]
fn one_append_wakes_every_waiting_fetch_although_some_have_left() {
    let topic = topic_with(&[]);
    let mut waiting: Vec<_> = (0..16).map(|_| target().connect()).collect();
    let pending: Vec<_> = waiting
        .iter_mut()
        .map(|connection| connection.send(12, &poll(&topic, &[(0, 0)])))
        .collect();
    assert!(waiting[15].is_silent_for(A_MOMENT));
    waiting.truncate(8);

    target().produce(&topic, 0, &Batch::of(["a"]));
    for (mut connection, pending) in waiting.into_iter().zip(pending) {
        assert_eq!(fetched(&only_partition(connection.receive(pending))), values(&["a"]));
    }
}

#[test]
fn a_tailing_consumer_misses_no_wake_up() {
    let topic = topic_with(&[]);
    let (mut consumer, mut producer) = (target().connect(), target().connect());
    for offset in 0..300 {
        let fetch = consumer.send(12, &poll(&topic, &[(0, offset)]));
        let value = offset.to_string();
        producer.send(9, &topic.produce_request(0, Batch::of([&value]).encode()).with_acks(0));
        assert_eq!(fetched(&only_partition(consumer.receive(fetch))), values(&[&value]));
    }
}

#[test]
fn a_waiting_fetch_fails_when_its_topic_is_deleted_and_never_sees_the_successor() {
    let topic = topic_with(&[]);
    let (mut connection, pending) = park(&poll(&topic, &[(0, 0)]));
    target().delete_topic(&topic);
    let successor = target().create_topic(&topic.name, 1, 1, &[]);
    target().produce(&successor, 0, &Batch::of(["new"]));
    // Which error it is depends on how far the deletion has come.
    let error = fetched(&only_partition(connection.receive(pending))).unwrap_err();
    assert!(error.is_retriable(), "{error:?}");
}
