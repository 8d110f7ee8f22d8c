//! Replicas held.

use super::{Goal, Load, Unit};

pub const GOAL: Goal = Goal {
    name: "replicas",
    unit: Unit::Count,
    load: |_, _| Load { leader: 1.0, follower: 1.0 },
    capacity: |_| None,
};
