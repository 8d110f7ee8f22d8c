//! Replicas agree below the watermark: a follower has there what its leader has.

use std::collections::BTreeMap;

use kring_wire::ids::{BrokerId, LeaderEpoch};

use super::{Cluster, Observation, Verdict};
use crate::simulator::broker::Record;

/// What the leader of each partition and epoch has had below its watermark.
#[derive(Default)]
pub struct Agreement(BTreeMap<(i32, LeaderEpoch), Vec<Record>>);

impl Agreement {
    pub fn check(&mut self, cluster: &Cluster, seen: &Observation) -> Verdict {
        match *seen {
            Observation::Led { leader: address, partition, epoch } => {
                self.note(cluster, address.broker, partition, epoch);
            }
            Observation::Committed { leader, partition, epoch, .. } => {
                self.note(cluster, leader, partition, epoch);
            }
            Observation::Tracked { follower, partition, epoch, length: length @ 1.. } => {
                let leaders = self.0.get(&(partition, epoch)).and_then(|log| log.get(length - 1));
                if leaders != cluster.records(follower, partition).get(length - 1) {
                    return Err(format!(
                        "below offset {length} of partition {partition}, broker {follower} \
                         differs from its leader in epoch {epoch}"
                    ));
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn note(&mut self, cluster: &Cluster, leader: BrokerId, partition: i32, epoch: LeaderEpoch) {
        let log = cluster.host(leader).log(partition).expect("a leader has a log");
        self.0.insert((partition, epoch), log.records[..log.high_watermark].to_vec());
    }
}
