"""A throw-away standalone broker on loopback, and kring-loadgen's runs against it."""

import argparse
import json
import os
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from versus import machine
from versus.workloads import Fields, Load

from .wire import PATIENCE_SECONDS, Connection

RELEASE = Path(__file__).resolve().parents[2] / "target/release"
SHARDS = 2
# The generator also ends with 3 when it misses its rate, which is the point of an overload.
SOUND_EXITS = (0, 3)


def parser(description: str | None) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    flags.add_argument("--binary", type=program, default=str(RELEASE / "kring"), help="the broker")
    flags.add_argument("--loadgen", type=program, default=str(RELEASE / "kring-loadgen"), help="the generator")
    flags.add_argument("--data-dir", type=Path, default=Path("/var/tmp"), help="where a folder is made, and removed")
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

    def __init__(self, options: argparse.Namespace, settings: Fields, stack: ExitStack) -> None:
        self.options, self.stack = options, stack
        self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=options.data_dir)))
        with socket.create_server(("127.0.0.1", 0)) as kafka, socket.create_server(("127.0.0.1", 0)) as http:
            self.port, self.http_port = kafka.getsockname()[1], http.getsockname()[1]
        settings = settings | {
            "listeners": f"PLAINTEXT://127.0.0.1:{self.port}",
            "kring.http.listener": f"127.0.0.1:{self.http_port}",
            "log.dirs": self.directory / "data",
            "kring.shards": SHARDS,
            "group.initial.rebalance.delay.ms": 0,
        }
        overrides = (f"--override={key}={value}" for key, value in settings.items())
        self.process = self.spawn("broker", [options.binary, "serve", *overrides])
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not self.is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise ChildProcessError(f"the broker does not start: {self.log('broker')}")
            time.sleep(0.05)

    def spawn(self, name: str, command: list[object]) -> "subprocess.Popen[bytes]":
        with (self.directory / f"{name}.log").open("wb") as log:
            process = self.stack.enter_context(subprocess.Popen(list(map(str, command)), stdout=log, stderr=log))
        self.stack.callback(process.kill)
        return process

    def log(self, name: str) -> str:
        return (self.directory / f"{name}.log").read_text(errors="replace")[-2000:]

    def is_ready(self) -> bool:
        with suppress(ConnectionError):
            return " 200 " in self.get("/readyz").partition("\r\n")[0]
        return False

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
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        if self.process.poll() is not None:
            raise ChildProcessError(f"the broker has ended: {self.log('broker')}")
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))


class Run:
    """One run of the generator, which has topics and connections of its own. One at a time."""

    def __init__(self, broker: Broker, load: Load) -> None:
        self.broker = broker
        workload, driver, self.result = (broker.directory / it for it in ("load.yaml", "driver.yaml", "result.json"))
        workload.write_text(json.dumps(load.workload_file("strain")))
        driver.write_text(json.dumps(load.driver_file()))
        flags = [f"--driver={driver}", f"--output={self.result}", f"--bootstrap-server=127.0.0.1:{broker.port}"]
        self.process = broker.spawn("loadgen", [broker.options.loadgen, "run", workload, *flags])

    def is_over(self) -> bool:
        return self.process.poll() is not None

    def measured(self) -> Any:
        """Waits for the end. A record that was lost, duplicated or reordered is an error."""
        if self.process.wait() not in SOUND_EXITS:
            raise ChildProcessError(f"kring-loadgen has failed: {self.broker.log('loadgen')}")
        return json.loads(self.result.read_bytes())["measured"]


@contextmanager
def running(options: argparse.Namespace, settings: Fields, descriptors: int = 0) -> Iterator[Broker]:
    _, allowed = resource.getrlimit(resource.RLIMIT_NOFILE)
    if allowed < descriptors:
        print(f"error: this needs `ulimit -Hn` of {descriptors} or more, not {allowed}", file=sys.stderr)
        sys.exit(2)
    resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, allowed))
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit("error: interrupted"))
    print(f"{options.binary} with {SHARDS} shards on {machine.describe()}", flush=True)
    try:
        with ExitStack() as stack:
            yield Broker(options, settings, stack)
    except OSError as error:
        sys.exit(f"error: {error}")
