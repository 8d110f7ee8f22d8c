//! DescribeProducers, DescribeTransactions and ListTransactions.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::describe_producers_response::PartitionResponse;
use kafka_protocol::messages::{
    DescribeProducersRequest, DescribeTransactionsRequest, ListTransactionsRequest,
    ListTransactionsResponse,
};

use crate::harness::{
    Batch, Record, Topic, eventually, eventually_some, now_ms, target, text, unique,
};
use crate::transactions::producer::{Producer, answer};

fn producers_of(topic: &Topic, partition: i32) -> PartitionResponse {
    let topic = TopicRequest::default()
        .with_name(topic.wire_name())
        .with_partition_indexes(vec![partition]);
    let request = DescribeProducersRequest::default().with_topics(vec![topic]);
    target().connect().call(0, &request).topics.remove(0).partitions.remove(0)
}

#[test]
fn a_partition_describes_its_producers() {
    let client = target();
    let (topic, mut producer) = (client.new_topic(1, &[]), Producer::start(&client));
    assert!(producers_of(&topic, 0).active_producers.is_empty());
    client.produce(&topic, 0, &Batch::of(["from nobody"]));
    let sent_ms = now_ms();
    producer.write(&topic, 0, Batch::new(["a", "b"].map(|value| Record::new(value).at(sent_ms))));
    let described = || {
        let [state] = producers_of(&topic, 0).active_producers.try_into().unwrap();
        let transaction = (state.current_txn_start_offset, state.coordinator_epoch);
        ((state.producer_id.0, state.producer_epoch, state.last_sequence), transaction, state)
    };

    let (identity, transaction, state) = described();
    assert_eq!(
        (identity, transaction, state.last_timestamp),
        ((producer.id, 0, 1), (1, -1), sent_ms)
    );
    producer.finish(5, true);
    let (identity, transaction, _) = described();
    assert_eq!((identity, transaction), ((producer.id, 1, -1), (-1, 0)));
}

#[test]
fn a_partition_that_cannot_exist_has_no_producers() {
    let topic = target().new_topic(1, &[]);
    let illegal = Topic { name: "no spaces".into(), ..Topic::unknown() };
    assert_eq!(answer(producers_of(&topic, 1).error_code), Err(UnknownTopicOrPartition));
    assert_eq!(answer(producers_of(&Topic::unknown(), 0).error_code), Err(UnknownTopicOrPartition));
    assert_eq!(answer(producers_of(&illegal, 0).error_code), Err(InvalidTopicException));
}

#[test]
fn a_transaction_is_described_in_each_state() {
    let client = target();
    let (topic, mut producer) = (client.new_topic(1, &[]), Producer::start(&client));
    let empty = producer.describe();
    assert_eq!((&*empty.transaction_state, empty.transaction_start_time_ms), ("Empty", -1));
    assert_eq!(
        (empty.producer_id.0, empty.transaction_timeout_ms),
        (producer.id, producer.timeout_ms)
    );

    let before_ms = now_ms();
    producer.add(&topic, 0).unwrap();
    let ongoing = producer.describe();
    assert_eq!(
        (&*ongoing.transaction_state, &ongoing.topics[0].topic),
        ("Ongoing", &topic.wire_name())
    );
    assert!((before_ms..=now_ms()).contains(&ongoing.transaction_start_time_ms));

    producer.finish(5, true);
    let complete = producer.describe();
    assert_eq!((complete.producer_epoch, complete.topics.len()), (1, 0));
    assert_eq!(complete.transaction_start_time_ms, ongoing.transaction_start_time_ms);
}

#[test]
fn each_described_id_has_its_own_error() {
    let producer = Producer::start(&target());
    let ids = vec![text("").into(), producer.wire_id()];
    let request = DescribeTransactionsRequest::default().with_transactional_ids(ids);
    let reply = producer.call(0, &request, |reply| reply.transaction_states[1].error_code);
    let answers: Vec<_> =
        reply.transaction_states.iter().map(|state| answer(state.error_code)).collect();
    assert_eq!(answers, [Err(InvalidRequest), Ok(())]);
}

struct Listing {
    idle: Producer,
    open: Producer,
}

impl Listing {
    fn new() -> Self {
        let client = target();
        let [idle, open] = [(); 2].map(|()| Producer::start(&client));
        open.add(&client.new_topic(1, &[]), 0).unwrap();
        Self { idle, open }
    }

    fn call(&self, version: i16, request: ListTransactionsRequest) -> ListTransactionsResponse {
        let both = vec![self.idle.id.into(), self.open.id.into()];
        self.idle.call(version, &request.with_producer_id_filters(both), |reply| reply.error_code)
    }

    fn states(&self, version: i16, request: ListTransactionsRequest) -> Vec<String> {
        let listed = self.call(version, request).transaction_states;
        let mut states: Vec<_> =
            listed.iter().map(|one| one.transaction_state.to_string()).collect();
        states.sort();
        states
    }
}

#[test]
fn transactions_are_listed_by_state() {
    let listing = Listing::new();
    let by_state = |states: &[&str]| {
        ListTransactionsRequest::default()
            .with_state_filters(states.iter().copied().map(text).collect())
    };
    for version in 0..=2 {
        assert_eq!(listing.states(version, by_state(&[])), ["Empty", "Ongoing"]);
        assert_eq!(listing.states(version, by_state(&["Ongoing", "Dead"])), ["Ongoing"]);
    }
    let reply = listing.call(0, by_state(&["ongoing", "PrepareEpochFence"]));
    assert_eq!(
        (reply.unknown_state_filters, reply.transaction_states),
        (vec![text("ongoing")], vec![])
    );
}

#[test]
fn transactions_are_listed_by_age() {
    let listing = Listing::new();
    let older_than = |age_ms| ListTransactionsRequest::default().with_duration_filter(age_ms);
    eventually("the open one is listed", || listing.states(1, older_than(1)).len() == 2);
    // An id that never began a transaction counts as older than any.
    assert_eq!(listing.states(1, older_than(3_600_000)), ["Empty"]);
}

#[test]
fn transactions_are_listed_by_a_pattern_for_the_whole_id() {
    let listing = Listing::new();
    let matching = |pattern: &str| {
        ListTransactionsRequest::default().with_transactional_id_pattern(Some(text(pattern)))
    };
    assert_eq!(listing.states(2, matching(&listing.open.transactional_id)), ["Ongoing"]);
    assert_eq!(listing.states(2, matching("transaction.*")), ["Empty", "Ongoing"]);
    assert_eq!(listing.states(2, matching("")), ["Empty", "Ongoing"]);
    assert_eq!(listing.states(2, matching("transaction|x")), [""; 0]);
    assert_eq!(answer(listing.call(2, matching("(")).error_code), Err(InvalidRegularExpression));
}

#[test]
fn a_pattern_for_ids_has_the_syntax_of_re2_and_matches_characters() {
    let prefix = unique("pattern");
    let mut producer = Producer::named(&target(), &format!("{prefix}-é.1"));
    assert_eq!(producer.initialize(4), Ok(()));
    for (tail, count) in [(r".[\w-.]+", 1), (r"[^a]\.1", 1), (r"\w\.1", 0), (r"\pL\.\d{1}", 1)] {
        let pattern = Some(text(&format!("{prefix}-{tail}")));
        let request = ListTransactionsRequest::default().with_transactional_id_pattern(pattern);
        let reply = eventually_some("every coordinator has loaded", || {
            let reply = target().connect().call(2, &request);
            (answer(reply.error_code) != Err(CoordinatorLoadInProgress)).then_some(reply)
        });
        let outcome = (answer(reply.error_code), reply.transaction_states.len());
        assert_eq!(outcome, (Ok(()), count), "{tail}");
    }
}
