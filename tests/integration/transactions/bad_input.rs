//! Requests that Kafka lets through, and that would do harm.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;
use kafka_protocol::messages::{AddPartitionsToTxnRequest, ListTransactionsRequest};

use super::conformance::markers::abort;
use super::producer::{Producer, added_topic, answer};
use super::standalone::PROMPT;
use crate::harness::{Batch, Broker, Record, text};

#[test]
fn the_transaction_log_joins_no_transaction_and_takes_no_marker() {
    let broker = Broker::start(&PROMPT);
    let producer = Producer::start(&broker.client());
    let log = broker.client().topic("__transaction_state");
    assert_eq!(abort(&producer, &log, &[0, 1, 2], 0), [Err(InvalidRequest); 3]);

    let transaction = AddPartitionsToTxnTransaction::default()
        .with_transactional_id(producer.wire_id())
        .with_producer_id(producer.id.into())
        .with_topics(vec![added_topic(&log, &[0])]);
    let request = AddPartitionsToTxnRequest::default().with_transactions(vec![transaction]);
    let result = broker.connect().call(4, &request).results_by_transaction.remove(0);
    let error_code = result.topic_results[0].results_by_partition[0].partition_error_code;
    assert_eq!(answer(error_code), Err(TopicAuthorizationFailed));
}

#[test]
fn an_overlong_transactional_id_is_refused() {
    let broker = Broker::start(&PROMPT);
    let initialize = |bytes| Producer::named(&broker.client(), &"x".repeat(bytes)).initialize(4);
    assert_eq!([32_767, 32_768].map(initialize), [Ok(()), Err(InvalidRequest)]);
}

#[test]
fn an_overlong_pattern_is_not_compiled() {
    let pattern = Some(text(&"a".repeat(4097)));
    let request = ListTransactionsRequest::default().with_transactional_id_pattern(pattern);
    let broker = Broker::start(&PROMPT);
    assert_eq!(
        answer(broker.connect().call(2, &request).error_code),
        Err(InvalidRegularExpression)
    );
}

#[test]
fn a_producer_cannot_shorten_the_life_of_its_tombstone() {
    let broker = Broker::start(&PROMPT);
    let (client, sent) = (broker.client(), Batch::new([Record::tombstone("key")]));
    let topic = client.new_topic(1, &["cleanup.policy=compact"]);
    client.produce(&topic, 0, &Batch { has_delete_horizon: true, ..sent.clone() });
    let stored = client.batches(&topic, 0).remove(0);
    assert_eq!((stored.has_delete_horizon, stored.records), (false, sent.records));
}
