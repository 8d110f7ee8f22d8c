"""Other programs: those that run to their end, and those that are killed, frozen and started again."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path


def run(*command: object, script: str = "") -> None:
    words = [str(word) for word in command]
    result = subprocess.run(words, input=script, capture_output=True, text=True, check=False)
    if result.returncode:
        raise ChildProcessError(f"{' '.join(words)} failed:\n{(result.stderr or result.stdout).strip()}")


class Process:
    """Each method does nothing where it does not apply, so that faults may overlap."""

    def __init__(self, name: str, command: Sequence[object], log: Path) -> None:
        self.name = name
        self.command = [str(word) for word in command]
        self.log = log
        self.environment: Mapping[str, str] = {}
        self.child: subprocess.Popen[bytes] | None = None
        self.is_stopping = False

    def __str__(self) -> str:
        return self.name

    def start(self) -> None:
        if self.child is None:
            with self.log.open("ab") as log:
                environment = {**os.environ, **self.environment}
                self.child = subprocess.Popen(
                    self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment
                )
            self.is_stopping = False

    def signal(self, number: signal.Signals) -> None:
        if self.child:
            self.child.send_signal(number)

    def freeze(self) -> None:
        self.signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.signal(signal.SIGCONT)

    def ask_to_stop(self) -> None:
        self.is_stopping = True
        self.signal(signal.SIGTERM)

    def kill(self) -> None:
        if self.child:
            self.child.kill()
            self.child.wait()
            self.child = None

    def reap(self) -> int | None:
        """The status, once, of a process that has ended without `kill`."""
        status = self.child.poll() if self.child else None
        if status is not None:
            self.child = None
        return status
