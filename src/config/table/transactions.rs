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
    /// How often transactions past their timeout are looked for.
    transaction_abort_timed_out_transaction_cleanup_interval_ms: i32 =
        broker("transaction.abort.timed.out.transaction.cleanup.interval.ms", int(1..)).default("10000");
    /// How often unused transactional ids are looked for.
    transaction_remove_expired_transaction_cleanup_interval_ms: i32 =
        broker("transaction.remove.expired.transaction.cleanup.interval.ms", int(1..)).default("3600000");
    /// Whether a partition asks the coordinator before it takes a transaction's first write.
    transaction_partition_verification_enable: bool =
        broker("transaction.partition.verification.enable", BOOLEAN).default("true");
}
