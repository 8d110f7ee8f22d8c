"""What a cluster needs at rest, and the least memory that it needs under load."""

import time

from . import kafka, processes, wire
from .contender import Contender
from .samples import Sample
from .workloads import Load


def at_rest(contender: Contender, _name: str, load: Load, _number: int) -> Sample:
    """With the partitions of `load`, all empty. The figures are those of the busiest broker."""
    session, partitions = contender.session, load.count("partitionsPerTopic")
    start_seconds = session.start(load)["run"]["launched"]["processes"][-1]["start_seconds"]
    port = session.brokers[0].port("listeners")
    with wire.Connection(port) as connection:
        connection.insist(wire.create_topic("resting", partitions, replicas=len(session.brokers)))
    time.sleep(load.warmup)
    contender.site.await_quiet()
    before = list(map(processes.cpu_seconds, session.brokers))
    time.sleep(load.seconds)
    used = max(processes.cpu_seconds(broker) - then for broker, then in zip(session.brokers, before, strict=True))
    figures = {
        "seconds": load.seconds,
        "start_ms": 1000 * start_seconds,
        "core_percent": 100 * used / load.seconds,
        "memory_mib": max(map(processes.mebibytes, session.brokers)),
    }
    with wire.Connection(port) as connection:
        connection.insist(wire.delete_topic("resting"))
    return Sample(contender.product, figures)


def in_least_memory(contender: Contender, name: str, load: Load, number: int) -> Sample:
    if isinstance(contender, kafka.Kafka):
        return kafka.with_least_heap(contender.site, lambda small: small.run(name, load, number))
    return contender.run(name, load, number)
