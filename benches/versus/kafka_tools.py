"""Measures a cluster with Kafka's own clients, so that no result rests on kring-loadgen alone."""

import base64
import os
import re
import subprocess
import uuid
from contextlib import ExitStack

from . import machine
from .contender import KAFKA_HOME, Contender
from .samples import BUSY, Sample
from .workloads import RECORD_BYTES, Load

PATIENCE_SECONDS = 600
PAYLOADS = 100


class ToolError(Exception):
    pass


class Tools:
    def __init__(self, contender: Contender) -> None:
        self.contender = contender

    def run(self, tool: str, *arguments: object, expected: str = "") -> list[float]:
        """Gives the numbers that the groups of `expected` match in the tool's output."""
        java = ["java", "-XX:+UseSerialGC", "-cp", f"{KAFKA_HOME}/libs/*", f"org.apache.kafka.tools.{tool}"]
        pinned = ["taskset", "--cpu-list", machine.cpu_list(self.contender.generator_cpus)]
        command = [*pinned, *java, "--bootstrap-server", self.contender.servers, *map(str, arguments)]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False)
        found = re.search(expected, ended.stdout, re.DOTALL | re.MULTILINE)
        if ended.returncode or not found:
            raise ToolError(f"{tool}: {(ended.stdout + ended.stderr)[-300:]}")
        return list(map(float, found.groups()))

    def create_topic(self, load: Load, partitions: object, stack: ExitStack) -> str:
        name = f"versus-{uuid.uuid4().hex}"
        shape = ["--partitions", partitions, "--replication-factor", load.workload["replicationFactor"]]
        settings = [f"--config={key}={value}" for key, value in load.topic.items()]
        self.run("TopicCommand", "--create", "--topic", name, *shape, *settings)
        stack.callback(self.run, "TopicCommand", "--delete", "--topic", name)
        return name

    def produce(self, topic: str, load: Load, records: int) -> float:
        """Unthrottled. Gives the records a second, once every one has been acknowledged."""
        payloads = self.contender.store.runs / "payloads"
        lines = (base64.b64encode(os.urandom(RECORD_BYTES))[:RECORD_BYTES] for _ in range(PAYLOADS))
        payloads.write_bytes(b"\n".join(lines))
        settings = [f"{key}={value}" for key, value in {"acks": "all", **load.producer}.items()]
        flags = ["--topic", topic, "--num-records", records, "--payload-file", payloads, "--throughput", -1]
        summary = rf"^{records} records sent, ([\d.]+) records/sec[^\n]*99th"
        return self.run("ProducerPerformance", *flags, "--command-property", *settings, expected=summary)[0]

    def round_trips(self, topic: str, records: int) -> list[float]:
        """The mean and the p99 in milliseconds. The tool compares each record with what it sent."""
        flags = ["--topic", topic, "--num-records", records, "--producer-acks", "all", "--record-size", RECORD_BYTES]
        return self.run("EndToEndLatency", *flags, expected=r"Avg latency: ([\d.]+) ms.*? 99th = (\d+)")


def measure(contender: Contender, load: Load) -> Sample:
    """`load` gives the topic, the client's settings, and by its rate and length the number of records."""
    try:
        with ExitStack() as stack:
            return measure_on_new_topic(contender, load, stack)
    except (ToolError, subprocess.TimeoutExpired) as error:
        return Sample(contender.variant, {}, failure=str(error))


def measure_on_new_topic(contender: Contender, load: Load, stack: ExitStack) -> Sample:
    tools, records = Tools(contender), max(1, round(load.rate * load.seconds))
    topic = tools.create_topic(load, load.workload["partitionsPerTopic"], stack)
    machine.await_quiet()
    before = contender.cpu_seconds()
    rate = tools.produce(topic, load, records)
    cpu_seconds = contender.cpu_seconds() - before
    machine.await_quiet()
    mean_ms, p99_ms = tools.round_trips(topic, max(100, records // 100))
    figures = {"rate": rate, "mean_ms": mean_ms, "p99_ms": p99_ms}
    if not cpu_seconds:
        return Sample(contender.variant, figures)
    broker_load = cpu_seconds * rate / records / len(contender.broker_cpus)
    figures |= {"cpu_us_per_record": 1e6 * cpu_seconds / records, "broker_load": broker_load}
    return Sample(contender.variant, figures, cap="the client or a wait" if broker_load < BUSY else None)
