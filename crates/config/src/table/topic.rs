//! The keys of a topic, each with the broker keys that give its default.

area! { topics, "Topics",
    /// `delete` drops old segments, and `compact` keeps the latest record of each key.
    cleanup_policy: CleanupPolicy = topic("cleanup.policy", Rule::ListOf(&["compact", "delete"]))
        .or("log.cleanup.policy").default("delete");
    /// The codec in which batches are stored; `producer` keeps each as it came.
    compression_type: CompressionType = topic("compression.type", CompressionType::RULE)
        .or("compression.type").default("producer");
    /// How hard the broker compresses under `compression.type=gzip`; -1 is the codec's default.
    compression_gzip_level: i32 = topic("compression.gzip.level", GZIP_LEVEL)
        .or("compression.gzip.level").default("-1");
    /// How hard the broker compresses under `compression.type=zstd`.
    compression_zstd_level: i32 = topic("compression.zstd.level", int(-131072..=22))
        .or("compression.zstd.level").default("3");
    /// A segment is deleted when its newest record is this old; -1 means never.
    retention_ms: i64 = topic("retention.ms", long(-1..)).or("log.retention.ms")
        .or_in(MINUTES, "log.retention.minutes").or_in(HOURS, "log.retention.hours").default("168");
    /// The oldest segment is deleted when the partition is this large without it; -1 means never.
    retention_bytes: i64 = topic("retention.bytes", long(..)).or("log.retention.bytes").default("-1");
    /// The size at which a new segment is begun. Kafka 4 allows no less than 1048576.
    segment_bytes: i32 = topic("segment.bytes", int(14..)).or("log.segment.bytes").default("1073741824");
    /// The age at which a new segment is begun.
    segment_ms: i64 = topic("segment.ms", long(1..)).or("log.roll.ms")
        .or_in(HOURS, "log.roll.hours").default("168");
    /// Up to this much is taken off `segment.ms` at random, so that partitions do not roll together.
    segment_jitter_ms: i64 = topic("segment.jitter.ms", long(0..)).or("log.roll.jitter.ms")
        .or_in(HOURS, "log.roll.jitter.hours").default("0");
    /// The size of an index at which a new segment is begun.
    segment_index_bytes: i32 = topic("segment.index.bytes", int(4..))
        .or("log.index.size.max.bytes").default("10485760");
    /// The bytes of log between two index entries.
    index_interval_bytes: i32 = topic("index.interval.bytes", int(0..))
        .or("log.index.interval.bytes").default("4096");
    /// The log is synced to disk after this many records. At 1, before every acknowledgement.
    flush_messages: i64 = topic("flush.messages", long(1..))
        .or("log.flush.interval.messages").default(UNLIMITED);
    /// The log is synced to disk when a record has been unsynced for this long.
    flush_ms: i64 = topic("flush.ms", long(0..)).or("log.flush.interval.ms")
        .or("log.flush.scheduler.interval.ms").default(UNLIMITED);
    /// The largest batch that is accepted, measured after compression.
    max_message_bytes: i32 = topic("max.message.bytes", int(0..))
        .or("message.max.bytes").default("1048588");
    /// Whether records keep the producer's time or get the broker's.
    message_timestamp_type: TimestampType = topic("message.timestamp.type", TimestampType::RULE)
        .or("log.message.timestamp.type").default("CreateTime");
    /// A record whose CreateTime is further in the past is refused.
    message_timestamp_before_max_ms: i64 = topic("message.timestamp.before.max.ms", long(0..))
        .or("log.message.timestamp.before.max.ms").default(UNLIMITED);
    /// A record whose CreateTime is further in the future is refused.
    message_timestamp_after_max_ms: i64 = topic("message.timestamp.after.max.ms", long(0..))
        .or("log.message.timestamp.after.max.ms").default("3600000");
    /// With fewer replicas in sync, writes with `acks=all` are refused and consumers see nothing
    /// new. It is capped at the number of replicas.
    min_insync_replicas: i32 = topic("min.insync.replicas", int(1..))
        .or("min.insync.replicas").default("1").change(Change::ClusterWide);
    /// Whether a replica that may lack acknowledged records leads when no other can.
    unclean_leader_election_enable: bool = topic("unclean.leader.election.enable", BOOLEAN)
        .or("unclean.leader.election.enable").default("false");
    /// How long compaction keeps a tombstone.
    delete_retention_ms: i64 = topic("delete.retention.ms", long(0..))
        .or("log.cleaner.delete.retention.ms").default("86400000");
    /// A younger record is not compacted.
    min_compaction_lag_ms: i64 = topic("min.compaction.lag.ms", long(0..))
        .or("log.cleaner.min.compaction.lag.ms").default("0");
    /// An older record makes its log due for compaction, whatever the dirty ratio.
    max_compaction_lag_ms: i64 = topic("max.compaction.lag.ms", long(1..))
        .or("log.cleaner.max.compaction.lag.ms").default(UNLIMITED);
    /// The share of a log that must be uncompacted before it is compacted again.
    min_cleanable_dirty_ratio: f64 = topic("min.cleanable.dirty.ratio", RATIO)
        .or("log.cleaner.min.cleanable.ratio").default("0.5");
    /// The replicas that, as leaders, are held to `leader.replication.throttled.rate`.
    leader_replication_throttled_replicas: ThrottledReplicas =
        topic("leader.replication.throttled.replicas", ThrottledReplicas::RULE).default("");
    /// The replicas that, as followers, are held to `follower.replication.throttled.rate`.
    follower_replication_throttled_replicas: ThrottledReplicas =
        topic("follower.replication.throttled.replicas", ThrottledReplicas::RULE).default("");
}
