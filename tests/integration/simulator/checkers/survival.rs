//! Acknowledged data survives: every leader holds it, unless too many copies were destroyed.

use kring_rules::metadata::Image;
use kring_wire::ids::{BrokerId, LeaderEpoch};

use super::ledger::Ledger;
use super::{Cluster, Observation, Verdict};

pub fn check(ledger: &mut Ledger, cluster: &Cluster, seen: &Observation) -> Verdict {
    let stored = &cluster.store.image;
    match *seen {
        Observation::Stored { ref after, .. } => check_elected(ledger, cluster, after),
        Observation::Committed { partition, .. } if partition == ledger.partition => {
            check_elected(ledger, cluster, stored)
        }
        Observation::Led { leader, partition, epoch }
            if partition == ledger.partition
                && ledger.state(stored).is_some_and(|state| state.leader_epoch <= epoch) =>
        {
            check_leader(ledger, cluster, leader.broker, epoch)
        }
        _ => Ok(()),
    }
}

/// A dead broker may be elected with a loss that nobody knows of, as long as it never leads.
fn check_elected(ledger: &mut Ledger, cluster: &Cluster, image: &Image) -> Verdict {
    let Some(state) = ledger.state(image) else { return Ok(()) };
    match state.leader.filter(|leader| !ledger.has_unreported_loss(image, *leader)) {
        Some(leader) => check_leader(ledger, cluster, leader, state.leader_epoch),
        None => Ok(()),
    }
}

fn check_leader(
    ledger: &mut Ledger,
    cluster: &Cluster,
    leader: BrokerId,
    epoch: LeaderEpoch,
) -> Verdict {
    let partition = ledger.partition;
    let Some(first) = ledger.first_missing(cluster.records(leader, partition)) else {
        return Ok(());
    };
    let is_recovery = ledger.recovered_in == epoch;
    for (offset, promise) in ledger.promises.iter().enumerate().skip(first) {
        let (destroyed, copies) = (ledger.destroyed_copies(promise.record), promise.copies);
        if !(is_recovery && (destroyed >= copies || ledger.allows_unclean_election)) {
            return Err(format!(
                "broker {leader} leads partition {partition} in epoch {epoch} without offset \
                 {offset}, of whose {copies} promised copies {destroyed} were destroyed"
            ));
        }
    }
    ledger.promises.truncate(first);
    Ok(())
}
