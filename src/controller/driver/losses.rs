//! Tells the operator which of this broker's partitions have lost records, and what can be done.

use std::collections::BTreeSet;

use kring_rules::controller::awaited_brokers;
use kring_rules::metadata::{Image, PartitionState};
use kring_wire::ids::{BrokerId, PartitionId};
use tracing::{error, warn};

const MAX_NAMES_IN_A_LINE: usize = 100;
/// With more, the command is for all topics.
const MAX_TOPICS_IN_A_COMMAND: usize = 20;

/// Says what is new in `image`.
pub(super) fn announce(former: Option<&Image>, image: &Image, me: BrokerId) {
    let newly = |holds: &dyn Fn(&Image, &PartitionState) -> bool| -> Vec<PartitionId> {
        let held = |id| former.is_some_and(|it| it.partition(id).is_some_and(|was| holds(it, was)));
        let own = image.partitions().filter(|(_, state)| state.replicas.contains(&me));
        own.filter(|&(id, state)| holds(image, state) && !held(id)).map(|(id, _)| id).collect()
    };
    for partitions in lines(image, &newly(&|_, state| state.loss_of(me).is_some())) {
        warn!(partitions, "these replicas are missing here, or have lost records");
    }
    for partitions in
        lines(image, &newly(&|image, state| !awaited_brokers(image, state).is_empty()))
    {
        warn!(
            partitions,
            "no replica is known to be complete, so these have no leader until all their \
             replicas are back, or an unclean election is asked for"
        );
    }
    let undecided = newly(&|_, state| state.awaits_acceptance);
    for partitions in lines(image, &undecided) {
        error!(
            partitions,
            "records are lost or damaged, and no replica in sync has them; put the files back \
             and restart the broker, or accept the loss with `{}`",
            command(image, me)
        );
    }
}

fn lines(image: &Image, partitions: &[PartitionId]) -> Vec<String> {
    let name = |id: &PartitionId| format!("{}-{}", image.topics[&id.topic].name, id.index);
    let line = |ids: &[PartitionId]| ids.iter().map(name).collect::<Vec<_>>().join(" ");
    partitions.chunks(MAX_NAMES_IN_A_LINE).map(line).collect()
}

/// It covers all that waits here, so that the latest message is enough.
fn command(image: &Image, me: BrokerId) -> String {
    let waiting =
        image.partitions().filter(|(_, it)| it.awaits_acceptance && it.replicas.contains(&me));
    let topics: BTreeSet<_> = waiting.map(|(id, _)| &image.topics[&id.topic].name).collect();
    let scope = match topics.len() {
        ..=MAX_TOPICS_IN_A_COMMAND => topics.iter().map(|it| format!(" --topic={it}")).collect(),
        _ => " --all".to_owned(),
    };
    let address = image.brokers[&me].endpoints.first().map(|it| it.address()).unwrap_or_default();
    format!("kring accept-loss --bootstrap-server={address}{scope}")
}
