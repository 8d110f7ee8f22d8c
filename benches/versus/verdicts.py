"""Makes rows of the stored samples, and holds them against the targets."""

import math
import statistics
from dataclasses import dataclass

from .kafka import STILL_IMPROVING
from .options import PRODUCTS
from .samples import FORMAT, Series, Store
from .targets import FIGURES, Figure, Target

# Brokers that use more of their CPUs have filled them.
FULL = 0.9


@dataclass
class Side:
    median: float
    least: float
    most: float
    runs: int
    is_valid: bool
    # All figures of the median run, what capped it, and its result.
    figures: dict[str, float]
    cap: str | None
    file: str | None
    started: str
    notes: list[str]


@dataclass
class Verdict:
    target: Target
    value: float
    outcome: str


@dataclass
class Row:
    figure: Figure
    file_system: str
    sides: dict[str, Side]
    # kring's figure to Kafka's, if they can be compared.
    ratio: float | None
    verdicts: list[Verdict]
    failed: bool
    notes: list[str]


def summarize(series: Series, variant: str, figure: str) -> Side | None:
    """Runs that are not valid count only if no other is left."""
    having = [sample for sample in series.samples if sample.variant == variant and figure in sample.figures]
    valid = [sample for sample in having if not sample.doubts]
    samples = sorted(valid or having, key=lambda sample: sample.figures[figure])
    if not samples:
        return None
    values, middle = [sample.figures[figure] for sample in samples], samples[len(samples) // 2]
    notes = [f"a run on {variant} was not valid: {sample.doubts[0]}" for sample in having if sample.doubts][:1]
    if STILL_IMPROVING in series.setup.values():
        notes.append("Kafka was still improving when its warm-up ended")
    if series.format < FORMAT:
        notes.append("it was measured by an earlier method")
    if middle.figures.get("deleted_records") == 0 and variant != "floor":
        notes.append(f"retention deleted nothing on {variant}")
    spread = statistics.median(values), values[0], values[-1], len(values)
    return Side(*spread, bool(valid), middle.figures, middle.cap, middle.file, series.started, notes)


def side_of(series: Series | None, figure: Figure) -> Side | None:
    """Where a series has several variants of Kafka, the better counts."""
    if not series:
        return None
    variants = sorted({sample.variant for sample in series.samples})
    sides = filter(None, (summarize(series, variant, figure.name) for variant in variants))
    return max(sides, key=lambda side: (side.is_valid, side.median * (figure.more_is_better - 0.5)), default=None)


def objection(figure: Figure, kring: Side, other: Side) -> str | None:
    """Why two figures from runs at fixed rates cannot be compared."""
    if not ("p50_ms" in kring.figures and "p50_ms" in other.figures) or figure.more_is_better:
        return None
    rates = kring.figures["rate"], other.figures["rate"]
    if not math.isclose(*rates, rel_tol=0.02):
        return f"the sides ran at different rates, {rates[0]:.0f} and {rates[1]:.0f} records/s"
    if "cpu" in figure.name and min(side.figures.get("broker_load", 0) for side in (kring, other)) > FULL:
        return "both sides filled their CPUs, which at equal rates gives equal CPU figures"
    return None


def decide(figure: Figure, target: Target, kring: Side, other: Side | None) -> Verdict:
    value = kring.median / other.median if other else kring.median
    if not kring.is_valid or (other and (not other.is_valid or objection(figure, kring, other))):
        return Verdict(target, value, "cannot tell")
    is_met = value >= target.limit if figure.more_is_better else value <= target.limit
    # A rate that the generator capped is a lower bound: kring's cannot show a miss, nor the other's a success.
    bounded = other if is_met else kring
    if figure.more_is_better and bounded and bounded.cap == "the generator":
        return Verdict(target, value, "capped")
    return Verdict(target, value, "met" if is_met else "missed")


def judge(figure: Figure, store: Store) -> Row | None:
    stored = {product: series for product in PRODUCTS if (series := store.load(figure.measurement, product))}
    sides = {product: side for product, series in stored.items() if (side := side_of(series, figure))}
    samples = [sample for series in stored.values() for sample in series.samples]
    failures = [f"a run on {sample.variant} FAILED: {sample.failure}" for sample in samples if sample.failure]
    if not (sides or failures):
        return None
    notes = failures + [note for side in sides.values() for note in side.notes]
    if figure.more_is_better:
        notes += [f"{side.cap} capped {product}" for product, side in sides.items() if side.cap]
    if "p99" in figure.name:
        full = (product for product, side in sides.items() if side.figures.get("broker_load", 0) > FULL)
        notes += [f"{product} used over {FULL:.0%} of its CPUs at this rate" for product in full]
    if len(starts := sorted({side.started for side in sides.values()})) > 1:
        notes.append(f"the sides come from different invocations, of {' and '.join(starts)}")
    kring, kafka, ratio, verdicts = sides.get("kring"), sides.get("kafka"), None, []
    if kring and kafka and kafka.median:
        reason = objection(figure, kring, kafka)
        notes += [reason] if reason else []
        ratio = kring.median / kafka.median if kring.is_valid and kafka.is_valid and not reason else None
    for target in figure.targets:
        against = target.product and store.load(target.measurement or figure.measurement, target.product)
        other = side_of(against or None, figure)
        if kring and not failures and (not target.product or (other and other.median)):
            verdicts.append(decide(figure, target, kring, other))
    return Row(figure, store.file_system, sides, ratio, verdicts, bool(failures), notes)


def rows(store: Store) -> list[Row]:
    return [row for figure in FIGURES if (row := judge(figure, store))]
