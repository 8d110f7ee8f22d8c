"""The rows of the table. Each sets a figure of kring against another, most with a bound on the ratio."""

from dataclasses import dataclass

from .scenarios import SHARD_COUNTS

RATE_FACTOR = 2


@dataclass(frozen=True)
class Target:
    scenario: str
    label: str
    measurement: str
    figure: str
    at_most: float | None = None
    at_least: float | None = None
    # The other side, where it is not Kafka's same figure of the same measurement.
    product: str = "kafka"
    other_measurement: str | None = None
    other_figure: str | None = None
    # Its bound holds only where something other than the brokers kept kring's search from its target.
    if_capped: bool = False

    @property
    def more_is_better(self) -> bool:
        return self.figure in ("rate", "requests_per_cpu_s", "copy_mb_per_s")


def highest_rate(name: str, limit: str) -> list[Target]:
    return [
        Target(name, f"records/s at a p99 of {limit}", name, "rate", at_least=RATE_FACTOR),
        Target(name, "CPU µs a record, each at that rate", name, "cpu_us_per_record", 0.5, if_capped=True),
        Target(name, "the same, whole machine", name, "machine_us_per_record"),
    ]


def own(scenario: str, label: str, measurement: str, base: str, figure: str, at_most: float | None = 1.5) -> Target:
    return Target(scenario, label, measurement, figure, at_most, product="kring", other_measurement=base)


def to_steady(name: str, label: str, figure: str, steady: str, at_most: float) -> Target:
    return Target(name, f"{label}, to its own steady p99", name, figure, at_most, product="kring", other_figure=steady)


TARGETS = [
    Target("small", "requests a CPU-second, each at its highest rate", "small", "requests_per_cpu_s", at_least=3),
    Target("small", "that rate, at a p99 of 50 ms", "small", "rate"),
    Target("small", "CPU µs a request, whole machine", "small", "machine_us_per_record"),
    Target("small", "requests a CPU-second at a low rate", "small-steady", "requests_per_cpu_s"),
    Target("small", "the same, to the floor", "small-steady", "requests_per_cpu_s", product="floor"),
    Target("small", "p99 ms at that rate", "small-steady", "p99_ms"),
    Target("bulk", "CPU-s a GB", "bulk", "cpu_s_per_gb", 0.6),
    Target("bulk", "the same, to the floor", "bulk", "cpu_s_per_gb", 1.3, product="floor"),
    Target("bulk", "CPU µs a record, whole machine", "bulk", "machine_us_per_record"),
    Target("bulk", "p99 ms", "bulk", "p99_ms"),
    Target("tls", "CPU-s a GB", "tls", "cpu_s_per_gb", 0.7),
    Target("tls", "CPU µs a record, whole machine", "tls", "machine_us_per_record"),
    Target("tls", "p99 ms", "tls", "p99_ms"),
    *highest_rate("replicated", "50 ms"),
    Target("replicated", "p99 ms at half of Kafka's rate", "steady", "p99_ms", 1 / 3),
    Target("replicated", "CPU µs a record at that rate", "steady", "cpu_us_per_record"),
    Target("kafka-tools", "records/s from ProducerPerformance", "kafka-tools", "rate"),
    Target("kafka-tools", "CPU µs a record, each at that rate", "kafka-tools", "cpu_us_per_record"),
    Target("kafka-tools", "mean ms by EndToEndLatency", "kafka-tools", "mean_ms"),
    Target("kafka-tools", "its p99, in whole ms", "kafka-tools", "p99_ms"),
    *highest_rate("sync", "1 s"),
    *highest_rate("keyed", "1 s"),
    Target("backlog", "produce p99 ms in the drain", "backlog", "event_produce_p99_ms", 0.5),
    to_steady("backlog", "the same", "event_produce_p99_ms", "after_produce_p99_ms", 2),
    Target("rebalance", "p99 ms in the move", "rebalance", "event_p99_ms", 1 / 3),
    to_steady("rebalance", "the same", "event_p99_ms", "before_p99_ms", 1.5),
    Target("rebalance", "MB/s copied under the same throttle", "rebalance", "copy_mb_per_s"),
    Target("failover", "longest gap ms, killed", "kill", "gap_ms", 0.2),
    Target("failover", "longest gap ms, frozen", "freeze", "gap_ms", 1),
    Target("footprint", "resident MiB in bulk", "bulk", "memory_mib", 0.1),
    own("growth", "CPU µs a record, 1,000 to 100 partitions", "growth-partitions", "growth", "cpu_us_per_record"),
    own("growth", "CPU µs a record, 500 to 50 connections", "growth-connections", "growth", "cpu_us_per_record"),
    own("growth", "CPU µs a record, 10 times the data", "stored-10", "stored-1", "cpu_us_per_record"),
    own("growth", "ms to start, 10 times the data", "restart-10", "restart-1", "start_ms"),
    *(
        own(
            "shards",
            f"CPU µs a request, {count} shards to 1",
            f"shards-{count}",
            "shards-1",
            "cpu_us_per_request",
            None,
        )
        for count in SHARD_COUNTS[1:]
    ),
]
