"""Figures as Markdown, and their places in a page."""

from __future__ import annotations

import importlib.metadata
import os
import platform
import re
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean

from benchmarks import chart
from benchmarks.cells import Figures
from benchmarks.runners import PEERS, RUNNERS, usable_cpus

Row = dict[str, Figures | str]
"""For each runner, its figures or the reason why there are none."""
Rows = dict[str, Row]

FAILED = "failed"
SECTIONS = ("setting", "calls", "first-result", "memory")


def rounded(value: float) -> str:
    """To three significant digits, with no exponent."""
    value = float(f"{value:.3g}")
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def times(ratio: float) -> str:
    return f"{rounded(ratio)}{chart.TIMES}"


def measured(row: Row) -> dict[str, Figures]:
    return {runner: cell for runner, cell in row.items() if isinstance(cell, Figures)}


def columns(rows: Rows) -> list[str]:
    return [name for name in RUNNERS if any(name in measured(row) for row in rows.values())]


def speed_ups(rows: Rows, rivals: list[str]) -> dict[str, tuple[float, str]]:
    """For each model, the speed of `recursive` against the quickest of `rivals`, and its name."""
    found = {}
    for model, row in rows.items():
        seconds = {runner: cell.per_call for runner, cell in measured(row).items()}
        if "recursive" in seconds and (present := [it for it in rivals if it in seconds]):
            best = min(present, key=seconds.__getitem__)
            found[model] = seconds[best] / seconds["recursive"], RUNNERS[best].title
    return found


def grid(rows: Rows, unit: str, figure: Callable[[Figures], float | None]) -> list[list[str]]:
    def text(cell: Figures | str) -> str:
        if isinstance(cell, str):
            return FAILED if cell == FAILED else "-"
        value = figure(cell)
        return "-" if value is None else rounded(value)

    runners = columns(rows)
    body = [[model, *(text(row[it]) for it in runners)] for model, row in rows.items()]
    return [[unit, *(RUNNERS[it].title for it in runners)], *body]


def markdown(lines: list[list[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    layout = " | ".join(f"{{:{'>' if i else '<'}{width}}}" for i, width in enumerate(widths))
    return "\n".join(f"| {layout.format(*line)} |" for line in (lines[0], rule, *lines[1:]))


def calls(rows: Rows) -> str:
    header, *body = grid(rows, "µs per call", lambda cell: 1e6 * cell.per_call)
    verdicts = []
    for rival, runners in (("NumPy", ["numpy"]), ("the best peer", PEERS)):
        if not (ratios := {model: it for model, (it, _) in speed_ups(rows, runners).items()}):
            continue
        header.append(f"Against {rival}")
        for line in body:
            ratio = ratios.get(line[0])
            line.append("-" if not ratio else f"**{times(ratio)}**" if ratio < 1 else times(ratio))
        losses = sorted((it for it in ratios if ratios[it] < 1), key=ratios.__getitem__)
        named = ", ".join(f"{model} ({times(ratios[model])})" for model in losses)
        verdicts.append(
            f"- Against {rival}: {times(geometric_mean(ratios.values()))} in geometric mean. "
            f"Slower on {len(losses)} of {len(ratios)}{f': {named}' if losses else ''}."
        )
    return "\n".join([markdown([header, *body]), "", *verdicts]).strip()


def processor() -> str:
    source = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", source.read_text()) if source.exists() else []
    return f"{names[0]} ({platform.machine()})" if names else platform.machine()


def setting(rows: Rows) -> str:
    cpus = usable_cpus()
    packages = dict.fromkeys(it for name in columns(rows) for it in RUNNERS[name].packages)
    versions = [f"Python {platform.python_version()}"]
    versions += [f"{package} {importlib.metadata.version(package)}" for package in packages]
    lines = [
        f"- Machine: {processor()}, {cpus} CPU{'' if cpus == 1 else 's'}, {platform.system()}.",
        f"- Versions: {', '.join(versions)}.",
    ]
    if limits := [f"`{it}={os.environ[it]}`" for it in os.environ if it.endswith("_NUM_THREADS")]:
        lines.append(f"- Environment: {', '.join(sorted(limits))}.")
    gaps: dict[tuple[str, str], list[str]] = {}
    for model, row in rows.items():
        for runner, cell in row.items():
            if isinstance(cell, str):
                gaps.setdefault((RUNNERS[runner].title, cell), []).append(model)
    for (title, reason), models in gaps.items():
        which = "" if len(models) == len(rows) else f" on {', '.join(models)}"
        lines.append(f"- No figures for {title}{which}: {reason}.")
    return "\n".join(lines)


def sections(rows: Rows) -> dict[str, str]:
    first_result = grid(rows, "ms to the first result", lambda cell: 1e3 * cell.first_result)
    memory = grid(rows, "MiB of peak growth", lambda cell: cell.memory and cell.memory / 2**20)
    texts = setting(rows), calls(rows), markdown(first_result), markdown(memory)
    return dict(zip(SECTIONS, texts, strict=True))


def split_at(section: str, text: str) -> tuple[str, str]:
    """The text up to a section's opening marker and from its closing one, both included."""
    opening, closing = f"<!-- {section} -->", f"<!-- /{section} -->"
    before, _, rest = text.partition(opening)
    if closing not in rest:
        raise ValueError(f"the page lacks `{opening}` followed by `{closing}`")
    return before + opening, rest[rest.index(closing) :]


def check_page(page: Path) -> None:
    for section in SECTIONS:
        split_at(section, page.read_text(encoding="utf-8"))


def write(page: Path, texts: dict[str, str], rows: Rows) -> None:
    """Replace what lies between the page's markers, and draw the chart beside it."""
    picture = page.with_suffix(".svg")
    image = f"![The table's ratios as bars, on a log scale]({picture.name})"
    text = page.read_text(encoding="utf-8")
    for section, content in (texts | {"calls": f"{image}\n\n{texts['calls']}"}).items():
        before, after = split_at(section, text)
        text = f"{before}\n\n{content}\n\n{after}"
    against_numpy = {model: (it, "") for model, (it, _) in speed_ups(rows, ["numpy"]).items()}
    panels = {"Speed against NumPy": against_numpy}
    if against_peers := speed_ups(rows, PEERS):
        panels["Speed against the best peer"] = against_peers
    picture.write_text(chart.draw(list(rows), panels), encoding="utf-8")
    page.write_text(text, encoding="utf-8")
