"""Runs the stages, with the contenders in turns, and then writes the table."""

import math
import shlex
import signal
import sys
import time
from contextlib import ExitStack, closing

from . import floor, kafka_tools, machine, report
from .contender import TUNED, Contender, brief
from .options import Options, parse
from .samples import Sample, Series, Store
from .scenarios import SCENARIOS, STAGES, Measurement, Stage, Turn, obstacle

SHOWN = ("rate", "p99_ms", "cpu_us_per_record", "cpu_s_per_gb", "event_p99_ms", "gap_ms")


class Comparison:
    def __init__(self, options: Options, store: Store) -> None:
        self.options, self.store = options, store
        self.started, self.clock = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime()), time.monotonic()
        self.failed = False

    def run(self) -> None:
        obstacles = {name: obstacle(name, self.options) for name in self.options.scenarios}
        for name, reason in obstacles.items():
            if reason:
                print(f"{name} is left out: {reason}", file=sys.stderr)
        wanted = {name for name, reason in obstacles.items() if not reason}
        for stage in STAGES:
            if measurements := [one for one in stage.measurements if wanted.intersection(one.scenarios)]:
                with ExitStack() as stack:
                    contenders = self.enter(stage, stack)
                    for measurement in measurements:
                        self.measure(measurement, stage, contenders)

    def enter(self, stage: Stage, stack: ExitStack) -> list[Contender]:
        products = [product for product in self.options.products if product in stage.products]
        variants = [variant for product in products for variant in self.options.variants(product)]
        contenders = [
            stack.enter_context(closing(Contender(variant, stage.brokers, self.options, self.store)))
            for variant in variants
        ]
        if variants[-2:] == ["kafka", TUNED] and not stage.keeps_both_kafkas:
            load = stage.warmup(self.turn("kafka"))
            worse = max(contenders[-2:], key=lambda kafka: math.prod(kafka.warm_up(load).values()))
            worse.close()
            contenders.remove(worse)
        return contenders

    def turn(self, product: str, number: int = 1) -> Turn:
        return Turn(self.options, self.store, product, number)

    def measure(self, measurement: Measurement, stage: Stage, contenders: list[Contender]) -> None:
        series: dict[str, Series] = {}

        def keep(product: str, sample: Sample, setup: dict[str, str]) -> None:
            kept = series.setdefault(product, Series(self.started, self.setup(), []))
            kept.samples.append(sample)
            kept.setup |= setup
            self.store.save(measurement.name, product, kept)
            self.tell(measurement, sample)

        for number in range(1, self.options.runs + 1):
            for contender in contenders:
                sample = self.sample(measurement, stage, contender, number)
                keep(contender.product, sample, {"version": contender.version(), contender.variant: contender.warmth})
            if measurement.floor and self.options.launches and "kring" in self.options.products:
                program, load = floor.build(self.store), measurement.load(self.turn("kring"))
                machine.await_quiet()
                keep("floor", floor.measure(program, load, *measurement.floor, self.options), {})

    def sample(self, measurement: Measurement, stage: Stage, contender: Contender, number: int) -> Sample:
        turn = self.turn(contender.product, number)
        if measurement.warms and number == 1:
            contender.warm_up(measurement.load(turn))
        elif contender.warmth == "cold":
            contender.warm_up(stage.warmup(turn))
        machine.await_quiet()
        if measurement.by_kafka_tools:
            return kafka_tools.measure(contender, measurement.load(turn))
        return contender.run(measurement.name, measurement.load(turn), measurement.settings, number)

    def setup(self) -> dict[str, str]:
        generator, brokers = map(machine.cpu_list, machine.divide_cpus(self.options))
        place = f"; generator on CPUs {generator} and all brokers on {brokers}, over loopback" * self.options.launches
        return {"machine": machine.describe() + place, "command": shlex.join(["benches/versus-kafka", *sys.argv[1:]])}

    def tell(self, measurement: Measurement, sample: Sample) -> None:
        self.failed |= sample.failure is not None
        figures = brief({name: sample.figures[name] for name in SHOWN if name in sample.figures})
        remarks = "".join(
            f"; {remark}" for remark in [*sample.doubts, sample.cap and f"capped by {sample.cap}"] if remark
        )
        print(
            f"{time.monotonic() - self.clock:4.0f} s {measurement.name} on {sample.variant}: {figures}{remarks}",
            flush=True,
        )


def main() -> int:
    options = parse(SCENARIOS)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        store = Store(options.results)
        comparison = Comparison(options, store)
        try:
            if not options.table:
                comparison.run()
        except KeyboardInterrupt:
            print("interrupted; the table has what was measured", file=sys.stderr)
            comparison.failed = True
        report.write(store, options)
    except OSError as error:
        raise SystemExit(f"error: {error}") from error
    return int(comparison.failed)
