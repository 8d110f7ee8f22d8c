//! What a seed decides before its run: the cluster's shape, and which troubles it meets.
//!
//! Each seed leaves out some kinds of trouble, since a run with all of them is mostly down.

use std::sync::{Arc, LazyLock};

use fastrand::Rng;
use kring_config::Config;
use kring_rules::link::{Command, NewTopic};
use kring_rules::metadata::{Image, Overrides, PartitionState};
use kring_wire::ids::{BrokerId, PartitionId, TopicId};
use uuid::Uuid;

use super::faults::Trouble;
use super::network::Weather;

pub const TOPIC: &str = "simulated";
const TOPIC_ID: TopicId = TopicId(Uuid::from_u128(1));
pub const MIN_INSYNC_REPLICAS: &str = "min.insync.replicas";

pub const BROKER_SESSION_MS: u64 = 1200;
pub const STORE_SESSION_MS: u64 = 2000;
pub const MAX_LAG_MS: u64 = 900;

pub static CONFIG: LazyLock<Arc<Config>> = LazyLock::new(|| {
    let settings = [
        "broker.id=1".to_owned(),
        "zookeeper.connect=127.0.0.1:2181".to_owned(),
        format!("zookeeper.session.timeout.ms={STORE_SESSION_MS}"),
        format!("broker.session.timeout.ms={BROKER_SESSION_MS}"),
        format!("broker.heartbeat.interval.ms={}", BROKER_SESSION_MS / 3),
        "leader.imbalance.check.interval.seconds=5".to_owned(),
    ];
    Arc::new(Config::load(None, &settings).expect("the settings are valid").0)
});

#[derive(Debug)]
pub struct Scenario {
    pub brokers: i32,
    pub partitions: i32,
    pub allows_unclean_election: bool,
    /// One byte stores every change by itself, so that a controller can die between any two.
    pub batch_bytes: usize,
    /// Of writes, those that are followed by a sync.
    pub sync_percent: u8,
    pub weather: Weather,
    pub troubles: Vec<Trouble>,
    /// The longest time between two faults.
    pub fault_gap_ms: u64,
    /// Of the delicate moments, such as a proposal or an election, those that draw a fault.
    pub ambush_percent: u8,
    /// The faults end with a long split, in which both sides reach ZooKeeper.
    pub ends_in_standoff: bool,
    /// After its recovery, the cluster is restarted on the tree that it began with.
    pub ends_in_restore: bool,
    replication_factor: usize,
    min_insync_replicas: usize,
}

impl Scenario {
    pub fn draw(rng: &mut Rng) -> Self {
        let mut troubles: Vec<_> = Trouble::ALL.into_iter().filter(|_| rng.u8(..5) < 2).collect();
        troubles.push(pick(rng, &Trouble::ALL));
        Self {
            brokers: pick(rng, &[3, 3, 4, 4, 5]),
            partitions: pick(rng, &[1, 1, 2]),
            allows_unclean_election: rng.u8(..8) == 0,
            batch_bytes: pick(rng, &[1, usize::MAX]),
            sync_percent: pick(rng, &[0, 5, 30, 100]),
            weather: Weather {
                loss_percent: pick(rng, &[0, 0, 1, 4]),
                late_percent: pick(rng, &[0, 1, 3, 10]),
                repeat_percent: pick(rng, &[0, 3, 25]),
                store_loss_percent: pick(rng, &[0, 3, 20]),
                queued_percent: pick(rng, &[0, 20, 60]),
            },
            troubles,
            fault_gap_ms: pick(rng, &[500, 1000, 2000]),
            ambush_percent: pick(rng, &[0, 15, 40]),
            ends_in_standoff: rng.u8(..12) == 0,
            ends_in_restore: rng.u8(..12) == 0,
            replication_factor: pick(rng, &[2, 3, 3, 3]),
            min_insync_replicas: pick(rng, &[1, 2, 2, 2, 3]),
        }
    }

    pub fn broker_ids(&self) -> impl Iterator<Item = BrokerId> + use<> {
        (1..=self.brokers).map(BrokerId)
    }

    pub fn some_brokers(&self, rng: &mut Rng, count: usize) -> Vec<BrokerId> {
        let mut brokers: Vec<_> = self.broker_ids().collect();
        rng.shuffle(&mut brokers);
        brokers.truncate(count);
        brokers
    }

    pub fn create_topic(&self, rng: &mut Rng) -> Command {
        let assign = |index| (index, self.some_brokers(rng, self.replication_factor));
        Command::CreateTopic(NewTopic {
            id: TOPIC_ID,
            name: TOPIC.into(),
            partitions: -1,
            replication_factor: -1,
            assignments: (0..self.partitions).map(assign).collect(),
            overrides: Overrides::from([
                (MIN_INSYNC_REPLICAS.into(), self.min_insync_replicas.to_string()),
                ("unclean.leader.election.enable".into(), self.allows_unclean_election.to_string()),
            ]),
        })
    }
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub fn partition_id(index: i32) -> PartitionId {
    PartitionId { topic: TOPIC_ID, index }
}

/// Empty until the topic is created.
pub fn partitions(image: &Image) -> &[PartitionState] {
    image.topics.get(&TOPIC_ID).map_or(&[], |topic| &topic.partitions)
}

/// As it is set, and not capped at the replica count.
pub fn min_insync_replicas(image: &Image) -> usize {
    image.topics[&TOPIC_ID].overrides[MIN_INSYNC_REPLICAS].parse().expect("it is a number")
}
