//! Which broker, and which of its addresses, a client is sent to.

use std::collections::BTreeMap;

use super::replicas::{identical_logs, topic_on, values};
use crate::control::tree::Tree;
use crate::harness::{Batch, Broker, Client, Cluster, Coordinator, Port, Program, eventually};

#[test]
fn each_listener_advertises_its_own_addresses() {
    let mut cluster = Cluster::start(
        0,
        &[
            "listener.security.protocol.map=INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT",
            "inter.broker.listener.name=INSIDE",
            "offsets.topic.num.partitions=1",
        ],
    );
    let ports = [(); 3].map(|()| Port::reserve());
    for port in &ports {
        let broker = cluster.add_broker();
        broker.set(&format!(
            "listeners=OUTSIDE://{},INSIDE://{}",
            port.address(),
            broker.address()
        ));
        broker.set(&format!("advertised.listeners=OUTSIDE://localhost:{}", port.number()));
        broker.restart();
    }
    let inside: BTreeMap<_, _> = (0..).zip(cluster.brokers.iter().map(Broker::address)).collect();
    let outside: BTreeMap<_, _> =
        (0..).zip(ports.iter().map(|port| format!("localhost:{}", port.number()))).collect();
    for addresses in [&inside, &outside] {
        for address in addresses.values() {
            eventually("the same listener is listed", || {
                Client::new(address).brokers() == *addresses
            });
        }
    }

    let (topic, client) = (topic_on(&cluster, &[2, 1, 0], &[]), Client::new(&outside[&0]));
    client.produce(&topic, 0, &Batch::of(["from outside"]));
    assert_eq!(values(&identical_logs(&cluster, &topic, 0, &[0, 1, 2])), ["from outside"]);
    let coordinator = client.coordinator(Coordinator::Group, "group").stream.peer_addr().unwrap();
    assert!(ports.iter().any(|port| port.number() == coordinator.port()));
}

#[test]
fn the_tree_names_each_listeners_protocol() {
    let settings = [
        "listeners={listeners},OUTSIDE://127.0.0.1:0",
        "listener.security.protocol.map=OUTSIDE:SASL_PLAINTEXT",
        "sasl.enabled.mechanisms=SCRAM-SHA-256",
        "zookeeper.set.acl=false",
    ];
    let cluster = Cluster::on_zookeeper(1, &settings);
    assert_eq!(
        Tree::at(&cluster.zookeeper_connect).json("/brokers/ids/0")["listener_security_protocol_map"],
        serde_json::json!({"PLAINTEXT": "PLAINTEXT", "OUTSIDE": "SASL_PLAINTEXT"})
    );
}

#[test]
fn a_real_consumer_reads_from_the_follower_in_its_rack() {
    let selector =
        "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector";
    let cluster = Cluster::start(3, &["broker.rack=rack-{id}", selector]);
    let (topic, value) = (topic_on(&cluster, &[0, 1, 2], &[]), "x".repeat(100_000));
    cluster.client().produce(&topic, 0, &Batch::of([&value]));
    let sent_by = |id: usize| cluster.brokers[id].metric("kring_fetched_bytes_total", &[]);
    let before = [0, 1, 2].map(sent_by);

    let output = Program::kcat(&cluster.bootstrap())
        .args(["-C", "-t", &topic.name, "-o", "beginning", "-c", "1", "-X", "client.rack=rack-2"])
        .run();
    assert!(output.trim() == value);
    eventually("the follower has counted what it sent", || sent_by(2) >= before[2] + 100_000.0);
    assert_eq!(sent_by(1), before[1]);
}
