//! What an operator writes under `/admin` and `/config`.

use kafka_protocol::messages::DescribeConfigsRequest;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use serde_json::json;

use super::NO_TIMEOUTS;
use super::tree::Tree;
use crate::harness::{Batch, Client, Cluster, ZooKeeper, eventually, text};

const REASSIGN: &str = "/admin/reassign_partitions";
const ELECT: &str = "/admin/preferred_replica_election";
const TOPIC: i8 = 2;
const BROKER: i8 = 4;

fn start(brokers: usize) -> (Cluster, Tree, Client) {
    let cluster = Cluster::on_zookeeper(brokers, &NO_TIMEOUTS);
    let (tree, client) = (Tree::at(&cluster.zookeeper_connect), cluster.client());
    (cluster, tree, client)
}

fn assignment(replicas: &[i32]) -> String {
    json!({"version": 1, "partitions": [{"topic": "t", "partition": 0, "replicas": replicas}]})
        .to_string()
}

fn settings(key: &str, value: &str) -> String {
    json!({"version": 1, "config": {key: value}}).to_string()
}

fn setting(client: &Client, kind: i8, name: &str, key: &str) -> Option<String> {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configuration_keys(Some(vec![text(key)]));
    let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
    let described = client.connect().call(4, &request).results.remove(0).configs.pop()?;
    described.value.map(|value| value.to_string())
}

fn warnings(cluster: &Cluster) -> usize {
    cluster.brokers.iter().map(|broker| broker.log().matches("skipping").count()).sum()
}

#[test]
fn a_move_waits_for_its_replica_through_a_change_of_controller() {
    let (mut cluster, tree, client) = start(3);
    let topic = client.create_topic("t", 1, 1, &[]);
    client.produce(&topic, 0, &Batch::of(["moved"]));
    let source = client.partition(&topic, 0).leader_id.0;
    let target = (source + 1) % 3;

    cluster.broker(target).stop();
    tree.put(REASSIGN, &assignment(&[target]));
    let adding = || tree.json("/brokers/topics/t")["adding_replicas"].clone();
    eventually("the move begins", || adding() == json!({"0": [target]}));
    let epoch = tree.controller_epoch();
    tree.delete("/controller");
    eventually("another term begins", || tree.controller_epoch() > epoch);
    assert!(tree.get(REASSIGN).is_some());

    cluster.broker(target).restart();
    tree.wait_until_gone(REASSIGN);
    assert_eq!(tree.json("/brokers/topics/t")["partitions"], json!({"0": [target]}));
    eventually("the target leads", || client.partition(&topic, 0).leader_id.0 == target);
    eventually("the record is served", || client.values(&topic, 0) == ["moved"]);
    let old_log = cluster.broker(source).log_dir().join("t-0");
    eventually("the old log is deleted", || !old_log.exists());
}

#[test]
fn elections_and_deletions_are_carried_out_and_their_nodes_removed() {
    let (_cluster, tree, client) = start(2);
    let topic = client.create_topic("t", 1, 2, &[]);
    let leader = || tree.json("/brokers/topics/t/partitions/0/state")["leader"].clone();
    let first = client.partition(&topic, 0).leader_id.0;

    tree.put(REASSIGN, &assignment(&[1 - first, first]));
    tree.wait_until_gone(REASSIGN);
    assert_eq!(leader(), first);
    tree.put(ELECT, r#"{"version": 1, "partitions": [{"topic": "t", "partition": 0}]}"#);
    tree.wait_until_gone(ELECT);
    assert_eq!(leader(), 1 - first);

    tree.put("/admin/delete_topics/t", "");
    for path in ["/admin/delete_topics/t", "/brokers/topics/t", "/config/topics/t"] {
        tree.wait_until_gone(path);
    }
}

#[test]
fn settings_take_effect_with_or_without_a_notice_and_bad_ones_never() {
    let (mut cluster, tree, client) = start(1);
    client.create_topic("t", 1, 1, &[]);
    let edits = [
        ("/config/topics/t", TOPIC, "t", "retention.ms"),
        ("/config/brokers/0", BROKER, "0", "leader.replication.throttled.rate"),
        ("/config/brokers/<default>", BROKER, "", "log.retention.bytes"),
    ];
    for (path, kind, name, key) in edits {
        tree.put(path, &settings(key, "1234567"));
        eventually(path, || setting(&client, kind, name, key).as_deref() == Some("1234567"));
    }
    let notice = "/config/changes/config_change_0000000000";
    tree.put(notice, r#"{"version": 2, "entity_path": "topics/t"}"#);
    tree.wait_until_gone(notice);

    for (count, bad) in (1..).zip(["{oops".into(), settings("retention.ms", "soon")]) {
        tree.put("/config/topics/t", &bad);
        eventually("the edit is skipped", || warnings(&cluster) >= count);
    }
    cluster.broker(0).restart();
    assert_eq!(setting(&client, TOPIC, "t", "retention.ms").as_deref(), Some("1234567"));

    cluster.broker(0).stop();
    tree.put("/config/topics/t", &settings("retention.ms", "7"));
    cluster.broker(0).restart();
    eventually("an edit made without a controller takes effect", || {
        setting(&client, TOPIC, "t", "retention.ms").as_deref() == Some("7")
    });
}

#[test]
fn a_bad_order_is_logged_and_skipped_and_the_controller_lives_on() {
    let (cluster, tree, client) = start(1);
    let topic = client.create_topic("t", 1, 1, &[]);
    let orders = [
        (REASSIGN, "{not json".into()),
        (REASSIGN, r#"{"partitions": [{"topic": "t", "partition": 99999999999}]}"#.into()),
        (REASSIGN, "[".repeat(100_000)),
        (REASSIGN, assignment(&[])),
        (REASSIGN, assignment(&[0, 77])),
        (ELECT, r#"{"partitions": 7}"#.into()),
        (ELECT, r#"{"partitions": [{"topic": "t\nforged line", "partition": -1}]}"#.into()),
        ("/admin/delete_topics/unknown", String::new()),
    ];
    for (count, (path, order)) in (1..).zip(orders) {
        tree.put(path, &order);
        tree.wait_until_gone(path);
        eventually("the order is in the log", || warnings(&cluster) == count);
    }
    assert!(!cluster.brokers[0].log().contains("\nforged line"));
    assert_eq!(tree.controller_epoch(), 1);
    assert_eq!(client.partition(&topic, 0).replica_nodes.len(), 1);
}

#[test]
fn a_topic_node_made_by_hand_harms_neither_a_new_controller_nor_a_creation() {
    let (mut cluster, tree, client) = start(1);
    tree.put("/brokers/topics/t", r#"{"version": 1, "partitions": {"0": [0]}}"#);
    tree.put("/brokers/topics/t/junk", "junk");
    cluster.broker(0).restart();
    client.create_topic("t", 1, 1, &[]);
    assert_eq!(tree.get("/brokers/topics/t/junk"), None);
}

#[test]
fn orders_are_seen_after_a_reconnect_that_keeps_the_session() {
    let mut zookeeper = ZooKeeper::start();
    let cluster = Cluster::start_on(&format!("{}/k", zookeeper.address()), 1, &NO_TIMEOUTS);
    let client = cluster.client();
    client.create_topic("t", 1, 1, &[]);
    zookeeper.restart();
    eventually("it reconnects", || cluster.brokers[0].log().contains("has ZooKeeper again"));

    // The first order may be found by the read that follows the reconnect.
    let tree = Tree::at(&cluster.zookeeper_connect);
    for value in ["1234567", "7654321"] {
        tree.put("/config/topics/t", &settings("retention.ms", value));
        eventually(value, || {
            setting(&client, TOPIC, "t", "retention.ms").as_deref() == Some(value)
        });
    }
}

#[test]
fn a_deleted_folder_comes_back_and_a_deleted_topic_node_deletes_no_log() {
    let (cluster, tree, client) = start(1);
    tree.delete("/config/topics");
    let topic = client.create_topic("t", 1, 1, &[]);
    client.produce(&topic, 0, &Batch::of(["kept"]));

    for path in ["/partitions/0/state", "/partitions/0", "/partitions", ""] {
        tree.delete(&format!("/brokers/topics/t{path}"));
    }
    tree.delete("/controller");
    eventually("it is reported", || {
        cluster.brokers[0].log().contains("/brokers/topics/t: it is missing")
    });
    assert_eq!(client.values(&topic, 0), ["kept"]);
}
