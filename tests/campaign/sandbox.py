"""The namespaces in which a seed runs, and what this user may do in them."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from .disks import FileSystem
from .network import Network
from .shape import QUORUM, Shape
from .system import run


class Job(NamedTuple):
    seed: int
    seconds: float
    # Absent for Apache Kafka.
    binary: str | None
    store: str | None
    has_loop_devices: bool
    directory: str

    @property
    def shape(self) -> Shape:
        return (
            Shape.of(self.seed, self.store) if self.binary else Shape.of(self.seed, QUORUM)._replace(is_combined=False)
        )


def sandboxed(module: str) -> list[str]:
    """Everything in the sandbox ends with its first process, and that with this one, even after `kill -9`."""
    user = [] if os.geteuid() == 0 else ["--user", "--map-root-user"]
    namespaces = ["--net", "--mount", "--uts", "--pid", "--mount-proc", "--fork", "--kill-child"]
    return ["setpriv", "--pdeathsig", "KILL", "unshare", *user, *namespaces, sys.executable, "-m", module]


def conduct(job: Job) -> str | None:
    """Returns what went wrong with the campaign itself, if anything."""
    log = Path(job.directory) / "conductor.log"
    with log.open("w") as output:
        command = sandboxed("campaign.conductor")
        status = subprocess.run(command, input=json.dumps(job), text=True, stdout=output, stderr=output, check=False)
    if not status.returncode:
        return None
    return "\n".join([f"the conductor ended with status {status.returncode}", *log.read_text().splitlines()[-15:]])


def obstacle_to(feature: str) -> str | None:
    """Tries one of `TRIALS` in a sandbox."""
    with tempfile.TemporaryDirectory() as directory:
        try:
            run(*sandboxed("campaign.sandbox"), feature, directory)
        except (ChildProcessError, FileNotFoundError) as error:
            return str(error).splitlines()[-1]
    return None


def try_namespaces(directory: Path) -> None:
    network = Network(directory)
    these, those = [network.add_host("this")], [network.add_host("that")]
    with network.without_calls(these, those):
        pass


def try_loop_devices(directory: Path) -> None:
    FileSystem(directory / "disk").lose_power()


TRIALS = {"namespaces": try_namespaces, "loop devices": try_loop_devices}

if __name__ == "__main__":
    run("mount", "--no-mtab", "--types", "tmpfs", "scratch", sys.argv[2])
    TRIALS[sys.argv[1]](Path(sys.argv[2]))
