"""The rows of the table: a figure of each side, and the project's targets for kring's."""

from dataclasses import dataclass

from .scenarios import CPU, SHARD_COUNTS, THROTTLE_MB_PER_S

MACHINE = "machine_us_per_record"


@dataclass(frozen=True)
class Target:
    """A limit on kring's figure, or on its ratio to the same figure of `product`."""

    limit: float
    product: str | None = None
    # Where that is from another measurement.
    measurement: str | None = None


@dataclass(frozen=True)
class Figure:
    measurement: str
    name: str
    # `{rate}` stands for the records a second.
    label: str
    targets: tuple[Target, ...] = ()
    # Whether docs/performance.md has room for it. It always has for a figure with a target.
    is_headline: bool = True

    @property
    def more_is_better(self) -> bool:
        return self.name == "rate"


def detail(measurement: str, name: str, label: str) -> Figure:
    return Figure(measurement, name, label, is_headline=False)


def shape(name: str, *targets: Target, rate: tuple[Target, ...] = (), is_brief: bool = False) -> list[Figure]:
    return [
        Figure(name, CPU, "CPU µs a batch", targets),
        Figure(name, MACHINE, "the same, whole machine", is_headline=not is_brief),
        Figure(name, "rate", "batches/s", rate, is_headline=not is_brief),
        detail(name, "records_per_request", "batches a request"),
    ]


def capacity(name: str, *targets: Target) -> list[Figure]:
    return [
        Figure(name, "rate", "records/s at saturation", targets),
        detail(name, CPU, "CPU µs a record, each at that rate"),
        detail(name, MACHINE, "the same, whole machine"),
    ]


def point(name: str, *targets: Target, headlines: tuple[str, ...] = ()) -> list[Figure]:
    return [
        Figure(name, CPU, "CPU µs a record at {rate}/s", targets, CPU in headlines),
        Figure(name, MACHINE, "the same, whole machine", is_headline=MACHINE in headlines),
        Figure(name, "p99_ms", "p99 ms at {rate}/s", is_headline="p99_ms" in headlines),
        detail(name, "lateness_p99_ms", "p99 ms of the generator's own lateness"),
    ]


def growth(name: str, base: str, figure: str, label: str) -> Figure:
    return Figure(name, figure, label, (Target(1.5, "kring", base),))


def loaded_move(name: str) -> list[Figure]:
    return [
        Figure(name, "before_p99_ms", "p99 ms before the move, at {rate}/s"),
        Figure(name, "p99_to_before", "p99 in the move to that", (Target(1.2),)),
        Figure(name, "p999_to_before", "the same for p99.9", (Target(2),)),
        Figure(name, "event_seconds", "seconds that the move takes"),
    ]


def disturbance(name: str, limit: float) -> list[Figure]:
    return [
        Figure(name, "all_p99_to_before", "p99 meanwhile to the steady one, at {rate}/s", (Target(limit),)),
        Figure(name, "during_p99_ms", "p99 ms meanwhile"),
        detail(name, "gap_ms", "longest wait ms"),
    ]


def at_rest(name: str, label: str) -> list[Figure]:
    return [Figure(name, "memory_mib", f"resident MiB {label}"), Figure(name, "core_percent", f"% of a core {label}")]


FIGURES = [
    *shape("small", Target(0.33, "kafka"), Target(1.4, "floor")),
    *shape("lone", Target(0.5, "baseline"), is_brief=True),
    Figure("lone", "round_trip_us", "p50 µs", (Target(0.5, "baseline"),)),
    *shape("wide", Target(0.25, "baseline"), is_brief=True),
    *shape("synced", Target(0.15, "baseline")),
    *shape("wide-1", Target(0.3, "baseline")),
    *shape("synced-1", Target(0.15, "baseline"), rate=(Target(6, "baseline"),)),
    *capacity("tailing"),
    detail("tailing", "generator_us_per_record", "the generator's CPU µs a record, with verification"),
    *point("small-steady", Target(1.5, "floor"), headlines=(CPU, "p99_ms")),
    *point("tailing-50", headlines=(CPU, "p99_ms")),
    *point("tailing-80"),
    *point("tailing-own"),
    Figure("endurance", "p999_ms", "p99.9 ms at {rate}/s", (Target(0.5, "baseline"),)),
    Figure("bulk", "cpu_s_per_gb", "CPU-s a GB", (Target(0.5, "kafka"), Target(1.3, "floor"))),
    Figure("bulk", "machine_s_per_gb", "the same, whole machine"),
    detail("bulk", "p99_ms", "p99 ms"),
    Figure("tls", "cpu_s_per_gb", "CPU-s a GB", (Target(0.7, "kafka"),)),
    detail("tls", "machine_s_per_gb", "the same, whole machine"),
    detail("tls", "p99_ms", "p99 ms"),
    Figure("memory", "memory_mib", "resident MiB in bulk", (Target(0.1, "kafka"),)),
    detail("memory", "heap_mib", "MiB of heap"),
    *capacity("replicated", Target(2, "kafka")),
    *point("replicated-10", headlines=("p99_ms",)),
    *point("replicated-50", headlines=(CPU, MACHINE)),
    Figure("replicated-50", "net_p99_ms", "p99 ms at {rate}/s, less the linger", (Target(0.2, "kafka"),)),
    *point("replicated-80", headlines=("p99_ms",)),
    *point("replicated-own"),
    Figure("kafka-tools", "rate", "records/s from ProducerPerformance"),
    Figure("kafka-tools", CPU, "CPU µs a record, each at that rate"),
    detail("kafka-tools", "mean_ms", "mean ms by EndToEndLatency"),
    detail("kafka-tools", "p99_ms", "its p99, in whole ms"),
    Figure("producer-small", CPU, "CPU µs a request, each at its own rate"),
    Figure("producer-bulk", "cpu_s_per_gb", "CPU-s a GB, each at its own rate"),
    *capacity("sync", Target(2, "kafka")),
    *capacity("keyed", Target(2, "kafka")),
    Figure("share", CPU, "CPU µs a record at {rate}/s", (Target(0.33, "kafka"),)),
    detail("share", MACHINE, "the same, whole machine"),
    Figure("share", "p99_ms", "p99 ms at {rate}/s", (Target(0.33, "kafka"),)),
    detail("share", "lateness_p99_ms", "p99 ms of the generator's own lateness"),
    Figure("backlog", "event_produce_p99_ms", "produce p99 ms in the drain", (Target(0.5, "kafka"),)),
    Figure("backlog", "produce_p99_to_after", "the same, to its steady p99", (Target(1.5),)),
    Figure("rebalance", "before_p99_ms", "p99 ms before the move, at a linger of 20 ms"),
    Figure("rebalance", "event_p99_ms", "p99 ms in the move at {rate}/s", (Target(0.33, "kafka"),)),
    detail("rebalance", "p99_to_before", "the same, to its steady p99"),
    Figure("rebalance", "event_seconds", "seconds that the move takes"),
    *loaded_move("rebalance-loaded"),
    *loaded_move("rebalance-unthrottled"),
    # One back-off, with its jitter, and the delivery itself.
    *(
        Figure(name, "gap_ms", "longest delivery ms", (Target(150),))
        for name in ("handover-java", "handover-librdkafka")
    ),
    detail("handover-java", "p99_ms", "p99 ms"),
    detail("handover-librdkafka", "p99_ms", "p99 ms"),
    detail("handover-librdkafka", "delayed", "records that back off when all leaders move"),
    *disturbance("restarts", 1.5),
    *disturbance("balancing", 1.5),
    *disturbance("big-topic", 2),
    Figure("throttle", "copy_mb_per_s", f"MB/s copied under a throttle of {THROTTLE_MB_PER_S}"),
    Figure("kill", "gap_ms", "longest wait ms", (Target(0.2, "kafka"),)),
    Figure("freeze", "gap_ms", "longest wait ms", (Target(2000),)),
    Figure("kill-3000", "gap_ms", "longest wait ms"),
    Figure("rest", "start_ms", "ms to start with four shards"),
    *at_rest("rest", "at rest"),
    *at_rest("rest-3000", "for one of three brokers"),
    detail("growth", CPU, "CPU µs a record, 100 partitions and 50 connections"),
    growth("growth-partitions", "growth", CPU, "CPU µs a record, 1,000 partitions"),
    growth("growth-connections", "growth", CPU, "CPU µs a record, 500 connections"),
    growth("stored-10", "stored-1", CPU, "CPU µs a record, 10 times the data"),
    growth("restart-10", "restart-1", "start_ms", "ms to start, 10 times the data"),
    *(Figure(f"shards-{count}", CPU, "CPU µs a request") for count in SHARD_COUNTS),
]
# The points of each curve of p99 against load.
CURVES = {
    "tailing: one broker, 100 bytes a request": ("small-steady", "tailing-50", "tailing-80", "tailing-own"),
    "replicated: three brokers, 1 KiB": ("replicated-10", "replicated-50", "replicated-80", "replicated-own"),
}
