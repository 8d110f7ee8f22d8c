//! The steps from one image to the next. The controller, its store and every broker replay them
//! with the same function.

use std::sync::Arc;

use kring_wire::ids::{BrokerId, LeaderEpoch, PartitionEpoch, PartitionId, ProducerId, TopicId};
use serde::{Deserialize, Serialize};

use super::{
    BalancingChange, Broker, Image, NamedSettings, Overrides, PartitionState, SecurityChange,
    Timeline, Topic,
};

/// Each change is stored whole or not at all, and leaves a state that any controller can resume.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Broker {
        id: BrokerId,
        broker: Broker,
    },
    CreateTopic {
        id: TopicId,
        name: Arc<str>,
        overrides: Overrides,
        replicas: Vec<Vec<BrokerId>>,
    },
    AddPartitions {
        topic: TopicId,
        replicas: Vec<Vec<BrokerId>>,
    },
    DeleteTopic {
        id: TopicId,
    },
    Partition {
        id: PartitionId,
        state: PartitionState,
    },
    Overrides {
        resource: Resource,
        overrides: Overrides,
        origin: Origin,
    },
    ProducerIds {
        broker: BrokerId,
        first: ProducerId,
        next: ProducerId,
    },
    Balancing(BalancingChange),
    Unregister {
        id: BrokerId,
    },
    Security(SecurityChange),
    /// The first of a controller's term.
    Timeline(Timeline),
    Named(NamedSettings),
}

/// Something that has settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Resource {
    Topic(TopicId),
    Broker(BrokerId),
    DefaultBroker,
}

/// Where new settings came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    Client,
    /// An operator's node under `/config`, which is left alone: it may have been edited again.
    Tree,
}

impl PartitionState {
    /// A partition that is assigned, but whose first state is not stored yet.
    pub fn unborn(replicas: Vec<BrokerId>) -> Self {
        Self {
            isr: replicas.clone(),
            replicas,
            leader_epoch: LeaderEpoch::NONE,
            partition_epoch: PartitionEpoch::NONE,
            ..Self::default()
        }
    }

    pub fn is_unborn(&self) -> bool {
        self.partition_epoch == PartitionEpoch::NONE
    }

    pub fn is_moving(&self) -> bool {
        !self.adding.is_empty() || !self.removing.is_empty()
    }

    pub fn has_assignment_of(&self, other: &Self) -> bool {
        self.replicas == other.replicas
            && self.adding == other.adding
            && self.removing == other.removing
    }
}

impl Image {
    /// A change to a topic or partition that does not exist has no effect.
    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::Broker { id, broker } => {
                self.brokers.insert(*id, broker.clone());
            }
            Change::Unregister { id } => {
                self.brokers.remove(id);
            }
            Change::CreateTopic { id, name, overrides, replicas } => self.insert_topic(Topic {
                id: *id,
                name: name.clone(),
                partitions: replicas.iter().cloned().map(PartitionState::unborn).collect(),
                overrides: overrides.clone(),
            }),
            Change::AddPartitions { topic, replicas } => {
                if let Some(topic) = self.topic_mut(*topic) {
                    topic.partitions.extend(replicas.iter().cloned().map(PartitionState::unborn));
                }
            }
            Change::DeleteTopic { id } => {
                if let Some(topic) = self.topics.remove(id) {
                    self.topic_ids.remove(&topic.name);
                }
            }
            Change::Partition { id, state } => {
                if let Some(partition) = self.partition_mut(*id) {
                    partition.clone_from(state);
                }
            }
            Change::Overrides { resource, overrides, .. } => {
                self.set_overrides(*resource, overrides.clone());
            }
            Change::ProducerIds { next, .. } => self.next_producer_id = *next,
            Change::Balancing(change) => self.balancing.apply(change),
            Change::Security(change) => self.apply_security(change),
            Change::Named(settings) => self.apply_named(settings),
            Change::Timeline(timeline) => self.history.push(*timeline),
        }
    }

    pub fn overrides(&self, resource: Resource) -> Option<&Overrides> {
        match resource {
            Resource::Topic(id) => self.topics.get(&id).map(|topic| &topic.overrides),
            Resource::Broker(id) => self.broker_overrides.get(&id),
            Resource::DefaultBroker => Some(&self.default_broker_overrides),
        }
    }

    pub fn insert_topic(&mut self, topic: Topic) {
        self.topic_ids.insert(topic.name.clone(), topic.id);
        self.topics.insert(topic.id, Arc::new(topic));
    }

    pub fn set_overrides(&mut self, resource: Resource, overrides: Overrides) {
        match resource {
            Resource::Topic(id) => {
                if let Some(topic) = self.topic_mut(id) {
                    topic.overrides = overrides;
                }
            }
            Resource::Broker(id) if overrides.is_empty() => {
                self.broker_overrides.remove(&id);
            }
            Resource::Broker(id) => {
                self.broker_overrides.insert(id, overrides);
            }
            Resource::DefaultBroker => self.default_broker_overrides = overrides,
        }
    }

    fn topic_mut(&mut self, id: TopicId) -> Option<&mut Topic> {
        self.topics.get_mut(&id).map(Arc::make_mut)
    }

    fn partition_mut(&mut self, id: PartitionId) -> Option<&mut PartitionState> {
        self.topic_mut(id.topic)?.partitions.get_mut(usize::try_from(id.index).ok()?)
    }
}
