"""This host: what it is, how its CPUs are divided, and when it is quiet."""

import os
import platform
import time
from pathlib import Path

from .options import Options

QUIET_CPUS, QUIET_SECONDS, QUIET_PATIENCE_SECONDS = 0.2, 0.2, 4


def describe() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    gibibytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return f"{os.cpu_count()} x {next(names, platform.machine())}, {gibibytes:.0f} GiB, Linux {platform.release()}"


def cpu_set(text: str) -> set[int]:
    try:
        ranges = [[int(end) for end in item.split("-")] for item in text.split(",")]
    except ValueError:
        raise SystemExit(f"error: {text!r} is not a CPU list, such as 0-3,8") from None
    return {cpu for ends in ranges for cpu in range(ends[0], ends[-1] + 1)}


def cpu_list(cpus: set[int]) -> str:
    return ",".join(map(str, sorted(cpus)))


def divide_cpus(options: Options) -> tuple[set[int], set[int]]:
    """The generator's, and the brokers'."""
    allowed = os.sched_getaffinity(0)
    brokers = cpu_set(options.broker_cpus) if options.broker_cpus else set()
    last_quarter = set(sorted(allowed - brokers or allowed)[-max(1, len(allowed) // 4) :])
    generator = cpu_set(options.cpus) if options.cpus else last_quarter
    return generator, brokers or allowed - generator or allowed


def idle_seconds() -> float:
    return float(Path("/proc/uptime").read_text().split()[1])


def await_quiet() -> None:
    """Keeps one run's deletions, writeback and compilation out of the next."""
    os.sync()
    deadline = time.monotonic() + QUIET_PATIENCE_SECONDS
    while time.monotonic() < deadline:
        before = idle_seconds()
        time.sleep(QUIET_SECONDS)
        if (os.cpu_count() or 1) - (idle_seconds() - before) / QUIET_SECONDS < QUIET_CPUS:
            return
