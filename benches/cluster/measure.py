"""Measures a cluster of three brokers on this host: kring, or Apache Kafka for comparison.

Run it with the Python of tests/peers/install, after `cargo build --release`.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from confluent_kafka import ElectionType, Producer, TopicPartition
from probe import write_to_each
from servers import BROKERS, PROJECT, Cluster, Kafka, Kring, java, wait_until

TOPIC = "measured"
RECORD_BYTES = 10_000
LIVE_BYTES_PER_SECOND = 500_000


def spread_topic(cluster: Cluster, partitions: int) -> None:
    """Three replicas each, with leaders in turn, and a record in every partition."""
    if TOPIC not in cluster.metadata().topics:
        cluster.create_topic(TOPIC, [[(first + step) % 3 for step in range(3)] for first in range(partitions)])
        write_to_each(cluster.ports, TOPIC, set(range(partitions)))


def restore_leaders(cluster: Cluster) -> None:
    def is_restored() -> bool:
        partitions = cluster.metadata().topics[TOPIC].partitions.values()
        astray = [TopicPartition(TOPIC, it.id) for it in partitions if it.leader != it.replicas[0]]
        if astray:
            admin = cluster.admin()
            admin.elect_leaders(ElectionType.PREFERRED, astray).result()
        return not astray

    cluster.wait_until_in_sync(TOPIC)
    wait_until("every partition has its preferred leader", is_restored)


def fail_once(cluster: Cluster, partitions: int, fault: signal.Signals, hits_controller: bool) -> float:
    """The seconds from the signal until every partition that the victim led has taken a write."""
    restore_leaders(cluster)
    write_to_each(cluster.ports, TOPIC, set(range(partitions)))
    victim = (cluster.controller() + (0 if hits_controller else 1)) % 3
    survivors = [cluster.ports[broker] for broker in BROKERS if broker != victim]
    start = time.monotonic()
    cluster.signal(victim, fault)
    write_to_each(survivors, TOPIC, set(range(victim, partitions, 3)))
    seconds = time.monotonic() - start
    if fault == signal.SIGKILL:
        cluster.start(victim)
    else:
        cluster.signal(victim, signal.SIGCONT)
    return seconds


def fail(cluster: Cluster, options: argparse.Namespace, fault: signal.Signals) -> None:
    spread_topic(cluster, options.partitions)
    for victim in ("leader", "controller"):
        seconds = [fail_once(cluster, options.partitions, fault, victim == "controller") for _ in range(options.rounds)]
        print(
            f"{fault.name} of a {victim}, {options.partitions} partitions: median {statistics.median(seconds):.3f} s,"
            f" worst {max(seconds):.3f} s of {len(seconds)}"
        )


def kill(cluster: Cluster, options: argparse.Namespace) -> None:
    fail(cluster, options, signal.SIGKILL)


def freeze(cluster: Cluster, options: argparse.Namespace) -> None:
    fail(cluster, options, signal.SIGSTOP)


def idle(cluster: Cluster, options: argparse.Namespace) -> None:
    spread_topic(cluster, options.partitions)
    time.sleep(options.seconds / 2)
    start, before = time.monotonic(), [cluster.cpu_seconds(broker) for broker in BROKERS]
    time.sleep(options.seconds)
    shares = [(cluster.cpu_seconds(broker) - before[broker]) / (time.monotonic() - start) for broker in BROKERS]
    print(f"idle, {options.partitions} partitions: {', '.join(f'{share:.2%}' for share in shares)} of a core")


def send(producer: Producer, records: int) -> None:
    for _ in range(records):
        producer.produce("moved", os.urandom(RECORD_BYTES))
    producer.flush()


def throttle(cluster: Cluster, options: argparse.Namespace) -> None:
    """Moves a partition under load with Kafka's tool, and times the growth of the new replica's segments."""
    cluster.create_topic("moved", [[0, 1]])
    producer = Producer({"bootstrap.servers": cluster.bootstrap})
    backlog = int(options.throttle * options.seconds)
    send(producer, backlog // RECORD_BYTES)
    plan = cluster.directory / "plan.json"
    plan.write_text(json.dumps({"version": 1, "partitions": [{"topic": "moved", "partition": 0, "replicas": [0, 2]}]}))
    tool = java("kafka/libs", "org.apache.kafka.tools.reassign.ReassignPartitionsCommand", "--execute")
    arguments = ["--bootstrap-server", cluster.bootstrap, "--reassignment-json-file", str(plan)]
    mover = cluster.stack.enter_context(
        subprocess.Popen([*tool, *arguments, "--throttle", str(options.throttle)], stdout=subprocess.DEVNULL)
    )

    def copied() -> int:
        return sum(segment.stat().st_size for segment in cluster.log_dir(2).glob("moved-0/*.log"))

    wait_until("the copy begins", lambda: copied() > 0 or bool(mover.poll()), pause_seconds=0.005)
    if mover.poll():
        raise ChildProcessError("the reassignment tool failed")
    start, sent = time.monotonic(), 0

    def is_copied() -> bool:
        nonlocal sent
        due = int((time.monotonic() - start) * LIVE_BYTES_PER_SECOND / RECORD_BYTES)
        send(producer, due - sent)
        sent = due
        return copied() >= backlog

    wait_until("the backlog is copied", is_copied, pause_seconds=0.02)
    rate = copied() / (time.monotonic() - start)
    print(f"throttle {options.throttle} B/s: copied {rate:.0f} B/s, {rate / options.throttle - 1:+.1%}")


def main() -> None:
    measurements = {function.__name__: function for function in (kill, freeze, idle, throttle)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("broker", choices=["kring", "kafka"])
    parser.add_argument("measurements", nargs="+", choices=measurements)
    parser.add_argument("--binary", type=Path, default=PROJECT / "target/release/kring", help="the kring to run")
    parser.add_argument("--partitions", type=int, default=3, help="each with three replicas; at least 3")
    parser.add_argument("--rounds", type=int, default=3, help="of each kill or freeze")
    parser.add_argument("--seconds", type=float, default=10, help="of idling, and of copying at the throttle's rate")
    parser.add_argument("--throttle", type=int, default=10_000_000, help="in bytes a second")
    options = parser.parse_args()
    if options.partitions < 3:
        parser.error("--partitions must be at least 3, so that every broker leads one")
    (PROJECT / "target").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=PROJECT / "target") as name, ExitStack() as stack:
        directory = Path(name)
        cluster = Kring(directory, stack, options.binary) if options.broker == "kring" else Kafka(directory, stack)
        for measurement in options.measurements:
            measurements[measurement](cluster, options)


if __name__ == "__main__":
    main()
