//! A live broker keeps its id: no impostor takes its node, and no controller turns it away.

use kring_rules::controller::Claim;

use super::{Cluster, Observation, Verdict};
use crate::simulator::broker::Exit;

pub fn check(cluster: &Cluster, seen: &Observation) -> Verdict {
    match *seen {
        Observation::Impersonated { broker, claim: Claim::Held | Claim::Replace }
            if cluster.host(broker).process.is_some() =>
        {
            Err(format!("an impostor takes the id of broker {broker}, which lives"))
        }
        Observation::Exited { broker, exit: exit @ (Exit::Replaced | Exit::StoreTooOld) } => {
            Err(format!("broker {broker} is turned away without cause: {exit:?}"))
        }
        _ => Ok(()),
    }
}
