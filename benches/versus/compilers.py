"""The JIT compilers of the JVMs that a process has started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def threads(parent: int) -> Iterator[tuple[int, Path]]:
    """Each compiler thread's process, and its folder in /proc."""
    for child in Path(f"/proc/{parent}/task/{parent}/children").read_text().split():
        for thread in Path(f"/proc/{child}/task").glob("*"):
            # Threads come and go.
            with suppress(OSError):
                if "CompilerThre" in (thread / "comm").read_text():
                    yield int(child), thread


def cpu_seconds(parent: int) -> float:
    nanoseconds = 0
    for _, thread in threads(parent):
        with suppress(OSError):
            nanoseconds += int((thread / "schedstat").read_text().split()[0])
    return nanoseconds / 1e9


@contextmanager
def on_all_cpus(parent: int) -> Iterator[None]:
    """On a CPU that its broker fills, a compiler would need many minutes."""
    try:
        for _, thread in threads(parent):
            with suppress(OSError):
                os.sched_setaffinity(int(thread.name), os.sched_getaffinity(0))
        yield
    finally:
        for process, thread in threads(parent):
            with suppress(OSError):
                os.sched_setaffinity(int(thread.name), os.sched_getaffinity(process))
