"""A throw-away broker on loopback, standalone or one of a cluster, and kring-loadgen's runs against it."""

import argparse
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from versus import machine, processes, programs
from versus.programs import PROJECT
from versus.session import Launch, Session
from versus.wire import Connection
from versus.workloads import Fields, Load

SETTINGS: Fields = {"kring.shards": 2, "group.initial.rebalance.delay.ms": 0}
# The generator also ends with 3 when it misses its rate, which is the point of an overload.
SOUND_EXITS = (0, 3)


def parser(description: str | None) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    flags.add_argument("--binary", type=program, default=str(PROJECT / "target/release/kring"), help="the broker")
    flags.add_argument("--loadgen", type=program, help="the generator, if it is not beside the broker")
    flags.add_argument("--data-dir", type=Path, default=Path("/var/tmp"), help="where a folder is made, and removed")
    flags.set_defaults(brokers=1)
    return flags


def program(text: str) -> Path:
    if not (Path(text).is_file() and os.access(text, os.X_OK)):
        raise argparse.ArgumentTypeError(f"{text} is not a program; run `cargo build --release --workspace`")
    return Path(text).absolute()


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is below 1")
    return int(text)


def judge(what: str, holds: bool) -> bool:
    print(f"{'ok  ' if holds else 'MISS'}  {what}", flush=True)
    return holds


class Broker:
    """`stack` ends its processes and connections."""

    def __init__(
        self, options: argparse.Namespace, settings: Fields, cpus: set[int], brokers: int, stack: ExitStack
    ) -> None:
        self.loadgen, self.stack = options.loadgen or options.binary.with_name("kring-loadgen"), stack
        self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=options.data_dir)))
        if brokers > 1:
            programs.install_peers()
        homes = {"ZOOKEEPER_HOME": str(programs.ZOOKEEPER_HOME)}
        launch = Launch("kring", brokers, self.directory, cpus, settings, options.binary, homes)
        self.session = stack.enter_context(closing(Session(self.loadgen, self.directory, "kring", cpus, launch)))
        self.session.start()
        self.cluster, self.process = self.session.brokers, self.session.brokers[0]
        self.port, self.http_port = self.process.port("listeners"), self.process.port("kring.http.listener")

    def get(self, path: str) -> str:
        with Connection(self.http_port) as http, http.makefile() as reply:
            http.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
            return reply.read()

    def metric(self, name: str) -> float:
        """The sum of its series."""
        series = (line.rpartition(" ") for line in self.get("/metrics").splitlines())
        return sum(float(value) for labelled, _, value in series if labelled.partition("{")[0] == name)

    def connect(self) -> Connection:
        return self.stack.enter_context(Connection(self.port)).greet()

    def mebibytes(self, field: str = "VmRSS") -> float:
        return processes.mebibytes(self.process, field)

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))


class Run:
    """One run of the generator, which has topics and connections of its own. One at a time of each name."""

    def __init__(
        self, broker: Broker, load: Load, name: str = "load", cpus: set[int] | None = None, launcher: Sequence[str] = ()
    ) -> None:
        stem = broker.directory / name
        self.result, self.log = stem.with_suffix(".json"), stem.with_suffix(".log")
        flags = [f"--output={self.result}", f"--bootstrap-server=127.0.0.1:{broker.port}"]
        flags += [f"--cpus={machine.cpu_list(cpus)}"] if cpus else []
        with self.log.open("wb") as log:
            command = [*launcher, str(broker.loadgen), "run", *load.write(name, stem), *flags]
            self.process = broker.stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
        broker.stack.callback(self.process.kill)

    def last_words(self) -> str:
        return self.log.read_text(errors="replace")[-2000:]

    def is_over(self) -> bool:
        return self.process.poll() is not None

    def measured(self) -> Any:
        """Waits for the end. A record that was lost, duplicated or reordered is an error."""
        if self.process.wait() not in SOUND_EXITS:
            raise ChildProcessError(f"kring-loadgen has failed: {self.last_words()}")
        return json.loads(self.result.read_bytes())["measured"]


@contextmanager
def running(
    options: argparse.Namespace, settings: Fields, descriptors: int = 0, cpus: set[int] | None = None, brokers: int = 0
) -> Iterator[Broker]:
    settings = SETTINGS | settings
    _, allowed = resource.getrlimit(resource.RLIMIT_NOFILE)
    if allowed < descriptors:
        print(f"error: this needs `ulimit -Hn` of {descriptors} or more, not {allowed}", file=sys.stderr)
        sys.exit(2)
    resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, allowed))
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit("error: interrupted"))
    print(f"{options.binary} with {settings['kring.shards']} shards on {machine.describe()}", flush=True)
    try:
        with ExitStack() as stack:
            yield Broker(options, settings, cpus or os.sched_getaffinity(0), brokers or options.brokers, stack)
    except OSError as error:
        sys.exit(f"error: {error}")
