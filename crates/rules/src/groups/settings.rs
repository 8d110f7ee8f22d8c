//! The coordinator's settings and fixed limits.

use std::ops::RangeInclusive;
use std::sync::Arc;

use kring_config::{Config, GroupConfigs};

use super::consumer::Assignor;

/// Of a group that is being created. Its id is a part of every one of its records.
pub const MAX_GROUP_ID_BYTES: usize = 4096;
/// Whatever the settings say. A member id that is given out but not yet used counts too.
pub const MAX_MEMBERS: usize = 50_000;
/// Of one member's subscription.
pub const MAX_SUBSCRIPTION_BYTES: usize = 4 << 20;
/// The different patterns of one group. Each is compiled again whenever topics change.
pub const MAX_PATTERNS: usize = 100;
/// Of one commit or removal of offsets; of all members of a group; of all assignments of a classic group.
pub const MAX_BATCH_BYTES: usize = 16 << 20;

#[derive(Clone, Debug)]
pub struct Settings {
    /// In one partition of the offsets topic.
    pub max_groups: usize,
    pub classic_max_size: usize,
    pub classic_session_timeouts_ms: RangeInclusive<i32>,
    pub initial_rebalance_delay_ms: i32,
    pub consumer_max_size: usize,
    pub share_max_size: usize,
    /// What each group can set for itself.
    pub groups: Arc<GroupConfigs>,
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

impl Settings {
    pub fn new(config: &Config, groups: Arc<GroupConfigs>) -> Self {
        let count = |value: i32| usize::try_from(value).unwrap_or(0);
        let allows =
            |way| [way, "bidirectional"].contains(&&*config.group_consumer_migration_policy);
        let assignor = |name: &String| {
            [Assignor::Uniform, Assignor::Range].into_iter().find(|each| each.name() == name)
        };
        Self {
            max_groups: count(config.max_groups_per_partition),
            classic_max_size: count(config.group_max_size),
            classic_session_timeouts_ms: config.group_min_session_timeout_ms
                ..=config.group_max_session_timeout_ms,
            initial_rebalance_delay_ms: config.group_initial_rebalance_delay_ms,
            consumer_max_size: count(config.group_consumer_max_size),
            share_max_size: count(config.group_share_max_size),
            groups,
            assignors: config.group_consumer_assignors.iter().filter_map(assignor).collect(),
            upgrade: allows("upgrade"),
            downgrade: allows("downgrade"),
            max_offset_metadata: count(config.offset_metadata_max_bytes),
            offsets_retention_ms: i64::from(config.offsets_retention_minutes) * 60_000,
            retention_check_interval_ms: config.offsets_retention_check_interval_ms.unsigned_abs(),
        }
    }
}

/// Timeouts come from clients, and a negative one has passed already.
pub fn delay(timeout_ms: i32) -> u64 {
    timeout_ms.try_into().unwrap_or(0)
}
