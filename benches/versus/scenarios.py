"""The measurements behind each scenario, in the order in which they run."""

import shlex
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace

from . import footprint, handover, kafka_tools, tls, wire, workloads
from .contender import Contender
from .options import Options
from .samples import Sample, Store
from .workloads import FLAT_OUT, FREEZE_SECONDS, Fields, Load

# Records a second. Kafka holds each of them on one core.
SHARE_RATE, LOW_RATE, BULK_RATE = 250, 2000, 100_000
# Stands in for a capacity that has not been measured.
ASSUMED_CAPACITY = 20_000
THROTTLE_MB_PER_S = 10
SHARD_COUNTS = (1, 2, 4)
KRINGS = ("kring", "baseline")
BROKERS = (*KRINGS, "kafka")
ALL = (*BROKERS, "floor")
CPU = "cpu_us_per_record"


@dataclass(frozen=True)
class Turn:
    """What a load may depend on."""

    options: Options
    store: Store
    contender: Contender | None = None
    number: int = 1

    @property
    def seconds(self) -> float:
        return self.options.seconds

    def share_of(self, measurement: str, share: float, products: tuple[str, ...] = BROKERS) -> float:
        """Of the lowest capacity among these products, so that all of them sustain it."""
        stored = (self.store.load(measurement, product) for product in products)
        rates = [rate for series in stored if series and (rate := series.median("rate"))]
        return float(f"{share * min(rates, default=ASSUMED_CAPACITY * self.options.scale):.2g}")

    def small(self) -> Load:
        return workloads.shape(self.seconds, replicas=1, partitions=16, producers=16, batches=1)

    def lone(self) -> Load:
        return workloads.shape(self.seconds, replicas=3, partitions=1, producers=1, batches=1)

    def wide(self, replicas: int = 3) -> Load:
        return workloads.shape(self.seconds, replicas, partitions=900, producers=4, batches=30)

    def tailing(self, rate: float = FLAT_OUT) -> Load:
        return workloads.tailing(rate, self.seconds)

    def low(self, partitions: int = 16, producers: int = 16) -> Load:
        return workloads.tailing(LOW_RATE * self.options.scale, self.seconds, partitions, producers)

    def bulk(self) -> Load:
        return workloads.bulk(BULK_RATE * self.options.scale, self.seconds)

    def bulk_over_tls(self) -> Load:
        return tls.secured(self.bulk())

    def replicated(self, rate: float = FLAT_OUT) -> Load:
        return workloads.replicated(rate, self.seconds)

    def light(self) -> float:
        return self.share_of("replicated", 0.1)

    def fault(self, action: str, partitions: int = 100) -> Load:
        """The first run hits kring's controller, which is its worst case, and later ones the other brokers."""
        assert self.contender
        broker, details = self.number, {"for": f"{FREEZE_SECONDS}s"} if action == "freeze" else {}
        if not self.options.launches:
            words = shlex.join([self.contender.product, action, str((broker - 1) % 3 + 1)])
            event: Fields = {"exec": f"{self.options.fault_command} {words}"}
        else:
            with wire.Connection(self.contender.session.brokers[0].port("listeners")) as connection:
                event = {action: {"broker": (connection.controller() + broker - 2) % 3 + 1, **details}}
        return workloads.failover(LOW_RATE * self.options.scale, self.seconds, partitions, event)

    def stored(self, times: int) -> Load:
        """The warm-up writes the data, and nothing is deleted."""
        return replace(self.bulk(), warmup=times * self.seconds / 10, topic={})

    def restart(self, times: int) -> Load:
        return replace(self.stored(times), seconds=0.25).having(events=[{"at": "0s", "restart": {"broker": 1}}])


@dataclass(frozen=True)
class Measurement:
    name: str
    scenarios: tuple[str, ...]
    load: Callable[[Turn], Load]
    products: tuple[str, ...] = BROKERS
    # The figure for which Kafka's threads are chosen. Without one, they stay as they were for the measurement before.
    tuned_for: str | None = None
    measure: Callable[[Contender, str, Load, int], Sample] = lambda contender, *what: contender.run(*what)
    # Whether it runs code of Kafka's that the stage's warm-up does not.
    needs_own_warmup: bool = False


@dataclass(frozen=True)
class Stage:
    """Measurements that share their clusters."""

    brokers: int
    # What warms Kafka up. With none, it is not started for the stage.
    warming: list[Callable[[Turn], Load]]
    measurements: list[Measurement]


def curve(name: str, load: Callable[[Turn, float], Load], percents: tuple[int, ...]) -> list[Measurement]:
    """Shares of the capacity that both sides have, and then of kring's own."""

    def point(label: str, percent: int, products: tuple[str, ...]) -> Measurement:
        return Measurement(
            label, (name,), lambda turn: load(turn, turn.share_of(name, percent / 100, products)), products
        )

    return [*(point(f"{name}-{percent}", percent, BROKERS) for percent in percents), point(f"{name}-own", 80, KRINGS)]


def with_shards(count: int, load: Callable[[Turn], Load]) -> Callable[[Turn], Load]:
    return lambda turn: replace(load(turn), brokers={"kring.shards": count})


ONE_BROKER = [
    Measurement("small", ("small",), Turn.small, ALL, CPU),
    Measurement("bulk", ("bulk",), Turn.bulk, ALL, CPU),
    Measurement("tailing", ("tailing",), Turn.tailing, tuned_for="rate"),
    *curve("tailing", Turn.tailing, (50, 80)),
    Measurement("small-steady", ("tailing", "small-steady"), Turn.low, ALL, CPU),
    Measurement("wide-1", ("wide-1",), lambda turn: turn.wide(1), tuned_for=CPU),
    Measurement("synced-1", ("synced-1",), lambda turn: workloads.syncing(turn.wide(1)), tuned_for="rate"),
    *(
        Measurement(name, ("producer-cpu",), load, tuned_for=CPU, measure=kafka_tools.measure)
        for name, load in (
            ("producer-small", lambda turn: turn.tailing().having(partitionsPerTopic=1)),
            ("producer-bulk", Turn.bulk),
        )
    ),
]
FOOTPRINT = [
    Measurement("memory", ("footprint",), Turn.bulk, measure=footprint.in_least_memory),
    Measurement("rest", ("rest",), with_shards(4, Turn.bulk), KRINGS, measure=footprint.at_rest),
]
KRING_ALONE = [
    Measurement("growth", ("growth",), lambda turn: turn.low(100, 50), KRINGS),
    Measurement("growth-partitions", ("growth",), lambda turn: turn.low(1000, 50), KRINGS),
    Measurement("growth-connections", ("growth",), lambda turn: turn.low(100, 500), KRINGS),
    Measurement("stored-1", ("growth",), lambda turn: turn.stored(1), KRINGS),
    Measurement("stored-10", ("growth",), lambda turn: turn.stored(10), KRINGS),
    Measurement("restart-1", ("growth",), lambda turn: turn.restart(1), KRINGS),
    Measurement("restart-10", ("growth",), lambda turn: turn.restart(10), KRINGS),
    Measurement(
        "endurance",
        ("endurance",),
        lambda turn: workloads.tailing(turn.share_of("tailing", 0.5, KRINGS), 10 * turn.seconds),
        KRINGS,
    ),
    *(Measurement(f"shards-{count}", ("shards",), with_shards(count, Turn.low), KRINGS) for count in SHARD_COUNTS),
]
# The kills come last, because a restarted Kafka must be warmed up again.
THREE_BROKERS = [
    Measurement("lone", ("lone",), Turn.lone, tuned_for=CPU),
    Measurement("replicated", ("replicated",), Turn.replicated, tuned_for="rate"),
    *curve("replicated", Turn.replicated, (10, 50, 80)),
    Measurement(
        "backlog", ("backlog",), lambda turn: workloads.backlog(turn.light(), turn.seconds, turn.options.launches)
    ),
    Measurement(
        "rebalance", ("rebalance",), lambda turn: workloads.lingering(workloads.rebalance(turn.light(), turn.seconds))
    ),
    Measurement(
        "rebalance-loaded",
        ("rebalance",),
        lambda turn: workloads.rebalance(turn.share_of("replicated", 0.5, KRINGS), turn.seconds),
        KRINGS,
    ),
    Measurement(
        "rebalance-unthrottled",
        ("unthrottled",),
        lambda turn: workloads.unthrottled(turn.replicated(turn.share_of("replicated", 0.5, KRINGS))),
        KRINGS,
    ),
    *(
        Measurement(name, ("handover",), lambda turn: turn.replicated(LOW_RATE), measure=measure)
        for name, measure in (("handover-java", handover.with_java), ("handover-librdkafka", handover.with_librdkafka))
    ),
    Measurement("balancing", ("balancing",), lambda turn: workloads.balancing(LOW_RATE, turn.seconds), KRINGS),
    Measurement("big-topic", ("big-topic",), lambda turn: workloads.beside_big_topic(LOW_RATE, turn.seconds), KRINGS),
    Measurement("restarts", ("restarts",), lambda turn: workloads.rolling_restart(turn.light(), turn.seconds), KRINGS),
    Measurement("kafka-tools", ("kafka-tools",), Turn.replicated, measure=kafka_tools.measure),
    Measurement("wide", ("wide",), Turn.wide, tuned_for=CPU),
    Measurement("synced", ("synced",), lambda turn: workloads.syncing(turn.wide()), tuned_for="rate"),
    Measurement("sync", ("sync",), lambda turn: workloads.syncing(turn.replicated())),
    Measurement("keyed", ("keyed",), lambda turn: workloads.keyed(turn.seconds)),
    Measurement(
        "throttle",
        ("throttle",),
        lambda turn: workloads.throttled_move(LOW_RATE, turn.seconds, THROTTLE_MB_PER_S * 10**6),
    ),
    Measurement(
        "rest-3000",
        ("rest",),
        lambda turn: turn.bulk().having(partitionsPerTopic=3000),
        KRINGS,
        measure=footprint.at_rest,
    ),
    Measurement(
        "share",
        ("share",),
        lambda turn: workloads.shared(SHARE_RATE * turn.options.scale, turn.seconds),
        ("kring", "kafka"),
        tuned_for=CPU,
        needs_own_warmup=True,
    ),
    Measurement("freeze", ("failover",), lambda turn: turn.fault("freeze")),
    Measurement("kill", ("failover",), lambda turn: turn.fault("kill")),
    Measurement("kill-3000", ("failover-3000",), lambda turn: turn.fault("kill", partitions=3000)),
]
STAGES = [
    Stage(1, [Turn.small, Turn.tailing], ONE_BROKER),
    Stage(3, [Turn.lone, Turn.wide, Turn.replicated], THREE_BROKERS),
    Stage(1, [], FOOTPRINT),
    Stage(1, [Turn.bulk_over_tls], [Measurement("tls", ("tls",), Turn.bulk_over_tls, tuned_for=CPU)]),
    Stage(1, [], KRING_ALONE),
]
# These run only when they are named.
OTHERS = [
    "small-steady",
    "wide-1",
    "synced-1",
    "producer-cpu",
    "rest",
    "growth",
    "shards",
    "endurance",
    "throttle",
    "unthrottled",
    "failover-3000",
]
USUAL = list(
    dict.fromkeys(
        name for stage in STAGES for one in stage.measurements for name in one.scenarios if name not in OTHERS
    )
)
# By default these are measured on ext4 as well as on XFS.
ON_BOTH = ("small", "bulk")


def obstacle(scenario: str, options: Options) -> str | None:
    """Why a scenario cannot run."""
    if not options.launches and scenario in ("footprint", "rest", "growth", "shards", "tls", "balancing", "restarts"):
        return "it needs a launched cluster"
    if not options.launches and scenario.startswith("failover") and not options.fault_command:
        return "it needs --fault-command"
    if scenario == "tls" and not shutil.which("openssl"):
        return "it needs openssl"
    return None
