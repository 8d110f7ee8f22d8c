//! Groups whose members speak both protocols, as during a rolling change from one to the other.
//!
//! Such a group is a consumer group, and its classic members are *guests*: the coordinator assigns
//! their partitions, and stages a classic rebalance for each one whenever its share changes.

mod conversion;
mod embedded;
mod guests;

pub use embedded::{CONSUMER_PROTOCOL, Subscription};
#[cfg(test)]
pub use embedded::{read_assignment, write_assignment};
