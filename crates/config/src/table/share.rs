//! The keys of share groups and of the coordinator that keeps their state.

area! { share, "Share groups",
    /// How often a record is delivered before it is given up.
    group_share_delivery_count_limit: i32 =
        broker("group.share.delivery.count.limit", int(2..=10)).default("5");
    /// The least that `group.share.delivery.count.limit` and a group's own value may be.
    group_share_min_delivery_count_limit: i32 =
        broker("group.share.min.delivery.count.limit", int(2..=5)).default("2");
    /// The most that `group.share.delivery.count.limit` and a group's own value may be.
    group_share_max_delivery_count_limit: i32 =
        broker("group.share.max.delivery.count.limit", int(5..=25)).default("10");

    /// The most records of one partition that a group has in flight.
    group_share_partition_max_record_locks: i32 =
        broker("group.share.partition.max.record.locks", int(100..=10000)).default("2000");
    /// The least that `group.share.partition.max.record.locks` and a group's own value may be.
    group_share_min_partition_max_record_locks: i32 =
        broker("group.share.min.partition.max.record.locks", int(100..=2000)).default("100");
    /// The most that `group.share.partition.max.record.locks` and a group's own value may be.
    group_share_max_partition_max_record_locks: i32 =
        broker("group.share.max.partition.max.record.locks", int(2000..=10000)).default("4000");

    /// How long a member has to acknowledge a record before it is delivered again.
    group_share_record_lock_duration_ms: i32 =
        broker("group.share.record.lock.duration.ms", int(1000..=3_600_000)).default("30000");
    /// The least that `group.share.record.lock.duration.ms` and a group's own value may be.
    group_share_min_record_lock_duration_ms: i32 =
        broker("group.share.min.record.lock.duration.ms", int(1000..=30000)).default("15000");
    /// The most that `group.share.record.lock.duration.ms` and a group's own value may be.
    group_share_max_record_lock_duration_ms: i32 =
        broker("group.share.max.record.lock.duration.ms", int(30000..=3_600_000)).default("60000");

    /// A silent member leaves its share group after this long.
    group_share_session_timeout_ms: i32 =
        broker("group.share.session.timeout.ms", int(1..)).default("45000");
    /// The least that `group.share.session.timeout.ms` and a group's own value may be.
    group_share_min_session_timeout_ms: i32 =
        broker("group.share.min.session.timeout.ms", int(1..)).default("45000");
    /// The most that `group.share.session.timeout.ms` and a group's own value may be.
    group_share_max_session_timeout_ms: i32 =
        broker("group.share.max.session.timeout.ms", int(1..)).default("60000");

    /// How often members of a share group are told to send a heartbeat.
    group_share_heartbeat_interval_ms: i32 =
        broker("group.share.heartbeat.interval.ms", int(1..)).default("5000");
    /// The least that `group.share.heartbeat.interval.ms` and a group's own value may be.
    group_share_min_heartbeat_interval_ms: i32 =
        broker("group.share.min.heartbeat.interval.ms", int(1..)).default("5000");
    /// The most that `group.share.heartbeat.interval.ms` and a group's own value may be.
    group_share_max_heartbeat_interval_ms: i32 =
        broker("group.share.max.heartbeat.interval.ms", int(1..)).default("15000");

    /// The least time between two runs of a share group's assignor.
    group_share_assignment_interval_ms: i32 =
        broker("group.share.assignment.interval.ms", int(0..)).default("1000").change(Change::Dynamic);
    /// The least that `group.share.assignment.interval.ms` and a group's own value may be.
    group_share_min_assignment_interval_ms: i32 =
        broker("group.share.min.assignment.interval.ms", int(0..)).default("0");
    /// The most that `group.share.assignment.interval.ms` and a group's own value may be.
    group_share_max_assignment_interval_ms: i32 =
        broker("group.share.max.assignment.interval.ms", int(0..)).default("15000");

    /// The most members of a share group.
    group_share_max_size: i32 = broker("group.share.max.size", int(1..=1000)).default("200");
    /// The most share sessions that this broker keeps.
    group_share_max_share_sessions: i32 =
        broker("group.share.max.share.sessions", int(1..)).default("2000");
    /// The assignor of share groups.
    group_share_assignors: Vec<String> = broker("group.share.assignors", SHARE_ASSIGNOR).default("simple");

    /// The partitions of `__share_group_state`, used when it is created.
    share_coordinator_state_topic_num_partitions: i32 =
        broker("share.coordinator.state.topic.num.partitions", int(1..)).default("50");
    /// The replicas of `__share_group_state`. Share groups wait until there are this many brokers.
    share_coordinator_state_topic_replication_factor: i16 =
        broker("share.coordinator.state.topic.replication.factor", short(1..)).default("3").standalone("1");
    /// The segment size of `__share_group_state`, used when it is created.
    share_coordinator_state_topic_segment_bytes: i32 =
        broker("share.coordinator.state.topic.segment.bytes", int(14..)).default("104857600");
    /// The `min.insync.replicas` of `__share_group_state`, used when it is created.
    share_coordinator_state_topic_min_isr: i16 =
        broker("share.coordinator.state.topic.min.isr", short(1..)).default("2").standalone("1");
    /// How long the share coordinator waits for a write of its own to be replicated.
    share_coordinator_write_timeout_ms: i32 =
        broker("share.coordinator.write.timeout.ms", int(1..)).default("5000");
    /// How many updates of a share partition's state are written between two snapshots of it.
    share_coordinator_snapshot_update_records_per_snapshot: i32 =
        broker("share.coordinator.snapshot.update.records.per.snapshot", int(0..=500)).default("500");
}
