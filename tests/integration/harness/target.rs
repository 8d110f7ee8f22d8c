//! The broker that all conformance cases share.

use std::env;
use std::sync::LazyLock;

use super::{Broker, Client};
#[cfg(feature = "peers")]
use super::{Cluster, Kafka};

/// What kring and Kafka are both started with.
const SETTINGS: &[&str] = &[
    "group.initial.rebalance.delay.ms=0",
    "group.min.session.timeout.ms=100",
    "group.consumer.min.session.timeout.ms=100",
    "group.consumer.max.session.timeout.ms=600000",
    "group.consumer.session.timeout.ms=600000",
    "group.consumer.min.heartbeat.interval.ms=50",
    "group.consumer.heartbeat.interval.ms=100",
    "log.cleaner.backoff.ms=50",
    "group.consumer.assignment.interval.ms=0",
    "offsets.topic.num.partitions=4",
    "offsets.topic.replication.factor=1",
    "share.coordinator.state.topic.min.isr=1",
    "share.coordinator.state.topic.replication.factor=1",
    "transaction.state.log.num.partitions=4",
    "transaction.state.log.replication.factor=1",
    "transaction.state.log.min.isr=1",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms=200",
];

/// No member and no lock expires, unless a case gives its group a short time.
pub const SHARE_SETTINGS: &[&str] = &[
    "group.share.assignment.interval.ms=0",
    "group.share.min.heartbeat.interval.ms=50",
    "group.share.heartbeat.interval.ms=100",
    "group.share.min.session.timeout.ms=100",
    "group.share.max.session.timeout.ms=600000",
    "group.share.session.timeout.ms=600000",
    "group.share.min.record.lock.duration.ms=1000",
    "group.share.max.record.lock.duration.ms=600000",
    "group.share.record.lock.duration.ms=600000",
    "share.coordinator.state.topic.num.partitions=4",
];

/// Kafka would otherwise put off a group's new assignment for up to a second.
const KAFKA_SETTINGS: &[&str] = &["group.consumer.assignment.interval.ms=0"];

/// Nothing but a case moves a leader, not even a stall of a loaded machine.
const CLUSTER_SETTINGS: &[&str] = &[
    "auto.leader.rebalance.enable=false",
    "broker.session.timeout.ms=60000",
    "broker.rack=rack-{id}",
    "kring.balancer.windows.seconds=1",
    "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector",
];

/// kring or, with `KRING_CONFORMANCE=kafka`, Kafka.
pub enum Target {
    Kring(Broker),
    #[cfg(feature = "peers")]
    KringCluster(Cluster),
    #[cfg(feature = "peers")]
    Kafka(Kafka),
}

impl Target {
    /// One broker like that of [`target`], for cases that need more settings.
    pub fn single(settings: &[&str]) -> Self {
        let settings = &[SHARE_SETTINGS, settings].concat();
        #[cfg(feature = "peers")]
        if is_kafka() {
            return Self::Kafka(Kafka::start(1, &[SETTINGS, KAFKA_SETTINGS, settings].concat()));
        }
        assert!(!is_kafka(), "KRING_CONFORMANCE=kafka needs the feature `peers`");
        let own = ["kring.shards=4", "kring.balancer.windows.seconds=1,60"];
        Self::Kring(Broker::start(&[SETTINGS, &own, settings].concat()))
    }

    /// For a test that has started a single kring.
    pub fn broker(&mut self) -> &mut Broker {
        match self {
            Self::Kring(broker) => broker,
            #[cfg(feature = "peers")]
            _ => panic!("the target is not a single kring"),
        }
    }

    /// Three brokers like those of [`target_cluster`], for a case that cannot share them.
    #[cfg(feature = "peers")]
    pub fn cluster(settings: &[&str]) -> Self {
        let settings = [CLUSTER_SETTINGS, SHARE_SETTINGS, settings].concat();
        match is_kafka() {
            true => Self::Kafka(Kafka::start(3, &[&settings, KAFKA_SETTINGS].concat())),
            false => Self::KringCluster(Cluster::start(3, &settings)),
        }
    }

    /// Sends SIGTERM and waits for the end.
    #[cfg(feature = "peers")]
    pub fn stop_broker(&mut self, id: usize) {
        match self {
            Self::Kring(broker) => broker.stop(),
            Self::KringCluster(cluster) => cluster.brokers[id].stop(),
            Self::Kafka(kafka) => _ = kafka.processes[id].stop(),
        }
    }

    pub fn client(&self) -> Client {
        match self {
            Self::Kring(broker) => broker.client(),
            #[cfg(feature = "peers")]
            Self::KringCluster(cluster) => cluster.client(),
            #[cfg(feature = "peers")]
            Self::Kafka(kafka) => kafka.client(),
        }
    }
}

/// A client of one kring with four shards or, with `KRING_CONFORMANCE=kafka`, of one real Kafka.
///
/// Cases run side by side, so each takes its names from [`super::unique`]. A test that calls this
/// has `conformance` in its path, by which `tests/run` selects it for the run on Kafka.
pub fn target() -> Client {
    static TARGET: LazyLock<Target> = LazyLock::new(|| Target::single(&[]));
    TARGET.client()
}

/// The same for a broker with two log directories.
pub fn target_with_two_directories() -> Client {
    const SETTINGS: &[&str] = &["log.dirs=one,two"];
    static TARGET: LazyLock<Target> = LazyLock::new(|| {
        #[cfg(feature = "peers")]
        if is_kafka() {
            return Target::Kafka(Kafka::start(1, SETTINGS));
        }
        Target::Kring(Broker::start(SETTINGS))
    });
    TARGET.client()
}

/// The same for three brokers, with ids 0 to 2, in racks `rack-0` to `rack-2`.
#[cfg(feature = "peers")]
pub fn target_cluster() -> Client {
    static TARGET: LazyLock<Target> = LazyLock::new(|| Target::cluster(&[]));
    TARGET.client()
}

pub fn is_kafka() -> bool {
    match env::var("KRING_CONFORMANCE").as_deref().unwrap_or("kring") {
        "kring" => false,
        "kafka" => true,
        other => panic!("KRING_CONFORMANCE is kring or kafka, not {other}"),
    }
}
