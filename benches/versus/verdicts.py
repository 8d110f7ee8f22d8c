"""Holds the stored samples against the targets."""

import math
import statistics
from dataclasses import dataclass

from .samples import Sample, Series, Store
from .targets import RATE_FACTOR, TARGETS, Target

SEARCHES = {target.measurement for target in TARGETS if target.figure == "rate"}
FULL = 0.95


@dataclass
class Side:
    variant: str
    median: float
    least: float
    most: float
    runs: int
    is_valid: bool
    rate: float
    # The share of their CPUs that the brokers used.
    load: float
    cap: str | None
    started: str
    notes: list[str]
    # The result of the median run.
    file: str | None


@dataclass
class Row:
    target: Target
    kring: Side | None
    other: Side | None
    ratio: float | None
    verdict: str
    notes: list[str]


def summarize(series: Series, variant: str, figure: str) -> Side | None:
    """Runs that are not valid count only if no other is left."""
    made = [sample for sample in series.samples if sample.variant == variant]
    having = [sample for sample in made if figure in sample.figures]
    valid = [sample for sample in having if not sample.doubts]
    samples = sorted(valid or having, key=lambda sample: sample.figures[figure])
    if not samples:
        return None
    values, middle = [sample.figures[figure] for sample in samples], samples[len(samples) // 2]
    notes = doubts(made, variant)
    if series.setup.get(variant) == "still improving":
        notes.append(f"{variant} was still improving when its warm-up ended")
    spread = statistics.median(values), values[0], values[-1], len(values)
    rate, load = middle.figures["rate"], middle.figures.get("broker_load", 0)
    return Side(variant, *spread, bool(valid), rate, load, middle.cap, series.started, notes, middle.file)


def doubts(samples: list[Sample], variant: str) -> list[str]:
    reasons = [sample.doubts[0] for sample in samples if sample.doubts]
    return [f"{len(reasons)} of {len(samples)} runs on {variant} not valid: {reasons[0]}"] if reasons else []


def best_side(series: Series | None, figure: str, more_is_better: bool) -> Side | None:
    """Kafka gets the better of its variants, figure by figure."""
    if not series:
        return None
    sides = [summarize(series, variant, figure) for variant in sorted({sample.variant for sample in series.samples})]
    sign = 1 if more_is_better else -1
    return max(filter(None, sides), key=lambda side: (side.is_valid, sign * side.median), default=None)


def judge(target: Target, store: Store) -> Row | None:
    stored = (
        store.load(target.measurement, "kring"),
        store.load(target.other_measurement or target.measurement, target.product),
    )
    kring = best_side(stored[0], target.figure, target.more_is_better)
    other = best_side(stored[1], target.other_figure or target.figure, target.more_is_better)
    samples = [sample for series in stored if series for sample in series.samples]
    failures = [f"a run on {sample.variant} FAILED: {sample.failure}" for sample in samples if sample.failure]
    notes = failures + [note for side in (kring, other) if side for note in side.notes]
    if not (kring and other and other.median):
        return Row(target, kring, other, None, "FAILED" * bool(failures), notes) if kring or other or failures else None
    if kring.started != other.started:
        notes.append(f"the sides come from different runs, of {kring.started} and {other.started}")
    is_comparable = target.measurement in SEARCHES or math.isclose(kring.rate, other.rate, rel_tol=0.02)
    if not is_comparable:
        notes.append(f"the sides ran at different rates, {kring.rate:.0f} and {other.rate:.0f} records/s")
    if target.measurement not in SEARCHES and "cpu" in target.figure and min(kring.load, other.load) > FULL:
        notes.append("both sides filled their CPUs, which at equal rates gives equal CPU figures")
        is_comparable = False
    if target.figure == "rate":
        notes += [f"{side.cap} capped {side.variant}" for side in (kring, other) if side.cap]
    verdict = "FAILED" if failures else decide(target, kring, other, is_comparable)
    return Row(target, kring, other, kring.median / other.median, verdict, notes)


def decide(target: Target, kring: Side, other: Side, is_comparable: bool) -> str:
    is_capped = kring.cap and (other.cap or kring.rate < RATE_FACTOR * other.rate)
    if not (target.at_most or target.at_least) or (target.if_capped and not is_capped):
        return ""
    if not (is_comparable and kring.is_valid and other.is_valid):
        return "cannot tell"
    is_met = (target.at_least or 0) <= kring.median / other.median <= (target.at_most or math.inf)
    # A cap makes a rate a lower bound: kring's cannot show a miss, nor Kafka's a success.
    if target.figure == "rate" and (other.cap if is_met else kring.cap):
        return "capped"
    return "met" if is_met else "missed"


def rows(store: Store) -> list[Row]:
    return [row for target in TARGETS if (row := judge(target, store))]
