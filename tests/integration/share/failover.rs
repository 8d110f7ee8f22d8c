//! A share group whose leader and coordinator change between three brokers.

use super::wire::*;
use crate::harness::{
    Batch, Cluster, Connection, SHARE_SETTINGS, Topic, eventually, eventually_some,
};

/// With four records, of which the first has been accepted.
fn start() -> (Cluster, ShareGroup, Topic, ShareConsumer) {
    let settings =
        ["share.coordinator.state.topic.num.partitions=1", "auto.leader.rebalance.enable=false"];
    let cluster = Cluster::start(3, &[SHARE_SETTINGS, &settings].concat());
    let (client, topic) = (cluster.client(), cluster.client().create_topic("jobs", 1, 3, &[]));
    let mut group = ShareGroup::new(&client, &[FROM_THE_START]);
    group.initialize(&topic);
    client.produce(&topic, 0, &Batch::of(["a"]));
    let mut consumer = group.consumer(&topic);
    assert_eq!(consumer.poll(), [(0, 0, 1)]);
    assert_eq!(consumer.acknowledge(&[(0, 0, &[ACCEPT])]), None);
    client.produce(&topic, 0, &Batch::of(["b", "c", "d"]));
    (cluster, group, topic, consumer)
}

/// At whichever of the brokers but `absent` gives records.
fn acquire(
    cluster: &mut Cluster,
    group: &ShareGroup,
    topic: &Topic,
    absent: i32,
) -> (ShareConsumer, Vec<Acquired>) {
    let addresses =
        Vec::from_iter((0..3).filter(|&id| id != absent).map(|id| cluster.broker(id).address()));
    let mut consumers =
        Vec::from_iter(addresses.iter().map(|it| group.consumer_on(Connection::open(it), topic)));
    eventually_some("a leader gives records", || {
        consumers.rotate_left(1);
        let request = consumers[0].fetch_request().with_max_wait_ms(100);
        let reply = consumers[0].call_fetch(request);
        let has_records = partitions(&reply).iter().any(|it| !it.acquired_records.is_empty());
        has_records.then(|| (consumers.remove(0), acquired(&reply)))
    })
}

#[test]
fn what_is_confirmed_stays_done_and_the_rest_comes_again_whoever_dies() {
    let (mut cluster, group, topic, consumer) = start();
    drop(consumer);
    for victim in 0..3 {
        cluster.broker(victim).kill();
        let (mut consumer, ranges) = acquire(&mut cluster, &group, &topic, victim);
        let first = i64::from(victim) + 1;
        assert_eq!((ranges[0].0, ranges[ranges.len() - 1].1), (first, 3));
        assert_eq!(consumer.acknowledge(&[(first, first, &[ACCEPT])]), None);
        cluster.broker(victim).restart();
        let client = cluster.client();
        for topic in [&topic, &client.topic("__share_group_state")] {
            eventually("all are in sync", || client.partition(topic, 0).isr_nodes.len() == 3);
        }
    }
}

#[test]
fn a_leader_that_thaws_does_not_deliver_what_its_successor_has_confirmed() {
    let (mut cluster, group, topic, mut late) = start();
    let old = group.client.partition(&topic, 0).leader_id.0;
    cluster.broker(old).freeze();
    let (mut consumer, ranges) = acquire(&mut cluster, &group, &topic, old);
    assert_eq!((ranges, consumer.acknowledge(&[(1, 3, &[ACCEPT])])), (vec![(1, 3, 1)], None));

    let waiting = late.connection.send(2, &late.fetch_request());
    cluster.broker(old).thaw();
    let reply = late.connection.receive(waiting);
    assert!(partitions(&reply).iter().all(|it| it.acquired_records.is_empty()), "{reply:?}");
}
