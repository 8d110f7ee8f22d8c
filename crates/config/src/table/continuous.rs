//! The keys of the balancer's continuous mode. The controller's values count.

area! { continuous, "Continuous balancing",
    /// Whether the controller levels the brokers by itself.
    balancer_mode: BalancerMode = broker("kring.balancer.mode", BalancerMode::RULE)
        .default("off").change(Change::ClusterWide);
    /// The loads that it levels.
    balancer_goals: Vec<String> = broker("kring.balancer.goals", GOALS)
        .default("ingress,egress").change(Change::ClusterWide);
    /// The brokers that are to lose all their replicas.
    balancer_drain: Vec<BrokerId> = broker("kring.balancer.drain", BROKER_IDS)
        .default("").change(Change::ClusterWide);
    /// The imbalance above which it plans.
    balancer_threshold: f64 = broker("kring.balancer.threshold", RATIO)
        .default("0.1").change(Change::ClusterWide);
    /// The imbalance that its plans aim at, or the threshold if that is lower.
    balancer_target: f64 = broker("kring.balancer.target", RATIO)
        .default("0.02").change(Change::ClusterWide);
    /// How long an imbalance must last before it plans, and a plan may stall before it gives up.
    balancer_patience_ms: i64 = broker("kring.balancer.patience.ms", long(1..))
        .default("60000").change(Change::ClusterWide);
    /// How long it leaves a partition alone after moving it.
    balancer_cooldown_ms: i64 = broker("kring.balancer.cooldown.ms", long(0..))
        .default("1800000").change(Change::ClusterWide);
    /// The most bytes that its plans copy in any hour.
    balancer_max_bytes_per_hour: i64 = broker("kring.balancer.max.bytes.per.hour", long(0..))
        .default("100000000000").change(Change::ClusterWide);
    /// The most bytes a second that a broker sends, or fetches, for one of its plans.
    balancer_throttle: i64 = broker("kring.balancer.throttle", long(1..))
        .default("100000000").change(Change::ClusterWide);
}
