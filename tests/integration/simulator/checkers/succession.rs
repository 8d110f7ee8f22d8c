//! Brokers do not depose each other as controller in a loop.

use super::{Cluster, Observation, Verdict};

/// Beyond one for each broker: for takeovers whose reply was lost, and for stale grudges.
const SPARE_TAKEOVERS: usize = 4;

/// Takeovers since a fault last began or ended.
#[derive(Default)]
pub struct Succession(usize);

impl Succession {
    pub fn check(&mut self, cluster: &Cluster, seen: &Observation) -> Verdict {
        match *seen {
            Observation::Disturbed => self.0 = 0,
            Observation::Elected { broker } => {
                self.0 += 1;
                if self.0 > cluster.hosts.len() + SPARE_TAKEOVERS {
                    return Err(format!("broker {broker} makes takeover {} in a row", self.0));
                }
            }
            _ => {}
        }
        Ok(())
    }
}
