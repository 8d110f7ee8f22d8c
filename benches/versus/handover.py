"""Measures the deliveries of Java's producer and librdkafka's, at their default back-offs, while every leader moves."""

import re
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from . import kafka_tools, machine, programs, wire
from .contender import Contender
from .samples import Sample
from .workloads import Load

BROKERS, MOVES = 3, 5
# A JVM needs it.
WARMUP_SHARE = 0.3
# The shortest back-off of either client.
BACKOFF_MS = 80

Figures = dict[str, float]


def lead_from(contender: Contender, topic: str, partitions: int, turn: int) -> None:
    order = [[(index + turn + place) % BROKERS + 1 for place in range(BROKERS)] for index in range(partitions)]
    with wire.Connection.to(contender.session.servers) as connection:
        connection.insist(wire.reassign(topic, order))
        connection.call(wire.elect_preferred(topic, partitions))


def measure(
    contender: Contender, load: Load, command: Callable[[str], list[str]], read: Callable[[str], Figures]
) -> Sample:
    partitions = load.count("partitionsPerTopic")
    try:
        with kafka_tools.topic_for(contender, load) as topic:
            lead_from(contender, topic, partitions, 0)
            contender.site.await_quiet()
            with subprocess.Popen(
                command(topic), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
            ) as client:
                time.sleep(WARMUP_SHARE * load.seconds)
                for turn in range(1, MOVES + 1):
                    time.sleep(load.seconds / (MOVES + 1))
                    lead_from(contender, topic, partitions, turn)
                output, _ = client.communicate()
            if client.returncode:
                raise ChildProcessError(f"the client ended with {client.returncode}")
    except OSError as error:
        return Sample(contender.product, {}, failure=str(error))
    return Sample(contender.product, {"rate": load.rate, "seconds": load.seconds, **read(output)})


def with_librdkafka(contender: Contender, _name: str, load: Load, _number: int) -> Sample:
    def command(topic: str) -> list[str]:
        pinned = ["taskset", "--cpu-list", machine.cpu_list(contender.site.options.cpus)]
        script = [programs.python_with_clients(), "-I", Path(__file__).with_name("librdkafka.py")]
        counts = [load.count("partitionsPerTopic"), load.rate, WARMUP_SHARE * load.seconds, load.seconds]
        return list(map(str, [*pinned, *script, contender.session.servers, topic, *counts]))

    def read(output: str) -> Figures:
        latencies = list(map(float, output.split()))
        delayed = sum(latency >= BACKOFF_MS for latency in latencies) / MOVES
        return {"gap_ms": latencies[-1], "p99_ms": latencies[len(latencies) * 99 // 100], "delayed": delayed}

    return measure(contender, load, command, read)


def with_java(contender: Contender, _name: str, load: Load, _number: int) -> Sample:
    warmup, records = (round(share * load.rate * load.seconds) for share in (WARMUP_SHARE, 1 + WARMUP_SHARE))

    def command(topic: str) -> list[str]:
        sizes = ["--num-records", records, "--warmup-records", warmup, "--record-size", load.count("messageSize")]
        # By default one partition at a time would get all records.
        spread = ["--command-property", "partitioner.class=org.apache.kafka.clients.producer.RoundRobinPartitioner"]
        flags = ["--topic", topic, "--throughput", round(load.rate), *sizes, *spread]
        return kafka_tools.command(contender, "ProducerPerformance", *flags)

    def read(output: str) -> Figures:
        longest, p99 = re.findall(r"([\d.]+) ms max latency.* (\d+) ms 99th", output)[-1]
        return {"gap_ms": float(longest), "p99_ms": float(p99)}

    return measure(contender, load, command, read)
