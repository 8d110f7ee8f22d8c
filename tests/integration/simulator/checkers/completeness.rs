//! Whoever the controller vouches for, in the ISR or the eligible set, holds every acknowledged
//! record. This fails long before an election would turn the mistake into a loss.

use kring_rules::metadata::PartitionState;

use super::ledger::Ledger;
use super::{Cluster, Observation, Verdict};

pub fn check(ledger: &Ledger, cluster: &Cluster, seen: &Observation) -> Verdict {
    let image = match *seen {
        Observation::Stored { ref before, ref after } => {
            if let Some((old, new)) = ledger.state(before).zip(ledger.state(after)) {
                check_cancellation(old, new)?;
            }
            after
        }
        Observation::Committed { partition, .. } | Observation::Cut { partition, .. }
            if partition == ledger.partition =>
        {
            &cluster.store.image
        }
        _ => return Ok(()),
    };
    let Some(state) = ledger.state(image) else { return Ok(()) };
    if !state.eligible.is_empty() && state.isr.len() >= ledger.minimum(image) {
        return Err(format!("the leader may commit without the eligible replicas in {state:?}"));
    }
    for &member in state.isr.iter().chain(&state.eligible) {
        if let Some(offset) = ledger.first_missing(cluster.records(member, ledger.partition))
            && !ledger.has_unreported_loss(image, member)
        {
            let partition = ledger.partition;
            return Err(format!(
                "broker {member} lacks offset {offset} of partition {partition} in {state:?}"
            ));
        }
    }
    Ok(())
}

/// The replicas that stay often hold every record too, but by luck.
fn check_cancellation(old: &PartitionState, new: &PartitionState) -> Verdict {
    let mut complete = old.isr.iter().chain(&old.eligible).peekable();
    let is_withdrawn = |member| old.adding.contains(member) && !new.replicas.contains(member);
    if complete.peek().is_some() && complete.all(is_withdrawn) {
        return Err(format!("a cancelled move removes every complete replica of {old:?}"));
    }
    Ok(())
}
