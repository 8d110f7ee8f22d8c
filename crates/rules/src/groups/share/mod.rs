//! The members of share groups (KIP-932), and which partitions each should fetch from.
//!
//! Members may share a partition, so nobody has to give one up, and an assignment takes effect at
//! once. A partition is assigned only after its share coordinator has a state for the group.

mod administration;
mod assignor;
mod group;
mod heartbeat;
mod records;
mod rounds;

pub use group::ShareGroup;
pub use rounds::{Round, Rounds};

pub const PROTOCOL: &str = "share";
