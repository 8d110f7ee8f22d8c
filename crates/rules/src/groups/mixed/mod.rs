//! Groups whose members speak both protocols, as during a rolling change from one to the other.
//!
//! Such a group is a consumer group, and the coordinator assigns the partitions of its classic
//! members too. It stages a classic rebalance for each one whenever its share changes.

mod classic_members;
mod conversion;
mod embedded;

pub use embedded::{CONSUMER_PROTOCOL, Subscription};
#[cfg(test)]
pub use embedded::{read_assignment, write_assignment};
