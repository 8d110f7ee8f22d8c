//! ZooKeeper goes back to a backup.

use std::fs;

use super::replicas::{NO_FENCING_BY_TIME, stored_bytes, topic_on};
use crate::control::refusal_of;
use crate::harness::{Backup, Batch, Broker, Cluster, ZooKeeper, contents, eventually};

fn accept_the_store(broker: &mut Broker) {
    fs::remove_file(broker.log_dir().join("metadata.sequence")).unwrap();
    broker.restart();
}

#[test]
fn a_restored_tree_is_refused_however_much_is_written_to_it_and_deletes_nothing() {
    let mut zookeeper = ZooKeeper::start();
    let mut cluster = Cluster::start_on(&zookeeper.address(), 3, &NO_FENCING_BY_TIME);
    let early = topic_on(&cluster, &[0], &[]);
    cluster.brokers.iter_mut().for_each(Broker::stop);
    let backup = Backup::of(&zookeeper.data_dir());
    cluster.brokers.iter_mut().for_each(Broker::restart);
    let late = topic_on(&cluster, &[1, 2], &[]);
    cluster.client().produce(&late, 0, &Batch::of(["kept"]));
    cluster.brokers.iter_mut().for_each(Broker::stop);
    let segment = stored_bytes(cluster.broker(1), &late, 0);
    zookeeper.process.kill();
    backup.restore();
    zookeeper.restart();

    accept_the_store(cluster.broker(0));
    let client = cluster.broker(0).client();
    assert_eq!(client.produce(&early, 0, &Batch::of(["served"])), 0);
    for _ in 0..3 {
        for broker in &cluster.brokers[1..] {
            let before = contents(&broker.log_dir());
            assert!(refusal_of(broker).contains("older than this broker's logs"));
            assert!(contents(&broker.log_dir()) == before);
        }
        (0..15).for_each(|_| drop(client.new_topic(1, &[])));
    }

    let broker = cluster.broker(1);
    accept_the_store(broker);
    eventually("it is named", || broker.process().stderr().contains(&format!("{}-0", late.name)));
    assert!(contents(&broker.log_dir().join("set-aside")).into_values().any(|it| it == segment));
}
