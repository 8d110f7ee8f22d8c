//! InitProducerId with a transactional id.

use kafka_protocol::ResponseError::*;

use crate::harness::{Batch, Coordinator, target, unique};
use crate::transactions::producer::{Producer, answer};
use crate::transactions::reader::marker;

#[test]
fn every_version_keeps_the_producer_id_and_raises_the_epoch() {
    let first = Producer::start(&target());
    assert_eq!(first.epoch, 0);
    for version in 0..=5 {
        let mut next = Producer::named(&first.client, &first.transactional_id);
        next.initialize(version).unwrap();
        assert_eq!((next.id, next.epoch), (first.id, version + 1));
    }
}

#[test]
fn a_bad_request_gets_an_error_and_no_producer() {
    let producer = Producer::named(&target(), &unique("transaction"));
    let good = || producer.initialize_request();
    for (request, error) in [
        (good().with_transaction_timeout_ms(0), InvalidTransactionTimeout),
        (good().with_transaction_timeout_ms(900_001), InvalidTransactionTimeout),
        (good().with_transactional_id(Some(Default::default())), InvalidRequest),
        (good().with_producer_id(7.into()), InvalidRequest),
        (good().with_producer_epoch(7), InvalidRequest),
    ] {
        let reply = producer.call(5, &request, |reply| reply.error_code);
        assert_eq!(answer(reply.error_code), Err(error), "{request:?}");
        assert!(reply.producer_id.0 <= 0 && reply.producer_epoch <= 0, "{reply:?}");
    }
    assert_eq!(answer(producer.describe().error_code), Err(TransactionalIdNotFound));
}

#[test]
fn a_running_producer_may_ask_twice_for_a_new_epoch() {
    let producer = Producer::start(&target());
    for mut asking in [producer.clone(), producer.clone()] {
        asking.initialize(3).unwrap();
        assert_eq!((asking.id, asking.epoch), (producer.id, 1));
    }
}

#[test]
fn a_producer_whose_id_is_forgotten_gets_a_new_one() {
    let mut producer = Producer::named(&target(), &unique("transaction"));
    (producer.id, producer.epoch) = (1 << 40, 7);
    producer.initialize(4).unwrap();
    assert_eq!((producer.id == 1 << 40, producer.epoch), (false, 0));
}

#[test]
fn a_replaced_producer_is_fenced_in_the_words_of_its_version() {
    let mut old = Producer::start(&target());
    old.successor();
    assert_eq!(old.initialize(3), Err(InvalidProducerEpoch));
    assert_eq!(old.initialize(4), Err(ProducerFenced));
    old.id += 1 << 40;
    assert_eq!(old.initialize(5), Err(ProducerFenced));
}

#[test]
fn a_new_producer_waits_while_the_open_transaction_is_aborted() {
    let client = target();
    let (topic, old) = (client.new_topic(1, &[]), Producer::start(&client));
    old.write(&topic, 0, Batch::of(["abandoned"]));

    let request = Producer::named(&client, &old.transactional_id).initialize_request();
    let reply =
        client.coordinator(Coordinator::Transaction, &old.transactional_id).call(5, &request);
    assert_eq!(answer(reply.error_code), Err(ConcurrentTransactions));
    assert_eq!(old.successor().epoch, 2);

    let abort = &client.batches(&topic, 0)[1];
    assert_eq!((marker(abort), abort.producer_id, abort.producer_epoch), (Some(false), old.id, 1));
}
