//! What each client is asked to push.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;

use crc_fast::{CrcAlgorithm, Digest};
use kring_config::{ClientAttribute, NamedOverrides, Overrides, Subscription};
use uuid::Uuid;

const ALL: &str = "*";

/// Who has sent a request. Its caller bounds the texts.
#[derive(Clone, Debug)]
pub struct Client {
    pub instance: Uuid,
    /// As Kafka prints it.
    pub instance_text: String,
    pub id: Arc<str>,
    pub software_name: Arc<str>,
    pub software_version: Arc<str>,
    pub user: String,
    pub peer: SocketAddr,
}

#[derive(Debug, Default)]
pub struct Subscriptions(BTreeMap<Arc<str>, (Arc<Overrides>, Subscription)>);

/// The sum of the subscriptions that match one client.
#[derive(Clone, Debug, PartialEq)]
pub struct Demand {
    /// Another demand has another id, by which a client learns that it is out of date.
    pub id: i32,
    pub interval_ms: i32,
    /// Of the metrics' names. Without any, the client pushes nothing.
    pub prefixes: BTreeSet<String>,
}

impl Subscriptions {
    /// Only those that have changed are compiled. One that is not valid is passed over.
    #[must_use]
    pub fn updated(&self, overrides: &NamedOverrides) -> Self {
        let read = |(name, own): (&Arc<str>, &Arc<Overrides>)| {
            let known = self.0.get(name).filter(|known| known.0 == *own).map(|it| it.1.clone());
            let subscription = known.or_else(|| Subscription::read(own).ok())?;
            Some((Arc::clone(name), (Arc::clone(own), subscription)))
        };
        Self(overrides.iter().filter_map(read).collect())
    }

    pub fn demand(&self, client: &Client) -> Demand {
        let (address, port) = (client.peer.ip().to_string(), client.peer.port().to_string());
        let attribute = |attribute| match attribute {
            ClientAttribute::InstanceId => &*client.instance_text,
            ClientAttribute::Id => &client.id,
            ClientAttribute::SoftwareName => &client.software_name,
            ClientAttribute::SoftwareVersion => &client.software_version,
            ClientAttribute::SourceAddress => &address,
            ClientAttribute::SourcePort => &port,
        };
        let (mut interval_ms, mut prefixes) = (Subscription::DEFAULT_INTERVAL_MS, BTreeSet::new());
        for (_, subscription) in self.0.values().filter(|(_, it)| it.matches(attribute)) {
            interval_ms = interval_ms.min(subscription.interval_ms);
            prefixes.extend(subscription.metrics.iter().cloned());
        }
        if prefixes.contains(ALL) {
            prefixes.retain(|prefix| prefix == ALL);
        }
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        digest.update(client.instance.as_bytes());
        digest.update(format!("{interval_ms}{prefixes:?}").as_bytes());
        Demand { id: digest.finalize() as i32, interval_ms, prefixes }
    }
}

impl Demand {
    pub fn is_empty(&self) -> bool {
        self.prefixes.is_empty()
    }

    pub(crate) fn wants(&self, metric: &str) -> bool {
        let mut beginnings = (1..=metric.len()).filter_map(|end| metric.get(..end));
        self.prefixes.contains(ALL) || beginnings.any(|it| self.prefixes.contains(it))
    }
}
