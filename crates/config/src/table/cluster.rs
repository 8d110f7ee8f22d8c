//! The keys of a cluster: ZooKeeper, failover and replication.

area! { cluster, "Cluster and replication",
    /// The ZooKeeper servers through which brokers form a cluster, in place of a quorum.
    zookeeper_connect: Option<String> = broker("zookeeper.connect", ZOOKEEPER_SERVERS);
    /// ZooKeeper ends the session of a broker that has been silent for this long.
    zookeeper_session_timeout_ms: i32 =
        broker("zookeeper.session.timeout.ms", int(1..)).default("18000");
    /// How long to try to reach ZooKeeper. When not set, it follows the session timeout.
    zookeeper_connection_timeout_ms: i32 =
        broker("zookeeper.connection.timeout.ms", int(1..)).default("18000");
    /// Whether the tree is [secured](zookeeper.md#securing-the-tree) at the start. When not set,
    /// it is left as it is, and may hold no SCRAM credentials or ACLs. `false` allows them in an open tree.
    zookeeper_set_acl: Option<bool> = broker("zookeeper.set.acl", BOOLEAN);
    /// The name for ZooKeeper's digest authentication, the same on every broker.
    zookeeper_digest_user: Option<String> = broker("kring.zookeeper.digest.user", TEXT);
    /// Its password.
    zookeeper_digest_password: Hidden = broker("kring.zookeeper.digest.password", PASSWORD);
    /// Whether ZooKeeper is reached [over TLS](zookeeper.md#tls-and-sasl).
    zookeeper_ssl_client_enable: bool = broker("zookeeper.ssl.client.enable", BOOLEAN).default("false");
    /// The file with the key and the certificate that ZooKeeper is shown.
    zookeeper_ssl_keystore_location: Option<PathBuf> = broker("zookeeper.ssl.keystore.location", TEXT);
    /// The password of that store and of its key.
    zookeeper_ssl_keystore_password: Hidden = broker("zookeeper.ssl.keystore.password", PASSWORD);
    /// Whichever it says, a file is read by its content.
    zookeeper_ssl_keystore_type: Option<String> = broker("zookeeper.ssl.keystore.type", STORE_TYPE);
    /// The file with the authorities of ZooKeeper's certificates. Without one, the system's.
    zookeeper_ssl_truststore_location: Option<PathBuf> = broker("zookeeper.ssl.truststore.location", TEXT);
    /// The password of that store.
    zookeeper_ssl_truststore_password: Hidden = broker("zookeeper.ssl.truststore.password", PASSWORD);
    /// As for the key store.
    zookeeper_ssl_truststore_type: Option<String> = broker("zookeeper.ssl.truststore.type", STORE_TYPE);
    /// The newest version that is offered to ZooKeeper.
    zookeeper_ssl_protocol: String =
        broker("zookeeper.ssl.protocol", Rule::OneOf(&["TLS", "TLSv1.2", "TLSv1.3"])).default("TLSv1.2");
    /// The versions that are offered, in place of `zookeeper.ssl.protocol`.
    zookeeper_ssl_enabled_protocols: Vec<String> =
        broker("zookeeper.ssl.enabled.protocols", Rule::ListOf(&["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"]));
    /// The cipher suites that are offered to ZooKeeper. When not set, all that kring has.
    zookeeper_ssl_cipher_suites: Vec<String> = broker("zookeeper.ssl.cipher.suites", Rule::Any(Kind::List));
    /// ZooKeeper's certificate must name its host. Unlike in Kafka, an empty value is refused.
    zookeeper_ssl_endpoint_identification_algorithm: String =
        broker("zookeeper.ssl.endpoint.identification.algorithm", IDENTIFICATION).default("HTTPS");
    /// The broker's rack. Replicas are spread over racks, and consumers can fetch from their own.
    broker_rack: Option<String> = broker("broker.rack", RACK);
    /// A broker whose heartbeats stop for this long loses its leaderships. Kafka's default is 9000.
    broker_session_timeout_ms: i32 = broker("broker.session.timeout.ms", int(1..)).default("6000");
    /// So does one whose heartbeats and replication streams both stop for this long. When not set,
    /// it follows a `broker.session.timeout.ms` that is.
    broker_silence_timeout_ms: i32 = broker("kring.broker.silence.timeout.ms", int(1..)).default("1000");
    /// The longest time between a broker's heartbeats to the controller.
    broker_heartbeat_interval_ms: i32 =
        broker("broker.heartbeat.interval.ms", int(1..)).default("2000");
    /// Whether a stopping broker first hands its leaderships over.
    controlled_shutdown_enable: bool = broker("controlled.shutdown.enable", BOOLEAN).default("true");
    /// Whether leadership returns to the preferred replicas by itself.
    auto_leader_rebalance_enable: bool =
        broker("auto.leader.rebalance.enable", BOOLEAN).default("true");
    /// How often leadership is returned to the preferred replicas.
    leader_imbalance_check_interval_seconds: i64 =
        broker("leader.imbalance.check.interval.seconds", long(1..)).default("300");

    /// A follower that has not caught up for this long leaves the in-sync replicas.
    replica_lag_time_max_ms: i64 = broker("replica.lag.time.max.ms", long(1..)).default("30000");
    /// The most bytes of one partition that are on their way to a follower. One batch always may be.
    replica_fetch_max_bytes: i32 = broker("replica.fetch.max.bytes", int(0..)).default("1048576");
    /// How long a follower rests after a failed connection or a bad batch.
    replica_fetch_backoff_ms: i32 = broker("replica.fetch.backoff.ms", int(0..)).default("1000");
    /// The [window](cluster.md#replication) of one stream to this follower, for all its partitions.
    replica_fetch_response_max_bytes: i32 =
        broker("replica.fetch.response.max.bytes", int(0..)).default("10485760");
    /// A replication stream that is silent for this long is closed.
    replica_socket_timeout_ms: i32 = broker("replica.socket.timeout.ms", int(1..)).default("30000");
    /// Which replica a consumer reads from: the leader, or one in the consumer's `client.rack`.
    replica_selector_class: ReplicaSelector = broker("replica.selector.class", ReplicaSelector::RULE);
    /// The bytes a second that this broker sends for throttled replicas.
    leader_replication_throttled_rate: i64 = broker("leader.replication.throttled.rate", long(0..))
        .default(UNLIMITED).change(Change::Dynamic);
    /// The bytes a second that this broker takes for throttled replicas.
    follower_replication_throttled_rate: i64 = broker("follower.replication.throttled.rate", long(0..))
        .default(UNLIMITED).change(Change::Dynamic);
}
