"""The CPU time, memory and threads of launched servers."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .session import Process

URGENT = -15


def cpu_seconds(process: Process) -> float:
    """In nanoseconds' precision, from the clock that clock_getcpuclockid names."""
    return time.clock_gettime(~process.pid << 3 | 2)


def mebibytes(process: Process, field: str = "VmRSS") -> float:
    for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
        if line.startswith(field):
            return int(line.split()[1]) / 1024
    log = (process.folder / "log").read_text(errors="replace")
    raise ChildProcessError(f"{process.name} has ended: {log[-2000:]}")


def threads(process: Process) -> Iterator[tuple[Path, bool]]:
    """Each thread's folder, and whether it is a JIT compiler."""
    for thread in Path(f"/proc/{process.pid}/task").glob("*"):
        # Threads come and go.
        with suppress(OSError):
            yield thread, "CompilerThre" in (thread / "comm").read_text()


def compiler_seconds(process: Process) -> float:
    compilers = [thread for thread, is_compiler in threads(process) if is_compiler]
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in compilers) / 1e9


def schedule(process: Process, cpus: set[int], compiler_priority: int) -> None:
    for thread, is_compiler in threads(process):
        with suppress(OSError):
            os.sched_setaffinity(int(thread.name), cpus)
            if is_compiler:
                os.setpriority(os.PRIO_PROCESS, int(thread.name), compiler_priority)


@contextmanager
def on_all_cpus(processes: list[Process]) -> Iterator[None]:
    """Compilers also get priority, where that is permitted. Beside a busy broker they would need many minutes."""
    try:
        for process in processes:
            schedule(process, os.sched_getaffinity(0), URGENT)
        yield
    finally:
        # The second pass finds a thread that was started during the first.
        for process in 2 * processes:
            schedule(process, set(process.cpus), os.getpriority(os.PRIO_PROCESS, 0))
