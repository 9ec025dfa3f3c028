"""A report for a terminal."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from recursive.core.drawing.steps import Step
from recursive.report.findings import MEANINGS, REGIONS, Findings, Listing, TimedLine

MAX_STEPS = 60


def render(findings: Findings) -> str:
    sections: list[Iterable[str]] = [[findings.summary, *_obstacles(findings)]]
    sections += map(_listing, findings.functions)
    if (marks := findings.marks()) not in ([], ["native"]):
        sections.append([f"{mark:6}  {MEANINGS[mark]}" for mark in marks])
    if findings.has_regions:
        sections.append(REGIONS)
    kernels = [
        f"{it.place}: {it.formula}  -> {it.type}" + ", in strips" * it.in_strips
        for it in findings.kernels
    ]
    steps = [*_steps(findings.graph)]
    if len(steps) > MAX_STEPS:
        steps[MAX_STEPS:] = [f"... and {len(steps) - MAX_STEPS} more, which `to_html` draws"]
    notes = [f"{note.place}: {note.text}" for note in findings.notes]
    for title, lines in {"Kernels": kernels, "Memory and routines": notes, "Graph": steps}.items():
        if lines:
            sections.append([title, *(f"  {line}" for line in lines)])
    return "\n\n".join("\n".join(section) for section in sections)


def _obstacles(findings: Findings) -> Iterator[str]:
    for obstacle in findings.obstacles:
        yield f"  {obstacle.place}: {obstacle.reason}"
        yield from (f"      {call}" for call in obstacle.calls)
        yield f"      remedy: {obstacle.remedy}"


def _listing(listing: Listing) -> Iterator[str]:
    yield f"{listing.name}, in {listing.origin}"
    width = len(str(listing.lines[-1].number))
    for line, text in listing.dedented():
        share = f" {line.percentage:>6}" if isinstance(line, TimedLine) else ""
        yield f"  {line.number:{width}} {line.mark or '':6}{share} | {text}".rstrip()
    yield from (f"  {name}: {type}" for name, type in listing.types.items())


def _steps(steps: Sequence[Step], indent: str = "") -> Iterator[str]:
    for step in steps:
        uses = f"  <- {', '.join(f'%{id}' for id in step.inputs)}" if step.inputs else ""
        type = f": {step.type}" if step.type else ""
        name = "" if step.kind in ("block", "output") else f"%{step.id} = "
        yield f"{indent}{name}{step.label}{type}{uses}" + "  (NumPy)" * (step.kind == "numpy")
        yield from _steps(step.steps, indent + "  ")
