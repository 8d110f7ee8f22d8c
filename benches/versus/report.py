"""Writes the rows as Markdown, as JSON and as a chart, and the median runs as kring-loadgen's page."""

import html
import json
import math
import subprocess
from dataclasses import asdict

from . import verdicts
from .options import Options
from .samples import FORMAT, Store
from .targets import TARGETS
from .verdicts import Row, Side

HEADING = ["Scenario", "Figure", "kring", "Against", "", "Ratio", "Target", "Verdict", "Notes"]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def cell(side: Side | None) -> str:
    if not side:
        return "-"
    return number(side.median) + f" ({number(side.least)} to {number(side.most)})" * (side.runs > 1)


def bound(row: Row) -> str:
    target = row.target
    if target.if_capped and not row.verdict:
        return ""
    return f"≥ {target.at_least:.2g}" if target.at_least else f"≤ {target.at_most:.2g}" if target.at_most else ""


def plain(text: str) -> str:
    """A broker's words must not become markup or steer the terminal."""
    return "".join(
        f"\\{letter}" if letter in "\\`*_[]<|" else letter if letter.isprintable() else " " for letter in text
    )


def markdown(rows: list[Row], setups: list[str]) -> str:
    notes = list(dict.fromkeys(note for row in rows for note in row.notes))
    lines = [HEADING, ["---"] * len(HEADING)]
    for row in rows:
        marks = ", ".join(map(str, sorted({notes.index(note) + 1 for note in row.notes})))
        other, ratio = row.other.variant if row.other else "", "" if row.ratio is None else number(row.ratio)
        sides = [cell(row.kring), other, cell(row.other)]
        lines.append([row.target.scenario, row.target.label, *sides, ratio, bound(row), row.verdict, marks])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    blocks = [
        [f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines],
        ["Each figure is a median, with the least and the greatest run. A p99 is end to end unless it says otherwise."],
        [f"{index}. {plain(note)}" for index, note in enumerate(notes, 1)],
        [f"- {plain(setup)}" for setup in setups],
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def is_charted(row: Row) -> bool:
    """A bar has no room for the notes that an undecided row needs."""
    return row.target.product == "kafka" and (row.verdict in ("met", "missed") or row.target.scenario == "kafka-tools")


def chart(rows: list[Row]) -> str:
    """How many times better than Kafka kring is, on a logarithmic scale."""
    bars = [
        (f"{row.target.scenario}: {row.target.label}", row.ratio if row.target.more_is_better else 1 / row.ratio)
        for row in rows
        if row.ratio and is_charted(row)
    ]
    logarithms = [0, *(math.log(factor) for _, factor in bars)]
    unit = 330 / max(max(logarithms) - min(logarithms), 1)
    even, height = 350 - min(logarithms) * unit, 50 + 24 * len(bars)
    shapes = [
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="350" y="22" font-weight="bold">Times better than Kafka (logarithmic)</text>',
    ]
    for index, (label, factor) in enumerate(bars):
        top, end, colour = 38 + 24 * index, even + math.log(factor) * unit, "#0072b2" if factor >= 1 else "#d55e00"
        shapes += [
            f'<text x="340" y="{top + 13}" text-anchor="end">{html.escape(label)}</text>',
            f'<path d="M{even:.1f} {top + 8}H{end:.1f}" stroke="{colour}" stroke-width="16"/>',
            f'<text x="{max(even, end) + 6:.1f}" y="{top + 13}">{number(factor)}</text>',
        ]
    shapes.append(f'<path d="M{even:.1f} 32V{height - 12}" stroke="#1c2128"/>')
    size = f'width="740" height="{height}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *shapes, "</svg>\n"])


def setups(store: Store) -> list[str]:
    stored = (store.load(target.measurement, product) for target in TARGETS for product in ("kring", "kafka"))
    lines = [
        f"{one.setup['version']}, {one.started}, by {one.setup['command']}, on {one.setup['machine']}"
        for one in stored
        if one
    ]
    return list(dict.fromkeys(lines))


def write(store: Store, options: Options) -> None:
    rows, described, folder = verdicts.rows(store), setups(store), store.directory
    if not rows:
        raise SystemExit(f"error: {folder} holds no results")
    document = {"format": FORMAT, "setups": described, "rows": list(map(asdict, rows))}
    (folder / "table.json").write_text(json.dumps(document, indent=1))
    (folder / "table.md").write_text(markdown(rows, described), encoding="utf-8")
    (folder / "ratios.svg").write_text(chart(rows), encoding="utf-8")
    medians: dict[tuple[str, str], str] = {}
    for row in rows:
        for side in (row.kring, row.other):
            if side and side.file and row.target.product == "kafka":
                medians.setdefault((row.target.measurement, side.variant), side.file)
    if medians:
        results = [str(store.runs / name) for name in medians.values()]
        command = [str(options.loadgen.absolute()), "report", *results, f"--html={folder / 'report.html'}"]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    print(f"\n{markdown(rows, described)}\nThe table, the chart and the report are in {folder}.")
