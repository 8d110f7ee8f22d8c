"""What 100,000 partitions cost one broker: to make, at rest, in a restart and in a stop."""

import argparse
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from versus import machine, processes, wire
from versus.session import Process
from versus.wire import Connection

from .broker import SETTINGS, judge

TOPICS, EACH = [f"many-{number}" for number in range(10)], 10_000
WRITTEN_TOPICS = 3
REST_SECONDS = 60


class Standalone:
    """The generator's sessions restart a broker only under load, so this one is started here."""

    def __init__(self, binary: Path, folder: Path, stack: ExitStack) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port: int = probe.getsockname()[1]
        own = {"listeners": f"PLAINTEXT://127.0.0.1:{self.port}", "log.dirs": folder, "kring.http.listener": ""}
        self.command = [str(binary), "serve", *(f"--override={key}={it}" for key, it in (SETTINGS | own).items())]
        self.folder, self.stack = folder, stack
        self.log = stack.enter_context((folder / "log").open("w"))

    def start(self) -> Connection:
        self.child = self.stack.enter_context(subprocess.Popen(self.command, stderr=self.log))
        self.stack.callback(self.child.kill)
        while self.child.poll() is None:
            with suppress(ConnectionRefusedError):
                return self.stack.enter_context(Connection(self.port))
            time.sleep(0.01)
        raise ChildProcessError(f"the broker has ended: {(self.folder / 'log').read_text()[-2000:]}")

    def cpu_seconds(self) -> float:
        return processes.cpu_seconds(Process("broker", self.child.pid, self.folder, []))

    def cpu_seconds_once_quiet(self) -> float:
        """Its logs are made in the background."""
        while True:
            before = self.cpu_seconds()
            time.sleep(2)
            if self.cpu_seconds() - before < 0.05:
                return self.cpu_seconds()


def write(connection: Connection) -> None:
    for topic in TOPICS[:WRITTEN_TOPICS]:
        connection.insist(wire.produce(topic, range(EACH), wire.batch([(b"", bytes(100))])))


def measure(options: argparse.Namespace) -> bool:
    with ExitStack() as stack:
        broker = Standalone(
            options.binary, Path(stack.enter_context(tempfile.TemporaryDirectory(dir=options.data_dir))), stack
        )
        connection = broker.start()
        for topic in TOPICS:
            connection.insist(wire.create_topic(topic, EACH))
        making = broker.cpu_seconds_once_quiet()
        held = [judge(f"making 100,000 partitions took {making:.1f} CPU-s", making <= 10)]

        write(connection)
        broker.child.kill()
        broker.child.wait()
        started, connection = time.monotonic(), broker.start()
        connection.insist(wire.produce(TOPICS[-1], [EACH - 1], wire.batch([(b"", b"")])))
        seconds = time.monotonic() - started
        held.append(judge(f"after kill -9, it took a record in {seconds:.1f} s", seconds <= 3))

        machine.await_quiet(REST_SECONDS)
        before = broker.cpu_seconds_once_quiet()
        time.sleep(REST_SECONDS)
        percent = 100 * (broker.cpu_seconds() - before) / REST_SECONDS
        held.append(judge(f"at rest, with 30,000 of them written, they took {percent:.2f}% of a core", percent <= 0.5))

        write(connection)
        started = time.monotonic()
        broker.child.terminate()
        status, seconds = broker.child.wait(), time.monotonic() - started
        held.append(
            judge(f"SIGTERM after a record for each of 30,000 took {seconds:.1f} s", seconds <= 5 and not status)
        )
    return all(held)
