"""What `explain` gives: whether a call is native, and all that there is to say about it.

`listings` reads the specialiser's visits, and `core/drawing` reads the typed graph. A `Report`
gathers what they find as plain data, which `text` and `page` lay out.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from recursive.core.drawing.steps import SourcePlace, find_kernels, find_steps
from recursive.core.ir import Graph
from recursive.core.ops import routines
from recursive.core.passes.memory import heap_allocations
from recursive.core.runtime.forecast import Forecast
from recursive.core.specialise.findings import GraphBreak
from recursive.core.support.line_marks import SourceLine
from recursive.report import page, text
from recursive.report.findings import Findings, Note, Obstacle
from recursive.report.heat import runs_of
from recursive.report.listings import list_functions, with_shares

_ROUTINES = {
    routines.SORT: "calls NumPy's C routine for sorting",
    routines.ARGSORT: "calls NumPy's C routine for sorting",
    routines.LAPACK: "calls LAPACK",
    routines.DRAW: "calls NumPy's C routine for random numbers",
    routines.DRAW_INTEGERS: "calls NumPy's C routine for random numbers",
}


class Report:
    """The result of `explain` or `profile`. If a function is not compiled, `outcome` says why."""

    def __init__(self, name: str, outcome: Forecast | str, optimize: bool = True) -> None:
        forecast, self._why = (None, outcome) if isinstance(outcome, str) else (outcome, "")
        result = forecast.result if forecast else None
        self.name, self._forecast, self._optimize = name, forecast, optimize
        self.graph: Graph | None = result.graph if result else None
        self.graph_breaks: list[GraphBreak] = _hottest_first(forecast) if forecast else []
        """What stays outside native code, each with its `span` and `reason`."""
        self.fully_native = optimize and bool(result and result.returns) and not self.graph_breaks
        self.raises = bool(result and result.only_raises)
        """Whether the types and shapes alone show that the call ends in an exception."""

    def __str__(self) -> str:
        return text.render(self._findings)

    __repr__ = __str__

    def to_dict(self) -> dict[str, Any]:
        """The same facts, as `json.dumps` takes them."""
        return dataclasses.asdict(self._findings)

    def to_html(self) -> str:
        """A whole page, which needs no other file and has no script."""
        return page.render(self._findings)

    def _repr_html_(self) -> str:
        return page.render_inline(self._findings)

    def listed_lines(self) -> list[SourceLine]:
        return [(it.file, line.number) for it in self._findings.functions for line in it.lines]

    def add_shares(self, shares: Mapping[SourceLine, float]) -> None:
        self._findings.functions = with_shares(self._findings.functions, shares)

    @cached_property
    def _findings(self) -> Findings:
        findings = Findings(self.name, self.fully_native, self._summary())
        if not (forecast := self._forecast):
            return findings
        result, may_compile = forecast.result, self._optimize and not self.raises
        is_compiled = may_compile and not (forecast.refusal or forecast.runs_original)
        findings.functions = list_functions(result, forecast.hidden.obstacles, is_compiled)
        if may_compile:
            findings.obstacles = [*map(_obstacle, self.graph_breaks)]
        if is_compiled and result.visits:  # one that was too large has no typed graph
            findings.graph, findings.ir = find_steps(result.graph), str(result.graph)
        if is_compiled and not result.graph_breaks:
            findings.is_one_plan = True
            findings.kernels, findings.notes = find_kernels(result.graph), _notes(result.graph)
        return findings

    def _summary(self) -> str:
        if not (forecast := self._forecast):
            return f"{self.name} is not fully native: it {self._why}"
        result = forecast.result
        if not self._optimize:
            return f"{self.name} runs through NumPy, because of `optimize=False`"
        if self.raises:
            where = f", at {result.visits[-1].node.span}" if result.visits else ""
            return f"{self.name} raises an exception for these arguments{where}"
        if forecast.refusal:
            return f"{self.name} runs in Python: {forecast.refusal.reason}"
        if forecast.runs_original:
            return f"{self.name} runs as plain Python, since compiling gains nothing"
        if self.graph_breaks:
            count = len({str(graph_break.span) for graph_break in self.graph_breaks})
            lines = f"{count} lines need" if count > 1 else "1 line needs"
            return f"{self.name} is not fully native: {lines} Python and NumPy"
        return f"{self.name} is fully native"


def _hottest_first(forecast: Forecast) -> list[GraphBreak]:
    found = [*forecast.result.obstacles, *forecast.hidden.obstacles]
    runs = runs_of([*forecast.result.visits, *forecast.hidden.visits])
    found.sort(key=lambda it: (-runs.get(it.span, 1), it.span.source.path, it.span.line))
    by_line: dict[tuple[str, str], GraphBreak] = {}
    for obstacle in filter(None, [forecast.refusal, *found]):
        by_line.setdefault((str(obstacle.span), obstacle.reason), obstacle)
    return list(by_line.values())


def _obstacle(graph_break: GraphBreak) -> Obstacle:
    calls = [str(call) for call in graph_break.calls if call.span]
    return Obstacle(
        SourcePlace.of(graph_break.span), graph_break.reason, graph_break.remedy.value, calls
    )


def _notes(graph: Graph) -> list[Note]:
    made = [(node.span, f"allocates {array.type}") for node, array in heap_allocations(graph)]
    called = [(node.span, _ROUTINES[node.op]) for node in graph.body.walk() if node.op in _ROUTINES]
    return [*dict.fromkeys(Note(SourcePlace.of(span), text) for span, text in made + called)]
