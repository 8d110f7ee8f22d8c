//! What share groups do on kring and on Apache Kafka alike.

mod acknowledging;
mod acquiring;
mod administration;
mod coordinator;
mod limits;
mod logs;
mod membership;
mod offsets;
mod sessions;
#[cfg(feature = "peers")]
mod three_brokers;

use kafka_protocol::ResponseError::*;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::*;

use super::state::*;
use super::wire::*;
use crate::conformance::steps::{A_MOMENT, FOR_EVER_MS};
use crate::groups::wire::{Code, Group};
use crate::harness::*;

const NOTHING: [Acquired; 0] = [];

/// The acquire mode in which `max_records` is strict.
const RECORD_LIMIT: i8 = 1;

/// A group that starts at offset 0 of a topic, whose one partition has batches of these sizes.
fn queue(settings: &[&str], sizes: &[usize]) -> (ShareGroup, Topic) {
    let client = target();
    let mut group = ShareGroup::new(&client, &[&[FROM_THE_START], settings].concat());
    let topic = client.new_topic(1, &[]);
    append(&topic, sizes);
    group.initialize(&topic);
    (group, topic)
}

fn append(topic: &Topic, sizes: &[usize]) {
    for &size in sizes {
        target().produce(topic, 0, &Batch::of(vec!["record"; size]));
    }
}

/// The first offset of each batch in a reply.
fn bases(reply: &ShareFetchResponse) -> Vec<i64> {
    batches(reply).iter().map(|batch| batch.base_offset).collect()
}

/// Each partition in a reply, with its error.
fn listed(reply: &ShareFetchResponse) -> Vec<(i32, Code)> {
    assert_eq!(reply.error_code.err(), None);
    partitions(reply).iter().map(|it| (it.partition_index, it.error_code.err())).collect()
}

/// Of partition 0.
fn stored(group: &ShareGroup, topic: &Topic) -> Stored {
    Stored::find(&group.client, Key::new(&group.id, topic, 0))
}

/// A consumer whose leader has read the state. Until then, no reply lists the partition.
fn started(group: &ShareGroup, topic: &Topic) -> ShareConsumer {
    let mut consumer = group.consumer(topic);
    let opening = consumer.fetch_request();
    eventually("the leader has the state", || {
        listed(&consumer.call_fetch(opening.clone())) == [(0, None)]
    });
    consumer
}

/// What is acquired once the leader has read the stored state again. Kafka does so only after the
/// last connection with a session of the group has closed, so each try has a connection of its own.
fn afresh(group: &ShareGroup, topic: &Topic) -> Vec<Acquired> {
    eventually_some("the leader reads the state again", || {
        let mut consumer = group.consumer(topic);
        let reply = consumer.call_fetch(consumer.fetch_request().with_max_wait_ms(500));
        let ranges = partitions(&reply).iter().any(|it| !it.acquired_records.is_empty());
        ranges.then(|| acquired(&reply))
    })
}
