//! A broker that meets running brokers of an earlier version.

use serde_json::json;

use crate::control::refusal_of;
use crate::control::tree::Tree;
use crate::harness::{Cluster, contents};

#[test]
fn it_refuses_to_start_and_changes_nothing_until_they_are_gone() {
    let mut cluster = Cluster::on_zookeeper(1, &[]);
    let tree = Tree::at(&cluster.zookeeper_connect);
    let mut earlier = tree.json("/brokers/ids/0");
    let broker = cluster.broker(0);
    broker.stop();
    earlier["session_timeout_ms"] = json!(400);
    tree.put("/brokers/ids/7", &earlier.to_string());
    tree.put("/kring", r#"{"format":1}"#);

    let before = (tree.versions("/kring"), contents(&broker.log_dir()));
    assert!(refusal_of(broker).contains("brokers of an earlier version are running (ids [7])"));
    assert!((tree.versions("/kring"), contents(&broker.log_dir())) == before);

    tree.delete("/brokers/ids/7");
    broker.restart();
    assert_eq!(tree.json("/kring"), json!({"format": 3}));
}
