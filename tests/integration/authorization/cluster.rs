//! Brokers that trust each other by their rights on the cluster.

use kring_rules::link::{Call, Reply};
use kring_rules::metadata::{Operation, ResourceType};

use super::operators::call_link;
use super::stage::{User, allow, allow_on_cluster, settings};
use crate::harness::{Batch, Cluster, Port, eventually};
use crate::transactions::producer::Producer;

#[test]
fn brokers_replicate_and_a_client_of_their_listener_is_no_broker() {
    let shared = [
        "inter.broker.listener.name=SASL_PLAINTEXT",
        "sasl.mechanism.inter.broker.protocol=PLAIN",
        "zookeeper.set.acl=false",
        "transaction.state.log.num.partitions=1",
        "transaction.state.log.replication.factor=2",
    ];
    let mut cluster = Cluster::on_zookeeper(0, &shared);
    let ports = [(); 2].map(|()| Port::reserve());
    for port in &ports {
        let broker = cluster.add_broker();
        settings(port).iter().for_each(|setting| broker.set(setting));
        broker.restart();
    }
    let root = cluster.brokers[0].client();
    eventually("both are listed", || root.brokers().len() == 2);

    // One of the two leaders is not the coordinator, so verification and a marker cross the link.
    let topic = root.create_topic("replicated", 2, 2, &["min.insync.replicas=2"]);
    let mut producer = Producer::start(&root);
    for partition in [0, 1] {
        producer.write(&topic, partition, Batch::of(["a"]));
    }
    producer.finish(5, true);

    let user = User::new(root, &ports[0]);
    user.add(&[
        allow(Operation::All, ResourceType::Topic, "*"),
        allow_on_cluster(Operation::Alter),
    ]);
    assert_eq!(call_link(&mut user.connect(), &Call::Identify), None);
    user.add(&[allow_on_cluster(Operation::ClusterAction)]);
    assert!(matches!(call_link(&mut user.connect(), &Call::Identify), Some(Reply::Identity(_))));
}
