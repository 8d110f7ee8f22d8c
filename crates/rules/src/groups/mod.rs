//! The group coordinator of one partition of `__consumer_offsets`, as a pure state machine.
//!
//! `store` holds what the log says, and changes only by replay. Consumer groups (KIP-848) and share
//! groups live there entirely. A classic group is logged only when a rebalance ends, so the rebalance itself
//! is kept beside the store, and a new coordinator starts from the last finished one.

mod administration;
mod answer;
mod classic;
mod consumer;
mod coordinator;
mod key;
mod mixed;
mod multiset;
mod name;
mod offsets;
mod settings;
mod share;
mod store;
#[cfg(test)]
mod tests;

pub use answer::{Answer, Explained, Outcome};
pub use coordinator::{Caller, Effect, GroupCoordinator, Rebalance, Step, Timer};
pub use settings::{MAX_GROUP_ID_BYTES, Settings};
pub use share::Round;

pub const TOPIC: &str = "__consumer_offsets";
