"""The measurements behind each scenario, in the order in which they run."""

import shlex
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from . import tls, workloads
from .options import Options
from .samples import Store
from .workloads import FREEZE_SECONDS, Fields, Load

# Records a second. Kafka holds each of them on one core, and the first leaves part of that core idle.
SMALL_RATE, BULK_RATE, STEADY_RATE, LOW_RATE = 2000, 100_000, 10_000, 2000
SHARD_COUNTS = (1, 2, 4)


@dataclass(frozen=True)
class Turn:
    """What a load may depend on."""

    options: Options
    store: Store
    product: str
    number: int

    def small(self, partitions: int = 16, producers: int = 16) -> Load:
        load = workloads.small(SMALL_RATE * self.options.scale, self.options.seconds, partitions, producers)
        return load.having(latenessLimit="50ms")

    def bulk(self) -> Load:
        return workloads.bulk(BULK_RATE * self.options.scale, self.options.seconds)

    def bulk_over_tls(self) -> Load:
        return tls.secured(self.bulk())

    def highest(self, measurement: str, product: str) -> float | None:
        series = self.store.load(measurement, product)
        return series.median("rate") if series else None

    def search(self, measurement: str, shape: Callable[[float, float], Load], p99_ms: int, guess: float) -> Load:
        known = self.highest(measurement, self.product)
        load = shape(known or guess * self.options.scale, self.options.seconds)
        return workloads.searching(load, p99_ms, self.options.precision, is_near=known is not None)

    def steady(self) -> tuple[float, float]:
        """Half of Kafka's highest rate, if that is known, and the length of a run."""
        highest = self.highest("replicated", "kafka")
        return (highest / 2, self.options.seconds) if highest else self.busy()

    def busy(self) -> tuple[float, float]:
        """On few cores, half of Kafka's highest rate would leave next to nothing to drain or to move."""
        return STEADY_RATE * self.options.scale, self.options.seconds

    def unthrottled(self) -> Load:
        """The rate sets only the number of records."""
        return workloads.replicated(BULK_RATE * self.options.scale, self.options.seconds)

    def fault(self, action: str, **details: object) -> Load:
        """The brokers take turns, so that kring's controller is hit as well."""
        broker = (self.number - 1) % 3 + 1
        event: Fields = {action: {"broker": broker, **details}}
        if not self.options.launches:
            event = {"exec": f"{self.options.fault_command} {shlex.join([self.product, action, str(broker)])}"}
        return workloads.failover(LOW_RATE * self.options.scale, event)

    def stored(self, times: int) -> Load:
        """The warm-up writes the data."""
        seconds = self.options.seconds / 4
        return replace(self.bulk(), warmup=times * seconds, seconds=seconds)

    def restart(self, times: int) -> Load:
        return replace(self.stored(times), seconds=0.25).having(events=[{"at": "0s", "restart": {"broker": 1}}])


@dataclass(frozen=True)
class Measurement:
    name: str
    scenarios: tuple[str, ...]
    load: Callable[[Turn], Load]
    settings: Fields = field(default_factory=dict)
    # Whether Kafka is warmed up with this very load first.
    warms: bool = False
    # The bytes of a batch and the records in it, if the floor is measured beside it.
    floor: tuple[int, int] | None = None
    by_kafka_tools: bool = False


@dataclass(frozen=True)
class Stage:
    """Measurements that share their clusters."""

    brokers: int
    products: tuple[str, ...]
    warmup: Callable[[Turn], Load]
    measurements: list[Measurement]
    # Whether both variants of Kafka are measured, or only the one that did better in the warm-up.
    keeps_both_kafkas: bool = False


ONE_BROKER = [
    Measurement("small", ("small",), lambda turn: turn.search("small", workloads.small, 50, 1.6e4)),
    Measurement("small-steady", ("small", "small-steady"), Turn.small, floor=(170, 1)),
    Measurement("bulk", ("bulk", "footprint"), Turn.bulk, warms=True, floor=(workloads.BATCH_BYTES, 126)),
]
OVER_TLS = [Measurement("tls", ("tls",), Turn.bulk_over_tls)]
KRING_ALONE = [
    Measurement("growth", ("growth",), lambda turn: turn.small(100, 50)),
    Measurement("growth-partitions", ("growth",), lambda turn: turn.small(1000, 50)),
    Measurement("growth-connections", ("growth",), lambda turn: turn.small(100, 500)),
    Measurement("stored-1", ("growth",), lambda turn: turn.stored(1)),
    Measurement("stored-10", ("growth",), lambda turn: turn.stored(10)),
    Measurement("restart-1", ("growth",), lambda turn: turn.restart(1)),
    Measurement("restart-10", ("growth",), lambda turn: turn.restart(10)),
    *(Measurement(f"shards-{count}", ("shards",), Turn.small, {"kring.shards": count}) for count in SHARD_COUNTS),
]
# The kill comes last, because a restarted Kafka is cold.
THREE_BROKERS = [
    Measurement("replicated", ("replicated",), lambda turn: turn.search("replicated", workloads.replicated, 50, 1.6e4)),
    Measurement("steady", ("replicated", "steady"), lambda turn: workloads.replicated(*turn.steady())),
    Measurement("kafka-tools", ("kafka-tools",), Turn.unthrottled, by_kafka_tools=True),
    Measurement("backlog", ("backlog",), lambda turn: workloads.backlog(*turn.busy(), evict=turn.options.launches)),
    Measurement("rebalance", ("rebalance",), lambda turn: workloads.rebalance(*turn.busy())),
    Measurement("sync", ("sync",), lambda turn: turn.search("sync", workloads.sync, 1000, 1.6e4)),
    Measurement("keyed", ("keyed",), lambda turn: turn.search("keyed", workloads.keyed, 1000, 8e3)),
    Measurement("freeze", ("failover",), lambda turn: turn.fault("freeze", **{"for": f"{FREEZE_SECONDS}s"})),
    Measurement("kill", ("failover",), lambda turn: turn.fault("kill")),
]


def small_warmup(turn: Turn) -> Load:
    return workloads.small(4 * SMALL_RATE * turn.options.scale, turn.options.seconds)


def replicated_warmup(turn: Turn) -> Load:
    return workloads.replicated(STEADY_RATE * turn.options.scale, 2 * turn.options.seconds)


STAGES = [
    Stage(1, ("kring", "kafka"), small_warmup, ONE_BROKER, keeps_both_kafkas=True),
    Stage(1, ("kring", "kafka"), Turn.bulk_over_tls, OVER_TLS, keeps_both_kafkas=True),
    Stage(1, ("kring",), Turn.small, KRING_ALONE),
    Stage(3, ("kring", "kafka"), replicated_warmup, THREE_BROKERS),
]
SCENARIOS = list(dict.fromkeys(name for stage in STAGES for one in stage.measurements for name in one.scenarios))


def obstacle(scenario: str, options: Options) -> str | None:
    """Why a scenario cannot run."""
    if not options.launches and scenario in ("footprint", "growth", "shards", "tls"):
        return "it needs the CPU and memory of a launched cluster"
    if not options.launches and scenario == "failover" and not options.fault_command:
        return "it needs --fault-command"
    if scenario == "tls" and not shutil.which("openssl"):
        return "it needs openssl"
    return None
