//! Each store keeps the settings of groups and subscriptions.

use super::steps::{CLIENT_METRICS, GROUP, Settings};
#[cfg(feature = "peers")]
use crate::harness::Cluster;
use crate::harness::{Broker, Client};

const ODD_NAME: &str = "../a b/é%";
const KEY: &str = "share.isolation.level";

fn write(client: &Client) {
    for name in [ODD_NAME, "emptied"] {
        Settings::of(client, GROUP, name).set(&[&format!("{KEY}=read_committed")]);
    }
    Settings::of(client, GROUP, "emptied").set(&[KEY]);
    Settings::of(client, CLIENT_METRICS, ODD_NAME).set(&["metrics=a."]);
}

fn check(client: &Client) {
    let default = format!("{KEY}=read_uncommitted/5");
    let own = format!("read_committed/8 {KEY}=read_committed/8 {default}");
    Settings::of(client, GROUP, ODD_NAME).wait_for(KEY, &own);
    Settings::of(client, GROUP, "emptied").wait_for(KEY, &format!("read_uncommitted/5 {default}"));
    Settings::of(client, CLIENT_METRICS, ODD_NAME).wait_for("metrics", "a./7 metrics=a./7");
}

#[test]
fn a_standalone_broker_keeps_them() {
    let mut broker = Broker::start(&[]);
    write(&broker.client());
    broker.kill();
    broker.restart();
    check(&broker.client());
}

#[cfg(feature = "peers")]
#[test]
fn a_quorum_keeps_them() {
    let mut cluster = Cluster::combined(1, &[]).started();
    write(&cluster.client());
    cluster.kill_all();
    cluster.restart_all();
    check(&cluster.client());
}

#[cfg(feature = "peers")]
#[test]
fn zookeeper_keeps_them_and_an_open_tree_takes_no_password() {
    let mut cluster = Cluster::on_zookeeper(1, &[]);
    write(&cluster.client());
    let password = "listener.name.plaintext.ssl.key.password=hunter2";
    let (_, message) = Settings::of_broker(&cluster.client()).alter(&[password]).unwrap_err();
    assert!(message.starts_with("Every client of ZooKeeper could read"), "{message}");
    cluster.broker(0).stop();
    cluster.restart_all();
    check(&cluster.client());
}
