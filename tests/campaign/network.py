"""A network namespace for each server, and this process's own as the router between them.

A cut is a routing rule that drops packets without a word. Clients live on the router, and no cut parts them from a
broker. No namespace has a route to anywhere else.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple

from .system import run

HOSTS = "10.9.0.0/16"
# Replies go to ephemeral ports, which lie above these.
SERVERS_PORTS = "1-32767"


class Host(NamedTuple):
    name: str
    address: str
    namespace: Path

    @property
    def entrance(self) -> list[str]:
        """Unlike `ip netns exec` it copies no mounts, which would keep a disk alive through a power cut."""
        return ["nsenter", f"--net={self.namespace}"]


def configure(commands: Iterable[str], host: Host | None = None) -> None:
    run(*(host.entrance if host else []), "ip", "-batch", "-", script="".join(f"{it}\n" for it in commands))


class Network:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.subnets = count(1)
        self.priorities = count(1)
        # Java's name lookups end in this file.
        self.names = directory / "hosts"
        self.names.write_text("127.0.0.1 localhost\n")
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
        configure(["link set lo up"])

    def add_host(self, name: str) -> Host:
        subnet = next(self.subnets)
        router, link = f"10.9.{subnet}.1", f"link{subnet}"
        host = Host(name, f"10.9.{subnet}.2", self.directory / f"{name}.net")
        host.namespace.touch()
        run("unshare", f"--net={host.namespace}", "true")
        configure(
            [
                f"link add name {link} type veth peer name eth0 netns {host.namespace}",
                f"address add {router}/24 dev {link}",
                f"link set {link} up",
            ]
        )
        own = [f"address add {host.address}/24 dev eth0", "link set lo up", "link set eth0 up"]
        configure([*own, f"route add {HOSTS} via {router}"], host)
        return host

    @contextmanager
    def dropping(self, selectors: Iterable[str], host: Host | None = None) -> Iterator[None]:
        priority = next(self.priorities)
        rules = {f"priority {priority} {selector} blackhole" for selector in selectors}
        configure((f"rule add {rule}" for rule in rules), host)
        try:
            yield
        finally:
            configure((f"rule delete {rule}" for rule in rules), host)

    @contextmanager
    def without_packets(self, senders: list[Host], receivers: list[Host]) -> Iterator[None]:
        """The other way still delivers what is sent, but nothing acknowledges it."""
        with self.dropping(routes(senders, receivers)):
            yield

    @contextmanager
    def without_calls(self, callers: list[Host], servers: list[Host]) -> Iterator[None]:
        """Connections that the other side makes still work."""
        with self.dropping(f"{route} ipproto tcp dport {SERVERS_PORTS}" for route in routes(callers, servers)):
            yield

    @contextmanager
    def parted(self, these: list[Host], those: list[Host]) -> Iterator[None]:
        with self.dropping([*routes(these, those), *routes(those, these)]):
            yield

    @contextmanager
    def dark(self, host: Host) -> Iterator[None]:
        """A host without power closes no connection and refuses none, not even a client's."""
        with self.dropping([f"to {HOSTS} iif lo"], host):
            yield


def routes(senders: list[Host], receivers: list[Host]) -> list[str]:
    return [f"from {sender.address} to {receiver.address}" for sender in senders for receiver in receivers]
