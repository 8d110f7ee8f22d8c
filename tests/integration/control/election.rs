//! The controller's node and the brokers' nodes, through deaths, restarts and ZooKeeper outages.

use kafka_protocol::ResponseError::RequestTimedOut;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::{CreateTopicsRequest, DeleteTopicsRequest};

use super::NO_TIMEOUTS;
use super::tree::Tree;
use crate::harness::{Batch, Broker, Client, Cluster, Topic, ZooKeeper, eventually, text};

#[track_caller]
fn wait_for_isr(client: &Client, topic: &Topic, partitions: i32, expected: &[i32]) {
    eventually(&format!("the ISR is {expected:?}"), || {
        (0..partitions).map(|index| client.partition(topic, index)).all(|state| {
            let mut isr: Vec<_> = state.isr_nodes.iter().map(|id| id.0).collect();
            isr.sort_unstable();
            isr == expected && expected.contains(&state.leader_id.0)
        })
    });
}

fn all_but(id: i32) -> Vec<i32> {
    (0..3).filter(|other| *other != id).collect()
}

#[test]
fn a_killed_broker_or_controller_is_replaced_and_rejoins_without_any_timeout() {
    let mut cluster = Cluster::on_zookeeper(3, &NO_TIMEOUTS);
    let (tree, client) = (Tree::at(&cluster.zookeeper_connect), cluster.client());
    let topic = client.create_topic("t", 3, 3, &[]);
    let (controller, epoch) = (tree.controller(), tree.controller_epoch());

    for (victim, elections) in [((controller + 1) % 3, 0), (controller, 1)] {
        cluster.broker(victim).kill();
        wait_for_isr(&client, &topic, 3, &all_but(victim));
        assert_ne!(tree.controller(), victim);
        assert_eq!(tree.controller_epoch(), epoch + elections);
        cluster.broker(victim).restart();
        wait_for_isr(&client, &topic, 3, &[0, 1, 2]);
    }
}

#[test]
fn a_frozen_controller_is_deposed_and_comes_back_as_a_plain_broker() {
    let mut cluster =
        Cluster::on_zookeeper(3, &["kring.shards=1", "broker.session.timeout.ms=3000"]);
    let tree = Tree::at(&cluster.zookeeper_connect);
    let topic = cluster.client().create_topic("t", 3, 3, &[]);
    let frozen = tree.controller();
    let survivor = cluster.broker((frozen + 1) % 3).client();

    cluster.broker(frozen).freeze();
    wait_for_isr(&survivor, &topic, 3, &all_but(frozen));
    assert_ne!(tree.controller(), frozen);

    cluster.broker(frozen).thaw();
    wait_for_isr(&survivor, &topic, 3, &[0, 1, 2]);
    cluster.broker(frozen).client().create_topic("forwarded", 1, 3, &[]);
}

#[test]
fn a_stopping_controller_hands_everything_over_before_it_exits() {
    let mut cluster = Cluster::on_zookeeper(3, &NO_TIMEOUTS);
    let tree = Tree::at(&cluster.zookeeper_connect);
    cluster.client().create_topic("t", 3, 3, &[]);
    let stopped = tree.controller();

    cluster.broker(stopped).stop();
    for partition in 0..3 {
        let state = tree.json(&format!("/brokers/topics/t/partitions/{partition}/state"));
        assert_ne!(state["leader"], stopped);
        assert_eq!(state["isr"].as_array().unwrap().len(), 2);
    }
    assert_eq!(tree.json(&format!("/kring/brokers/{stopped}"))["stopping"], true);
    tree.wait_until_gone(&format!("/brokers/ids/{stopped}"));
    assert_ne!(tree.controller(), stopped);
}

#[test]
fn a_topic_is_deleted_while_a_replica_is_down() {
    let mut cluster = Cluster::on_zookeeper(2, &NO_TIMEOUTS);
    let tree = Tree::at(&cluster.zookeeper_connect);
    let client = cluster.broker(0).client();
    let topic = client.create_topic("t", 1, 2, &[]);
    client.produce(&topic, 0, &Batch::of(["a"]));
    let log = cluster.broker(1).log_dir().join("t-0");
    assert!(log.exists());

    cluster.broker(1).kill();
    let request = DeleteTopicsRequest::default().with_topic_names(vec![topic.wire_name()]);
    assert_eq!(client.connect().call(5, &request).responses[0].error_code.err(), None);
    tree.wait_until_gone("/brokers/topics/t");
    cluster.broker(1).restart();
    eventually("the log is deleted", || !log.exists());
}

#[test]
fn a_zookeeper_outage_stops_only_changes_and_is_no_restart() {
    let mut zookeeper = ZooKeeper::start();
    let settings = ["kring.shards=1", NO_TIMEOUTS[1], "zookeeper.session.timeout.ms=6000"];
    let cluster = Cluster::start_on(&format!("{}/k", zookeeper.address()), 2, &settings);
    let (tree, client) = (Tree::at(&cluster.zookeeper_connect), cluster.client());
    let topic = client.create_topic("t", 1, 2, &[]);
    let broker_epochs =
        || [0, 1].map(|id| tree.json(&format!("/kring/brokers/{id}"))["epoch"].clone());
    let before = broker_epochs();

    zookeeper.process.kill();
    for broker in &cluster.brokers {
        eventually("the session ends", || broker.log().contains("ZooKeeper session has ended"));
    }
    client.produce(&topic, 0, &Batch::of(["during"]));
    let refused = CreatableTopic::default()
        .with_name(text("refused").into())
        .with_num_partitions(1)
        .with_replication_factor(1);
    let request = CreateTopicsRequest::default().with_topics(vec![refused]).with_timeout_ms(200);
    assert_eq!(
        client.connect().call(7, &request).topics[0].error_code.err(),
        Some(RequestTimedOut)
    );

    zookeeper.restart();
    for broker in &cluster.brokers {
        eventually("a session begins", || broker.log().contains("new ZooKeeper session"));
    }
    client.create_topic("after", 1, 2, &[]);
    wait_for_isr(&client, &topic, 1, &[0, 1]);
    assert_eq!(client.values(&topic, 0), ["during"]);
    assert_eq!(broker_epochs(), before);
}

#[test]
fn brokers_with_new_disks_wait_out_their_old_sessions_through_a_zookeeper_outage() {
    let mut zookeeper = ZooKeeper::start();
    let settings = ["kring.shards=1", "zookeeper.session.timeout.ms=4000"];
    let mut old = Cluster::start_on(&zookeeper.address(), 2, &settings);
    // The session of one outlasts the outage, and that of the other does not.
    let mut successors = [(0, 120_000), (1, 2000)].map(|(id, session_ms)| {
        let mut broker = Broker::new(&[
            "kring.shards=1",
            "zookeeper.connection.timeout.ms=120000",
            &format!("broker.id={id}"),
            &format!("zookeeper.connect={}", zookeeper.address()),
            &format!("zookeeper.session.timeout.ms={session_ms}"),
        ]);
        broker.spawn();
        broker
    });
    let is_waiting = |broker: &Broker| broker.log().contains("waiting for its session");
    eventually("both find their ids taken", || successors.iter().all(is_waiting));
    zookeeper.process.kill();
    old.brokers.iter_mut().for_each(Broker::kill);
    // As long as a live broker's node is watched before its id is called a duplicate.
    std::thread::sleep(std::time::Duration::from_secs(8));
    zookeeper.restart();

    successors.iter_mut().for_each(Broker::wait_until_ready);
    eventually("each lists the other", || successors[0].client().brokers().len() == 2);
}
