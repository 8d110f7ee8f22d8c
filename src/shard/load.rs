//! A shard's part of the broker's load report.

use std::rc::Rc;

use kring_wire::ids::PartitionId;

use super::{Partition, Shard};
use crate::metrics::Reading;

pub struct ShardLoad {
    pub reading: Reading,
    pub sizes: Vec<(PartitionId, u64)>,
    pub replica_lag_ms: u64,
}

impl Shard {
    /// What has happened since the last call. Only an inventory looks at idle partitions.
    pub fn take_load(self: &Rc<Self>, takes_inventory: bool) -> ShardLoad {
        let reading = self.meter.take();
        self.requests.begin_second();
        if takes_inventory {
            let image = self.image();
            self.meter.forget_topics(|id| !image.topics.contains_key(&id));
        }
        let partitions: Vec<Rc<Partition>> = match takes_inventory {
            true => self.partitions(),
            false => reading.replicas.keys().filter_map(|&id| self.partition(id).ok()).collect(),
        };
        ShardLoad {
            sizes: partitions.iter().map(|it| (it.id(), it.log().size_bytes())).collect(),
            replica_lag_ms: partitions.iter().map(|it| it.replica_lag_ms()).max().unwrap_or(0),
            reading,
        }
    }
}
