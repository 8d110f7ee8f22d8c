//! The loads that a plan can level, one file for each.

mod disk;
mod egress;
mod ingress;
mod leaders;
mod replicas;

use std::fmt;
use std::str::FromStr;

use super::snapshot::{Broker, Partition, Rates};

#[derive(Clone, Copy)]
pub struct Goal {
    pub name: &'static str,
    pub(super) unit: Unit,
    /// What a partition puts on its brokers, given its rates in some window.
    pub(super) load: fn(&Partition, Rates) -> Load,
    pub(super) capacity: fn(&Broker) -> Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Unit {
    BytesPerSecond,
    Bytes,
    Count,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Load {
    pub leader: f64,
    pub follower: f64,
}

impl Goal {
    pub const INGRESS: Self = ingress::GOAL;
    pub const EGRESS: Self = egress::GOAL;
    pub const ALL: [Self; 5] =
        [ingress::GOAL, egress::GOAL, disk::GOAL, leaders::GOAL, replicas::GOAL];
}

impl FromStr for Goal {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|goal| goal.name == name.trim());
        found.ok_or_else(|| format!("the goals are {}", Self::ALL.map(|goal| goal.name).join(", ")))
    }
}

impl PartialEq for Goal {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl fmt::Debug for Goal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name)
    }
}
