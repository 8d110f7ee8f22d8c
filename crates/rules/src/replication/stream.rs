//! What a follower and its leader say to each other on a stream.
//!
//! A stream joins one shard of each. The follower *subscribes* to partitions at the ends of its
//! logs. The leader compares their epochs, and then sends batches for as far as it has credit.

use kring_wire::ids::{LeaderEpoch, LogEnd, Offset, PartitionId};
use serde::{Deserialize, Serialize};

use super::EpochEnd;

/// Makes a connection a stream.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StreamRequest {
    /// The leader's, which takes it modulo their number.
    pub shard: usize,
    /// Otherwise it is for catching up, and gives way to other work.
    pub is_in_sync: bool,
}

/// Every message names one, so none counts in another epoch, or for a log that was cut since.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SubscriptionId {
    /// It rises with each subscription of a process.
    pub serial: u64,
    pub epoch: LeaderEpoch,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subscribe {
    pub id: SubscriptionId,
    pub partition: PartitionId,
    /// Of all that the follower has appended, stored or not.
    pub end: LogEnd,
    pub stored: Stored,
    /// The most bytes of this partition that may be in flight.
    pub window: usize,
}

/// A follower's readable end, and its durable start.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    pub end: Offset,
    pub log_start: Offset,
}

/// Of the leader's log.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Watermarks {
    pub log_start: Offset,
    pub high: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromFollower {
    Alive,
    /// The most bytes of all partitions that may be in flight.
    Window(usize),
    Subscribe(Subscribe),
    /// So many more bytes have been stored, and may be sent again.
    Stored {
        id: SubscriptionId,
        stored: Stored,
        credit: usize,
    },
    Unsubscribe(SubscriptionId),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromLeader {
    Alive,
    /// Whole batches of `size` bytes follow, which may be none. The next begin at `until` or later.
    Records {
        id: SubscriptionId,
        size: usize,
        until: Offset,
        watermarks: Watermarks,
    },
    /// For one that catches up: what it has been sent reaches the leader's end.
    AtEnd(SubscriptionId),
    Ended(SubscriptionId, Ending),
}

/// Why a leader ends a subscription.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    /// The follower's last epoch ends here in the leader's log.
    Diverged {
        end: EpochEnd,
        high_watermark: Offset,
    },
    OutOfRange(Watermarks),
    OnShard(usize),
    /// It has given up the epoch, or the partition changes shards. A new subscription may wait.
    Dismissed,
    Unreadable,
}
