//! The keys of one broker: its identity, shards, sockets and disks.

area! { server, "The broker",
    /// This node's id. A cluster needs it set, to a number that no other node has;
    /// standalone it is 1.
    node_id: BrokerId = broker("node.id", int(-1..)).or("broker.id");
    /// The id of a new cluster, by default a random one. New directories join no cluster with
    /// another. The variable `CLUSTER_ID` sets it too.
    cluster_id: Option<ClusterId> = broker("kring.cluster.id", CLUSTER_ID);
    /// The names of the [providers](#values-from-providers) to which other values may refer.
    config_providers: Vec<String> = broker("config.providers", Rule::Any(Kind::List));
    /// Where the partitions are kept. A file that does not set it gets a warning.
    /// Without a file, `./kring-data`.
    log_dirs: Vec<PathBuf> = broker("log.dirs", DIRECTORIES).or("log.dir").default("/tmp/kafka-logs");
    /// The log directories that get no new replicas. With all of them, the broker is
    /// [cordoned](balancer.md#draining-a-broker).
    cordoned_log_dirs: Vec<PathBuf> = broker(Cordon::KEY, CORDONED).default("").change(Change::PerBroker);
    /// The bytes a second that are copied between this broker's log directories, for all moves
    /// together.
    log_dir_move_bytes_per_second: i64 = broker("replica.alter.log.dirs.io.max.bytes.per.second", long(0..))
        .default(UNLIMITED).change(Change::Dynamic);
    /// The number of shards, each a thread that owns partitions and connections. By default one
    /// for each entry of `kring.cpus`, but no more than the cgroup's `cpu.max` pays for. More may
    /// be set.
    shards: usize = broker("kring.shards", int(1..=1024));
    /// The CPUs on which all of the broker's threads run, and to which the shards are pinned in
    /// turn. By default all that the process may use, [in a good order](hosts.md#cpus).
    cpus: Vec<usize> = broker("kring.cpus", CPU_LIST);
    /// The memory for requests, replies and caches, which is [divided](limits.md#memory) among the
    /// shards. By default half of the cgroup's `memory.max` or of the host's, and at most 4 GiB.
    memory_bytes: usize = broker("kring.memory.bytes", long(16_777_216..));
    /// The most that a shard's journal takes in each log directory, and so about the most memory
    /// for batches that are not in their segments yet. By default 32 MiB, or its part of
    /// `kring.memory.bytes` if that is less.
    journal_bytes: usize = broker("kring.journal.bytes", int(32_768..));
    /// Forces one way of sending fetched records, for measuring.
    fetch_path: FetchPath = broker("kring.fetch.path", FetchPath::RULE).default("auto");
    /// A batch that inflates beyond this is refused.
    max_decompressed_batch_bytes: usize =
        broker("kring.max.decompressed.batch.bytes", int(1..)).default("134217728");
    /// Where metrics and health checks are served; empty turns them off. If the default address
    /// is taken, the broker warns and goes on.
    http_listener: Option<Address> =
        broker("kring.http.listener", ADDRESS_OR_EMPTY).default("127.0.0.1:9644");
    /// The largest [push of a client's metrics](client-metrics.md). It may inflate to four times as much.
    telemetry_max_bytes: i32 = broker("telemetry.max.bytes", int(1..)).default("1048576");
    /// A request that takes this long is [recorded](metrics.md#slow-requests), with what it
    /// waited for.
    slow_request_ms: i32 = broker("kring.slow.request.ms", int(1..)).default("50").change(Change::Dynamic);

    /// Where to listen. An empty host is every interface, and port 0 is any free port. By default
    /// `PLAINTEXT://:9092`, and without a file `PLAINTEXT://127.0.0.1:9092`.
    listeners: Vec<Listener> = broker("listeners", LISTENERS);
    /// The addresses that clients are told. A listener that is not named here is advertised as it
    /// is bound, with the machine's host name in place of "every interface".
    advertised_listeners: Vec<Listener> = broker("advertised.listeners", LISTENERS);
    /// The protocol of each listener's name.
    listener_security_protocol_map: String = broker("listener.security.protocol.map", PROTOCOL_MAP)
        .default("SASL_SSL:SASL_SSL,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT");
    /// The listener on which brokers reach each other. By default PLAINTEXT, or else the first.
    inter_broker_listener_name: String = broker("inter.broker.listener.name", TEXT);
    /// A larger request closes its connection.
    socket_request_max_bytes: i32 = broker("socket.request.max.bytes", int(1..)).default("104857600");
    /// How many connections may wait to be accepted. Kafka's default is 50.
    socket_listen_backlog_size: i32 = broker("socket.listen.backlog.size", int(1..)).default("4096");
    /// A fixed send buffer for each connection. Not set, or at -1, the kernel sizes it as needed;
    /// Kafka's default is 102400.
    socket_send_buffer_bytes: Option<usize> = broker("socket.send.buffer.bytes", int(-1..));
    /// A fixed receive buffer for each connection. Not set, or at -1, the kernel sizes it as
    /// needed; Kafka's default is 102400.
    socket_receive_buffer_bytes: Option<usize> = broker("socket.receive.buffer.bytes", int(-1..));
    /// A connection that is idle for this long is closed; a negative value means never.
    connections_max_idle_ms: i64 = broker("connections.max.idle.ms", long(..)).default("600000");
    /// The most connections that the broker holds at once. Other brokers may exceed it, and with
    /// several listeners so may all on the inter-broker listener.
    max_connections: i32 = broker("max.connections", int(0..)).default("2147483647")
        .change(Change::Dynamic);
    /// The most connections from one address, not counting those of other brokers. 0 admits only
    /// the addresses that have an override.
    max_connections_per_ip: i32 = broker("max.connections.per.ip", int(0..)).default("2147483647")
        .change(Change::Dynamic);
    /// Other limits for some addresses. Names are looked up at the start, and when it changes.
    max_connections_per_ip_overrides: Vec<ConnectionOverride> =
        broker("max.connections.per.ip.overrides", CONNECTION_OVERRIDES)
        .change(Change::Dynamic);
    /// The most connections that are accepted in a second; further ones wait. With several
    /// listeners, the inter-broker listener is exempt.
    max_connection_creation_rate: i32 =
        broker("max.connection.creation.rate", int(0..)).default("2147483647")
        .change(Change::Dynamic);
    /// The memory for produces in progress, split evenly over the shards. A shard that has spent
    /// its part reads only small ones. -1 means 128 MiB for each shard, or its part of
    /// `kring.memory.bytes` if that is less.
    queued_max_request_bytes: i64 = broker("queued.max.request.bytes", long(-1..)).default("-1");
    /// A shard's memory for other requests that wait, and for replies that clients have yet to
    /// take. Past it, the costliest long poll is answered or the costliest connection closed.
    /// By default 128 MiB, or its part of `kring.memory.bytes` if that is less.
    max_held_bytes_per_shard: usize = broker("kring.max.held.bytes.per.shard", long(1_048_576..));
    /// A client that keeps the broker waiting for this long is slow, and is closed if it holds
    /// memory or descriptors that others need.
    slow_client_ms: i32 = broker("kring.slow.client.ms", int(1..)).default("1000");
    /// The most record bytes in one fetch reply. The first batch is sent even if it is larger.
    fetch_max_bytes: i32 = broker("fetch.max.bytes", int(1024..)).default("57671680");
    /// The most incremental fetch sessions that are kept. By default 500 for each shard, and at
    /// least 1,000.
    max_incremental_fetch_session_cache_slots: i32 =
        broker("max.incremental.fetch.session.cache.slots", int(0..));
    /// The most partitions in one reply to DescribeTopicPartitions.
    max_request_partition_size_limit: i32 =
        broker("max.request.partition.size.limit", int(1..)).default("2000");

    /// The partitions of a topic that is created without a count.
    num_partitions: i32 = broker("num.partitions", int(1..)).default("1");
    /// The replicas of a topic that is created without a count.
    default_replication_factor: i32 =
        broker("default.replication.factor", int(1..=32767)).default("1");
    /// Whether a client may create a topic by asking for its metadata.
    auto_create_topics_enable: bool = broker("auto.create.topics.enable", BOOLEAN).default("true");
    /// Whether topics may be deleted.
    delete_topic_enable: bool = broker("delete.topic.enable", BOOLEAN).default("true");

    /// How often logs are searched for segments past their retention.
    log_retention_check_interval_ms: i64 =
        broker("log.retention.check.interval.ms", long(1..)).default("300000");
    /// How often it is noted how far each log is flushed, which is where crash recovery begins.
    log_flush_offset_checkpoint_interval_ms: i32 =
        broker("log.flush.offset.checkpoint.interval.ms", int(1..)).default("60000");
    /// The time before each round of reading all logs back to find damage. A round reads at most
    /// 10 MiB/s.
    log_scrub_interval_ms: i64 = broker("kring.log.scrub.interval.ms", long(1..)).default("86400000");
    /// Whether topics with the policy `compact` are compacted.
    log_cleaner_enable: bool = broker("log.cleaner.enable", BOOLEAN).default("true");
    /// How long compaction rests when it finds nothing to do.
    log_cleaner_backoff_ms: i64 = broker("log.cleaner.backoff.ms", long(0..)).default("15000")
        .change(Change::Dynamic);
    /// The memory in which compaction remembers keys, for the whole broker. By default 128 MiB, or
    /// its part of `kring.memory.bytes` if that is less.
    log_cleaner_dedupe_buffer_size: i64 = broker("log.cleaner.dedupe.buffer.size", long(1..))
        .change(Change::Dynamic);
    /// A partition forgets an idempotent producer that has been silent for this long.
    producer_id_expiration_ms: i32 = broker("producer.id.expiration.ms", int(1..)).default("86400000")
        .change(Change::Dynamic);
    /// How often silent producers are looked for.
    producer_id_expiration_check_interval_ms: i32 =
        broker("producer.id.expiration.check.interval.ms", int(1..)).default("600000");
}
