//! The classic protocol, in which members join in rounds and one of them assigns the partitions.

mod group;
mod join;
mod members;
mod rebalance;
mod requests;
mod snapshot;

pub use group::{Claim, ClassicGroup};
pub use join::JoiningMember;
pub use members::{Member, Protocol};
pub use snapshot::Snapshot;
