"""Overloads a broker that holds many connections and partitions. Exits 1 if it misses a target."""

import os
import subprocess
import time
from contextlib import ExitStack, suppress

from versus import wire
from versus.wire import Connection
from versus.workloads import Fields, Load

from . import refusals
from .broker import Broker, Run, judge, parser, positive, running

TOPICS = [f"held-{number}" for number in range(10)]
MAX_MEBIBYTES = 1024
FACTOR = 10
# Beside those that are held: the flood's, or the hogs.
SPARE_CONNECTIONS = 2000
NEVER_READING, STALLING = 1000, 500
# "Normal" is up to twice the p99 from before, or this much more.
NOISE_MS = 1
RECOVERY_PROBES = 3
BUSY_PROCESSES_PER_CPU = 2
WAKE = b"the record that ends the long polls"


def probe(seconds: float) -> Load:
    workload: Fields = {"messageSize": 100, "partitionsPerTopic": 8, "consumerMode": "assigned"}
    return Load(2000, seconds, workload, {"linger.ms": 0}, warmup=0.5)


def flood(rate: float, seconds: float) -> Load:
    """The broker compresses every batch anew, so that it is the limit and neither the generator nor the disk."""
    workload: Fields = {
        "messageSize": 16_384,
        "partitionsPerTopic": 4,
        "producersPerTopic": 400,
        "consumerMode": "assigned",
    }
    producer: Fields = {"batch.size": 900_000, "buffer.memory": 1_000_000, "linger.ms": 100, "max.block.ms": 1000}
    return Load(
        rate,
        seconds,
        workload,
        producer,
        warmup=3,
        clients={"request.timeout.ms": 100_000},
        topic={"compression.type": "gzip"},
    )


def write_everywhere(broker: Broker, each: int, value: bytes) -> None:
    with Connection(broker.port) as connection:
        for topic in TOPICS:
            connection.insist(wire.produce(topic, range(each), wire.batch([(b"", value)])))


def hold(broker: Broker, connections: int, each: int) -> list[Connection]:
    """Every partition has a record, and every connection waits in a long poll for the next of two."""
    with Connection(broker.port) as connection:
        for topic in TOPICS:
            connection.insist(wire.create_topic(topic, each))
    write_everywhere(broker, each, b"first")
    pollers = [broker.connect() for _ in range(connections)]
    for number, poller in enumerate(pollers):
        first, place = divmod(number, len(TOPICS))
        indexes = {2 * first % each, (2 * first + 1) % each}
        poller.sendall(wire.fetch({TOPICS[place]: indexes}, offset=1, wait_ms=3_600_000).frame())
    return pollers


def p99_ms(broker: Broker, seconds: float) -> float:
    return float(Run(broker, probe(seconds)).measured()["end_to_end_us"]["p99"]) / 1000


def overload(broker: Broker, seconds: float) -> bool:
    rate = 20_000.0
    while (capacity := Run(broker, flood(rate, seconds / 2)).measured()["achieved_per_sec"]) > rate / 2:
        rate *= 4
    # Twice the factor, because the capacity varies from run to run.
    run, peak_bytes = Run(broker, flood(2 * FACTOR * max(1, capacity), seconds)), 0.0
    while not run.is_over():
        peak_bytes = max(peak_bytes, broker.metric("kring_request_bytes"))
        time.sleep(1)
    offered, achieved = (run.measured()[f"{it}_per_sec"] for it in ("offered", "achieved"))
    what = f"it takes {capacity:,.0f} records a second; offered {offered:,.0f}, it took {achieved:,.0f}"
    holds = capacity / 2 < achieved <= offered / FACTOR
    return judge(f"{what}, with up to {peak_bytes / 2**20:.0f} MiB of produces in hand", holds)


def besiege(broker: Broker, seconds: float) -> bool:
    """Some clients ask for all metadata and never read, and some stop in the middle of a produce."""
    most_of_a_produce = wire.produce(TOPICS[0], [0], bytes(1_000_000)).frame()[:900_000]
    with ExitStack() as stack:
        hogs = [
            stack.enter_context(Connection(broker.port, receive_bytes=4096)).greet()
            for _ in range(NEVER_READING + STALLING)
        ]
        run = Run(broker, probe(seconds))
        for number, hog in enumerate(hogs):
            hog.setblocking(False)
            with suppress(BlockingIOError, ConnectionError):
                hog.send(wire.all_metadata().frame() * 4 if number < NEVER_READING else most_of_a_produce)
        measured = run.measured()
    missing, worst_ms = measured["failed"] + measured["unsent"], measured["end_to_end_us"]["max"] / 1000
    what = f"beside {NEVER_READING:,} clients that never read and {STALLING} that stall"
    return judge(f"{what}, {missing} records failed, and the slowest took {worst_ms:,.0f} ms", missing == 0)


def recovers(broker: Broker, before_ms: float, seconds: float) -> bool:
    normal_ms, after = max(2 * before_ms, before_ms + NOISE_MS), [p99_ms(broker, seconds)]
    while after[-1] > normal_ms and len(after) < RECOVERY_PROBES:
        after.append(p99_ms(broker, seconds))
    listed = ", then ".join(f"{it:.2f} ms" for it in after)
    return judge(f"p99 was {before_ms:.2f} ms before, and {listed} after", after[-1] <= normal_ms)


def still_holds(broker: Broker, pollers: list[Connection], each: int) -> bool:
    write_everywhere(broker, each, WAKE)
    answered = 0
    for poller in pollers:
        with suppress(ConnectionError):
            answered += WAKE in poller.reply()
    what = (
        f"{answered:,} of {len(pollers):,} long polls on {each * len(TOPICS):,} partitions lasted, and got their record"
    )
    return judge(what, answered == len(pollers))


def keeps_everyone(broker: Broker, meanwhile: str) -> bool:
    logs = "".join((process.folder / "log").read_text(errors="replace") for process in broker.cluster)
    fences, depositions = logs.count("fenced=true"), logs.count("no longer the controller")
    return judge(
        f"{meanwhile}, {fences} brokers were fenced and {depositions} controllers deposed", not fences + depositions
    )


def strain_cluster(broker: Broker, seconds: float, busy_seconds: float) -> bool:
    """A broker that is only slow must not be taken for dead."""
    with Connection(broker.port) as connection:
        connection.insist(wire.create_topic(TOPICS[0], 1000, replicas=len(broker.cluster)))
    held = [overload(broker, seconds), besiege(broker, seconds / 4), keeps_everyone(broker, "under overload")]
    with ExitStack() as stack:
        for _ in range(BUSY_PROCESSES_PER_CPU * len(os.sched_getaffinity(0))):
            loop = ["timeout", str(busy_seconds + 60), "sh", "-c", "while :; do :; done"]
            stack.callback(stack.enter_context(subprocess.Popen(loop)).terminate)
        Run(broker, probe(busy_seconds)).measured()
    return keeps_everyone(broker, f"with every CPU kept busy for {busy_seconds} s") and all(held)


def main() -> int:
    flags = parser(__doc__)
    flags.add_argument("--connections", type=positive, default=5000, help="held throughout")
    flags.add_argument("--partitions", type=positive, default=10_000, help="held throughout")
    flags.add_argument("--seconds", type=positive, default=20, help="of the overload; other steps are in proportion")
    flags.add_argument("--brokers", type=positive, help="with more than one, it checks that none is fenced")
    flags.add_argument("--busy-seconds", type=positive, default=600, help="for which a cluster competes for the CPUs")
    options = flags.parse_args()
    max_connections, each = options.connections + SPARE_CONNECTIONS, -(-options.partitions // len(TOPICS))
    settings: Fields = {
        "max.connections": max_connections,
        "max.connections.per.ip.overrides": f"{refusals.BARRED_ADDRESS}:0",
    }
    with running(options, settings, descriptors=max_connections * 8 // 3 + 32) as broker:
        if options.brokers > 1:
            return int(not strain_cluster(broker, options.seconds, options.busy_seconds))
        pollers = hold(broker, options.connections, each)
        print(
            f"      {broker.mebibytes():.0f} MiB resident and {broker.descriptors():,} descriptors at rest", flush=True
        )
        before_ms = p99_ms(broker, options.seconds / 4)
        held = [
            overload(broker, options.seconds),
            besiege(broker, options.seconds / 4),
            recovers(broker, before_ms, options.seconds / 4),
            refusals.check_all(broker, TOPICS, max_connections),
            still_holds(broker, pollers, each),
        ]
        peak = broker.mebibytes("VmHWM")
        held.append(judge(f"the peak of resident memory was {peak:.0f} MiB", peak <= MAX_MEBIBYTES))
    return 0 if all(held) else 1
