//! A new controller finishes what its predecessor stored only in part.

use kring_wire::ids::BrokerId;

use super::{Observation, Verdict};

pub fn check(seen: &Observation) -> Verdict {
    let Observation::Resumed(image) = seen else { return Ok(()) };
    for (_, state) in image.partitions() {
        let may_lead = |id: &BrokerId| image.is_active(*id) && !state.offline.contains(id);
        let lacks_leader =
            state.leader.is_none() && state.isr.iter().chain(&state.eligible).any(may_lead);
        if lacks_leader || !state.isr.iter().all(may_lead) {
            return Err(format!("a new controller leaves {state:?} with {:?}", image.brokers));
        }
    }
    Ok(())
}
