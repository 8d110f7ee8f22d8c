"""This host: what it is, how its CPUs are divided, and when it is quiet."""

import os
import platform
import time
from pathlib import Path

QUIET_CPUS, QUIET_SECONDS, QUIET_PATIENCE_SECONDS = 0.2, 0.3, 30


def gibibytes() -> float:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30


def describe() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    kernel = platform.release().partition("-")[0]
    return f"{os.cpu_count()} x {next(names, platform.machine())}, {gibibytes():.0f} GiB, Linux {kernel}"


def cpu_set(text: str) -> set[int]:
    ranges = [[int(end) for end in item.split("-")] for item in text.split(",")]
    return {cpu for ends in ranges for cpu in range(ends[0], ends[-1] + 1)}


def cpu_list(cpus: set[int]) -> str:
    return ",".join(map(str, sorted(cpus)))


def divide_cpus(generator: set[int] | None, brokers: set[int] | None) -> tuple[set[int], set[int]]:
    """The generator's, and the brokers', where either may be given."""
    allowed = os.sched_getaffinity(0)
    generator = generator or set(sorted(allowed - (brokers or set()) or allowed)[-max(1, len(allowed) // 4) :])
    return generator, brokers or allowed - generator or allowed


def idle_seconds() -> float:
    return float(Path("/proc/uptime").read_text().split()[1])


def await_quiet(patience_seconds: float) -> None:
    """Keeps one run's deletions, writeback and compilation out of the next."""
    deadline = time.monotonic() + min(patience_seconds, QUIET_PATIENCE_SECONDS)
    while time.monotonic() < deadline:
        before = idle_seconds()
        time.sleep(QUIET_SECONDS)
        if (os.cpu_count() or 1) - (idle_seconds() - before) / QUIET_SECONDS < QUIET_CPUS:
            break
    os.sync()
