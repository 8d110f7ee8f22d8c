//! A deposed controller changes nothing, and neither does a write that was given up for lost.

use super::{Cluster, Observation, Verdict};

pub fn check(cluster: &Cluster, seen: &Observation) -> Verdict {
    let Observation::Written { term, decided_on, found } = *seen else { return Ok(()) };
    let current = cluster.store.controller.epoch;
    if term != current {
        return Err(format!("the controller of epoch {term} writes in epoch {current}"));
    }
    if decided_on != found {
        return Err(format!("a batch decided after write {decided_on} is stored after {found}"));
    }
    Ok(())
}
