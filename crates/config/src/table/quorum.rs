//! The keys of a cluster without ZooKeeper.

area! { quorum, "The quorum",
    /// Whether this node is a broker, a controller of [the quorum](quorum.md), or both.
    process_roles: Vec<String> = broker("process.roles", Rule::ListOf(&["broker", "controller"]));
    /// The controllers, which found the quorum and then keep their votes.
    controller_quorum_voters: Vec<StaticVoter> = broker("controller.quorum.voters", VOTER_LIST);
    /// Where to find the quorum, if the voters are not listed.
    controller_quorum_bootstrap_servers: Vec<Address> =
        broker("controller.quorum.bootstrap.servers", SERVER_LIST);
    /// The listeners of a controller. Other nodes call it on the first. Without a quorum they are
    /// neither bound nor advertised.
    controller_listener_names: Vec<String> = broker("controller.listener.names", Rule::Any(Kind::List));
    /// The mechanism with which nodes log in to a controller.
    sasl_mechanism_controller_protocol: String =
        broker("sasl.mechanism.controller.protocol", TEXT).default("GSSAPI");
    /// Whether a controller that starts without a vote gets one by itself.
    controller_quorum_auto_join_enable: bool =
        broker("controller.quorum.auto.join.enable", BOOLEAN).default("false");
    /// A voter that hears nothing of the leader for about this long stands for election.
    controller_quorum_fetch_timeout_ms: i32 =
        broker("controller.quorum.fetch.timeout.ms", int(100..)).default("2000");
    /// Where a controller keeps its store. By default the first of `log.dirs`.
    metadata_log_dir: Option<PathBuf> = broker("metadata.log.dir", DIRECTORY);
    /// A controller replaces its log with a snapshot when it has grown by this much.
    metadata_snapshot_bytes: usize =
        broker("metadata.log.max.record.bytes.between.snapshots", long(1..)).default("20971520");
    /// How long a starting broker looks for the quorum. A node with a controller never gives up.
    initial_broker_registration_timeout_ms: i32 =
        broker("initial.broker.registration.timeout.ms", int(1..)).default("60000");
}
