//! What a seed decides about its cluster.

use std::net::Ipv4Addr;

use crate::one_in;
use crate::scenarios::Scenario;
use crate::store::StoreKind;
use crate::workload::BROKER_SETTINGS;

pub const STORE_TIMEOUT_MS: u64 = 2000;
pub const SESSION_TIMEOUT_MS: u64 = 1200;
pub const QUORUM_TIMEOUT_MS: u64 = 600;
pub const CONTROLLER_PORT: u16 = 9093;

pub struct Settings {
    pub brokers: i32,
    /// The ids of the quorum's controllers, which may be those of brokers too. None with ZooKeeper.
    pub voters: &'static [i32],
    /// With `flush.messages=1`, a power cut destroys no copy.
    pub is_synced: bool,
    pub fewest_disks: usize,
    /// What all brokers have in their files.
    pub properties: Vec<String>,
}

impl Settings {
    /// The defaults, under which nothing moves by itself.
    pub fn plain(brokers: i32, shards: usize) -> Self {
        let fixed = ["zookeeper.connect=zookeeper:2181", "kring.http.listener=", "kring.cpus=0"];
        let sized =
            [format!("kring.shards={shards}"), format!("kring.memory.bytes={}", 4_u64 << 30)];
        let properties = fixed.into_iter().map(String::from).chain(sized).collect();
        Self { brokers, voters: &[], is_synced: false, fewest_disks: 1, properties }
    }

    pub fn random(store: StoreKind, scenario: Option<Scenario>) -> Self {
        let is_synced = scenario.is_some_and(Scenario::needs_syncs) || one_in(3);
        let min_insync_replicas = if scenario == Some(Scenario::EmptyDirectory) { 1 } else { 2 };
        let scrubs_often = scenario.is_some_and(Scenario::needs_scrubbing) || one_in(3);
        let numbers = [
            ("broker.session.timeout.ms", SESSION_TIMEOUT_MS),
            ("broker.heartbeat.interval.ms", 400),
            ("kring.broker.silence.timeout.ms", any(&[800, SESSION_TIMEOUT_MS])),
            ("replica.lag.time.max.ms", 1000),
            ("replica.fetch.backoff.ms", any(&[50, 200])),
            ("replica.socket.timeout.ms", 2000),
            ("replica.fetch.max.bytes", any(&[300, 4000, 1 << 20])),
            ("replica.fetch.response.max.bytes", any(&[1000, 10 << 20])),
            ("leader.imbalance.check.interval.seconds", any(&[2, 300])),
            ("default.replication.factor", 3),
            ("min.insync.replicas", min_insync_replicas),
            ("offsets.topic.num.partitions", any(&[1, 2])),
            ("offsets.topic.segment.bytes", 3000),
            ("transaction.state.log.num.partitions", 1),
            ("transaction.state.log.segment.bytes", 3000),
            ("share.coordinator.state.topic.num.partitions", any(&[1, 2])),
            ("share.coordinator.state.topic.segment.bytes", any(&[3000, 1 << 20])),
            ("share.coordinator.snapshot.update.records.per.snapshot", any(&[0, 10, 500])),
            ("log.segment.bytes", any(&[1500, 4000, 1 << 20])),
            ("kring.journal.bytes", any(&[32_768, 32_768, 131_072])),
            ("kring.memory.bytes", any(&[16 << 20, 4 << 30])),
            ("log.index.interval.bytes", any(&[100, 4096])),
            ("log.retention.check.interval.ms", 500),
            ("log.cleaner.backoff.ms", 500),
            ("log.cleaner.dedupe.buffer.size", any(&[4000, 100_000])),
            ("log.flush.offset.checkpoint.interval.ms", any(&[700, 60_000])),
            ("kring.log.scrub.interval.ms", if scrubs_often { 2000 } else { 86_400_000 }),
            ("kring.shard.balance.interval.ms", 1000),
        ];
        let flush = match fastrand::u8(..6) {
            _ if is_synced => Some(("log.flush.interval.messages", 1)),
            0 => Some(("log.flush.interval.messages", 10)),
            1 => Some(("log.flush.interval.ms", 300)),
            _ => None,
        };
        let texts = [
            ("kring.http.listener", ""),
            ("kring.cpus", "0,1,2"),
            // Simulated shards are hardly busy, and are to trade partitions all the same.
            ("kring.shard.balance.busy.ratio", any(&["0", "0.5"])),
        ];
        let numbers = numbers.into_iter().chain(flush).map(|(key, value)| format!("{key}={value}"));
        let texts =
            texts.iter().chain(BROKER_SETTINGS).map(|(key, value)| format!("{key}={value}"));
        let brokers = match scenario {
            Some(Scenario::Drain) => 4,
            Some(_) => 3,
            None => any(&[3, 3, 4, 4, 5]),
        };
        let fixed = scenario.into_iter().flat_map(Scenario::settings).map(ToString::to_string);
        let fewest_disks = if scenario == Some(Scenario::SlowPartition) { 2 } else { 1 };
        let voters: &[i32] = match (store, scenario) {
            (StoreKind::Zookeeper, _) => &[],
            // Most scenarios stop two brokers of three, and need a controller meanwhile.
            (_, Some(_)) => &[101, 102, 103],
            _ if brokers == 5 && one_in(2) => &[1, 2, 3, 4, 5],
            _ => any(&[&[1, 2, 3][..], &[1, 2, 3], &[101, 102, 103], &[1, 2, 101, 102], &[101]]),
        };
        Self {
            brokers,
            voters,
            is_synced,
            fewest_disks,
            properties: numbers.chain(texts).chain(store_properties(voters)).chain(fixed).collect(),
        }
    }
}

pub fn address_of(place: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, 0, place)
}

fn store_properties(voters: &[i32]) -> Vec<String> {
    if voters.is_empty() {
        return vec![
            "zookeeper.connect=zookeeper:2181".into(),
            format!("zookeeper.session.timeout.ms={STORE_TIMEOUT_MS}"),
            format!("zookeeper.connection.timeout.ms={STORE_TIMEOUT_MS}"),
        ];
    }
    let is_static = voters.len() == 1 || one_in(2);
    let entry = |&id: &i32| {
        let prefix = if is_static { format!("{id}@") } else { String::new() };
        format!("{prefix}{}:{CONTROLLER_PORT}", address_of(id as u8))
    };
    let (key, list) = (
        if is_static { "voters" } else { "bootstrap.servers" },
        voters.iter().map(entry).collect::<Vec<_>>().join(","),
    );
    vec![
        "controller.listener.names=CONTROLLER".into(),
        format!("controller.quorum.{key}={list}"),
        format!("controller.quorum.auto.join.enable={}", !is_static && one_in(2)),
        format!("controller.quorum.fetch.timeout.ms={QUORUM_TIMEOUT_MS}"),
        format!("initial.broker.registration.timeout.ms={STORE_TIMEOUT_MS}"),
        format!(
            "metadata.log.max.record.bytes.between.snapshots={}",
            any(&[3000, 20_000, 20 << 20])
        ),
    ]
}

fn any<T: Copy>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())]
}
