//! The rules of replication, with no I/O and no clock.

mod proposal;

pub use proposal::{IsrAnswer, IsrProposal, ReplicaPosition};
