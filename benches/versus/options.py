"""The command line."""

import argparse
import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from . import file_systems, machine, programs
from .programs import PROJECT

PRODUCTS = ("kring", "baseline", "floor", "kafka")
PUBLISHED_SECONDS = 30.0
FULL = {"seconds": PUBLISHED_SECONDS, "warmup_limit": 180.0}
# A cold Kafka would flatter kring, so the time goes to warming it up, and scenarios are left out.
QUICK = {"seconds": 5.0, "warmup_limit": 100.0, "scenarios": ["small", "bulk", "lone", "replicated"]}


@dataclass(frozen=True)
class Options:
    scenarios: list[str]
    only: list[str] | None
    baseline: str | None
    quick: bool
    table: bool
    resume: bool
    publish: Path | None
    runs: int
    seconds: float
    warmup_limit: float
    scale: float
    results: Path
    kring: Path
    loadgen: Path
    java_home: Path | None
    data_dir: Path
    file_systems: list[str] | None
    cpus: set[int]
    broker_cpus: set[int]
    kring_servers: str | None
    kafka_servers: str | None
    fault_command: str | None

    @property
    def products(self) -> list[str]:
        possible = PRODUCTS if self.launches else ("kring", "kafka")
        chosen = [product for product in possible if product in (self.only or PRODUCTS)]
        return [product for product in chosen if product != "baseline" or self.baseline]

    @property
    def launches(self) -> bool:
        return not (self.kring_servers or self.kafka_servers)

    def servers(self, product: str) -> str | None:
        return self.kring_servers if product == "kring" else self.kafka_servers


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("it must be above 0")
    return float(text)


def parser_for(usual: Collection[str], others: Collection[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Compares kring with Apache Kafka; see docs/benchmarks.md.")
    add, release = parser.add_argument, PROJECT / "target/release"
    add("scenarios", nargs="*", metavar="SCENARIO", help=f"{', '.join(usual)} (these); {', '.join(others)}")
    add("--only", choices=PRODUCTS, action="append", help="measure this side, and keep the others' stored results")
    add("--baseline", metavar="BINARY", help="another kring to run in turns with this one, or a commit to build")
    add("--quick", action="store_true", help="short runs of small, bulk, lone and replicated, with one heap")
    add("--table", action="store_true", help="measure nothing; write the table from the stored results")
    add("--resume", action="store_true", help="measure only what the stored results lack")
    add("--publish", type=Path, metavar="PAGE", help="put the table into this page, and the charts beside it")
    add("--runs", type=int, default=1, metavar="N", help="of each measurement (1)")
    add("--seconds", type=positive, metavar="S", help="of a run (30)")
    add("--warmup-limit", type=positive, metavar="S", help="the longest that a Kafka is warmed up (180)")
    add("--scale", type=positive, default=1.0, metavar="X", help="multiplies the fixed rates, which suit one core (1)")
    add("--results", type=Path, default=PROJECT / "target/versus-kafka", metavar="DIR", help="(target/versus-kafka)")
    add("--kring", type=Path, default=release / "kring", metavar="PATH", help="(target/release/kring)")
    add("--loadgen", type=Path, default=release / "kring-loadgen", metavar="PATH", help="(beside the default kring)")
    add("--java-home", type=Path, metavar="DIR", help="(the newest installed that Kafka supports)")
    add("--data-dir", type=Path, default=Path("/var/tmp"), metavar="DIR", help="for the brokers' logs (/var/tmp)")
    add(
        "--file-system",
        dest="file_systems",
        choices=[*file_systems.MAKERS, file_systems.HOST],
        action="append",
        help="made in --data-dir, or the host's own (as root xfs, and some scenarios on ext4 too; else host)",
    )
    add("--cpus", type=machine.cpu_set, metavar="LIST", help="the generator's, such as 0-3,8 (the last quarter)")
    add("--broker-cpus", type=machine.cpu_set, metavar="LIST", help="the brokers' (all others)")
    add("--kring-servers", metavar="HOST:PORT", help="an existing cluster, in place of a launched one")
    add("--kafka-servers", metavar="HOST:PORT", help="the same for Kafka")
    add("--fault-command", metavar="COMMAND", help="makes a broker of an existing cluster fail")
    return parser


def parse(usual: Collection[str], others: Collection[str]) -> Options:
    parser = parser_for(usual, others)
    given = vars(parser.parse_args())
    defaults = QUICK if given["quick"] else FULL | {"scenarios": list(usual)}
    given |= {name: value for name, value in defaults.items() if given[name] in (None, [])}
    given["cpus"], given["broker_cpus"] = machine.divide_cpus(given["cpus"], given["broker_cpus"])
    options = Options(**given)
    if unknown := [name for name in options.scenarios if name not in (*usual, *others)]:
        parser.error(f"there is no scenario {unknown[0]!r}; allowed: {', '.join([*usual, *others])}")
    if not options.table and (complaint := check(options)):
        parser.error(complaint)
    return options


def check(options: Options) -> str | None:
    if options.runs < 1:
        return "--runs must be at least 1"
    if "baseline" in (options.only or []) and not options.baseline:
        return "--only baseline needs --baseline"
    if not options.launches and not all(map(options.servers, options.products)):
        return "give both --kring-servers and --kafka-servers, or choose one side with --only"
    if not options.launches and (options.baseline or options.file_systems):
        return "--baseline and --file-system are for launched clusters"
    if options.java_home and not programs.java_version(options.java_home):
        return f"--java-home {options.java_home} holds no Java"
    if not options.data_dir.is_dir():
        return f"--data-dir {options.data_dir} is not a folder"
    for kind in options.file_systems or []:
        if reason := file_systems.obstacle(kind):
            return f"cannot use {kind}: {reason}"
    for program in [options.loadgen] + [options.kring] * (options.launches and "kring" in options.products):
        if not program.is_file():
            return f"{program} is missing; run cargo build --release --workspace"
    return None
