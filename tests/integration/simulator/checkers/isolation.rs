//! A controller without ZooKeeper decides nothing, and resigns when its timeout has passed.

use super::{Observation, Verdict};
use crate::simulator::scenario::STORE_SESSION_MS;

pub fn check(seen: &Observation) -> Verdict {
    match *seen {
        Observation::Isolated { decides: true, .. } => {
            Err("a controller without ZooKeeper begins a change".into())
        }
        Observation::Isolated { for_ms: for_ms @ STORE_SESSION_MS.., .. } => {
            Err(format!("a controller is still in office after {for_ms} ms without ZooKeeper"))
        }
        _ => Ok(()),
    }
}
