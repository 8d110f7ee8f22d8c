//! One leader per epoch, and only one of its processes: a restart may have cut its log.

use std::collections::BTreeMap;

use kring_wire::ids::LeaderEpoch;

use super::{Observation, Verdict};
use crate::simulator::message::Address;

#[derive(Default)]
pub struct Leadership(BTreeMap<(i32, LeaderEpoch), Address>);

impl Leadership {
    pub fn check(&mut self, seen: &Observation) -> Verdict {
        let Observation::Led { leader, partition, epoch } = *seen else { return Ok(()) };
        match self.0.insert((partition, epoch), leader) {
            Some(earlier) => Err(format!(
                "{leader:?} begins to lead partition {partition} in epoch {epoch}, \
                 as {earlier:?} has before"
            )),
            None => Ok(()),
        }
    }
}
