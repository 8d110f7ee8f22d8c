//! The keys of the group coordinator.

area! { groups, "Consumer groups",
    /// The partitions of `__consumer_offsets`, used when it is created.
    offsets_topic_num_partitions: i32 = broker("offsets.topic.num.partitions", int(1..)).default("50");
    /// The replicas of `__consumer_offsets`. Groups wait until there are this many brokers.
    offsets_topic_replication_factor: i16 =
        broker("offsets.topic.replication.factor", short(1..)).default("3").standalone("1");
    /// The segment size of `__consumer_offsets`, used when it is created.
    offsets_topic_segment_bytes: i32 =
        broker("offsets.topic.segment.bytes", int(14..)).default("104857600");
    /// How long the coordinator waits for a write of its own to be replicated.
    offsets_commit_timeout_ms: i32 = broker("offsets.commit.timeout.ms", int(1..)).default("5000");
    /// How long offsets are kept once their group is empty or no longer reads their topic.
    offsets_retention_minutes: i32 = broker("offsets.retention.minutes", int(1..)).default("10080");
    /// How often expired offsets are looked for.
    offsets_retention_check_interval_ms: i64 =
        broker("offsets.retention.check.interval.ms", long(1..)).default("600000");
    /// The longest text that may be committed with an offset.
    offset_metadata_max_bytes: i32 = broker("offset.metadata.max.bytes", int(0..)).default("4096");

    /// The shortest session timeout that a member of a classic group may ask for.
    group_min_session_timeout_ms: i32 =
        broker("group.min.session.timeout.ms", int(0..)).default("6000");
    /// The longest session timeout that a member of a classic group may ask for.
    group_max_session_timeout_ms: i32 =
        broker("group.max.session.timeout.ms", int(0..)).default("1800000");
    /// How long a new classic group waits for more members before its first assignment.
    group_initial_rebalance_delay_ms: i32 =
        broker("group.initial.rebalance.delay.ms", int(0..)).default("3000");
    /// The most members of a classic group.
    group_max_size: i32 = broker("group.max.size", int(1..)).default("2147483647");

    /// A silent member leaves its group after this long, under the consumer protocol.
    group_consumer_session_timeout_ms: i32 =
        broker("group.consumer.session.timeout.ms", int(1..)).default("45000");
    /// The least that `group.consumer.session.timeout.ms` and a group's own value may be.
    group_consumer_min_session_timeout_ms: i32 =
        broker("group.consumer.min.session.timeout.ms", int(1..)).default("45000");
    /// The most that `group.consumer.session.timeout.ms` and a group's own value may be.
    group_consumer_max_session_timeout_ms: i32 =
        broker("group.consumer.max.session.timeout.ms", int(1..)).default("60000");
    /// How often members are told to send a heartbeat, under the consumer protocol.
    group_consumer_heartbeat_interval_ms: i32 =
        broker("group.consumer.heartbeat.interval.ms", int(1..)).default("5000");
    /// The least that `group.consumer.heartbeat.interval.ms` and a group's own value may be.
    group_consumer_min_heartbeat_interval_ms: i32 =
        broker("group.consumer.min.heartbeat.interval.ms", int(1..)).default("5000");
    /// The most that `group.consumer.heartbeat.interval.ms` and a group's own value may be.
    group_consumer_max_heartbeat_interval_ms: i32 =
        broker("group.consumer.max.heartbeat.interval.ms", int(1..)).default("15000");
    /// The most members of a group under the consumer protocol.
    group_consumer_max_size: i32 = broker("group.consumer.max.size", int(1..)).default("2147483647");
    /// The assignors that members may ask for. The first is used when none asks.
    group_consumer_assignors: Vec<String> =
        broker("group.consumer.assignors", Rule::ListOf(&["uniform", "range"])).default("uniform,range");
    /// The least time between two runs of a group's assignor, under the consumer protocol.
    group_consumer_assignment_interval_ms: i32 =
        broker("group.consumer.assignment.interval.ms", int(0..)).default("1000").change(Change::Dynamic);
    /// The least that `group.consumer.assignment.interval.ms` and a group's own value may be.
    group_consumer_min_assignment_interval_ms: i32 =
        broker("group.consumer.min.assignment.interval.ms", int(0..)).default("0");
    /// The most that `group.consumer.assignment.interval.ms` and a group's own value may be.
    group_consumer_max_assignment_interval_ms: i32 =
        broker("group.consumer.max.assignment.interval.ms", int(0..)).default("15000");
    /// In which direction a group with members may change between the two protocols.
    group_consumer_migration_policy: String = broker("group.consumer.migration.policy",
        Rule::OneOfAnyCase(&["disabled", "upgrade", "downgrade", "bidirectional"])).default("bidirectional");
    /// The most groups in one partition of `__consumer_offsets`.
    max_groups_per_partition: i32 = broker("kring.max.groups.per.partition", int(1..)).default("100000");
}
