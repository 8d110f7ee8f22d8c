//! An immutable picture of the cluster, which holds stored state only.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ids::{
    BrokerEpoch, BrokerId, ClusterId, ControllerEpoch, LeaderEpoch, PartitionEpoch, PartitionId,
    TopicId,
};

/// Settings made through the admin API, by key.
pub type Overrides = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ImageVersion {
    pub controller_epoch: ControllerEpoch,
    pub sequence: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    pub cluster_id: ClusterId,
    pub version: ImageVersion,
    pub controller: BrokerId,
    pub brokers: BTreeMap<BrokerId, Broker>,
    /// A topic that did not change keeps its `Arc` from one image to the next.
    pub topics: BTreeMap<TopicId, Arc<Topic>>,
    pub topic_ids: BTreeMap<Arc<str>, TopicId>,
    pub default_broker_overrides: Overrides,
    pub broker_overrides: BTreeMap<BrokerId, Overrides>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Broker {
    pub epoch: BrokerEpoch,
    pub endpoints: Vec<Endpoint>,
    pub rack: Option<String>,
    /// A fenced broker is hidden from clients, and neither leads nor joins an ISR.
    pub fenced: bool,
    /// It is handing over before a clean stop, so it takes no new role.
    pub stopping: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
}

impl Image {
    pub fn topic_named(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics.get(self.topic_ids.get(name)?)
    }

    pub fn partition(&self, id: PartitionId) -> Option<&PartitionState> {
        self.topics.get(&id.topic)?.partition(id.index)
    }
}

impl Broker {
    pub fn endpoint(&self, listener: &str) -> Option<&Endpoint> {
        self.endpoints.iter().find(|endpoint| endpoint.listener == listener)
    }
}

impl Topic {
    pub fn partition(&self, index: i32) -> Option<&PartitionState> {
        self.partitions.get(usize::try_from(index).ok()?)
    }
}
