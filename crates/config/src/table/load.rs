//! The keys by which load is measured, and levelled between a broker's shards.

area! { load, "Measuring load",
    /// The spans over which the controller averages traffic. A plan levels the longest and must
    /// help in the others; there is no snapshot before the shortest is full.
    balancer_windows_seconds: Vec<usize> =
        broker("kring.balancer.windows.seconds", WINDOWS).default("60,300,900");
    /// The bytes a second that this broker's network carries in each direction. Load is levelled
    /// in proportion to it; a broker without it counts as average.
    network_bandwidth: Option<i64> = broker("kring.network.bandwidth", long(1..));
    /// The same for single listeners, as `NAME:BYTES_PER_SECOND`. The fullest one caps the broker.
    listener_bandwidths: Vec<ListenerBandwidth> = broker("kring.listener.bandwidths", BANDWIDTHS);
    /// How often the shards' loads are compared.
    shard_balance_interval_ms: i64 =
        broker("kring.shard.balance.interval.ms", long(1000..)).default("10000");
    /// A shard gives a partition to a cooler one only when it is at work for this share of the
    /// time. At 1 partitions stay where they are.
    shard_balance_busy_ratio: f64 = broker("kring.shard.balance.busy.ratio", RATIO).default("0.5");
}
