"""Writes the table, the charts and kring-loadgen's page, and publishes the first two."""

import json
import re
import shutil
import subprocess
from dataclasses import asdict
from pathlib import Path

from . import charts, file_systems, table, verdicts
from .options import PRODUCTS, PUBLISHED_SECONDS, Options
from .samples import FORMAT, Series, Store
from .targets import FIGURES
from .verdicts import Row

CHARTS = ("ratios.svg", "latency.svg")
GENERATED = re.compile(r"(?<=<!-- versus-kafka -->\n).*(?=<!-- /versus-kafka -->)", re.DOTALL)


def stored(stores: list[Store]) -> list[tuple[str, Series]]:
    names = dict.fromkeys(figure.measurement for figure in FIGURES)
    found = ((name, store.load(name, product)) for store in stores for name in names for product in PRODUCTS)
    return [(name, series) for name, series in found if series]


def listed(series: list[tuple[str, Series]], *keys: str) -> list[str]:
    """One line for each key, with the values that it has in any series."""
    values = (dict.fromkeys(one.setup[key] for _, one in series if key in one.setup) for key in keys)
    return ["; ".join(some) for some in values if some]


def kafka_settings(series: list[tuple[str, Series]]) -> list[str]:
    users: dict[str, list[str]] = {}
    for name, one in series:
        if "settings" in one.setup:
            users.setdefault(one.setup["settings"], []).append(name)
    return [f"Kafka had {settings} in {', '.join(dict.fromkeys(names))}" for settings, names in users.items()]


def write_page(stores: list[Store], rows: list[Row], options: Options) -> None:
    runs = {store.file_system: store.runs for store in stores}
    files = (runs[row.file_system] / side.file for row in rows for side in row.sides.values() if side.file)
    if results := [str(path) for path in dict.fromkeys(files) if path.is_file()]:
        command = [str(options.loadgen.absolute()), "report", *results, f"--html={options.results / 'report.html'}"]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)


def publish(rows: list[Row], setups: list[str], folder: Path, page: Path) -> None:
    for row in rows:
        lengths = [side.figures.get("seconds", 0) for side in row.sides.values()]
        if row.failed or min(lengths) < PUBLISHED_SECONDS:
            reason = "failed" if row.failed else f"lasted under {PUBLISHED_SECONDS:.0f} s"
            raise SystemExit(f"error: nothing is published, because a run of {row.figure.measurement} {reason}")
    generated = table.markdown(rows, setups, aligned=False)
    text, count = GENERATED.subn(lambda _: f"\n{generated}\n", page.read_text(encoding="utf-8"))
    if not count:
        raise SystemExit(f"error: {page} lacks the lines <!-- versus-kafka --> and <!-- /versus-kafka -->")
    page.write_text(text, encoding="utf-8")
    for chart in CHARTS:
        shutil.copy(folder / chart, page.parent)


def write(options: Options) -> None:
    folder = options.results
    stores = [Store(folder, kind) for kind in (*file_systems.MAKERS, file_systems.HOST)]
    rows, series = [row for store in stores for row in verdicts.rows(store)], stored(stores)
    if not rows:
        raise SystemExit(f"error: {folder} holds no results")
    headlines = [row for row in rows if row.figure.is_headline or row.verdicts]
    summary = listed(series, "version", "machine", "file_system")
    setups = summary + kafka_settings(series) + listed(series, "command")
    document = {"format": FORMAT, "setups": setups, "rows": list(map(asdict, rows))}
    markdown = table.markdown(rows, setups, aligned=True)
    # A bar has no room to say what "the same" is.
    bars = [row for row in headlines if not row.figure.label.startswith("the same")]
    texts = [json.dumps(document, indent=1), markdown, charts.ratios(bars), charts.latency(rows)]
    for name, text in zip(("table.json", "table.md", *CHARTS), texts, strict=True):
        (folder / name).write_text(text, encoding="utf-8")
    write_page(stores, rows, options)
    print(f"\n{markdown}\nThe table, the charts and the report are in {folder}.")
    if options.publish:
        publish(headlines, summary, folder, options.publish)
