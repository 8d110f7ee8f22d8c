"""Measures a cluster with Kafka's own clients, so that no result rests on kring-loadgen alone."""

import base64
import os
import re
import subprocess
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from . import machine, processes, wire
from .contender import Contender
from .programs import KAFKA_HOME
from .samples import BUSY, Sample
from .workloads import RECORD_BYTES, Load

PATIENCE_SECONDS = 600
PAYLOADS, ROUND_TRIPS = 100, 1000
ENDLESS = 10**12
# The client's JVM is cold too.
WARMUP_SHARE = 0.2


def command(contender: Contender, tool: str, *arguments: object) -> list[str]:
    home = contender.site.java_home
    java = [home / "bin/java" if home else "java", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-cp", KAFKA_HOME / "libs/*"]
    pinned = ["taskset", "--cpu-list", machine.cpu_list(contender.site.options.cpus)]
    servers = ["--bootstrap-server", contender.session.servers]
    return list(map(str, [*pinned, *java, f"org.apache.kafka.tools.{tool}", *servers, *arguments]))


@contextmanager
def topic_for(contender: Contender, load: Load) -> Iterator[str]:
    name = f"versus-{uuid.uuid4().hex}"
    with wire.Connection.to(contender.session.servers) as connection:
        counts = load.count("partitionsPerTopic"), load.topic, load.count("replicationFactor")
        connection.insist(wire.create_topic(name, *counts))
    try:
        yield name
    finally:
        with wire.Connection.to(contender.session.servers) as connection:
            connection.insist(wire.delete_topic(name))


def usage(contender: Contender) -> tuple[float, float, float]:
    """The time, the servers' CPU time, and their compilers' part of that."""
    servers = contender.session.processes
    return time.monotonic(), sum(map(processes.cpu_seconds, servers)), sum(map(processes.compiler_seconds, servers))


def produce(contender: Contender, topic: str, load: Load) -> dict[str, float]:
    """Unthrottled. The tool reports each second how many records were acknowledged."""
    size, payloads = load.count("messageSize"), contender.site.store.runs / "payloads"
    payloads.write_bytes(b"\n".join(base64.b64encode(os.urandom(size))[:size] for _ in range(PAYLOADS)))
    settings = [f"{key}={load.producer[key]}" for key in ("batch.size", "linger.ms")]
    flags = ["--topic", topic, "--num-records", ENDLESS, "--payload-file", payloads, "--throughput", -1]
    words = command(contender, "ProducerPerformance", *flags, "--reporting-interval", 1000, "--command-property")
    with ExitStack() as stack:
        pipe = subprocess.PIPE
        limited = ["timeout", str(PATIENCE_SECONDS + 2 * load.seconds), *words, *settings]
        tool = stack.enter_context(subprocess.Popen(limited, stdout=pipe, stderr=subprocess.STDOUT, text=True))
        stack.callback(tool.terminate)
        records, began, line, warm_at = 0, None, "", time.monotonic() + WARMUP_SHARE * load.seconds
        for line in tool.stdout or []:
            if not (sent := re.match(r"(\d+) records sent", line)) or time.monotonic() < warm_at:
                continue
            records += int(sent[1]) if began else 0
            began = began or usage(contender)
            if records and time.monotonic() - began[0] >= load.seconds:
                seconds, used, compiling = (end - start for start, end in zip(began, usage(contender), strict=True))
                break
        else:
            raise ChildProcessError(f"ProducerPerformance ended: {line.strip()}")
    figures = {"rate": records / seconds, "seconds": seconds}
    if not used:
        return figures
    return figures | {
        "cpu_us_per_record": 1e6 * (used - compiling) / records,
        "cpu_s_per_gb": 1e9 * (used - compiling) / records / size,
        "compiler_share": compiling / used,
        "broker_load": used / seconds / len(contender.site.options.broker_cpus),
    }


def round_trips(contender: Contender, topic: str) -> dict[str, float]:
    """The tool compares each record with what it sent."""
    flags = ["--topic", topic, "--num-records", ROUND_TRIPS, "--producer-acks", "all", "--record-size", RECORD_BYTES]
    words = command(contender, "EndToEndLatency", *flags)
    ended = subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False)
    found = re.search(r"Avg latency: ([\d.]+) ms.*? 99th = (\d+)", ended.stdout, re.DOTALL)
    if ended.returncode or not found:
        raise ChildProcessError(f"EndToEndLatency: {(ended.stdout + ended.stderr)[-300:]}")
    return {"mean_ms": float(found[1]), "p99_ms": float(found[2])}


def measure(contender: Contender, _name: str, load: Load, _number: int) -> Sample:
    """`load` gives the topic, the sizes of records and batches, the linger and the length. All else is Java's default."""
    try:
        with topic_for(contender, load) as topic:
            contender.site.await_quiet()
            figures = produce(contender, topic, load)
            if load.count("replicationFactor") > 1:
                contender.site.await_quiet()
                figures |= round_trips(contender, topic)
    except (OSError, subprocess.TimeoutExpired) as error:
        return Sample(contender.product, {}, failure=str(error))
    return Sample(
        contender.product, figures, cap="the client or a wait" if figures.get("broker_load", 1) < BUSY else None
    )
