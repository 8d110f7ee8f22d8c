//! Bytes stored.

use super::{Goal, Load, Unit};

pub const GOAL: Goal = Goal {
    name: "disk",
    unit: Unit::Bytes,
    load: |partition, _| {
        let size = partition.size_bytes as f64;
        Load { leader: size, follower: size }
    },
    capacity: |broker| broker.disk_bytes.map(|bytes| bytes as f64),
};
