//! The tree's paths, and the JSON in its nodes: Kafka's fields first, then ours.

use std::collections::BTreeMap;

use kring_rules::metadata::{ClusterSecret, Loss, NamedKind, Overrides, PartitionState, Topic};
use kring_runtime::clock;
use kring_wire::ids::{BrokerId, ControllerEpoch, LeaderEpoch, PartitionEpoch, TopicId};
use serde::{Deserialize, Serialize};

use super::security::acl_folders;

pub const FORMAT_VERSION: u32 = 3;

pub const KRING: &str = "/kring";
pub const SEQUENCE: &str = "/kring/sequence";
pub const HISTORY: &str = "/kring/history";
/// What the controller has decided about each broker.
pub const BROKER_RECORDS: &str = "/kring/brokers";
/// A persistent node for each broker id, whose version guards the ephemeral one.
pub const CLAIMS: &str = "/kring/claims";
pub const SECRET: &str = "/kring/secret";
pub const FIRST_USERS: &str = "/kring/first_users";
pub const BALANCER_RUN: &str = "/kring/balancer/run";
pub const BALANCER_ROUNDS: &str = "/kring/balancer/rounds";
pub const BALANCER_PAGES: &str = "/kring/balancer/steps";
pub const CLUSTER_ID: &str = "/cluster/id";
pub const CONTROLLER: &str = "/controller";
pub const CONTROLLER_EPOCH: &str = "/controller_epoch";
pub const PRODUCER_IDS: &str = "/latest_producer_id_block";
pub const BROKER_IDS: &str = "/brokers/ids";
pub const TOPICS: &str = "/brokers/topics";
pub const ADMIN: &str = "/admin";
pub const DELETE_TOPICS: &str = "/admin/delete_topics";
pub const REASSIGN: &str = "/admin/reassign_partitions";
pub const PREFERRED_ELECTION: &str = "/admin/preferred_replica_election";
pub const CONFIG: &str = "/config";
pub const TOPIC_CONFIGS: &str = "/config/topics";
pub const BROKER_CONFIGS: &str = "/config/brokers";
pub const CONFIG_CHANGES: &str = "/config/changes";
pub const DEFAULT_BROKER: &str = "<default>";
pub const USERS: &str = "/config/users";
pub const CLIENTS: &str = "/config/clients";
pub const LITERAL_ACLS: &str = "/kafka-acl";
pub const EXTENDED_ACLS: &str = "/kafka-acl-extended";
pub const PREFIXED_ACLS: &str = "/kafka-acl-extended/prefixed";
pub const CONSUMERS: &str = "/consumers";

const FOLDERS: [&str; 23] = [
    "/cluster",
    "/brokers",
    BROKER_IDS,
    TOPICS,
    ADMIN,
    DELETE_TOPICS,
    CONFIG,
    TOPIC_CONFIGS,
    BROKER_CONFIGS,
    CONFIG_CHANGES,
    USERS,
    CLIENTS,
    CONSUMERS,
    BROKER_RECORDS,
    CLAIMS,
    FIRST_USERS,
    "/kring/balancer",
    BALANCER_PAGES,
    "/kring/config",
    "/kring/config/topics",
    "/kring/config/brokers",
    named(NamedKind::Group),
    named(NamedKind::ClientMetrics),
];

/// Kafka never had these in ZooKeeper, so they have no twins under `/config`.
pub const fn named(kind: NamedKind) -> &'static str {
    match kind {
        NamedKind::Group => "/kring/config/groups",
        NamedKind::ClientMetrics => "/kring/config/client-metrics",
    }
}

/// The nodes that start empty, parents first.
pub fn folders() -> Vec<String> {
    FOLDERS.into_iter().map(String::from).chain(acl_folders()).collect()
}

pub fn topic(name: &str) -> String {
    format!("{TOPICS}/{name}")
}

pub fn partitions(name: &str) -> String {
    format!("{TOPICS}/{name}/partitions")
}

pub fn partition(name: &str, index: impl std::fmt::Display) -> String {
    format!("{TOPICS}/{name}/partitions/{index}")
}

pub fn state(name: &str, index: impl std::fmt::Display) -> String {
    format!("{TOPICS}/{name}/partitions/{index}/state")
}

pub fn page(index: usize) -> String {
    format!("{BALANCER_PAGES}/{index}")
}

/// The settings in force are a twin of the node under `/config`, which operators may spoil.
pub fn accepted(config_path: &str) -> String {
    format!("{KRING}{config_path}")
}

pub fn encode(node: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(node).expect("nodes have only string and number keys")
}

/// Milliseconds since 1970, as the text that Kafka writes.
pub fn timestamp() -> String {
    clock::wall_clock().as_millis().to_string()
}

#[derive(Serialize, Deserialize)]
pub struct FormatNode {
    pub format: u32,
}

#[derive(Serialize, Deserialize)]
pub struct SecretNode {
    pub version: u32,
    pub secret: ClusterSecret,
}

/// Any of the balancer's nodes.
#[derive(Serialize, Deserialize)]
pub struct BalancerNode<T> {
    version: u32,
    pub content: T,
}

impl<T> BalancerNode<T> {
    pub fn of(content: T) -> Self {
        Self { version: 1, content }
    }
}

#[derive(Serialize, Deserialize)]
pub struct ClusterNode {
    pub version: String,
    pub id: String,
}

#[derive(Serialize, Deserialize)]
pub struct ProducerIdsNode {
    pub version: u32,
    pub broker: BrokerId,
    pub block_start: String,
    pub block_end: String,
}

#[derive(Serialize, Deserialize)]
pub struct ConfigNode {
    #[serde(default)]
    pub version: u32,
    pub config: Overrides,
}

impl ConfigNode {
    pub fn of(overrides: &Overrides) -> Self {
        Self { version: 1, config: overrides.clone() }
    }
}

type Assignment = BTreeMap<usize, Vec<BrokerId>>;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TopicNode {
    pub version: u32,
    pub topic_id: String,
    pub partitions: Assignment,
    pub adding_replicas: Assignment,
    pub removing_replicas: Assignment,
    /// The topic is gone, and its nodes, too many for one write, are being removed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub deleted: bool,
}

impl TopicNode {
    pub fn of(topic: &Topic) -> Self {
        let column = |of: fn(&PartitionState) -> &Vec<BrokerId>| {
            let lists = topic.partitions.iter().map(of).enumerate();
            lists.filter(|(_, ids)| !ids.is_empty()).map(|(at, ids)| (at, ids.clone())).collect()
        };
        Self {
            partitions: column(|state| &state.replicas),
            adding_replicas: column(|state| &state.adding),
            removing_replicas: column(|state| &state.removing),
            ..Self::bare(topic.id)
        }
    }

    pub fn tombstone(id: TopicId) -> Self {
        Self { deleted: true, ..Self::bare(id) }
    }

    fn bare(id: TopicId) -> Self {
        Self { version: 3, topic_id: id.to_string(), ..Self::default() }
    }
}

#[derive(Serialize, Deserialize)]
pub struct StateNode {
    version: u32,
    controller_epoch: ControllerEpoch,
    leader: BrokerId,
    leader_epoch: LeaderEpoch,
    isr: Vec<BrokerId>,
    partition_epoch: PartitionEpoch,
    eligible: Vec<BrokerId>,
    last_known: Vec<BrokerId>,
    offline: Vec<BrokerId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    losses: Vec<Loss>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    awaits_acceptance: bool,
    #[serde(default)]
    unclean_epoch: LeaderEpoch,
}

impl StateNode {
    pub fn of(state: &PartitionState, controller_epoch: ControllerEpoch) -> Self {
        Self {
            version: 1,
            controller_epoch,
            leader: state.leader.unwrap_or(BrokerId::NONE),
            leader_epoch: state.leader_epoch,
            isr: state.isr.clone(),
            partition_epoch: state.partition_epoch,
            eligible: state.eligible.clone(),
            last_known: state.last_known.clone(),
            offline: state.offline.clone(),
            losses: state.losses.clone(),
            awaits_acceptance: state.awaits_acceptance,
            unclean_epoch: state.unclean_epoch,
        }
    }

    /// Completes a state that has only its assignment.
    pub fn fill(self, state: &mut PartitionState) {
        state.leader = BrokerId::from_wire(self.leader.0);
        state.leader_epoch = self.leader_epoch;
        state.isr = self.isr;
        state.partition_epoch = self.partition_epoch;
        state.eligible = self.eligible;
        state.last_known = self.last_known;
        state.offline = self.offline;
        state.losses = self.losses;
        state.awaits_acceptance = self.awaits_acceptance;
        state.unclean_epoch = self.unclean_epoch;
    }
}
