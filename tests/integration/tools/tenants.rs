//! What `kafka-configs.sh` sets for users and clients outlasts the brokers.

use super::shell::Shell;
use crate::harness::{Broker, Cluster};

/// Each entity with its settings, and what describes them.
const ENTITIES: [(&str, &str, &str); 5] = [
    ("--user CN=a/b", "SCRAM-SHA-512=[iterations=5000,password=hunter2]", "=iterations=5000"),
    ("--user CN=a/b", "consumer_byte_rate=1000", "consumer_byte_rate=1000.0"),
    ("--user CN=a/b --client ..", "request_percentage=12.5", "request_percentage=12.5"),
    ("--user-defaults --client <default>", "producer_byte_rate=2000", "producer_byte_rate=2000.0"),
    ("--client-defaults", "producer_byte_rate=3000", "producer_byte_rate=3000.0"),
];

fn set_restart_and_describe(shell: &mut Shell, brokers: &mut [Broker]) {
    let mut configs = |broker: &Broker, arguments: String| {
        shell.run(&format!("kafka-configs.sh --bootstrap-server {} {arguments}", broker.address()))
    };
    let alterations = ENTITIES.map(|(entity, it, _)| format!("{entity} --alter --add-config {it}"));
    let passing = ["--add-config producer_byte_rate=1", "--delete-config producer_byte_rate"];
    let passing = passing.map(|change| format!("--user gone --alter {change}"));
    for arguments in alterations.into_iter().chain(passing) {
        // The tool may ask any broker. One that has this topic has every earlier change.
        let later = brokers[0].client().new_topic(1, &[]);
        brokers.iter().for_each(|broker| _ = broker.client().topic(&later.name));
        let output = configs(&brokers[0], arguments);
        assert!(output.starts_with("Completed updating"), "{output}");
    }

    brokers.iter_mut().for_each(Broker::kill);
    brokers.iter_mut().for_each(Broker::spawn);
    brokers.iter_mut().for_each(Broker::wait_until_ready);
    let broker = brokers.last().unwrap();
    for (entity, _, description) in ENTITIES {
        let output = configs(broker, format!("{entity} --describe"));
        assert!(output.contains(description), "{entity}: {output}");
    }
    assert!(!configs(broker, "--entity-type users --describe".into()).contains("gone"));
    for broker in brokers {
        let shown = broker.log() + &broker.get("/").1 + &broker.get("/metrics").1;
        assert!(!["CN=a", "hunter2", "stored_key"].iter().any(|it| shown.contains(it)), "{shown}");
    }
}

#[test]
fn users_and_quotas_survive_a_kill_of_every_broker() {
    let mut standalone = [Broker::start(&[])];
    let mut shell = Shell::start(&standalone[0].address());
    set_restart_and_describe(&mut shell, &mut standalone);
    let mut cluster = Cluster::start(2, &["kring.shards=1", "zookeeper.set.acl=false"]);
    set_restart_and_describe(&mut shell, &mut cluster.brokers);
}
