//! Listeners, ZooKeeper, and files written for KRaft.

use super::*;
use crate::address::host_name;

const KRAFT: &str = "process.roles=broker,controller\nnode.id=1\n\
                     listeners=PLAINTEXT://:9092,CONTROLLER://:9093\n\
                     controller.listener.names=controller\n";

fn spelled(listeners: &[Listener]) -> Vec<String> {
    listeners.iter().map(Listener::to_string).collect()
}

#[test]
fn only_without_a_file_does_the_broker_keep_to_loopback() {
    let config = Config::default();
    assert_eq!(spelled(&config.listeners), ["PLAINTEXT://127.0.0.1:9092"]);
    assert_eq!(config.advertised_listeners, config.listeners);
    let config = load("");
    assert_eq!(spelled(&config.listeners), ["PLAINTEXT://:9092"]);
    assert_eq!(config.advertised_listeners[0].host, host_name());
}

#[test]
fn every_listener_is_advertised_in_its_place() {
    let config = load(
        "listeners=a://[::1]:0, B://0.0.0.0:0,C://:7\nadvertised.listeners=C://c.example:0\n\
         listener.security.protocol.map=A:PLAINTEXT,b:plaintext,C:PLAINTEXT,UNUSED:SSL",
    );
    assert_eq!((&*config.listeners[0].host, &*config.inter_broker_listener_name), ("::1", "A"));
    let everywhere = format!("B://{}:0", host_name());
    assert_eq!(
        spelled(&config.advertised_listeners),
        ["A://[::1]:0", &everywhere, "C://c.example:7"]
    );
}

#[test]
fn listeners_that_cannot_work_are_refused() {
    let map = "listener.security.protocol.map";
    assert_refused(&[
        ("listeners=localhost:9092", "line 1: listeners must be a list of NAME://HOST:PORT"),
        ("listeners=PLAINTEXT://:65536", "line 1: listeners must be a list of NAME://HOST:PORT"),
        ("listeners=SSL://:1", "line 1: ssl.keystore.location of listener SSL must be set"),
        (
            &format!("listeners=A://:1\n{map}=A:PLAINTEXT,A:SSL"),
            "line 1: listeners has A, which listener.security.protocol.map gives two",
        ),
        (&format!("{map}=PLAINTEXT:SSL"), "line 1: ssl.keystore.location of listener PLAINTEXT"),
        ("listeners=A://:1", "line 1: listeners has A, whose protocol is not known"),
        ("listeners=PLAINTEXT://:1,plaintext://:2", "line 1: listeners must name each listener"),
        (
            &format!("listeners=PLAINTEXT://:1,A://a:1\n{map}=A:PLAINTEXT"),
            "line 1: listeners must give each its own port",
        ),
        ("listeners=C://:1\ncontroller.listener.names=C", "line 1: listeners must have a listener"),
        (
            "advertised.listeners=PLAINTEXT://0.0.0.0:1",
            "line 1: advertised.listeners must have hosts",
        ),
        ("advertised.listeners=A://a:1", "line 1: advertised.listeners must keep to the names"),
        ("inter.broker.listener.name=A", "line 1: inter.broker.listener.name must keep to the"),
    ]);
}

#[test]
fn one_kraft_node_runs_standalone_without_its_controller_listener() {
    for quorum in [
        "",
        "controller.quorum.voters=1@kafka:9093",
        "controller.quorum.bootstrap.servers=localhost:9093",
        "controller.quorum.bootstrap.servers=k:9093\nadvertised.listeners=CONTROLLER://k:9093",
    ] {
        let config = load(&format!("{KRAFT}{quorum}"));
        assert_eq!(spelled(&config.listeners), ["PLAINTEXT://:9092"]);
        assert_eq!((config.advertised_listeners.len(), config.zookeeper_connect), (1, None));
    }
}

#[test]
fn several_kraft_nodes_need_zookeeper() {
    for quorum in [
        "controller.quorum.voters=1@a:9093,2@b:9093,3@c:9093",
        "controller.quorum.voters=2@b:9093",
        "controller.quorum.bootstrap.servers=localhost:9093,localhost:9094",
        "controller.quorum.bootstrap.servers=other.example:9093",
        "controller.quorum.bootstrap.servers=localhost:19093",
        "process.roles=broker",
    ] {
        let message = refusal(&format!("{KRAFT}{quorum}"));
        let key = quorum.split_once('=').unwrap().0;
        assert!(message.contains("\n  zookeeper.connect=HOST:2181\n"), "{message}");
        assert!(message.contains(&format!("\n  {key} (line 5)")), "{message}");
        assert_eq!(load(&format!("{KRAFT}{quorum}\nzookeeper.connect=z:1")).listeners.len(), 1);
    }
    let only_controller = format!("{KRAFT}process.roles=controller\nzookeeper.connect=z:1");
    assert_refused(&[(&only_controller, "line 5: process.roles makes this node a controller")]);
}

#[test]
fn a_cluster_needs_an_id_and_a_sound_connect_string() {
    let config =
        load("broker.id=0\nzookeeper.connect=a:1, b ,[::1]:3/x/y/\nzookeeper.session.timeout.ms=7");
    assert_eq!(config.zookeeper_connect.as_deref(), Some("a:1,b:2181,[::1]:3/x/y"));
    assert_eq!(config.zookeeper_connection_timeout_ms, 7);
    assert_refused(&[
        ("zookeeper.connect=a:1", "line 1: zookeeper.connect makes this broker part of a cluster"),
        ("zookeeper.connect=a:1/x,b:1/x", "line 1: zookeeper.connect must be a list of HOST:PORT"),
        ("zookeeper.connect=a:b", "line 1: zookeeper.connect must be a list of HOST:PORT"),
    ]);
}

#[test]
fn standalone_the_internal_topics_have_one_replica_unless_set() {
    let replicas = |text| load(text).offsets_topic_replication_factor;
    assert_eq!(replicas(""), 1);
    assert_eq!(replicas("offsets.topic.replication.factor=2"), 2);
    assert_eq!(replicas("broker.id=0\nzookeeper.connect=a:1"), 3);
}

#[test]
fn a_session_timeout_that_is_set_is_the_only_one() {
    let silence = |more| {
        load(&format!("broker.id=0\nzookeeper.connect=a:1\n{more}")).broker_silence_timeout_ms
    };
    assert_eq!((silence(""), silence("broker.session.timeout.ms=6000")), (1000, 6000));
}
