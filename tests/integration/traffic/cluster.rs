//! Replication's traffic, and replicas that change shards.

use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use kafka_protocol::messages::{BrokerId, CreateTopicsRequest};
use kring_rules::balancer::Plan;

use super::shards::{EAGER, Numberer, PARTITIONS, every_other, keep_busy, moves};
use super::snapshots::{WINDOWS, consume, is_ratio, snapshot_where};
use crate::cluster::replicas::{NO_FENCING_BY_TIME, identical_logs, wait_for_isr};
use crate::harness::{Batch, Broker, Cluster, Program, Topic, eventually, text};

/// Every partition is led by the first of the two brokers.
fn topic_on(cluster: &Cluster, replicas: [i32; 2], partitions: i32) -> Topic {
    let assignment =
        CreatableReplicaAssignment::default().with_broker_ids(replicas.map(BrokerId).into());
    let wanted = CreatableTopic::default()
        .with_name(text("t").into())
        .with_num_partitions(-1)
        .with_replication_factor(-1)
        .with_assignments(
            (0..partitions).map(|it| assignment.clone().with_partition_index(it)).collect(),
        );
    let client = cluster.client();
    client.connect().call(7, &CreateTopicsRequest::default().with_topics(vec![wanted]));
    let topic = client.topic("t");
    (0..partitions).for_each(|index| drop(client.leader(&topic, index)));
    topic
}

/// The controller, and the other of two brokers.
fn roles(cluster: &Cluster) -> [i32; 2] {
    let controller = cluster.client().metadata(&[]).controller_id.0;
    [controller, 1 - controller]
}

fn bytes(broker: &Broker, kind: &str) -> usize {
    broker.metric("kring_listener_bytes_total", &[("listener", "PLAINTEXT"), ("kind", kind)])
        as usize
}

#[test]
fn each_kind_of_traffic_is_counted_to_the_byte() {
    let mut cluster = Cluster::start(2, &[WINDOWS]);
    let [leader, follower] = roles(&cluster);
    let (topic, batch) = (topic_on(&cluster, [leader, follower], 1), Batch::of([[0; 1000]]));
    let (client, size) = (cluster.client(), batch.encode().len());
    client.produce(&topic, 0, &batch);
    cluster.broker(follower).stop();
    wait_for_isr(&client, &topic, 0, &[leader]);
    (0..2).for_each(|_| _ = client.produce(&topic, 0, &batch));
    snapshot_where(&cluster.broker(leader).address(), |it| it.brokers[follower as usize].down);

    cluster.broker(follower).restart();
    wait_for_isr(&client, &topic, 0, &[leader, follower]);
    wait_for_isr(&cluster.broker(follower).client(), &topic, 0, &[leader, follower]);
    // The metrics come from every shard, so each has that ISR afterwards.
    assert_eq!(bytes(cluster.broker(follower), "catch_up"), 2 * size);
    (0..4).for_each(|_| _ = client.produce(&topic, 0, &batch));
    let [leader, follower] = [leader, follower].map(|id| &cluster.brokers[id as usize]);
    assert_eq!(consume(leader, &topic, 0), 7 * size);
    eventually("the follower has counted", || bytes(follower, "replication") == 4 * size);

    let batches = |broker, kind| bytes(broker, kind) as f64 / size as f64;
    assert_eq!([batches(leader, "produce"), batches(leader, "consume")], [7.0, 7.0]);
    assert_eq!([batches(follower, "catch_up"), batches(follower, "produce")], [2.0, 0.0]);
    // A batch may be sent for a subscription that the follower has just ended.
    assert!(batches(leader, "follower_fetch") >= 5.0 && batches(leader, "catch_up_fetch") >= 2.0);
}

#[test]
fn any_broker_gives_a_snapshot_also_after_a_change_of_controller() {
    let mut cluster = Cluster::start(2, &[WINDOWS]);
    let [first, second] = roles(&cluster);
    let (topic, batch) = (topic_on(&cluster, [first, second], 2), Batch::of([[0; 1000]]));
    cluster.client().produce(&topic, 0, &batch);
    let (address, size) = (cluster.broker(second).address(), batch.encode().len() as u64);
    snapshot_where(&address, |it| it.partitions.first().is_some_and(|it| it.size_bytes == size));

    cluster.broker(first).stop();
    eventually("the other broker has taken over", || roles(&cluster) == [second, first]);
    cluster.controller.iter_mut().for_each(Broker::restart);
    cluster.broker(first).restart();
    let address = cluster.broker(first).address();
    assert_eq!(snapshot_where(&address, |_| true).partitions[0].size_bytes, size);
    [0, 1, 1].into_iter().for_each(|index| _ = cluster.client().produce(&topic, index, &batch));
    snapshot_where(&address, |snapshot| {
        let [one, two] = [0, 1].map(|index| snapshot.partitions[index].bytes_in_per_sec);
        is_ratio(two, one, 2.0)
    });
}

#[test]
fn leaders_and_followers_change_shards_while_produces_wait_for_them() {
    let mut cluster = Cluster::start(
        2,
        &[&EAGER[..], &NO_FENCING_BY_TIME, &["replica.lag.time.max.ms=3600000"]].concat(),
    );
    let [leader, follower] = roles(&cluster);
    let topic = topic_on(&cluster, [leader, follower], PARTITIONS);
    let (broker, hot) = (&cluster.brokers[leader as usize], with_home(0));
    let count =
        keep_busy(broker, &topic, &hot, || cluster.brokers.iter().all(|it| moves(it) >= 3.0));
    for &index in &hot {
        assert_eq!(identical_logs(&cluster, &topic, index, &[0, 1]).len(), count as usize);
    }

    // Nothing is acknowledged now, so whatever moves has produces waiting on it.
    cluster.broker(follower).freeze();
    let broker = &cluster.brokers[leader as usize];
    let mut writer = Numberer::new(broker, &topic, &with_home(1));
    eventually("a partition moves under waiting produces", || {
        writer.send();
        std::thread::sleep(std::time::Duration::from_millis(200));
        broker.log().lines().any(is_move_from_other_home)
    });
    cluster.broker(follower).thaw();
    writer.await_replies(0);
}

#[test]
fn in_continuous_mode_a_new_topic_goes_to_the_lighter_broker() {
    let settings =
        [WINDOWS, "kring.balancer.mode=continuous", "kring.balancer.patience.ms=3600000"];
    let cluster = Cluster::start(2, &settings);
    let (client, batch) = (cluster.client(), Batch::of([[0; 1000]]));
    let topic = client.new_topic(20, &[]);
    let heavy = client.partition(&topic, 0).leader_id;
    snapshot_where(client.bootstrap(), |snapshot| snapshot.partitions.len() == 20);
    every_other(0).into_iter().for_each(|index| _ = client.produce(&topic, index, &batch));
    snapshot_where(client.bootstrap(), |snapshot| {
        // Once the short window has passed, the idle partitions no longer count as new.
        let written = snapshot.partitions.iter().filter(|it| it.bytes_in_per_sec > 0.0);
        written.filter(|it| it.other_windows[0].bytes_in_per_sec == 0.0).count() == 8
    });
    for _ in 0..5 {
        assert_ne!(client.partition(&client.new_topic(1, &[]), 0).leader_id, heavy);
    }

    let arguments = ["balance", "plan", "--bootstrap-server", client.bootstrap()];
    assert!(
        !Plan::parse(&Program::kring().args(arguments).run_for_bytes()).unwrap().moves.is_empty()
    );
}

/// With two brokers of two shards, the partitions that start on the first one's shard, or the other.
fn with_home(shard: i32) -> Vec<i32> {
    (0..PARTITIONS).filter(|index| (index + index / 2) % 2 == shard).collect()
}

fn is_move_from_other_home(line: &str) -> bool {
    with_home(1).iter().any(|index| line.contains(&format!("shard partition=t-{index} ")))
}
