//! The rules of replication, with no I/O and no clock.

mod epochs;
mod leader;
mod proposal;
mod report;
#[cfg(test)]
mod scenarios;
mod throttle;

pub use epochs::{
    EpochEnd, check_leader_epoch, divergence, end_of_epoch, is_ahead_of_leader, truncation_point,
};
pub use leader::{FollowerFetch, Leader, LeaderRules, LogEnds};
pub use proposal::{IsrAnswer, IsrProposal, ReplicaPosition};
pub use report::{Found, RecoveredDirectory, RecoveredLog, RecoveryReport, Shutdown};
pub use throttle::{RateLimit, Throttle};
