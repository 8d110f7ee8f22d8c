//! Bytes received: every replica takes in all that is produced.

use super::{Goal, Load, Unit};

pub const GOAL: Goal = Goal {
    name: "ingress",
    unit: Unit::BytesPerSecond,
    load: |_, rates| Load { leader: rates.bytes_in_per_sec, follower: rates.bytes_in_per_sec },
    capacity: |broker| broker.bandwidth(broker.network_in_bytes_per_sec),
};
