//! The two settings that elections depend on, as they hold for one partition.

use std::str::FromStr;

use kring_wire::ids::BrokerId;

use crate::metadata::{Image, Topic};

/// The lowest minimum that any of the replicas would enforce as leader. The eligible set is only
/// sound while the leader's watermark stands still, whichever replica leads.
pub(super) fn min_insync_replicas(image: &Image, topic: &Topic, replicas: &[BrokerId]) -> usize {
    let enforced_by = |broker: &BrokerId| {
        let own = || image.brokers.get(broker).map(|broker| broker.min_insync_replicas);
        overridden(image, topic, *broker, "min.insync.replicas").or_else(own)
    };
    replicas.iter().filter_map(enforced_by).min().unwrap_or(1).min(replicas.len()).max(1)
}

pub(super) fn allows_unclean_election(by_default: bool, image: &Image, topic: &Topic) -> bool {
    overridden(image, topic, image.controller, "unclean.leader.election.enable")
        .unwrap_or(by_default)
}

fn overridden<T: FromStr>(image: &Image, topic: &Topic, broker: BrokerId, key: &str) -> Option<T> {
    let value = (topic.overrides.get(key))
        .or_else(|| image.broker_overrides.get(&broker)?.get(key))
        .or_else(|| image.default_broker_overrides.get(key))?;
    value.trim().to_ascii_lowercase().parse().ok()
}
