//! The broker that all conformance cases share.

use std::env;
use std::sync::LazyLock;

use super::{Broker, Client};

/// What kring and Kafka are both started with.
const SETTINGS: &[&str] = &[
    "group.initial.rebalance.delay.ms=0",
    "group.min.session.timeout.ms=100",
    "group.consumer.min.session.timeout.ms=100",
    "group.consumer.min.heartbeat.interval.ms=50",
    "group.consumer.heartbeat.interval.ms=100",
    "offsets.topic.num.partitions=4",
    "offsets.topic.replication.factor=1",
    "transaction.state.log.num.partitions=4",
    "transaction.state.log.replication.factor=1",
    "transaction.state.log.min.isr=1",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms=200",
];

enum Target {
    Kring(Broker),
    #[cfg(feature = "peers")]
    Kafka(super::Kafka),
}

/// A client of one kring with four shards or, with `KRING_CONFORMANCE=kafka`, of one real Kafka.
///
/// Cases run side by side, so each takes its names from [`super::unique`]. A test that calls this
/// has `conformance` in its path, by which `tests/run` selects it for the run on Kafka.
pub fn target() -> Client {
    static TARGET: LazyLock<Target> = LazyLock::new(start);
    match &*TARGET {
        Target::Kring(broker) => broker.client(),
        #[cfg(feature = "peers")]
        Target::Kafka(kafka) => kafka.client(),
    }
}

fn start() -> Target {
    match env::var("KRING_CONFORMANCE").as_deref().unwrap_or("kring") {
        "kring" => Target::Kring(Broker::start(&[SETTINGS, &["kring.shards=4"]].concat())),
        #[cfg(feature = "peers")]
        "kafka" => {
            // Kafka would otherwise put off a new assignment for up to a second.
            let prompt = ["group.consumer.assignment.interval.ms=0"];
            Target::Kafka(super::Kafka::start(1, &[SETTINGS, &prompt].concat()))
        }
        other => panic!("KRING_CONFORMANCE is kring or, with the feature `peers`, kafka: {other}"),
    }
}
