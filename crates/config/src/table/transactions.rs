//! The keys of the transaction coordinator.

area! { transactions, "Transactions",
    /// The partitions of `__transaction_state`, used when it is created.
    transaction_state_log_num_partitions: i32 =
        broker("transaction.state.log.num.partitions", int(1..)).default("50");
    /// The replicas of `__transaction_state`. Transactions wait until there are this many brokers.
    transaction_state_log_replication_factor: i16 =
        broker("transaction.state.log.replication.factor", short(1..)).default("3").standalone("1");
    /// The `min.insync.replicas` of `__transaction_state`, used when it is created.
    transaction_state_log_min_isr: i32 =
        broker("transaction.state.log.min.isr", int(1..)).default("2").standalone("1");
    /// The segment size of `__transaction_state`, used when it is created.
    transaction_state_log_segment_bytes: i32 =
        broker("transaction.state.log.segment.bytes", int(14..)).default("104857600");
    /// The longest transaction timeout that a producer may ask for.
    transaction_max_timeout_ms: i32 = broker("transaction.max.timeout.ms", int(1..)).default("900000");
    /// A transactional id that is unused for this long is forgotten.
    transactional_id_expiration_ms: i32 =
        broker("transactional.id.expiration.ms", int(1..)).default("604800000");
    /// The memory for the transactional ids of one partition of `__transaction_state`. An id counts
    /// as its length and 256 bytes.
    max_transactional_id_bytes_per_partition: i32 =
        broker("kring.max.transactional.id.bytes.per.partition", int(1..)).default("67108864");
    /// How long a transaction's first request waits for the markers of the transaction before.
    add_partitions_to_txn_retry_backoff_max_ms: i32 =
        broker("add.partitions.to.txn.retry.backoff.max.ms", int(0..)).default("100");
    /// Whether a partition asks the coordinator before it takes a transaction's first write.
    transaction_partition_verification_enable: bool =
        broker("transaction.partition.verification.enable", BOOLEAN).default("true").change(Change::Dynamic);
}
