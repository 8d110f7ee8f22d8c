//! The rules of replication, with no I/O and no clock.

mod epochs;
mod leader;
mod proposal;
#[cfg(test)]
mod scenarios;
mod throttle;

pub use epochs::{EpochEnd, check_leader_epoch, divergence, end_of_epoch, truncation_point};
pub use leader::{FollowerFetch, Leader, LeaderRules, LogEnds};
pub use proposal::{IsrAnswer, IsrProposal, ReplicaPosition};
pub use throttle::{Tariff, Throttle};
