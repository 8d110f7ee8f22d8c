"""The ratios to Kafka, and p99 against load, as SVG."""

import html
import math

from .table import NAMES, number, title
from .targets import CURVES
from .verdicts import Row, Side

INK, GRID = "#1c2128", "#d0d7de"
COLOURS = {"kring": "#0072b2", "kafka": "#d55e00", "baseline": "#009e73"}
WIDTH, PANEL_WIDTH, PANEL_HEIGHT = 760, 290, 200


def svg(height: int, shapes: list[str]) -> str:
    size = f'width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="12"'
    background = '<rect width="100%" height="100%" fill="#fff"/>'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', background, *shapes, "</svg>\n"])


def text(x: float, y: float, words: str, anchor: str = "start", style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {style}>{html.escape(words)}</text>'


def ratios(rows: list[Row]) -> str:
    """How many times better than Kafka kring is, on a logarithmic scale."""
    bars = [
        (": ".join(title(row, rows[0].file_system)), row.ratio if row.figure.more_is_better else 1 / row.ratio)
        for row in rows
        if row.ratio
    ]
    logarithms = [0, *(math.log(factor) for _, factor in bars)]
    unit = 330 / max(max(logarithms) - min(logarithms), 1)
    even, height = 370 - min(logarithms) * unit, 50 + 18 * len(bars)
    shapes = [text(370, 22, "Times better than Kafka (logarithmic)", style='font-weight="bold"')]
    for index, (label, factor) in enumerate(bars):
        middle, end = 44 + 18 * index, even + math.log(factor) * unit
        colour = COLOURS["kring" if factor >= 1 else "kafka"]
        shapes += [
            text(360, middle + 4, label, "end"),
            f'<path d="M{even:.1f} {middle}H{end:.1f}" stroke="{colour}" stroke-width="12"/>',
            text(max(even, end) + 6, middle + 4, f"{float(f'{factor:.2g}'):g}"),
        ]
    return svg(height, [*shapes, f'<path d="M{even:.1f} 32V{height - 12}" stroke="{INK}"/>'])


def panel(left: int, heading: str, curves: dict[str, list[Side]]) -> list[str]:
    points = [side for curve in curves.values() for side in curve]
    low = math.floor(math.log10(min(side.median for side in points)))
    high = max(low + 1, math.ceil(math.log10(max(side.median for side in points))))
    most = max(side.figures["rate"] for side in points)
    step = next(step for power in range(9) for digit in (10, 20, 25, 50) if 4 * (step := digit * 10**power) >= most)
    bottom = 50 + PANEL_HEIGHT

    def place(rate: float, milliseconds: float) -> tuple[float, float]:
        height = (math.log10(milliseconds) - low) / (high - low)
        return left + PANEL_WIDTH * rate / (4 * step), bottom - PANEL_HEIGHT * height

    shapes = [text(left, 22, heading, style='font-weight="bold"'), text(left - 6, 38, "p99 ms", "end")]
    for power in range(low, high + 1):
        _, y = place(0, 10.0**power)
        shapes += [f'<path d="M{left} {y:.1f}h{PANEL_WIDTH}" stroke="{GRID}"/>']
        shapes += [text(left - 6, y + 4, number(10.0**power), "end")]
    shapes += [text(place(tick * step, 1)[0], bottom + 16, f"{tick * step:,}", "middle") for tick in range(5)]
    shapes.append(text(left + PANEL_WIDTH / 2, bottom + 34, "records a second", "middle"))
    for index, (product, curve) in enumerate(curves.items()):
        ordered, colour = sorted(curve, key=lambda side: side.figures["rate"]), COLOURS[product]
        places = [place(side.figures["rate"], side.median) for side in ordered]
        line = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
        shapes.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        for side, (x, y) in zip(ordered, places, strict=True):
            fill = colour if side.is_valid else "#fff"
            shapes.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4" fill="{fill}" stroke="{colour}"/>')
        shapes.append(text(left + 10 + 50 * index, 42, NAMES[product], style=f'fill="{colour}" font-weight="bold"'))
    return shapes


def latency(rows: list[Row]) -> str:
    """End-to-end p99 against load. A hollow point is a run that was not valid."""
    shapes = []
    for index, (heading, measurements) in enumerate(CURVES.items()):
        points = [
            row.sides
            for row in rows
            if row.figure.name == "p99_ms"
            and row.figure.measurement in measurements
            and row.file_system == rows[0].file_system
        ]
        curves = {name: curve for name in COLOURS if (curve := [sides[name] for sides in points if name in sides])}
        if curves:
            shapes += panel(60 + index * WIDTH // 2, heading, curves)
    return svg(PANEL_HEIGHT + 96, shapes)
