"""Measures a broker with many shards, clients and partitions. Exits 1 if it misses a target."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from versus import workloads
from versus.workloads import Fields, Load

from . import crowds, partitions
from .broker import Run, judge, parser, running

SHARDS = 64
MAX_MEBIBYTES = 512
MAX_FAILOVER_MS = 1000


def memory(options: argparse.Namespace) -> bool:
    """Consumers keep up, so every shard fills its cache of latest batches."""
    workload: Fields = {"messageSize": 1000, "partitionsPerTopic": 4 * SHARDS, "producersPerTopic": 8}
    load = Load(40_000, 60, workload | {"consumerPerSubscription": 8}, {"linger.ms": 10}).expiring()
    with running(options, {"kring.shards": SHARDS}) as broker:
        megabytes = Run(broker, load).measured()["achieved_per_sec"] / 1000
        peak = broker.mebibytes("VmHWM")
    what = f"{SHARDS} shards at {megabytes:.0f} MB/s had at most {peak:.0f} MiB resident"
    return judge(what, peak <= MAX_MEBIBYTES and megabytes > 39)


def listen_overflows() -> int:
    names, counts = (line.split() for line in Path("/proc/net/netstat").read_text().splitlines()[:2])
    return int(counts[names.index("ListenOverflows")])


def election(options: argparse.Namespace) -> bool:
    """All brokers and the generator have one address, whose limit is below the number of streams."""
    load = workloads.replicated(1000, 10).having(
        partitionsPerTopic=3 * SHARDS, consumerMode="assigned", events=[{"at": "30%", "elect": {"share": 1}}]
    )
    settings: Fields = {"kring.shards": SHARDS, "max.connections.per.ip": 50}
    with running(options, settings, brokers=3) as broker:
        before = listen_overflows()
        p99_ms = Run(broker, load).measured()["events"][0]["end_to_end_us"]["p99"] / 1000
        overflows = listen_overflows() - before
    what = f"an election on 3 brokers of {SHARDS} shards: p99 {p99_ms:.0f} ms, {overflows} listen overflows"
    return judge(what, not overflows)


def failover(options: argparse.Namespace) -> bool:
    """It kills the controller, which is the worst case."""
    with running(options, {}, brokers=3) as broker:
        victim = broker.connect().controller()
        load = workloads.failover(500, 10, 10_000, {"kill": {"broker": victim}}).having(topics=2, probe=False)
        load = replace(load.having(consumerPerSubscription=0), topic={}, warmup=10)
        _, result = broker.session.run("failover", load)
    if failure := result["run"]["failure"]:
        raise ChildProcessError(f"kring-loadgen has failed: {failure}")
    longest_ms = result["measured"]["events"][0]["produce_us"]["max"] / 1000
    what = f"with 20,000 partitions on 3 brokers, no record waited over {longest_ms:.0f} ms for a failover"
    return judge(what, longest_ms <= MAX_FAILOVER_MS)


STEPS: dict[str, Callable[[argparse.Namespace], bool]] = {
    "slow": crowds.beside_slow_producers,
    "stalled": crowds.beside_stalled_frames,
    "frozen": crowds.beside_a_frozen_follower,
    "memory": memory,
    "election": election,
    "partitions": partitions.measure,
    "failover": failover,
}


def main() -> int:
    flags = parser(__doc__)
    flags.add_argument("steps", nargs="*", default=list(STEPS), help="those to run")
    options = flags.parse_args()
    if unknown := [step for step in options.steps if step not in STEPS]:
        flags.error(f"there is no step {unknown[0]!r}; the steps are {', '.join(STEPS)}")
    held = [STEPS[step](options) for step in options.steps]
    return 0 if all(held) else 1
