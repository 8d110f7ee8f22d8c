//! All of an image but its topics, its security and its named settings, as kring's own stores keep it.

use std::collections::BTreeMap;

use kring_rules::metadata::{Balancing, Broker, History, Image, Overrides};
use kring_wire::ids::{BrokerId, ClusterId, ProducerId};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Serialize, Deserialize)]
pub(super) struct StoredCluster {
    id: StoredId,
    pub sequence: u64,
    pub brokers: BTreeMap<BrokerId, Broker>,
    default_broker_overrides: Overrides,
    broker_overrides: BTreeMap<BrokerId, Overrides>,
    next_producer_id: ProducerId,
    #[serde(default)]
    balancing: Balancing,
    #[serde(default)]
    pub history: History,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredId {
    Text {
        text: ClusterId,
    },
    /// Up to version 2 of `metadata.redb`.
    Uuid(Uuid),
}

impl StoredCluster {
    pub fn of(image: &Image) -> Self {
        Self {
            id: StoredId::Text { text: image.cluster_id },
            sequence: image.version.sequence,
            brokers: image.brokers.clone(),
            default_broker_overrides: image.default_broker_overrides.clone(),
            broker_overrides: image.broker_overrides.clone(),
            next_producer_id: image.next_producer_id,
            balancing: image.balancing.clone(),
            history: image.history.clone(),
        }
    }

    pub fn id(&self) -> ClusterId {
        match self.id {
            StoredId::Text { text } => text,
            StoredId::Uuid(id) => id.into(),
        }
    }

    pub fn into_image(self) -> Image {
        let mut image = Image::empty(self.id());
        image.version.sequence = self.sequence;
        image.brokers = self.brokers;
        image.default_broker_overrides = self.default_broker_overrides;
        image.broker_overrides = self.broker_overrides;
        image.next_producer_id = self.next_producer_id;
        image.balancing = self.balancing;
        image.history = self.history;
        image
    }
}
