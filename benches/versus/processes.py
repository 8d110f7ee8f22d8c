"""The servers that a session of kring-loadgen has started, and their JIT compilers."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

URGENT = -15


def children(parent: int) -> list[int]:
    return list(map(int, Path(f"/proc/{parent}/task/{parent}/children").read_text().split()))


def cpu_seconds(parent: int) -> float:
    """With the threads that have ended."""
    fields = (Path(f"/proc/{child}/stat").read_text().rpartition(")")[2].split() for child in children(parent))
    return sum(int(field[11]) + int(field[12]) for field in fields) / os.sysconf("SC_CLK_TCK")


def compilers(parent: int) -> Iterator[tuple[int, int]]:
    """Each compiler's process and thread."""
    for child in children(parent):
        for thread in Path(f"/proc/{child}/task").glob("*"):
            # Threads come and go.
            with suppress(OSError):
                if "CompilerThre" in (thread / "comm").read_text():
                    yield child, int(thread.name)


def compiling_seconds(parent: int) -> float:
    nanoseconds = 0
    for process, thread in compilers(parent):
        with suppress(OSError):
            nanoseconds += int(Path(f"/proc/{process}/task/{thread}/schedstat").read_text().split()[0])
    return nanoseconds / 1e9


@contextmanager
def hurrying_compilers(parent: int) -> Iterator[None]:
    """They get every CPU and, where that is permitted, priority. Beside a busy broker they would need many minutes."""
    try:
        for _, thread in compilers(parent):
            with suppress(OSError):
                os.sched_setaffinity(thread, os.sched_getaffinity(0))
                os.setpriority(os.PRIO_PROCESS, thread, URGENT)
        yield
    finally:
        for process, thread in compilers(parent):
            with suppress(OSError):
                os.sched_setaffinity(thread, os.sched_getaffinity(process))
                os.setpriority(os.PRIO_PROCESS, thread, os.getpriority(os.PRIO_PROCESS, process))
