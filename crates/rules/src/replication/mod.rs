//! The rules of replication, with no I/O and no clock.

mod copying;
mod credit;
mod epochs;
mod handover;
mod leader;
mod pacer;
mod proposal;
mod replica;
mod report;
#[cfg(test)]
mod scenarios;
mod stream;
mod throttle;

pub use copying::is_in_order;
pub use credit::Credit;
pub use epochs::{
    EpochEnd, check_leader_epoch, divergence, end_of_epoch, is_ahead_of_leader, truncation_point,
};
pub use handover::{LeaderChange, leader_changes};
pub use leader::{FollowerLag, FollowerProgress, Leader, LeaderRules, LogEnds};
pub use pacer::Pacer;
pub use proposal::{IsrAnswer, IsrProposal, ReplicaPosition};
pub use replica::{
    Cut, Divergence, Effect, Effects, Failure, Following, Input, Lane, LogStatus, Metadata, Notice,
    Remedy, Replica, Source,
};
pub use report::{Found, RecoveredDirectory, RecoveredLog, RecoveryReport, Shutdown};
pub use stream::{
    Ending, FromFollower, FromLeader, Stored, StreamRequest, Subscribe, SubscriptionId, Watermarks,
};
pub use throttle::{RateLimit, Throttle};
