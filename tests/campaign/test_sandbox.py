"""The faults do what they say. Each test runs one function of this file in a sandbox."""

import ctypes
import os
import socket
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from select import select
from unittest import TestCase

from .disks import FileSystem
from .network import Host, Network
from .sandbox import obstacle_to, sandboxed
from .system import run

SERVERS_PORT, CLIENTS_PORT = 9092, 50_000
PATIENCE_SECONDS = 60
SILENCE_SECONDS = 0.1


def socket_on(host: Host, kind: socket.SocketKind) -> socket.socket:
    def make() -> socket.socket:
        with host.namespace.open() as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
        return socket.socket(socket.AF_INET, kind)

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(make).result()


def packet_arrives(sender: Host, receiver: Host, seconds: float) -> bool:
    with socket_on(sender, socket.SOCK_DGRAM) as sending, socket_on(receiver, socket.SOCK_DGRAM) as receiving:
        receiving.bind((receiver.address, CLIENTS_PORT))
        with suppress(OSError):
            sending.sendto(b"hello", (receiver.address, CLIENTS_PORT))
        return bool(select([receiving], [], [], seconds)[0])


def call_arrives(caller: Host, server: Host, seconds: float) -> bool:
    with socket_on(caller, socket.SOCK_STREAM) as calling, socket_on(server, socket.SOCK_STREAM) as listening:
        listening.bind((server.address, SERVERS_PORT))
        listening.listen()
        calling.settimeout(seconds)
        return calling.connect_ex((server.address, SERVERS_PORT)) == 0


def cuts(directory: Path) -> None:
    network = Network(directory)
    one, other, third = map(network.add_host, ("one", "other", "third"))
    with network.without_packets([one], [other]):
        assert packet_arrives(other, one, PATIENCE_SECONDS) and not packet_arrives(one, other, SILENCE_SECONDS)
    with network.without_calls([one], [other]):
        assert call_arrives(other, one, PATIENCE_SECONDS) and not call_arrives(one, other, SILENCE_SECONDS)
    with network.parted([one], [other]):
        assert not packet_arrives(one, other, SILENCE_SECONDS) and not packet_arrives(other, one, SILENCE_SECONDS)
        assert call_arrives(one, third, PATIENCE_SECONDS)
    with network.dark(one):
        assert not call_arrives(third, one, SILENCE_SECONDS)
    assert call_arrives(one, other, PATIENCE_SECONDS) and call_arrives(third, one, PATIENCE_SECONDS)


def power_cut(directory: Path) -> None:
    disk = FileSystem(directory / "disk")
    # The kernel may write back at any moment, but not every time.
    for attempt in range(5):
        path = disk.path / f"log-{attempt}"
        with path.open("wb", buffering=0) as log:
            log.write(b"synced")
            os.fsync(log)
            log.write(100_000 * b"unsynced")
        disk.lose_power()
        assert path.read_bytes().startswith(b"synced")
        if path.read_bytes().count(b"unsynced") < 100_000:
            return
    raise AssertionError("nothing was lost")


class Faults(TestCase):
    def check(self, feature: str, function: Callable[[Path], None]) -> None:
        if obstacle := obstacle_to(feature):
            self.skipTest(obstacle)
        with tempfile.TemporaryDirectory() as directory:
            run(*sandboxed("campaign.test_sandbox"), function.__name__, directory)

    def test_a_cut_stops_what_it_names_and_no_more(self) -> None:
        self.check("namespaces", cuts)

    def test_a_power_cut_drops_only_what_was_not_synced(self) -> None:
        self.check("loop devices", power_cut)


if __name__ == "__main__":
    run("mount", "--no-mtab", "--types", "tmpfs", "scratch", sys.argv[2])
    {"cuts": cuts, "power_cut": power_cut}[sys.argv[1]](Path(sys.argv[2]))
