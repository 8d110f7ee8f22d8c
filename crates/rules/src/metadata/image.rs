//! An immutable picture of the cluster, which holds stored state only.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kring_config::{Cordon, NamedOverrides};
use kring_wire::ids::{
    BrokerEpoch, BrokerId, ClusterId, ControllerEpoch, DirectoryId, LeaderEpoch, PartitionEpoch,
    PartitionId, ProducerId, TopicId,
};
use serde::{Deserialize, Serialize};

use super::{Acls, Balancing, Credentials, History, Loss, Quotas, Revision};

/// Settings made through the admin API, by key.
pub type Overrides = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ImageVersion {
    pub controller_epoch: ControllerEpoch,
    /// Counts the writes to the store since the cluster began, across all controllers.
    pub sequence: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub cluster_id: ClusterId,
    pub version: ImageVersion,
    pub history: History,
    pub controller: BrokerId,
    pub brokers: BTreeMap<BrokerId, Broker>,
    /// A topic that did not change keeps its `Arc` from one image to the next.
    pub topics: BTreeMap<TopicId, Arc<Topic>>,
    pub topic_ids: BTreeMap<Arc<str>, TopicId>,
    pub default_broker_overrides: Overrides,
    pub broker_overrides: BTreeMap<BrokerId, Overrides>,
    /// Every producer id below this one has been given to a broker.
    pub next_producer_id: ProducerId,
    pub balancing: Balancing,
    /// Each of these keeps its `Arc` from one image to the next unless it changed.
    pub acls: Arc<Acls>,
    pub credentials: Arc<Credentials>,
    pub quotas: Arc<Quotas>,
    pub group_overrides: Arc<NamedOverrides>,
    /// To clients' metrics.
    pub subscriptions: Arc<NamedOverrides>,
    /// The names that `kring.scram.first.user` has had. None of them is created a second time.
    pub first_users: Arc<BTreeSet<Arc<str>>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Broker {
    pub epoch: BrokerEpoch,
    pub endpoints: Vec<Endpoint>,
    pub rack: Option<String>,
    /// A fenced broker is hidden from clients, and neither leads nor joins an ISR.
    pub fenced: bool,
    /// It is handing over before a clean stop, so it takes no new role.
    pub stopping: bool,
    /// The value in its own settings file, which it enforces where nothing overrides it.
    pub min_insync_replicas: usize,
    /// Those that were online when it registered. Format version 1 has none.
    #[serde(default)]
    pub directories: Vec<DirectoryId>,
    #[serde(default)]
    pub cordon: Cordon,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Endpoint {
    pub listener: String,
    pub host: String,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: Arc<str>,
    pub partitions: Vec<PartitionState>,
    pub overrides: Overrides,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PartitionState {
    /// The first is the preferred leader. During a move, both the old and the new replicas.
    pub replicas: Vec<BrokerId>,
    pub adding: Vec<BrokerId>,
    pub removing: Vec<BrokerId>,
    pub leader: Option<BrokerId>,
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: PartitionEpoch,
    pub isr: Vec<BrokerId>,
    /// Replicas outside the ISR that hold every committed record (KIP-966).
    pub eligible: Vec<BrokerId>,
    /// Who to wait for when the ISR and the eligible set are both empty.
    pub last_known: Vec<BrokerId>,
    /// Replicas whose log failed. They take no role until their broker restarts.
    pub offline: Vec<BrokerId>,
    #[serde(default)]
    pub losses: Vec<Loss>,
    /// Records are lost, or have to be given up, and only the operator may go on from here.
    #[serde(default)]
    pub awaits_acceptance: bool,
    /// The last leader epoch whose leader was allowed to lack committed records.
    #[serde(default)]
    pub unclean_epoch: LeaderEpoch,
}

impl Image {
    /// A cluster in which nothing has happened yet.
    pub fn empty(cluster_id: ClusterId) -> Self {
        Self {
            cluster_id,
            version: ImageVersion::default(),
            history: History::default(),
            controller: BrokerId::NONE,
            brokers: BTreeMap::new(),
            topics: BTreeMap::new(),
            topic_ids: BTreeMap::new(),
            default_broker_overrides: Overrides::new(),
            broker_overrides: BTreeMap::new(),
            next_producer_id: ProducerId(0),
            balancing: Balancing::default(),
            acls: Arc::default(),
            credentials: Arc::default(),
            quotas: Arc::default(),
            group_overrides: Arc::default(),
            subscriptions: Arc::default(),
            first_users: Arc::default(),
        }
    }

    pub fn revision(&self) -> Revision {
        self.history.revision(self.version.sequence)
    }

    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, &PartitionState)> {
        self.topics.values().flat_map(|topic| {
            let id = |index| PartitionId { topic: topic.id, index };
            (0..).map(id).zip(&topic.partitions)
        })
    }

    /// Whether a broker may take a role: lead, or join an ISR.
    pub fn is_active(&self, broker: BrokerId) -> bool {
        self.brokers.get(&broker).is_some_and(|broker| !broker.fenced && !broker.stopping)
    }

    /// Whether all log directories of a registered broker are cordoned.
    pub fn is_cordoned(&self, id: BrokerId) -> bool {
        self.brokers.get(&id).is_some_and(|it| it.cordon.is_total(self.broker_overrides.get(&id)))
    }

    pub fn topic_named(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics.get(self.topic_ids.get(name)?)
    }

    pub fn partition(&self, id: PartitionId) -> Option<&PartitionState> {
        self.topics.get(&id.topic)?.partition(id.index)
    }
}

impl Endpoint {
    /// As `HOST:PORT`.
    pub fn address(&self) -> String {
        let Self { host, port, .. } = self;
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }
}

impl Broker {
    /// The epoch that its run has left in its log directories, which in format version 1 is none.
    pub fn epoch_in_directories(&self) -> BrokerEpoch {
        if self.directories.is_empty() { BrokerEpoch::NONE } else { self.epoch }
    }

    pub fn endpoint(&self, listener: &str) -> Option<&Endpoint> {
        self.endpoints.iter().find(|endpoint| endpoint.listener == listener)
    }
}

impl Topic {
    pub fn partition(&self, index: i32) -> Option<&PartitionState> {
        self.partitions.get(usize::try_from(index).ok()?)
    }
}
