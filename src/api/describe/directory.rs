//! The brokers as the clients of one listener see them.

use kafka_protocol::messages;
use kafka_protocol::protocol::StrBytes;
use kring_rules::metadata::{Broker, Endpoint, Image, PartitionState};
use kring_wire::ids::BrokerId;

#[derive(Clone, Copy)]
pub struct Directory<'a> {
    pub image: &'a Image,
    pub listener: &'a str,
}

impl<'a> Directory<'a> {
    /// The brokers that have this listener, fenced or not.
    pub fn registered(self) -> impl Iterator<Item = (BrokerId, &'a Broker, &'a Endpoint)> {
        let brokers = self.image.brokers.iter();
        brokers.filter_map(|(id, broker)| Some((*id, broker, broker.endpoint(self.listener)?)))
    }

    pub fn is_listed(self, id: BrokerId) -> bool {
        let broker = self.image.brokers.get(&id);
        broker.is_some_and(|broker| !broker.fenced && broker.endpoint(self.listener).is_some())
    }

    pub fn offline_replicas(self, state: &PartitionState) -> Vec<messages::BrokerId> {
        let is_offline = |id: &BrokerId| !self.is_listed(*id) || state.offline.contains(id);
        state.replicas.iter().copied().filter(is_offline).map(wire_id).collect()
    }

    /// Clients need a broker that they can reach, and any broker forwards to the controller.
    pub fn controller(self) -> BrokerId {
        let mut candidates = [&self.image.controller].into_iter().chain(self.image.brokers.keys());
        candidates.find(|id| self.is_listed(**id)).copied().unwrap_or(BrokerId::NONE)
    }
}

pub fn wire_id(id: BrokerId) -> messages::BrokerId {
    messages::BrokerId(id.0)
}

pub fn wire_text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}
