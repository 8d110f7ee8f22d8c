"""The rows as Markdown."""

from .verdicts import Row, Side, Verdict

NAMES = {"kring": "kring", "kafka": "Kafka", "floor": "the floor", "baseline": "the baseline"}
HEADING = ["Scenario", "Figure", "kring", "Kafka", "Ratio", "Floor", "Baseline", "JIT", "Target", "Notes"]


def number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}" if value >= 1 else f"{value:.2g}"


def title(row: Row, usual_file_system: str) -> tuple[str, str]:
    rate = next((side.figures.get("rate", 0) for side in row.sides.values()), 0)
    place = f" on {row.file_system}" * (row.file_system != usual_file_system)
    return row.figure.measurement + place, row.figure.label.format(rate=number(rate))


def cell(side: Side | None) -> str:
    if not side:
        return ""
    return number(side.median) + f" ({number(side.least)} to {number(side.most)})" * (side.runs > 1)


def outcome(row: Row, verdict: Verdict) -> str:
    target = verdict.target
    bound = f"{'≥' if row.figure.more_is_better else '≤'} {number(target.limit)}"
    if target.product in (None, "kafka"):
        return f"{'ratio ' * bool(target.product)}{bound}: {verdict.outcome}"
    return f"{bound} of {target.measurement or NAMES[target.product]}: {verdict.outcome} at {number(verdict.value)}"


def compiling(row: Row) -> str:
    kafka = row.sides.get("kafka")
    has_share = kafka and row.figure.name.startswith("cpu") and "compiler_share" in kafka.figures
    return f"{kafka.figures['compiler_share']:.0%}" if kafka and has_share else ""


def plain(text: str) -> str:
    """A broker's words must not become markup or steer the terminal."""
    return "".join(
        f"\\{letter}" if letter in "\\`*_[]<|" else letter if letter.isprintable() else " " for letter in text
    )


def markdown(rows: list[Row], setups: list[str], aligned: bool) -> str:
    notes = list(dict.fromkeys(note for row in rows for note in row.notes))
    lines = []
    for row in rows:
        kring, kafka, floor, baseline = (cell(row.sides.get(product)) for product in NAMES)
        ratio = "" if row.ratio is None else number(row.ratio)
        outcomes = "FAILED" if row.failed else "; ".join(outcome(row, verdict) for verdict in row.verdicts)
        marks = ", ".join(map(str, sorted({notes.index(note) + 1 for note in row.notes})))
        lines.append(
            [*title(row, rows[0].file_system), kring, kafka, ratio, floor, baseline, compiling(row), outcomes, marks]
        )
    columns = [[name, "---", *cells] for name, *cells in zip(HEADING, *lines, strict=True) if any(cells)]
    widths = [max(map(len, column)) * aligned for column in columns]
    blocks = [
        [f"| {' | '.join(map(str.ljust, line, widths))} |" for line in zip(*columns, strict=True)],
        [f"{index}. {plain(note[0].upper() + note[1:])}." for index, note in enumerate(notes, 1)],
        [f"- {plain(setup)}" for setup in setups],
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"
