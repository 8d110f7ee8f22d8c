//! Partitions led.

use super::{Goal, Load, Unit};

pub const GOAL: Goal = Goal {
    name: "leaders",
    unit: Unit::Count,
    load: |_, _| Load { leader: 1.0, follower: 0.0 },
    capacity: |_| None,
};
