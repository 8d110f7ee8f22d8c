//! Damage in a log that has no other copy.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, thread};

use kafka_protocol::ResponseError;
use kafka_protocol::error::ParseResponseErrorCode;

use super::{FETCH_VERSION, PRODUCE_VERSION, outcome};
use crate::harness::{Batch, Broker, Topic, contents, eventually};
use crate::storage::rig::edit;

/// Three batches of the same size, and their segment.
fn stopped(settings: &[&str]) -> (Broker, Topic, PathBuf) {
    let mut broker = Broker::start(settings);
    let topic = broker.client().new_topic(1, &[]);
    for value in ["a", "b", "c"] {
        broker.client().produce(&topic, 0, &Batch::of([value]));
    }
    broker.stop();
    let segment = broker.log_dir().join(format!("{}-0/{:020}.log", topic.name, 0));
    (broker, topic, segment)
}

fn flip_second_value(file: &mut [u8]) {
    let value = file.len() / 3 * 2 - 2;
    assert_eq!(std::mem::replace(&mut file[value], b'c'), b'b');
}

/// How many bytes of records a consumer gets.
fn fetch(broker: &Broker, topic: &Topic, offset: i64) -> Result<usize, ResponseError> {
    let reply = broker.connect().call(FETCH_VERSION, &topic.fetch_request(&[(0, offset)]));
    let answer = &reply.responses[0].partitions[0];
    answer.error_code.err().map_or_else(|| Ok(answer.records.as_ref().unwrap().len()), Err)
}

fn damaged_replicas(broker: &Broker) -> f64 {
    broker.metric("kring_damaged_replicas", &[])
}

#[test]
fn a_batch_that_a_consumer_asks_for_again_is_checked_and_then_only_that_is_refused() {
    let (mut broker, topic, segment) = stopped(&[]);
    edit(&segment, |file| flip_second_value(file));
    let before = fs::read(&segment).unwrap();
    broker.restart();
    eventually("it is refused", || {
        fetch(&broker, &topic, 1) == Err(ResponseError::KafkaStorageError)
    });
    assert_eq!(damaged_replicas(&broker), 1.0);
    assert!(broker.log().contains("00000000000000000000.log is damaged: at position"));
    assert_eq!([0, 2].map(|offset| fetch(&broker, &topic, offset)), [Ok(before.len() / 3); 2]);

    assert_eq!(broker.client().produce(&topic, 0, &Batch::of(["d"])), 3);
    assert!(fs::read(&segment).unwrap().starts_with(&before));

    broker.stop();
    broker.restart();
    assert_eq!(fetch(&broker, &topic, 1), Err(ResponseError::KafkaStorageError));

    broker.accept_loss_of(&format!("{}-0", topic.name));
    eventually("it is sound", || damaged_replicas(&broker) == 0.0);
    assert_eq!(broker.client().values(&topic, 0), ["a", "c", "d"]);
    broker.restart();
    assert_eq!(broker.client().produce(&topic, 0, &Batch::of(["e"])), 4);
    assert_eq!(damaged_replicas(&broker), 0.0);
}

#[test]
fn a_broker_that_restarts_more_often_than_it_scrubs_still_scrubs() {
    let (mut broker, _, segment) = stopped(&["kring.log.scrub.interval.ms=3000"]);
    edit(&segment, |file| flip_second_value(file));
    eventually("it is found", || {
        broker.restart();
        thread::sleep(Duration::from_millis(300));
        damaged_replicas(&broker) == 1.0
    });
}

#[test]
fn scrubbing_finds_damage_that_nobody_reads() {
    let (mut broker, _, segment) = stopped(&["kring.log.scrub.interval.ms=10"]);
    broker.restart();
    assert_eq!(damaged_replicas(&broker), 0.0);
    fs::remove_file(segment).unwrap();
    eventually("it is found", || damaged_replicas(&broker) == 1.0);
    assert!(broker.log().contains("00000000000000000000.log is damaged: it is missing"));
}

#[test]
fn a_log_that_has_lost_flushed_records_is_offline_until_the_loss_is_accepted() {
    let (mut broker, topic, segment) = stopped(&[]);
    edit(&segment, |file| file.truncate(file.len() - 1));
    let before = fs::read(&segment).unwrap();
    broker.restart();
    let request = topic.produce_request(0, Batch::of(["d"]).encode());
    let refusal = (ResponseError::KafkaStorageError.code(), -1);
    assert_eq!(outcome(&broker.connect().call(PRODUCE_VERSION, &request)), refusal);
    eventually("it has no leader", || broker.client().partition(&topic, 0).leader_id == -1);
    assert_eq!(damaged_replicas(&broker), 1.0);
    broker.stop();
    assert_eq!(fs::read(&segment).unwrap(), before);

    broker.restart();
    broker.accept_loss_of(&format!("{}-0", topic.name));
    assert_eq!(broker.client().values(&topic, 0), ["a", "b"]);
    assert!(contents(&broker.log_dir()).into_values().any(|kept| kept == before));
}
