"""The figures of one run, and their store: a file for each file system, measurement and product."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .file_systems import HOST
from .session import Json

# Format 1 has searches in place of saturation, and counts Kafka's compilers.
FORMAT = 2
# Brokers that use less of their CPUs at saturation are waiting for something else.
BUSY = 0.7
BUSY_GENERATOR = 0.95
FAULTS = ("lost", "duplicated", "reordered", "delivered_after_acceptance")


@dataclass
class Sample:
    variant: str
    figures: dict[str, float]
    doubts: list[str] = field(default_factory=list)
    failure: str | None = None
    # What other than the brokers' CPUs limited a rate.
    cap: str | None = None
    # The name of kring-loadgen's result.
    file: str | None = None


@dataclass
class Series:
    # Series with the same start were measured in turns.
    started: str
    setup: dict[str, str]
    samples: list[Sample]
    format: int = FORMAT

    def median(self, figure: str) -> float | None:
        """Of the valid runs."""
        values = [sample.figures[figure] for sample in self.samples if figure in sample.figures and not sample.doubts]
        return statistics.median(values) if values else None


class Store:
    def __init__(self, results: Path, file_system: str) -> None:
        self.file_system = file_system
        self.directory = results.absolute() / ("" if file_system == HOST else file_system)
        self.runs = self.directory / "runs"

    def save(self, measurement: str, product: str, series: Series) -> None:
        draft = self.directory / "draft"
        draft.write_text(json.dumps(asdict(series), indent=1))
        draft.replace(self.directory / f"{measurement}.{product}.json")

    def load(self, measurement: str, product: str) -> Series | None:
        path = self.directory / f"{measurement}.{product}.json"
        if not path.exists():
            return None
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] not in (1, FORMAT):
                raise ValueError(f"its format is {stored['format']}; allowed: 1 and {FORMAT}")
            return Series(**stored | {"samples": [Sample(**one) for one in stored["samples"]]})
        except (ValueError, KeyError, TypeError) as error:
            raise SystemExit(f"error: {path} is not a stored result: {error}") from error


def read_result(path: Path, result: Json, variant: str) -> Sample:
    measured, run = result["measured"], result["run"]
    counts = measured | (measured.get("share") or {})
    if faults := {kind: counts[kind] for kind in FAULTS if counts.get(kind)}:
        return Sample(variant, {}, failure=f"verification found {faults}", file=path.name)
    if run["failure"] or not measured["achieved_per_sec"]:
        return Sample(variant, {}, failure=run["failure"] or "nothing was acknowledged")
    figures = traffic_figures(result) | event_figures(measured) | cost_figures(measured, run)
    cap = None
    if run["flat_out"] and measured["generator_cpu"] > BUSY_GENERATOR:
        cap = "the generator"
    elif run["flat_out"] and figures.get("broker_load", 1) < BUSY:
        cap = "the disk or another wait"
    return Sample(variant, figures, measured["invalid_reasons"], cap=cap, file=path.name)


def traffic_figures(result: Json) -> dict[str, float]:
    measured, run = result["measured"], result["run"]
    figures = {
        "seconds": measured["seconds"],
        "deleted_records": run["deleted_records"],
        "records_per_request": measured["achieved_per_sec"] / max(1, measured["produce_requests_per_sec"]),
        "generator_us_per_record": 1e6 * sum(run["hosts"][0]["worker_load"]) / measured["achieved_per_sec"],
    }
    if run["flat_out"]:
        round_trip_us = 1000 * result["aggregatedPublishLatency50pct"]
        return figures | {"rate": measured["achieved_per_sec"], "round_trip_us": round_trip_us}
    latencies = {f"{name}_ms": measured["end_to_end_us"][name] / 1000 for name in ("p50", "p99", "p999")}
    latencies["lateness_p99_ms"] = measured["schedule_lateness_us"]["p99"] / 1000
    linger_ms = float(run["settings"]["producer.linger.ms"])
    return figures | latencies | {"rate": measured["offered_per_sec"], "net_p99_ms": latencies["p99_ms"] - linger_ms}


def event_figures(measured: Json) -> dict[str, float]:
    if not measured["events"]:
        return {}
    event = measured["events"][-1]
    before, during, after = measured["phases"]
    figures = {
        "gap_ms": measured["longest_ack_gap_us"] / 1000,
        "event_seconds": event["duration_s"],
        "copy_mb_per_s": event["bytes_moved"] / 1e6 / event["duration_s"],
        "event_p99_ms": event["end_to_end_us"]["p99"] / 1000,
        "event_produce_p99_ms": event["produce_us"]["p99"] / 1000,
        "during_p99_ms": during["end_to_end_us"]["p99"] / 1000,
        "before_p99_ms": before["end_to_end_us"]["p99"] / 1000,
    }
    ratios = {
        "p99_to_before": (event["end_to_end_us"]["p99"], before["end_to_end_us"]["p99"]),
        "p999_to_before": (event["end_to_end_us"]["p999"], before["end_to_end_us"]["p999"]),
        "all_p99_to_before": (during["end_to_end_us"]["p99"], before["end_to_end_us"]["p99"]),
        "produce_p99_to_after": (event["produce_us"]["p99"], after["produce_us"]["p99"]),
    }
    return figures | {name: disturbed / steady for name, (disturbed, steady) in ratios.items() if steady}


def cost_figures(measured: Json, run: Json) -> dict[str, float]:
    """They count every launched process, ZooKeeper or Kafka's controller too, but not their JIT compilers."""
    processes = run["launched"]["processes"] if run["launched"] else []
    used, compiling = (sum(one[part] for one in processes) for part in ("cpu_seconds", "compiler_cpu_seconds"))
    if used <= compiling:
        return {}
    records = measured["achieved_per_sec"] * measured["seconds"]
    gigabytes = records * run["shape"]["message_size"] / 1e9
    machine = run["launched"]["machine_cpu_seconds"]
    # It comes from the kernel's count of idle time, which under a light load can exceed what the processes left.
    whole = {"machine_us_per_record": 1e6 * machine / records, "machine_s_per_gb": machine / gigabytes}
    return (whole if machine >= used else {}) | {
        "broker_load": used / measured["seconds"] / len({cpu for process in processes for cpu in process["cpus"]}),
        "compiler_share": compiling / used,
        "cpu_us_per_record": 1e6 * (used - compiling) / records,
        "cpu_s_per_gb": (used - compiling) / gigabytes,
        "memory_mib": sum(process["peak_memory_bytes"] for process in processes) / 2**20,
        "start_ms": 1000 * processes[-1]["start_seconds"],
    }
