"""How long a bystander's small produce waits beside crowds of other clients."""

import argparse
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress

from versus import wire
from versus.wire import Connection
from versus.workloads import Fields, Load

from .broker import Broker, Run, judge, running

MAX_WAIT_MS = 100
SECONDS = 30
TOPIC, BYSTANDERS_TOPIC, PARTITIONS = "crowd", "bystander", 8
TICK_SECONDS = 0.1


class Producer:
    """Sends `frame` over and over without waiting for replies, as far as its socket takes them."""

    def __init__(self, broker: Broker, frame: bytes, limit_bytes: float = float("inf")) -> None:
        self.connection, self.frame, self.left_bytes = broker.connect(), memoryview(frame), limit_bytes
        self.connection.setblocking(False)
        self.sent_bytes, self.is_cut_off = 0, False

    def send(self, most_bytes: int) -> None:
        start = self.sent_bytes % len(self.frame)
        try:
            with suppress(BlockingIOError):
                count = self.connection.send(self.frame[start : start + int(min(most_bytes, self.left_bytes))])
                self.sent_bytes, self.left_bytes = self.sent_bytes + count, self.left_bytes - count
            with suppress(BlockingIOError):
                self.is_cut_off |= not self.connection.recv(1 << 16)
        except ConnectionError:
            self.is_cut_off = True


def frames(size: int, partitions: list[int], acks: int = 1) -> list[bytes]:
    batch = wire.batch([(b"", bytes(size))])
    return [wire.produce(TOPIC, [index], batch, acks).frame() for index in partitions]


def longest_wait_ms(broker: Broker, tick: Callable[[], None]) -> float:
    """Of a bystander with a connection to each shard, from when each record was due."""
    workload: Fields = {"messageSize": 100, "partitionsPerTopic": 6, "producersPerTopic": 4}
    run = Run(broker, Load(200, SECONDS, workload | {"consumerPerSubscription": 0}, {"linger.ms": 0}, warmup=1))
    time.sleep(2)
    due = time.monotonic()
    while not run.is_over():
        tick()
        due += TICK_SECONDS
        time.sleep(max(0, due - time.monotonic()))
    return float(run.measured()["produce_us"]["max"]) / 1000


def send_all(producers: list[Producer], bytes_per_second: int) -> Callable[[], None]:
    def tick() -> None:
        for producer in producers:
            producer.send(round(bytes_per_second * TICK_SECONDS))

    return tick


def beside_slow_producers(options: argparse.Namespace) -> bool:
    with running(options, {}) as broker:
        broker.connect().insist(wire.create_topic(TOPIC, PARTITIONS))
        each = frames(900_000, list(range(PARTITIONS)))
        producers = [Producer(broker, each[number % PARTITIONS]) for number in range(700)]
        wait_ms = longest_wait_ms(broker, send_all(producers, 100_000))
        taken = broker.metric("kring_produced_bytes_total") / 900_000
    cut_off = sum(producer.is_cut_off for producer in producers)
    what = f"beside 700 producers of 900 KB at 100 KB/s, it waited {wait_ms:.0f} ms"
    return judge(
        f"{what}; {taken:,.0f} of their requests were taken, {cut_off} cut off", wait_ms <= MAX_WAIT_MS and not cut_off
    )


def beside_stalled_frames(options: argparse.Namespace) -> bool:
    with running(options, {}) as broker:
        [frame] = frames(1 << 20, [0])
        producers = [Producer(broker, frame, limit_bytes=len(frame) - 1) for _ in range(400)]
        wait_ms = longest_wait_ms(broker, send_all(producers, 100_000))
    return judge(f"beside 400 slow frames of 1 MiB that stop short, it waited {wait_ms:.0f} ms", wait_ms <= MAX_WAIT_MS)


def beside_a_frozen_follower(options: argparse.Namespace) -> bool:
    """Without ZooKeeper no ISR shrinks, so the crowd's produces wait until they time out."""
    with running(options, {}, brokers=3) as broker:
        connection, leader, follower = broker.connect(), broker.cluster[0], broker.cluster[1]
        for topic in (TOPIC, BYSTANDERS_TOPIC):
            connection.insist(wire.create_topic(topic, PARTITIONS, replicas=3))
            connection.insist(wire.reassign(topic, [[1, 2, 3]] * PARTITIONS))
            for index in range(PARTITIONS):
                connection.call(wire.elect_preferred(topic, PARTITIONS))
                connection.insist(wire.produce(topic, [index], wire.batch([(b"", b"")]), acks=-1))
        each = frames(900_000, list(range(PARTITIONS)), acks=-1)
        producers = [Producer(broker, each[it % PARTITIONS], limit_bytes=5 * len(each[0])) for it in range(100)]
        frozen = [
            process for process in broker.session.processes if process == follower or process not in broker.cluster
        ]
        small = wire.produce(BYSTANDERS_TOPIC, range(2), wire.batch([(b"", bytes(100))]))
        bystanders, waits = [broker.connect() for _ in range(4)], []
        for process in frozen:
            broker.stack.callback(os.kill, process.pid, signal.SIGCONT)
            os.kill(process.pid, signal.SIGSTOP)
        crowd, end = send_all(producers, 1_000_000), time.monotonic() + SECONDS / 2
        while time.monotonic() < end:
            crowd()
            waits += [seconds_for(bystander, small) for bystander in bystanders]
            time.sleep(TICK_SECONDS / 10)
        waiting = broker.metric("kring_waiting_requests")
    what = f"beside {waiting:.0f} produces that wait on {leader.name} for a frozen follower, it waited"
    return judge(f"{what} {1000 * max(waits):.0f} ms", 1000 * max(waits) <= MAX_WAIT_MS and waiting >= len(producers))


def seconds_for(connection: Connection, request: wire.Request) -> float:
    started = time.monotonic()
    connection.insist(request)
    return time.monotonic() - started
