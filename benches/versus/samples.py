"""The figures of one run, and their store: a file for each measurement and product."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

FORMAT = 1
Json = dict[str, Any]
CAPPED_BY_GENERATOR = "the cluster may hold more"
# Brokers that use less of their CPUs at their highest rate are waiting for something else.
BUSY = 0.7


@dataclass
class Sample:
    variant: str
    figures: dict[str, float]
    doubts: list[str] = field(default_factory=list)
    failure: str | None = None
    # What other than the brokers' CPUs ended a search.
    cap: str | None = None
    # The name of kring-loadgen's result.
    file: str | None = None


@dataclass
class Series:
    # Series with the same start were measured in turns.
    started: str
    setup: dict[str, str]
    samples: list[Sample]

    def median(self, figure: str) -> float | None:
        """Of the valid runs."""
        values = [sample.figures[figure] for sample in self.samples if figure in sample.figures and not sample.doubts]
        return statistics.median(values) if values else None


class Store:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.runs = directory / "runs"
        self.runs.mkdir(parents=True, exist_ok=True)

    def save(self, measurement: str, product: str, series: Series) -> None:
        draft = self.directory / "draft"
        draft.write_text(json.dumps({"format": FORMAT, **asdict(series)}, indent=1))
        draft.replace(self.directory / f"{measurement}.{product}.json")

    def load(self, measurement: str, product: str) -> Series | None:
        path = self.directory / f"{measurement}.{product}.json"
        if not path.exists():
            return None
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] != FORMAT:
                raise ValueError(f"its format is {stored['format']}; allowed: {FORMAT}")
            return Series(stored["started"], stored["setup"], [Sample(**one) for one in stored["samples"]])
        except (ValueError, KeyError, TypeError) as error:
            raise SystemExit(f"error: {path} is not a stored result: {error}") from error


def read_result(path: Path, variant: str) -> Sample:
    result = json.loads(path.read_bytes())
    measured, run = result["measured"], result["run"]
    if faults := {kind: measured[kind] for kind in ("lost", "duplicated", "reordered") if measured[kind]}:
        return Sample(variant, {}, failure=f"verification found {faults}", file=path.name)
    if run["failure"] or not measured["achieved_per_sec"]:
        return Sample(variant, {}, failure=run["failure"] or "nothing was acknowledged")
    figures = traffic_figures(measured) | event_figures(measured) | cost_figures(measured, run)
    doubts = [doubt for doubt in measured["invalid_reasons"] if not doubt.startswith(CAPPED_BY_GENERATOR)]
    cap = None
    if doubts != measured["invalid_reasons"]:
        cap = "the generator"
    elif run["search"] and figures.get("broker_load", 1) < BUSY:
        cap = "the disk or another wait"
    return Sample(variant, figures, doubts, cap=cap, file=path.name)


def traffic_figures(measured: Json) -> dict[str, float]:
    return {
        "rate": measured["offered_per_sec"],
        "p50_ms": measured["end_to_end_us"]["p50"] / 1000,
        "p99_ms": measured["end_to_end_us"]["p99"] / 1000,
    }


def event_figures(measured: Json) -> dict[str, float]:
    if not measured["events"]:
        return {}
    event = measured["events"][-1]
    before, _, after = measured["phases"]
    return {
        "gap_ms": measured["longest_ack_gap_us"] / 1000,
        "copy_mb_per_s": event["bytes_moved"] / 1e6 / event["duration_s"],
        "event_p99_ms": event["end_to_end_us"]["p99"] / 1000,
        "event_produce_p99_ms": event["produce_us"]["p99"] / 1000,
        "before_p99_ms": before["end_to_end_us"]["p99"] / 1000,
        "after_produce_p99_ms": after["produce_us"]["p99"] / 1000,
    }


def cost_figures(measured: Json, run: Json) -> dict[str, float]:
    """They count every launched process: ZooKeeper, or Kafka's controller, too."""
    processes = run["launched"]["processes"] if run["launched"] else []
    load = sum(process["cpu_seconds"] for process in processes) / measured["seconds"]
    if not load:
        return {}
    records = measured["achieved_per_sec"]
    machine_load = run["launched"]["machine_cpu_seconds"] / measured["seconds"]
    return {
        "broker_load": load / len({cpu for process in processes for cpu in process["cpus"]}),
        "requests_per_cpu_s": measured["produce_requests_per_sec"] / load,
        "cpu_us_per_request": 1e6 * load / measured["produce_requests_per_sec"],
        "cpu_us_per_record": 1e6 * load / records,
        "cpu_s_per_gb": 1e9 * load / records / run["shape"]["message_size"],
        "machine_us_per_record": 1e6 * machine_load / records,
        "memory_mib": sum(process["peak_memory_bytes"] for process in processes) / 2**20,
        "start_ms": 1000 * processes[-1]["start_seconds"],
    }
