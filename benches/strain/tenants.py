"""Whether a tenant that floods is held to its quotas, and leaves another's latency alone.

A quiet tenant runs alone on a standalone broker, and then again beside one that offers ten times its produce quota and
reads everything three times. Exits with 1 if a rate is off its quota by more than 10%, or a p99 has more than doubled.
"""

import os
import time
from dataclasses import dataclass

from versus import wire
from versus.workloads import RECORD_BYTES, SMALL_BYTES, Fields, Load

from .broker import Broker, Run, judge, parser, positive, running

RATE_TOLERANCE = 0.1
LATENCY_FACTOR = 2
# The flood spends its first burst in this time.
SETTLING_SECONDS = 8
QUOTAS = {"producer_byte_rate": "kring_produced_bytes_total", "consumer_byte_rate": "kring_fetched_bytes_total"}
LATENCIES = ("produce_us", "end_to_end_us")


@dataclass(frozen=True)
class Observation:
    seconds: float
    # Of the whole broker, by the quota that they count against.
    traffic: dict[str, float]
    p99_us: dict[str, float]
    invalid_reasons: list[str]


def tenant(name: str, rate: float, seconds: float, workload: Fields, linger_ms: int) -> Load:
    workload = {"partitionsPerTopic": 4, "consumerMode": "assigned", "latenessLimit": "2ms", **workload}
    return Load(rate, seconds, workload, {"linger.ms": linger_ms}, clients={"client.id": name})


def observe_quiet_tenant(broker: Broker, seconds: int, cpus: set[int]) -> Observation:
    began, before = time.monotonic(), {quota: broker.metric(name) for quota, name in QUOTAS.items()}
    measured = Run(broker, tenant("quiet", 1000, seconds, {"messageSize": SMALL_BYTES}, 0), cpus=cpus).measured()
    traffic = {quota: broker.metric(name) - before[quota] for quota, name in QUOTAS.items()}
    p99_us = {name: measured[name]["p99"] for name in LATENCIES}
    return Observation(time.monotonic() - began, traffic, p99_us, measured["invalid_reasons"])


def is_isolated(alone: Observation, beside: Observation, quota: int) -> bool:
    held = []
    for name in QUOTAS:
        rate = (beside.traffic[name] - alone.traffic[name]) / beside.seconds
        text = f"flood, {name}: {rate / 1e6:.2f} MB/s, {rate / quota:.1%} of its quota"
        held.append(judge(text, abs(rate / quota - 1) <= RATE_TOLERANCE))
    for name in LATENCIES:
        before, after = alone.p99_us[name], beside.p99_us[name]
        text = f"quiet, p99 of {name}: {before} alone, {after} beside the flood, {after / before:.2f} times"
        held.append(judge(text, after <= LATENCY_FACTOR * before))
    held += [judge(f"quiet, not valid: {reason}", False) for reason in alone.invalid_reasons + beside.invalid_reasons]
    return all(held)


def main() -> int:
    flags = parser(__doc__)
    flags.add_argument("--quota", type=positive, default=10_000_000, help="bytes a second")
    flags.add_argument("--seconds", type=positive, default=25, help="of each of the two runs")
    options = flags.parse_args()
    if options.quota < RECORD_BYTES:
        flags.error(f"--quota is at least {RECORD_BYTES}")
    allowed = sorted(os.sched_getaffinity(0))
    half = max(1, len(allowed) // 2)
    broker_cpus, cpus = set(allowed[:half]), set(allowed[half:] or allowed)
    with running(options, {"kring.shards": half}, cpus=broker_cpus) as broker:
        broker.connect().insist(wire.set_quotas("flood", dict.fromkeys(QUOTAS, options.quota)))
        alone = observe_quiet_tenant(broker, options.seconds, cpus)
        workload: Fields = {"messageSize": RECORD_BYTES, "subscriptionsPerTopic": 3}
        load = tenant("flood", 10 * options.quota // RECORD_BYTES, 3600 + options.seconds, workload, 5)
        # It stands for another host, so it must not take the quiet generator's CPU.
        flood = Run(broker, load, "flood", cpus, launcher=("chrt", "--idle", "0"))
        time.sleep(SETTLING_SECONDS)
        beside = observe_quiet_tenant(broker, options.seconds, cpus)
        if flood.is_over():
            raise ChildProcessError(f"the flood ended early: {flood.last_words()}")
    return 0 if is_isolated(alone, beside, options.quota) else 1
