"""Churns a broker, and watches its memory and descriptors. Exits 1 unless both stay flat."""

import itertools
import os
import resource
import time
from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean
from typing import NamedTuple

from versus import wire
from versus.wire import Connection
from versus.workloads import Fields, Load

from .broker import Broker, Run, judge, parser, positive, running

# A batch is in its segment by then.
IN_SEGMENTS_SECONDS = 5
# Whatever the broker forgets in hours or days, it forgets within a minute here.
SETTINGS: Fields = {
    "log.retention.check.interval.ms": 2000,
    "log.cleaner.backoff.ms": 2000,
    "offsets.retention.minutes": 1,
    "offsets.retention.check.interval.ms": 10_000,
    "offsets.topic.num.partitions": 4,
    "offsets.topic.segment.bytes": 65_536,
    "transaction.state.log.num.partitions": 4,
    "transaction.state.log.segment.bytes": 16_384,
    "transactional.id.expiration.ms": 30_000,
    "producer.id.expiration.ms": 60_000,
    "producer.id.expiration.check.interval.ms": 10_000,
}
LASTING: dict[str, Fields] = {
    "expiring": {"segment.ms": 3000, "retention.ms": 10_000},
    "compacted": {"segment.ms": 3000, "cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0.1},
}
PARTITIONS = range(4)
TURN_SECONDS = 0.5
ROWS = 15
# From the second third of the run to the last, a mean may grow by this share, or by so many units.
GROWTH, SLACK_MEBIBYTES, SLACK_DESCRIPTORS = 0.05, 2, 4


class Sample(NamedTuple):
    mebibytes: float
    descriptors: int


def traffic(seconds: float) -> Load:
    """Idempotent producers and a group whose members come and go, on a topic that lasts one round."""
    events = [{"at": "30%", "join": {"consumers": 2}}, {"at": "60%", "leave": {"consumers": 2}}]
    workload: Fields = {"messageSize": 2048, "partitionsPerTopic": 8, "producersPerTopic": 2, "events": events}
    topic: Fields = {"segment.ms": 5000, "retention.ms": 20_000}
    return Load(200, seconds, workload, {"linger.ms": 10}, 1, consumer={"heartbeat.interval.ms": 500}, topic=topic)


def turn(broker: Broker, number: int) -> int:
    """A new connection, topic, group and transactional id. Returns the bytes given to each lasting topic."""
    name, records = f"passing-{number}", wire.batch((b"%d" % key, os.urandom(200)) for key in range(20))
    with Connection(broker.port) as connection:
        connection.insist(wire.create_topic(name, len(PARTITIONS)))
        for topic in (name, *LASTING):
            connection.insist(wire.produce(topic, PARTITIONS, records))
        connection.insist(wire.fetch({name: PARTITIONS}, offset=0))
        connection.insist(wire.init_producer(name, 1000))
        connection.insist(wire.commit(name, "expiring", PARTITIONS))
        # Half of the groups are deleted, and the others expire, as their silent member does.
        connection.insist(wire.delete_group(name) if number % 2 else wire.join(name, b""))
        connection.insist(wire.delete_topic(name))
    return len(records) * len(PARTITIONS)


def is_cleaned(broker: Broker, topic: str, written: int) -> bool:
    kept = 0
    for segment in broker.process.folder.glob(f"data/{topic}-*/*.log"):
        with suppress(FileNotFoundError):
            kept += segment.stat().st_size
    return judge(f"the {topic} topic has kept {kept:,} of {written:,} bytes", 0 < kept < written / 2)


def is_flat(what: str, values: Sequence[float], slack: float) -> bool:
    """The first third fills the caches."""
    third = max(1, len(values) // 3)
    middle, last = fmean(values[-2 * third : -third] or values), fmean(values[-third:])
    return judge(
        f"{what}: {middle:.1f} in the second third, {last:.1f} in the last",
        last - middle <= max(slack, GROWTH * middle),
    )


def churn(broker: Broker, seconds: int) -> tuple[list[Sample], list[bool]]:
    """The samples, one for each turn, and whether each lasting topic was cleaned."""
    samples: list[Sample] = []
    written, shown, rows, started = 0, 0, 0, time.monotonic()
    load = traffic(min(30, seconds / 6))
    run = Run(broker, load)
    print("   minute  resident MiB (most)  descriptors (most)")
    for number in itertools.count():
        if run.is_over():
            run.measured()
            run = Run(broker, load)
        written += turn(broker, number)
        time.sleep(max(0, started + (number + 1) * TURN_SECONDS - time.monotonic()))
        samples.append(Sample(broker.mebibytes(), broker.descriptors()))
        elapsed = time.monotonic() - started
        if elapsed >= min(seconds, (rows + 1) * seconds / ROWS):
            memory, descriptors = zip(*samples[shown:], strict=True)
            row = f"{fmean(memory):14.1f} {max(memory):6.1f} {fmean(descriptors):12.0f} {max(descriptors):6}"
            print(f"{elapsed / 60:9.1f}{row}", flush=True)
            shown, rows = len(samples), rows + 1
        if elapsed >= seconds:
            break
    time.sleep(IN_SEGMENTS_SECONDS)
    cleaned = [is_cleaned(broker, topic, written) for topic in LASTING]
    run.measured()
    return samples, cleaned


def main() -> int:
    flags = parser(__doc__)
    flags.add_argument("--seconds", type=positive, default=1800, help="under 600, the caches may still be filling")
    options = flags.parse_args()
    started = time.monotonic()
    with running(options, SETTINGS) as broker:
        with Connection(broker.port) as connection:
            connection.insist(wire.find_coordinator("any"))
            connection.insist(wire.find_coordinator("any", is_transactional=True))
            for topic, settings in LASTING.items():
                connection.insist(wire.create_topic(topic, len(PARTITIONS), settings))
        samples, held = churn(broker, options.seconds)
        held.append(is_flat("resident MiB", [it.mebibytes for it in samples], SLACK_MEBIBYTES))
        held.append(is_flat("descriptors", [it.descriptors for it in samples], SLACK_DESCRIPTORS))
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    share = sum(it.ru_utime + it.ru_stime for it in usages) / (time.monotonic() - started)
    print(f"      {len(samples):,} topics and groups came and went, on {share:.0%} of a core in all")
    return 0 if all(held) else 1
