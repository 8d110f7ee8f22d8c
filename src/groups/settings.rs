//! The coordinator's settings and fixed limits.

use std::ops::RangeInclusive;

use super::consumer::Assignor;

/// Of a group that is being created. Its id is a part of every one of its records.
pub const MAX_GROUP_ID_BYTES: usize = 4096;
/// Whatever the settings say. A member id that is given out but not yet used counts too.
pub const MAX_MEMBERS: usize = 50_000;
/// Of one member's subscription.
pub const MAX_SUBSCRIPTION_BYTES: usize = 4 << 20;
/// Of one commit; of all subscriptions of a classic group; of all its assignments.
pub const MAX_BATCH_BYTES: usize = 16 << 20;

#[derive(Clone, Debug)]
pub struct Settings {
    /// In one partition of the offsets topic.
    pub max_groups: usize,
    pub classic_max_size: usize,
    pub classic_session_timeouts_ms: RangeInclusive<i32>,
    pub initial_rebalance_delay_ms: i32,
    pub consumer_max_size: usize,
    pub consumer_session_timeout_ms: i32,
    pub consumer_heartbeat_interval_ms: i32,
    pub assignment_interval_ms: i64,
    /// The first is the default.
    pub assignors: Vec<Assignor>,
    /// Whether a classic group with members may become a consumer group.
    pub upgrade: bool,
    /// Whether a consumer group with members may become a classic group.
    pub downgrade: bool,
    pub max_offset_metadata: usize,
    pub offsets_retention_ms: i64,
    pub retention_check_interval_ms: u64,
}

/// Timeouts come from clients, and a negative one has passed already.
pub fn delay(timeout_ms: i32) -> u64 {
    timeout_ms.try_into().unwrap_or(0)
}
