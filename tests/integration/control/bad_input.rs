//! Starts that are refused with a reason, and change nothing.

use super::tree::Tree;
use super::{LINK_HEADER, refusal_of};
use crate::harness::{Batch, Broker, Cluster, Port, ZooKeeper, eventually, frame};

fn broker_on(zookeeper_connect: &str) -> Broker {
    Broker::new(&[
        "broker.id=0",
        "kring.shards=1",
        &format!("zookeeper.connect={zookeeper_connect}"),
    ])
}

#[track_caller]
fn assert_refused_untouched(broker: &Broker, zookeeper_connect: &str, reason: &str) {
    let tree = Tree::at(zookeeper_connect);
    let before = tree.versions("");
    let message = refusal_of(broker);
    assert!(message.contains(reason), "{message}");
    assert_eq!(tree.versions(""), before);
}

#[test]
fn a_duplicate_broker_id_is_refused() {
    let cluster =
        Cluster::on_zookeeper(1, &["kring.shards=1", "zookeeper.session.timeout.ms=12000"]);
    let (connect, tree) = (&cluster.zookeeper_connect, Tree::at(&cluster.zookeeper_connect));
    eventually("the tree is at rest", || tree.get("/latest_producer_id_block").is_some());
    let reason = format!("duplicate broker id 0: a live broker at {}", cluster.bootstrap());
    assert_refused_untouched(&broker_on(connect), connect, &reason);
    cluster.client().new_topic(1, &[]);
}

#[test]
fn the_directory_of_another_cluster_and_an_older_tree_are_refused() {
    let [own, other, empty] = [(); 3].map(|()| ZooKeeper::shared_chroot());
    let (mut broker, mut stranger) = (broker_on(&own), broker_on(&other));
    stranger.restart();
    stranger.stop();
    broker.restart();
    let topic = broker.client().new_topic(1, &[]);
    broker.client().produce(&topic, 0, &Batch::of(["kept"]));
    broker.stop();
    for connect in [&own, &other] {
        Tree::at(connect).wait_until_gone("/brokers/ids/0");
    }

    for (connect, reason) in [(&other, "holds cluster"), (&empty, "holds no cluster")] {
        broker.set(&format!("zookeeper.connect={connect}"));
        assert_refused_untouched(&broker, connect, reason);
    }
    broker.set(&format!("zookeeper.connect={own}"));
    let tree = Tree::at(&own);
    for (path, value, reason) in [
        ("/kring/sequence", "1", "older than this broker's logs"),
        ("/kring", r#"{"format": 4}"#, "format version 4"),
    ] {
        let original = tree.get(path).unwrap();
        tree.put(path, value);
        assert_refused_untouched(&broker, &own, reason);
        tree.put(path, &original);
    }
    broker.restart();
    assert_eq!(broker.client().values(&topic, 0), ["kept"]);
}

#[test]
fn a_tree_of_apache_kafka_is_refused() {
    let connect = ZooKeeper::shared_chroot();
    let tree = Tree::at(&connect);
    tree.put("/cluster/id", r#"{"version":"1","id":"q1Sh-9_ISia_zwGINzRvyQ"}"#);
    tree.put("/brokers/ids/1", r#"{"version":5,"host":"localhost","port":9092}"#);
    let broker = broker_on(&connect);
    assert_refused_untouched(&broker, &connect, "owned by Apache Kafka");
    assert!(!broker.log_dir().join("meta.properties").exists());
}

#[test]
fn an_unreachable_zookeeper_is_named() {
    let port = Port::reserve();
    let mut broker = broker_on(&port.address());
    broker.set("zookeeper.connection.timeout.ms=300");
    let message = refusal_of(&broker);
    assert!(
        message.contains(&format!("cannot reach ZooKeeper at {}", port.address())),
        "{message}"
    );
    assert!(!broker.log_dir().join("meta.properties").exists());
}

#[test]
fn a_dead_server_in_the_connect_string_is_passed_over() {
    let dead = Port::reserve();
    let mut broker = broker_on(&format!("{},{}/a/b", dead.address(), ZooKeeper::shared_chroot()));
    broker.restart();
    broker.client().new_topic(1, &[]);
}

#[test]
fn a_malformed_link_frame_closes_its_connection_only() {
    let cluster = Cluster::on_zookeeper(1, &["kring.shards=1"]);
    let other_cluster = [&[1, 16][..], &[7; 16], &[2, 6, 0]].concat();
    for body in [&[][..], &[9], &[1, 0xff, 0xff, 0xff, 0xff, 0x0f], &other_cluster] {
        let mut connection = cluster.brokers[0].connect();
        connection.write(&frame(&[&LINK_HEADER, body].concat()));
        assert!(connection.gets_closed(), "{body:?}");
    }
    let mut connection = cluster.brokers[0].connect();
    connection.write(&frame(&[&LINK_HEADER[..], &[0]].concat()));
    assert_eq!(connection.read_frame().unwrap()[..4], [0, 0, 0, 1]);
}
