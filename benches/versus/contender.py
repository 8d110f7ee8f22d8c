"""One side of the comparison: a session of kring-loadgen, which keeps its cluster from run to run."""

import hashlib
import json
import math
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from . import machine, processes
from .options import PEERS, Options
from .samples import Sample, Store, read_result
from .workloads import Fields, Load

KAFKA_HOME = Path(os.environ.get("KAFKA_HOME", PEERS / "kafka"))
ZOOKEEPER_HOME = Path(os.environ.get("ZOOKEEPER_HOME", PEERS / "zookeeper"))
TUNED = "kafka-tuned"
USAGE_ERROR = 2
# Deletion happens within the run that causes it, and not in the other side's next one.
BROKER_SETTINGS: Fields = {"log.retention.check.interval.ms": 1000, "log.segment.delete.delay.ms": 100}
# A warm-up ends after this many rounds in a row that gain less than this on the best so far.
FLAT_ROUNDS, GAIN = 2, 0.03
# Nor does it end while the JIT compilers use more than this share of the brokers' CPUs.
COMPILING = 0.1
WARMING_FIGURES = ("cpu_us_per_record", "p50_ms")


def tuning(cpus: int, brokers: int) -> tuple[str, Fields]:
    """Kafka's heap and settings, fitted to the machine."""
    gibibytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2**30
    heap, threads = min(6, max(1, gibibytes // 4 // brokers)), max(1, cpus // brokers)
    return f"-Xmx{heap}G -Xms{heap}G", {
        "num.network.threads": threads,
        # These threads wait for the disk, so fewer than the default would slow a broker that syncs.
        "num.io.threads": max(8, 2 * threads),
        "num.replica.fetchers": max(1, threads // 2),
        "socket.send.buffer.bytes": -1,
        "socket.receive.buffer.bytes": -1,
        "replica.socket.receive.buffer.bytes": -1,
    }


class Contender:
    """`variant` is kring, kafka or kafka-tuned."""

    def __init__(self, variant: str, brokers: int, options: Options, store: Store) -> None:
        self.variant, self.brokers, self.options, self.store = variant, brokers, options, store
        self.product = variant.partition("-")[0]
        self.warmth = "cold"
        # Those of a launched cluster are known after its first run.
        self.servers = options.servers(self.product) or ""
        self.generator_cpus, self.broker_cpus = machine.divide_cpus(options)
        environment, self.settings = dict(os.environ), dict(BROKER_SETTINGS)
        if variant == TUNED:
            environment["KAFKA_HEAP_OPTS"], tuned = tuning(len(self.broker_cpus), brokers)
            self.settings |= tuned
        with (store.runs / f"{variant}.log").open("a") as log:
            pipe, command = subprocess.PIPE, [str(options.loadgen.absolute()), "session"]
            self.session = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, env=environment, text=True)

    def close(self) -> None:
        self.session.send_signal(signal.SIGINT)
        with suppress(ValueError):
            self.session.communicate()

    def run(self, name: str, load: Load, settings: Fields | None = None, number: int = 1) -> Sample:
        """Other broker `settings` than in the run before make the session launch a new cluster."""
        stem = self.store.runs / f"{name}.{self.variant}"
        workload, driver, result = (Path(f"{stem}.{end}") for end in ("yaml", "driver.yaml", f"{number}.json"))
        workload.write_text(json.dumps(load.workload_file(name), indent=1))
        driver.write_text(json.dumps(load.driver_file(), indent=1))
        arguments = [
            workload,
            "--driver",
            driver,
            "--output",
            result,
            *self.target(stem, load.brokers | (settings or {})),
        ]
        assert self.session.stdin and self.session.stdout
        print(json.dumps(list(map(str, arguments))), file=self.session.stdin, flush=True)
        if int(self.session.stdout.readline() or USAGE_ERROR) == USAGE_ERROR:
            log = (self.store.runs / f"{self.variant}.log").read_text(errors="replace")
            raise SystemExit(f"kring-loadgen cannot run {name}: {log[log.rfind('error: ') :].strip()}")
        sample = read_result(result, self.variant)
        if sample.failure:
            print(f"{name} on {self.variant} FAILED: {sample.failure}", file=sys.stderr)
            self.warmth = "cold"
        elif launched := json.loads(result.read_bytes())["run"]["launched"]:
            self.servers = ",".join(launched["servers"])
        return sample

    def cpu_seconds(self) -> float:
        return processes.cpu_seconds(self.session.pid)

    def target(self, stem: Path, settings: Fields) -> list[object]:
        if servers := self.options.servers(self.product):
            cpus = ["--cpus", self.options.cpus] if self.options.cpus else []
            return ["--bootstrap-server", servers, "--allow-exec", *cpus]
        config = Path(f"{stem}.properties")
        config.write_text("".join(f"{key}={value}\n" for key, value in (self.settings | settings).items()))
        flags = {
            "launch": f"{self.product}:{self.brokers}",
            "broker-config": config,
            "broker-binary": self.options.kring,
            "kafka-home": KAFKA_HOME,
            "zookeeper-home": ZOOKEEPER_HOME,
            "data-dir": self.options.data_dir,
            "cpus": machine.cpu_list(self.generator_cpus),
            "broker-cpus": machine.cpu_list(self.broker_cpus),
        }
        return [f"--{flag}={value}" for flag, value in flags.items()]

    def warm_up(self, load: Load) -> dict[str, float]:
        """Repeats `load` until neither CPU nor latency improves, and gives the best of each."""
        best: dict[str, float] = {}
        if self.warmth == "cold":
            # This starts the cluster.
            self.warming_round(replace(load, rate=load.rate / 10, warmup=0, seconds=1))
        flat, started = 0, time.monotonic()
        while not best or (flat < FLAT_ROUNDS and time.monotonic() - started < self.options.warmup_limit):
            figures, compiling = self.warming_round(load)
            gained = any(value < best.get(name, math.inf) * (1 - GAIN) for name, value in figures.items())
            best = {name: min(value, best.get(name, value)) for name, value in figures.items()}
            flat = FLAT_ROUNDS if self.product == "kring" else 0 if gained or compiling > COMPILING else flat + 1
            progress = f"{time.monotonic() - started:4.0f} s of warm-up on {self.variant}"
            print(f"{progress}: {brief(figures)}, compiling {compiling:.0%}", flush=True)
        self.warmth = "warm" if flat == FLAT_ROUNDS else "still improving"
        return best

    def warming_round(self, load: Load) -> tuple[dict[str, float], float]:
        started, compiled = time.monotonic(), processes.compiling_seconds(self.session.pid)
        with processes.hurrying_compilers(self.session.pid):
            sample = self.run("warm-up", load)
        if sample.failure:
            raise SystemExit(f"error: {self.variant} fails in its warm-up")
        compiling = (processes.compiling_seconds(self.session.pid) - compiled) / (time.monotonic() - started)
        figures = {name: sample.figures[name] for name in WARMING_FIGURES if name in sample.figures}
        return figures, compiling / len(self.broker_cpus)

    def version(self) -> str:
        if servers := self.options.servers(self.product):
            return f"{self.product} at {servers}"
        if self.product == "kring":
            named = subprocess.check_output([self.options.kring.absolute(), "--version"], text=True)
            return f"{named.strip()} (SHA-256 {hashlib.sha256(self.options.kring.read_bytes()).hexdigest()[:8]})"
        jars = KAFKA_HOME.glob("libs/kafka-clients-*.jar")
        return f"Kafka {next(jars).stem.removeprefix('kafka-clients-')}"


def brief(figures: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.5g}" for name, value in figures.items())
