//! The rules of replication, with no I/O and no clock.

mod copying;
mod epochs;
mod leader;
mod proposal;
mod replica;
mod report;
#[cfg(test)]
mod scenarios;
mod throttle;

pub use copying::{CopyVerdict, judge_copy};
pub use epochs::{
    EpochEnd, check_leader_epoch, divergence, end_of_epoch, is_ahead_of_leader, truncation_point,
};
pub use leader::{FollowerFetch, Leader, LeaderRules, LogEnds};
pub use proposal::{IsrAnswer, IsrProposal, ReplicaPosition};
pub use replica::{
    Cut, Divergence, Effect, Effects, Failure, Following, Input, Lane, LogStatus, Metadata, Notice,
    Remedy, Replica, Source,
};
pub use report::{Found, RecoveredDirectory, RecoveredLog, RecoveryReport, Shutdown};
pub use throttle::{RateLimit, Throttle};
