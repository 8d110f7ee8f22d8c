"""Runs seeds side by side, checks their histories, and reports."""

import argparse
import gc
import os
import re
import shutil
import signal
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from versus.programs import PROJECT

from .checker import find_anomalies, grouped
from .history import History
from .sandbox import Job, conduct, obstacle_to
from .shape import STORES
from .tally import Tally

EXAMPLES_OF_A_KIND = 3
MOST_SEEDS = 100_000
# Shorter runs acknowledge too little, and longer ones keep too much in memory.
SECONDS = range(20, 1801)


def seed_range(text: str) -> range:
    if match := re.fullmatch(r"([0-9]{1,18})(?:\.\.([0-9]{1,18}))?", text):
        seeds = range(int(match[1]), int(match[2]) if match[2] else int(match[1]) + 1)
        if 0 < len(seeds) <= MOST_SEEDS:
            return seeds
    raise argparse.ArgumentTypeError(f"give one seed, or FIRST..END with 1 to {MOST_SEEDS} seeds before END")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tests/campaign/run",
        description="Inflicts faults on real clusters, and checks what their clients saw. See docs/faults.md.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--seeds", type=seed_range, default="0..20", help="one seed, or FIRST..END without END")
    add("--seconds", type=int, default=180, help="how long each seed starts new faults")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="how many seeds run side by side")
    product = parser.add_mutually_exclusive_group().add_argument
    product("--binary", type=Path, default=PROJECT / "target/release/kring", help="the kring to test")
    product("--kafka", action="store_true", help="test Apache Kafka instead")
    add("--store", choices=STORES, help="give every seed this one, and not each in turn")
    add("--output", type=Path, default=PROJECT / "target/campaign", help="where a failed seed's files stay")
    add("--keep", action="store_true", help="keep the files of the seeds that pass, too")
    add("--if-allowed", action="store_true", help="succeed without a run if this user may not make namespaces")
    options = parser.parse_args()
    if options.seconds not in SECONDS:
        parser.error(f"--seconds must be {SECONDS[0]} to {SECONDS[-1]}")
    if options.kafka and options.store:
        parser.error("--store is for kring; Kafka has its own controllers")
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    if not options.kafka and not (options.binary.is_file() and os.access(options.binary, os.X_OK)):
        parser.error(f"{options.binary} is not a program: run `cargo build --release`, or give --binary")
    return options


def findings(history: History) -> list[str]:
    lines = []
    for kind, anomalies in grouped(find_anomalies(history), lambda anomaly: anomaly.kind).items():
        lines.append(f"{kind.value}: {len(anomalies)}")
        lines += (f"  {anomaly.detail}" for anomaly in anomalies[:EXAMPLES_OF_A_KIND])
    return lines


def run_seed(seed: int, options: argparse.Namespace, has_loop_devices: bool) -> bool:
    directory = Path(tempfile.mkdtemp(prefix=f"seed-{seed}-", dir=options.output)).resolve()
    binary = None if options.kafka else str(options.binary.resolve())
    job = Job(seed, options.seconds, binary, options.store, has_loop_devices, str(directory))
    failure = conduct(job)
    history = History()
    history.catch_up(directory / "history")
    tally, problems = Tally.of(history), failure.splitlines() if failure else findings(history)
    if not problems and tally.proves_too_little():
        problems = ["too few records or elections to prove anything"]

    heading = f"seed {seed} ({job.shape}) {'FAILED' if problems else 'passed'}: {tally}"
    if problems or options.keep:
        report = [heading, *problems, f"its files are in {directory}"]
    else:
        report = [heading]
        shutil.rmtree(directory)
    print("\n  ".join(report) + "\n", end="", flush=True)
    return not problems


def main() -> int:
    # The sandboxes end with this process, so there is nothing to wind down.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # A history is a great many objects without cycles.
    gc.set_threshold(1_000_000)
    options = parse_options()
    if obstacle := obstacle_to("namespaces"):
        print(f"The fault campaign is left out, because it cannot make its namespaces: {obstacle}", file=sys.stderr)
        return 0 if options.if_allowed else 1
    if obstacle := obstacle_to("loop devices"):
        print(f"Power cuts will drop no data, because this user cannot mount a loop device: {obstacle}", flush=True)

    options.output.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(lambda seed: run_seed(seed, options, not obstacle), options.seeds))
    print(f"campaign: {results.count(True)} passed, {results.count(False)} failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
