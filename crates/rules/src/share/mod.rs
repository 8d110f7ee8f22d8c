//! How a share group (KIP-932) gets through one partition, as two pure state machines.
//!
//! The partition's leader lends records to members, and keeps those locks in a [`SharePartition`].
//! What has to outlive that leader, it writes to a [`ShareCoordinator`], which logs it in one
//! partition of `__share_group_state`. The members themselves are in [`crate::groups`].

mod partition;
mod runs;
mod state;

use kafka_protocol::ResponseError;

pub use self::partition::{
    Acknowledgement, Acquired, Arrival, Demand, Limits, Member, SharePartition, Tally, Wanted,
};
pub use self::state::{Delivery, Prune, Settings, ShareCoordinator, StateCall, Step};

pub const TOPIC: &str = "__share_group_state";

/// Clients show the message to their users.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Refusal(pub ResponseError, pub Option<&'static str>);

impl Refusal {
    pub const fn new(error: ResponseError, message: &'static str) -> Self {
        Self(error, Some(message))
    }
}

impl From<ResponseError> for Refusal {
    fn from(error: ResponseError) -> Self {
        Self(error, None)
    }
}
