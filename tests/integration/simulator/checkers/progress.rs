//! The healed cluster makes progress: everybody is back in sync, and new records are committed.

use kring_rules::metadata::PartitionState;

use super::{Cluster, Verdict};
use crate::simulator::message::Token;
use crate::simulator::scenario::partitions;

pub fn is_settled(cluster: &Cluster) -> Verdict {
    let image = &cluster.store.image;
    for host in cluster.hosts {
        let serves = host.process.as_ref().is_some_and(|it| it.has_joined && !it.is_stopping);
        if !serves || !image.is_active(host.id) {
            return Err(format!("broker {} is not back: {:?}", host.id, image.brokers[&host.id]));
        }
    }
    (0..).zip(partitions(image)).try_for_each(|(index, state)| is_in_sync(cluster, index, state))
}

/// Whether every partition of a settled cluster ends in a record made after `token`.
pub fn has_committed_after(cluster: &Cluster, token: Token) -> Verdict {
    for (index, state) in (0..).zip(partitions(&cluster.store.image)) {
        if cluster.records(state.replicas[0], index).last().is_none_or(|last| last.id < token) {
            return Err(format!("partition {index} commits nothing new"));
        }
    }
    Ok(())
}

fn is_in_sync(cluster: &Cluster, index: i32, state: &PartitionState) -> Verdict {
    let is_whole = state.isr.len() == state.replicas.len() && !state.is_moving();
    let Some(leader) = state.leader.filter(|_| is_whole) else {
        return Err(format!("partition {index} stays in {state:?}"));
    };
    let expected = cluster.records(leader, index);
    for host in cluster.hosts {
        let found = host.log(index).map(|log| (&log.records[..], log.high_watermark));
        if found != state.replicas.contains(&host.id).then_some((expected, expected.len())) {
            let found = found.map(|(records, watermark)| (records.len(), watermark));
            return Err(format!(
                "broker {} has the end and watermark {found:?} in partition {index}, \
                 whose leader ends at {}",
                host.id,
                expected.len()
            ));
        }
    }
    Ok(())
}
