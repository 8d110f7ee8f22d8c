"""Runs the stages, with the contenders in turns, and then writes the table."""

import shlex
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

from . import file_systems, kafka, machine, programs, report, scenarios
from .contender import Contender, Site, say
from .file_systems import HOST
from .options import Options, parse
from .samples import Sample, Series, Store
from .scenarios import STAGES, Measurement, Stage, Turn

SHOWN = ("rate", "p99_ms", "cpu_us_per_record", "before_p99_ms", "event_p99_ms", "gap_ms", "memory_mib")


class Comparison:
    def __init__(self, options: Options) -> None:
        self.options, self.failed = options, False
        self.started = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime())
        self.baseline = programs.baseline(options.baseline) if options.baseline and not options.table else None

    def run(self) -> None:
        obstacles = {name: scenarios.obstacle(name, self.options) for name in self.options.scenarios}
        for name, reason in obstacles.items():
            if reason:
                print(f"{name} is left out: {reason}", file=sys.stderr)
        for kind, wanted in self.plan({name for name, reason in obstacles.items() if not reason}).items():
            store = Store(self.options.results, kind)
            stages = [(stage, self.pending(stage, wanted, store)) for stage in STAGES]
            if any(pending for _, pending in stages):
                store.runs.mkdir(parents=True, exist_ok=True)
                with file_systems.mounted(kind, self.options.data_dir) as data_dir:
                    for stage, pending in stages:
                        if pending:
                            self.run_stage(stage, pending, store, data_dir)

    def plan(self, wanted: set[str]) -> dict[str, set[str]]:
        """The scenarios for each file system."""
        if self.options.file_systems or not self.options.launches:
            return dict.fromkeys(self.options.file_systems or [HOST], wanted)
        for kind in file_systems.MAKERS:
            if reason := file_systems.obstacle(kind):
                print(f"{kind} is left out: {reason}", file=sys.stderr)
        first, *others = [kind for kind in file_systems.MAKERS if not file_systems.obstacle(kind)] or [HOST]
        again = set() if self.options.quick else wanted.intersection(scenarios.ON_BOTH)
        return {first: wanted} | dict.fromkeys(others, again)

    def pending(self, stage: Stage, wanted: set[str], store: Store) -> dict[Measurement, list[str]]:
        """The products to measure, by measurement."""

        def is_done(measurement: Measurement, product: str) -> bool:
            series = store.load(measurement.name, product) if self.options.resume else None
            return bool(series and sum(not sample.failure for sample in series.samples) >= self.options.runs)

        chosen = {
            one: [product for product in self.options.products if product in one.products and not is_done(one, product)]
            for one in stage.measurements
            if wanted.intersection(one.scenarios)
        }
        return {one: products for one, products in chosen.items() if products}

    def run_stage(self, stage: Stage, pending: dict[Measurement, list[str]], store: Store, data_dir: Path) -> None:
        products = {product for some in pending.values() for product in some}
        uses_tools = any({"kafka-tools", "producer-cpu", "handover"}.intersection(one.scenarios) for one in pending)
        if uses_tools or (self.options.launches and ("kafka" in products or stage.brokers > 1)):
            programs.install_peers()
        site = Site(self.options, store, data_dir, stage.brokers, self.options.java_home or programs.newest_java())
        with ExitStack() as stack:
            contenders = {
                name: stack.enter_context(closing(self.enter(name, stage, site))) for name in sorted(products)
            }
            for measurement, names in pending.items():
                self.measure(measurement, stage, [contenders[name] for name in names])

    def enter(self, product: str, stage: Stage, site: Site) -> Contender:
        if product == "kafka" and self.options.launches:
            warming = [load(Turn(self.options, site.store)) for load in stage.warming]
            return kafka.with_best_heap(site, warming) if warming else kafka.Kafka(site, kafka.LEAST_HEAP_MIB, [])
        if product == "floor":
            return Contender.of(product, site, programs.build_floor(site.store.runs))
        return Contender.of(
            product, site, self.baseline if product == "baseline" and self.baseline else self.options.kring
        )

    def measure(self, measurement: Measurement, stage: Stage, contenders: list[Contender]) -> None:
        samples: dict[str, list[Sample]] = {}
        for number in range(1, self.options.runs + 1):
            for contender in contenders:
                site = contender.site
                turn = Turn(self.options, site.store, contender, number)
                if stage.warming:
                    contender.prepare(stage.warming[0](turn))
                load = measurement.load(turn)
                if measurement.needs_own_warmup and number == 1:
                    contender.warm_up_for(load)
                if measurement.tuned_for and number == 1:
                    contender.tune(load, measurement.tuned_for)
                site.await_quiet()
                sample = measurement.measure(contender, measurement.name, load, number)
                samples.setdefault(contender.product, []).append(sample)
                series = Series(self.started, self.setup(site) | contender.setup, samples[contender.product])
                site.store.save(measurement.name, contender.product, series)
                self.tell(measurement, sample)

    def setup(self, site: Site) -> dict[str, str]:
        setup = {"machine": machine.describe(), "command": shlex.join(["benches/versus-kafka", *sys.argv[1:]])}
        if self.options.launches:
            generator, brokers = map(machine.cpu_list, (self.options.cpus, self.options.broker_cpus))
            setup["machine"] += (
                f", with the generator on CPU {generator} and all brokers on CPU {brokers}, over loopback"
            )
            setup["file_system"] = file_systems.describe(site.store.file_system, self.options.data_dir)
        return setup

    def tell(self, measurement: Measurement, sample: Sample) -> None:
        self.failed |= sample.failure is not None
        figures = ", ".join(f"{name} {sample.figures[name]:.5g}" for name in SHOWN if name in sample.figures)
        remarks = [
            sample.failure and f"FAILED: {sample.failure}",
            *sample.doubts,
            sample.cap and f"capped by {sample.cap}",
        ]
        say(f"{measurement.name} on {sample.variant}: " + "; ".join(filter(None, [figures, *remarks])))


def main() -> int:
    options = parse(scenarios.USUAL, scenarios.OTHERS)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        comparison = Comparison(options)
        try:
            if not options.table:
                comparison.run()
        except KeyboardInterrupt:
            print("interrupted; the table has what was measured, and --resume goes on", file=sys.stderr)
            comparison.failed = True
        report.write(options)
    except (OSError, subprocess.CalledProcessError) as error:
        raise SystemExit(f"error: {error}") from error
    return int(comparison.failed)
