//! The followers to which leaders have sent a consumer with `client.rack` (KIP-392).

use std::collections::BTreeMap;

use crate::clock::Nanos;
use crate::kafka::cluster::PartitionView;

/// By partition.
#[derive(Default)]
pub struct Sources(BTreeMap<usize, Follower>);

pub struct Follower {
    pub broker: i32,
    /// That of the leader that chose it.
    pub leader_epoch: i32,
    pub until: Nanos,
}

impl Sources {
    /// The broker to fetch from.
    pub fn of(&self, partition: usize, view: &PartitionView) -> Option<i32> {
        let follower = self.0.get(&partition);
        let follower = follower.filter(|it| it.leader_epoch == view.leader_epoch.unwrap_or(-1));
        follower.map(|it| it.broker).or(view.leader)
    }

    pub fn choose(&mut self, partition: usize, follower: Follower) {
        self.0.insert(partition, follower);
    }

    /// Goes back to the leaders of those that `is_over`, and says whether there was one.
    pub fn forget(&mut self, is_over: impl Fn(usize, &Follower) -> bool) -> bool {
        self.0.extract_if(.., |partition, follower| is_over(*partition, follower)).count() > 0
    }
}
