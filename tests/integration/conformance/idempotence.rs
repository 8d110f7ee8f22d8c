//! InitProducerId without a transactional id, and the sequence checks of Produce.

use std::collections::BTreeSet;

use super::*;

fn init(version: i16, request: InitProducerIdRequest) -> InitProducerIdResponse {
    eventually_some("the broker has producer ids to give", || {
        let reply = target().connect().call(version, &request);
        (reply.error_code.err() != Some(CoordinatorLoadInProgress)).then_some(reply)
    })
}

fn idempotent() -> InitProducerIdRequest {
    InitProducerIdRequest::default().with_transactional_id(None).with_transaction_timeout_ms(-1)
}

struct Producer {
    id: i64,
    topic: Topic,
}

impl Producer {
    fn new() -> Self {
        Self::of(topic_with(&[]))
    }

    fn of(topic: Topic) -> Self {
        Self { id: init(4, idempotent()).producer_id.0, topic }
    }

    fn batch(&self, epoch: i16, sequence: i32, count: usize) -> Batch {
        Batch::of(vec!["value"; count]).by(self.id, epoch, sequence)
    }

    fn send(&self, epoch: i16, sequence: i32, count: usize) -> Outcome<i64> {
        append(&self.topic, &self.batch(epoch, sequence, count))
    }
}

#[test]
fn every_version_gives_a_new_id_with_epoch_zero() {
    let mut ids = BTreeSet::new();
    for version in versions::<InitProducerIdRequest>() {
        let reply = init(version, idempotent());
        assert_eq!((reply.error_code.err(), reply.producer_epoch), (None, 0));
        assert!(reply.producer_id.0 >= 0 && ids.insert(reply.producer_id.0), "{reply:?}");
    }
}

#[test]
fn a_producer_that_names_its_old_id_still_gets_a_new_one() {
    let old = init(4, idempotent()).producer_id;
    let reply = init(4, idempotent().with_producer_id(old).with_producer_epoch(0));
    assert_eq!((reply.error_code.err(), reply.producer_epoch), (None, 0));
    assert_ne!(reply.producer_id, old);
}

#[test]
fn half_an_identity_is_an_invalid_request() {
    let requests = [
        idempotent().with_producer_id(5.into()),
        idempotent().with_producer_epoch(0),
        idempotent().with_transactional_id(Some(text("").into())),
    ];
    for request in requests {
        let reply = init(4, request);
        assert_eq!(reply.error_code.err(), Some(InvalidRequest));
        assert_eq!((reply.producer_id.0, reply.producer_epoch), (-1, -1));
    }
}

#[test]
fn a_resend_of_any_of_the_last_five_batches_gets_its_first_offset() {
    let producer = Producer::of(topic_with(&[&["other"]]));
    for sequence in [0, 2, 4, 6, 8, 10] {
        assert_eq!(producer.send(0, sequence, 2), Ok(i64::from(sequence) + 1));
    }
    for sequence in [10, 2, 6, 4, 8] {
        assert_eq!(producer.send(0, sequence, 2), Ok(i64::from(sequence) + 1));
    }
    assert_eq!(producer.send(0, 0, 2), Err(OutOfOrderSequenceNumber));
    assert_eq!(target().offset(&producer.topic, 0, LATEST), 13);
}

#[test]
fn only_the_next_sequence_is_accepted() {
    let producer = Producer::new();
    assert_eq!(producer.send(0, 0, 3), Ok(0));
    let rows = [
        ("a gap", (4, 1), Err(OutOfOrderSequenceNumber)),
        ("an overlap", (2, 2), Err(OutOfOrderSequenceNumber)),
        ("a shorter resend", (0, 2), Err(OutOfOrderSequenceNumber)),
        ("a longer resend", (0, 4), Err(OutOfOrderSequenceNumber)),
        ("the next", (3, 1), Ok(3)),
    ];
    check_table(rows, |(sequence, count)| producer.send(0, sequence, count));
}

#[test]
fn a_new_epoch_starts_at_zero_and_fences_the_old() {
    let producer = Producer::new();
    let rows = [
        ("the first batch", (0, 0), Ok(0)),
        ("a new epoch that continues the sequence", (1, 1), Err(OutOfOrderSequenceNumber)),
        ("the old epoch after that refusal", (0, 1), Ok(1)),
        ("a new epoch from zero", (1, 0), Ok(2)),
        ("the old epoch", (0, 2), Err(InvalidProducerEpoch)),
        ("a resend from the old epoch", (0, 1), Err(InvalidProducerEpoch)),
        ("an epoch that skips some", (9, 0), Ok(3)),
    ];
    check_table(rows, |(epoch, sequence)| producer.send(epoch, sequence, 1));
}

/// Its state may have expired, and it cannot know.
#[test]
fn an_unknown_producer_may_start_at_any_sequence() {
    let producer = Producer::new();
    assert_eq!(producer.send(0, 17, 1), Ok(0));
    assert_eq!(producer.send(0, 18, 1), Ok(1));
}

#[test]
fn sequences_wrap_around_to_zero() {
    let topic = topic_with(&[&["other"]]);
    let (between, within) = (Producer::of(topic.clone()), Producer::of(topic));
    assert_eq!(between.send(0, i32::MAX, 1), Ok(1));
    assert_eq!(between.send(0, 0, 1), Ok(2));
    assert_eq!(within.send(0, i32::MAX - 1, 4), Ok(3));
    assert_eq!(within.send(0, i32::MAX - 1, 4), Ok(3));
    assert_eq!(within.send(0, 2, 1), Ok(7));
}

#[test]
fn each_producer_has_its_own_sequence_in_each_partition() {
    let topic = target().new_topic(2, &[]);
    let producers = [Producer::of(topic.clone()), Producer::of(topic.clone())];
    for partition in [0, 1] {
        let offsets = producers
            .each_ref()
            .map(|producer| target().produce(&topic, partition, &producer.batch(0, 0, 1)));
        assert_eq!(offsets, [0, 1]);
    }
}

#[test]
fn a_pipelined_resend_is_stored_once() {
    let producer = Producer::new();
    let mut connection = target().connect();
    let pending = [0, 0, 1, 0, 1, 2].map(|sequence| {
        let records = producer.batch(0, sequence, 1).encode();
        connection.send(9, &producer.topic.produce_request(0, records))
    });
    let offsets = pending.map(|pending| appended(&only_answer(connection.receive(pending))));
    assert_eq!(offsets, [0, 0, 1, 0, 1, 2].map(Ok));
    assert_eq!(target().offset(&producer.topic, 0, LATEST), 3);
}

#[test]
fn nothing_overtakes_a_refused_batch() {
    let producer = Producer::new();
    let mut batches = [0, 1, 2].map(|sequence| producer.batch(0, sequence, 1).encode());
    batches[1][17] ^= 1;
    let mut connection = target().connect();
    let pending =
        batches.map(|bytes| connection.send(9, &producer.topic.produce_request(0, bytes)));
    let offsets = pending.map(|pending| appended(&only_answer(connection.receive(pending))));
    assert_eq!(offsets, [Ok(0), Err(CorruptMessage), Err(OutOfOrderSequenceNumber)]);
    assert_eq!(producer.send(0, 1, 1), Ok(1));
}

#[test]
fn a_resend_gets_the_first_log_append_time() {
    let producer = Producer::of(target().new_topic(1, &["message.timestamp.type=LogAppendTime"]));
    let send = || produce(&producer.topic, producer.batch(0, 0, 1).encode()).log_append_time_ms;
    let first = send();
    eventually("the clock has moved on", || now_ms() > first);
    assert_eq!(send(), first);
}

#[test]
fn producer_state_outlives_delete_records() {
    let producer = Producer::new();
    assert_eq!(producer.send(0, 0, 2), Ok(0));
    assert_eq!(delete_records(&producer.topic, 2).low_watermark, 2);
    assert_eq!(producer.send(0, 0, 2), Ok(0));

    let refusal = produce(&producer.topic, producer.batch(0, 5, 1).encode());
    assert_eq!((appended(&refusal), refusal.log_start_offset), (Err(OutOfOrderSequenceNumber), 2));
    assert_eq!(producer.send(0, 2, 1), Ok(2));
}

fn send_on(connection: &mut Connection, topic: &Topic, batch: Batch) -> Outcome<i64> {
    appended(&only_answer(connection.call(9, &topic.produce_request(0, batch.encode()))))
}

#[test]
fn a_refusal_for_an_unknown_topic_holds_up_no_other_topic() {
    let (producer, mut connection) = (Producer::new(), target().connect());
    let refused = send_on(&mut connection, &Topic::unknown(), producer.batch(0, 0, 1));
    assert_eq!(refused, Err(UnknownTopicOrPartition));
    assert_eq!(send_on(&mut connection, &producer.topic, producer.batch(0, 17, 1)), Ok(0));
}

#[test]
fn a_producer_that_was_once_refused_goes_on_after_it_has_expired() {
    let expiry = ["producer.id.expiration.ms=200", "producer.id.expiration.check.interval.ms=50"];
    let broker = Target::single(&expiry);
    let (topic, mut connection) = (broker.client().new_topic(1, &[]), broker.client().connect());
    let batch = |sequence| Batch::of(["a"]).by(77, 0, sequence);
    let mut spoilt = batch(0).encode();
    spoilt[17] ^= 1;
    let refused = only_answer(connection.call(9, &topic.produce_request(0, spoilt)));
    assert_eq!(appended(&refused), Err(CorruptMessage));
    assert_eq!(send_on(&mut connection, &topic, batch(0)), Ok(0));

    let asked = describe_producers_request::TopicRequest::default()
        .with_name(topic.wire_name())
        .with_partition_indexes(vec![0]);
    let request = DescribeProducersRequest::default().with_topics(vec![asked]);
    eventually("the producer has expired", || {
        connection.call(0, &request).topics[0].partitions[0].active_producers.is_empty()
    });
    assert_eq!(send_on(&mut connection, &topic, batch(1)), Ok(1));
}
