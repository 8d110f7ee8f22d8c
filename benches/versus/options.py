"""The command line."""

import argparse
import math
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
PEERS = Path(os.environ.get("KRING_PEERS", PROJECT / "target/peers"))
FULL = {"runs": 3, "seconds": 4.0, "warmup_limit": 240.0, "precision": 0.1}
# A cold Kafka would flatter kring, so the time goes to warming up one variant, and scenarios are left out.
QUICK = {
    "runs": 1,
    "seconds": 2.0,
    "warmup_limit": 150.0,
    "precision": 0.2,
    "kafka_variant": "kafka-tuned",
    "scenarios": ["small", "bulk", "replicated"],
}


@dataclass(frozen=True)
class Options:
    scenarios: list[str]
    only: str | None
    kafka_variant: str | None
    table: bool
    runs: int
    seconds: float
    warmup_limit: float
    precision: float
    scale: float
    results: Path
    kring: Path
    loadgen: Path
    data_dir: Path
    cpus: str | None
    broker_cpus: str | None
    kring_servers: str | None
    kafka_servers: str | None
    fault_command: str | None

    @property
    def products(self) -> list[str]:
        return [self.only] if self.only else ["kring", "kafka"]

    @property
    def launches(self) -> bool:
        return not (self.kring_servers or self.kafka_servers)

    def variants(self, product: str) -> list[str]:
        if product == "kring" or not self.launches:
            return [product]
        return [self.kafka_variant] if self.kafka_variant else ["kafka", "kafka-tuned"]

    def servers(self, product: str) -> str | None:
        return self.kring_servers if product == "kring" else self.kafka_servers


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("it must be above 0")
    return float(text)


def parser_for(scenarios: Collection[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Compares kring with Apache Kafka; see docs/benchmarks.md.")
    add, release = parser.add_argument, PROJECT / "target/release"
    add("scenarios", nargs="*", metavar="SCENARIO", help=f"{', '.join(scenarios)} (all)")
    add("--only", choices=["kring", "kafka"], help="measure one side, and keep the other's stored results")
    add("--kafka-variant", choices=["kafka", "kafka-tuned"], help="save time by trying only this one (both)")
    add("--table", action="store_true", help="measure nothing; write the table from the stored results")
    add("--quick", action="store_true", help="one short run of small, bulk and replicated, against kafka-tuned")
    add("--runs", type=int, metavar="N", help="of each measurement (3)")
    add("--seconds", type=positive, metavar="S", help="of a run or a search step; runs with events take longer (4)")
    add("--warmup-limit", type=positive, metavar="S", help="the longest that a Kafka is warmed up (240)")
    add("--precision", type=positive, metavar="X", help="to within which a search finds a rate (0.1)")
    add("--scale", type=positive, default=1.0, metavar="X", help="multiplies the fixed rates, which suit one core (1)")
    add("--results", type=Path, default=PROJECT / "target/versus-kafka", metavar="DIR", help="(target/versus-kafka)")
    add("--kring", type=Path, default=release / "kring", metavar="PATH", help="(target/release/kring)")
    add("--loadgen", type=Path, default=release / "kring-loadgen", metavar="PATH", help="(beside the default kring)")
    add("--data-dir", type=Path, default=Path("/var/tmp"), metavar="DIR", help="for the brokers' logs (/var/tmp)")
    add("--cpus", metavar="LIST", help="the generator's (the last quarter)")
    add("--broker-cpus", metavar="LIST", help="the brokers' (all others)")
    add("--kring-servers", metavar="HOST:PORT", help="an existing cluster, in place of a launched one")
    add("--kafka-servers", metavar="HOST:PORT", help="the same for Kafka")
    add("--fault-command", metavar="COMMAND", help="makes a broker of an existing cluster fail")
    return parser


def parse(scenarios: Collection[str]) -> Options:
    parser = parser_for(scenarios)
    given = vars(parser.parse_args())
    defaults = QUICK if given.pop("quick") else FULL
    given |= {name: value for name, value in defaults.items() if given[name] in (None, [])}
    given["scenarios"] = given["scenarios"] or list(scenarios)
    options = Options(**given)
    if unknown := [name for name in options.scenarios if name not in scenarios]:
        parser.error(f"there is no scenario {unknown[0]!r}; allowed: {', '.join(scenarios)}")
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    if not options.launches and not all(map(options.servers, options.products)):
        parser.error("give both --kring-servers and --kafka-servers, or choose one side with --only")
    launches_kring = options.launches and "kring" in options.products and not options.table
    for program in [options.loadgen] + [options.kring] * launches_kring:
        if not program.is_file():
            parser.error(f"{program} is missing; run cargo build --release --workspace")
    return options
