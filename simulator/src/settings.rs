//! What a seed decides about its cluster.

use crate::one_in;
use crate::scenarios::Scenario;
use crate::workload::BROKER_SETTINGS;

pub const STORE_TIMEOUT_MS: u64 = 2000;
pub const SESSION_TIMEOUT_MS: u64 = 1200;

pub struct Settings {
    pub brokers: i32,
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
        Self { brokers, is_synced: false, fewest_disks: 1, properties }
    }

    pub fn random(scenario: Option<Scenario>) -> Self {
        let is_synced = scenario.is_some_and(Scenario::needs_syncs) || one_in(3);
        let min_insync_replicas = if scenario == Some(Scenario::EmptyDirectory) { 1 } else { 2 };
        let scrubs_often = scenario.is_some_and(Scenario::needs_scrubbing) || one_in(3);
        let numbers = [
            ("zookeeper.session.timeout.ms", STORE_TIMEOUT_MS),
            ("zookeeper.connection.timeout.ms", STORE_TIMEOUT_MS),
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
            ("zookeeper.connect", "zookeeper:2181"),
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
        Self {
            brokers,
            is_synced,
            fewest_disks,
            properties: numbers.chain(texts).chain(fixed).collect(),
        }
    }
}

fn any<T: Copy>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())]
}
