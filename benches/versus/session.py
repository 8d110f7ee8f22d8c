"""A session of kring-loadgen. Every benchmark has its servers started by one, which keeps them from run to run."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .machine import cpu_list
from .workloads import Fields, Load, trickle

Json = dict[str, Any]
USAGE_ERROR = 2


@dataclass(frozen=True)
class Launch:
    """A throw-away cluster on loopback. `product` is kring or kafka."""

    product: str
    brokers: int
    data_dir: Path
    cpus: set[int]
    settings: Fields
    binary: Path | None = None
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Process:
    """A launched broker, ZooKeeper, or Kafka's controller."""

    name: str
    pid: int
    folder: Path
    cpus: list[int]

    def port(self, key: str) -> int:
        """Of the first address in that setting."""
        lines = (self.folder / "server.properties").read_text().splitlines()
        value = next(line for line in lines if line.startswith(f"{key}="))
        return int(value.partition(",")[0].rpartition(":")[2])


class Session:
    """`target` is a cluster to launch, or the servers of one that runs. Files go into `folder`, under `name`."""

    def __init__(self, loadgen: Path, folder: Path, name: str, cpus: set[int], target: Launch | str) -> None:
        self.folder, self.name, self.cpus, self.target = folder, name, cpus, target
        # Those of a launched cluster are known after its first run.
        self.servers = target if isinstance(target, str) else ""
        self.processes: list[Process] = []
        # Whether every broker was running at the end of the last run.
        self.is_up = False
        self.log = folder / f"{name}.log"
        environment = {**os.environ, **({} if isinstance(target, str) else target.environment)}
        with self.log.open("a") as log:
            pipe, command = subprocess.PIPE, [str(loadgen.absolute()), "session"]
            self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, env=environment, text=True)

    def close(self) -> None:
        self.process.send_signal(signal.SIGINT)
        with suppress(ValueError, BrokenPipeError):
            self.process.communicate()

    @property
    def brokers(self) -> list[Process]:
        return [process for process in self.processes if process.name.startswith("broker")]

    def start(self, like: Load | None = None) -> Json:
        """Launches the cluster that the load `like` would, if it is not up."""
        _, result = self.run("start", trickle(like))
        if failure := result["run"]["failure"]:
            raise ChildProcessError(f"{self.name} does not start: {failure}")
        return result

    def run(self, name: str, load: Load, number: int = 1) -> tuple[Path, Json]:
        """A load with other broker settings than the last gets a new cluster, as does one after a failure."""
        stem = self.folder / f"{name}.{self.name}"
        path = Path(f"{stem}.{number}.json")
        arguments = [*load.write(name, stem), f"--output={path}", f"--cpus={cpu_list(self.cpus)}"]
        assert self.process.stdin and self.process.stdout
        print(
            json.dumps([*arguments, "--allow-exec", *self.target_flags(stem, load)]),
            file=self.process.stdin,
            flush=True,
        )
        if int(self.process.stdout.readline() or USAGE_ERROR) == USAGE_ERROR:
            log = self.log.read_text(errors="replace")
            raise ChildProcessError(f"kring-loadgen cannot run {name}: {log[log.rfind('error: ') :].strip()}")
        result = json.loads(path.read_bytes())
        self.is_up = not (result["run"]["failure"] or result["run"]["events"])
        if result["run"]["failure"]:
            self.processes = []
        elif launched := result["run"]["launched"]:
            self.servers = ",".join(launched["servers"])
            self.processes = [
                Process(one["name"], one["pid"], Path(one["folder"]), one["cpus"]) for one in launched["processes"]
            ]
        return path, result

    def target_flags(self, stem: Path, load: Load) -> list[str]:
        if isinstance(launch := self.target, str):
            return [f"--bootstrap-server={launch}"]
        config = Path(f"{stem}.properties")
        config.write_text("".join(f"{key}={value}\n" for key, value in (launch.settings | load.brokers).items()))
        flags = {
            "launch": f"{launch.product}:{launch.brokers}",
            "broker-config": config,
            # The released build, which is among the contenders, has no other.
            "store": "zookeeper",
            "broker-binary": launch.binary,
            "data-dir": launch.data_dir,
            "broker-cpus": cpu_list(launch.cpus),
        }
        return [f"--{flag}={value}" for flag, value in flags.items() if value]
