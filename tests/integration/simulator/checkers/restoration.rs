//! A tree that was put back from a backup admits no broker whose logs have later epochs.

use kring_wire::ids::BrokerId;

use super::{Cluster, Observation, Verdict};
use crate::simulator::scenario::partitions;

pub fn check(cluster: &Cluster, seen: &Observation) -> Verdict {
    let Observation::Stored { before, after } = seen else { return Ok(()) };
    let is_admitted =
        |id: &BrokerId| before.brokers.get(id).map(|it| it.epoch) < Some(after.brokers[id].epoch);
    for &broker in after.brokers.keys().filter(|id| is_admitted(id)) {
        for (index, state) in (0..).zip(partitions(before)) {
            let last = cluster.records(broker, index).last();
            if let Some(last) = last.filter(|last| last.epoch > state.leader_epoch) {
                return Err(format!("broker {broker} is admitted with {last:?} to {state:?}"));
            }
        }
    }
    Ok(())
}
