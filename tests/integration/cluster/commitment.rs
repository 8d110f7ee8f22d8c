//! When a record counts as committed: the high watermark, the ISR and `min.insync.replicas`.

use std::time::Duration;

use kafka_protocol::ResponseError::{NotEnoughReplicas, RequestTimedOut};
use kafka_protocol::error::ParseResponseErrorCode;

use super::replicas::{
    NO_FENCING_BY_TIME, first_offset, identical_logs, roles, send, topic_on, values, wait_for_isr,
};
use crate::harness::{Batch, Cluster, LATEST, eventually};

#[test]
fn acks_all_and_consumers_wait_for_every_replica_in_sync() {
    let mut cluster = Cluster::start(
        3,
        &[&NO_FENCING_BY_TIME[..], &["replica.lag.time.max.ms=3600000"]].concat(),
    );
    let replicas @ [leader, _, slow] = roles(&cluster);
    let topic = topic_on(&cluster, &replicas, &[]);
    let client = cluster.broker(leader).client();
    client.produce(&topic, 0, &Batch::of(["committed"]));
    cluster.broker(slow).freeze();

    let request = |value| topic.produce_request(0, Batch::of([value]).encode());
    let hasty = client.connect().call(9, &request("timed out").with_timeout_ms(100));
    assert_eq!(first_offset(hasty), Err(RequestTimedOut));
    let mut producer = client.connect();
    let parked = producer.send(9, &request("parked").with_timeout_ms(600_000));
    assert!(producer.is_silent_for(Duration::from_millis(300)));

    assert_eq!(client.values(&topic, 0), ["committed"]);
    assert_eq!(client.offset(&topic, 0, LATEST), 1);
    let above_watermark = client.connect().call(12, &topic.fetch_request(&[(0, 2)]));
    let answer = &above_watermark.responses[0].partitions[0];
    assert_eq!((answer.error_code.err(), answer.high_watermark), (None, 1));
    assert_eq!(answer.records.as_deref(), Some(&[][..]));

    cluster.broker(slow).thaw();
    assert_eq!(first_offset(producer.receive(parked)), Ok(2));
    assert_eq!(client.values(&topic, 0), ["committed", "timed out", "parked"]);
}

#[test]
fn a_lagging_follower_leaves_the_isr_and_returns_when_it_has_caught_up() {
    let mut cluster =
        Cluster::start(3, &[&NO_FENCING_BY_TIME[..], &["replica.lag.time.max.ms=2000"]].concat());
    let replicas @ [leader, other, slow] = roles(&cluster);
    let topic = topic_on(&cluster, &replicas, &[]);
    let client = cluster.broker(leader).client();
    cluster.broker(slow).freeze();
    assert_eq!(send(cluster.broker(leader), &topic, -1, "without one"), Ok(0));
    wait_for_isr(&client, &topic, 0, &[leader, other]);

    cluster.broker(slow).thaw();
    wait_for_isr(&client, &topic, 0, &replicas);
    assert_eq!(values(&identical_logs(&cluster, &topic, 0, &replicas)), ["without one"]);
}

#[test]
fn below_min_insync_replicas_nothing_is_committed() {
    let mut cluster = Cluster::start(3, &NO_FENCING_BY_TIME);
    let [leader, follower, _] = roles(&cluster);
    let topic = topic_on(&cluster, &[leader, follower], &[("min.insync.replicas", "2")]);
    let client = cluster.broker(leader).client();
    client.produce(&topic, 0, &Batch::of(["committed"]));
    cluster.broker(follower).kill();
    wait_for_isr(&client, &topic, 0, &[leader]);

    assert_eq!(send(cluster.broker(leader), &topic, -1, "refused"), Err(NotEnoughReplicas));
    assert_eq!(send(cluster.broker(leader), &topic, 1, "unseen"), Ok(1));
    assert_eq!(client.values(&topic, 0), ["committed"]);

    cluster.broker(follower).restart();
    eventually("the record is committed", || client.values(&topic, 0) == ["committed", "unseen"]);
    assert_eq!(send(cluster.broker(leader), &topic, -1, "accepted"), Ok(2));
}
