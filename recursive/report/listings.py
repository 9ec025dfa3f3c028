"""The source of the functions that a call reaches, with a mark on each line and their types."""

from __future__ import annotations

import linecache
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from recursive.annotations.join import members
from recursive.annotations.types import DYNAMIC, Singleton
from recursive.core.ir import Graph, Node, Source, Span, Value
from recursive.core.objects.checkers import is_in_stand_in
from recursive.core.ops import control, python
from recursive.core.ops.python import UNBOUND
from recursive.core.runtime.regions import find_regions
from recursive.core.specialise.findings import GraphBreak, Visit
from recursive.core.specialise.patterns import JoinFailure
from recursive.core.specialise.specialiser import Specialised
from recursive.core.specialise.symbols import Known, Symbol, class_of, is_tuple, scalar_type
from recursive.core.support.line_marks import SourceLine
from recursive.report.findings import MEANINGS, Line, LineMark, Listing, TimedLine

_NO_WORK = (control.CONSTANT, control.CONTINUE, control.BREAK, control.RAISE)
"""Their spans may be those of a whole loop or function, and they say nothing of their lines."""
_MOST_SHOWN = 4
"""Of the types of one name, and of the items of one tuple."""
_METHODS = ("method", "builtin_function_or_method", "function")


def list_functions(
    result: Specialised, hidden: Sequence[GraphBreak], is_compiled: bool
) -> list[Listing]:
    """In the order in which they are first called. A nested function is part of its outer one."""
    marks: dict[tuple[str, int], LineMark] = {}
    for span, mark in _marks(result, hidden):
        key = span.source.path, span.line
        worst = max(marks.get(key, mark), mark, key=[*MEANINGS].index)
        marks[key] = worst if is_compiled else "numpy"

    graphs = dict.fromkeys(visit.graph for visit in result.visits)
    outermost = {graph: _outermost(graph, [*graphs]) for graph in graphs}
    visits: dict[Graph, list[Visit]] = {} if graphs else {result.graph: []}
    for visit in result.visits:
        visits.setdefault(outermost[visit.graph], []).append(visit)
    written = {graph: own for graph, own in visits.items() if not is_in_stand_in(graph.span)}
    return [
        Listing(
            graph.qualified_name,
            source.path,
            [Line(n, source.line(n).rstrip(), marks.get((source.path, n))) for n in numbers],
            _types_in(graph, own) if position == 0 else {},
        )
        for graph, own in written.items()
        for position, (source, numbers) in enumerate(_lines_of(graph, own))
    ]


def with_shares(listings: Sequence[Listing], shares: Mapping[SourceLine, float]) -> list[Listing]:
    """Native code that only a run has reached gets a listing for each file."""
    left, timed = {line: share for line, share in shares.items() if share}, []
    for listing in listings:
        lines: list[Line] = [
            TimedLine(it.number, it.text, it.mark, left.pop((listing.file, it.number), 0.0))
            for it in listing.lines
        ]
        timed.append(replace(listing, lines=lines))
    others: dict[str, list[Line]] = defaultdict(list)
    for (path, number), share in sorted(left.items()):
        text = linecache.getline(path, number).rstrip()
        others[path].append(TimedLine(number, text, "native", share))
    return timed + [Listing("Other lines", path, lines, {}) for path, lines in others.items()]


def _marks(result: Specialised, hidden: Sequence[GraphBreak]) -> Iterator[tuple[Span, LineMark]]:
    residual = _residual(result)
    for visit in result.visits:
        if visit.node.op in _NO_WORK or _is_implicit_return(visit):
            continue
        if visit.is_graph_break or residual.issuperset(visit.site):
            yield visit.node.span, "numpy"
        else:
            yield visit.node.span, "later" if visit.is_undecided else "native"
    yield from ((graph_break.span, "numpy") for graph_break in (*result.obstacles, *hidden))


def _is_implicit_return(visit: Visit) -> bool:
    return visit.node.op is control.RETURN and visit.node.span == visit.graph.span


def _residual(result: Specialised) -> set[Node]:
    """The nodes that no region would hold, once the functions are cut at what blocks them."""
    cuts = {node for visit in result.visits if visit.is_graph_break for node in visit.site}
    cuts.update(graph_break.node for graph_break in result.graph_breaks)
    residual: set[Node] = set()
    for graph in {visit.graph for visit in result.visits if visit.node in cuts}:
        regions = find_regions(graph, cuts)
        inside = {node for region in regions for top in region for node in top.walk()}
        residual.update(node for node in graph.body.walk() if node not in inside)
    return residual


def _outermost(graph: Graph, graphs: Sequence[Graph]) -> Graph:
    holders = [
        other
        for other in graphs
        if graph.qualified_name.startswith(f"{other.qualified_name}.<locals>.")
        and other.span.source is graph.span.source
        and other.span.line <= graph.span.line <= other.span.end_line
    ]
    return min(holders, key=lambda other: len(other.qualified_name), default=graph)


def _lines_of(graph: Graph, visits: Sequence[Visit]) -> list[tuple[Source, list[int]]]:
    """A trace has lines from anywhere."""
    whole = graph.span
    sources = {whole.source.path: whole.source}
    numbers = defaultdict(set, {whole.source.path: {*range(whole.line, whole.end_line + 1)}})
    for span in (visit.node.span for visit in visits):
        sources.setdefault(span.source.path, span.source)
        numbers[span.source.path].add(span.line)
    return [(source, sorted(numbers[path])) for path, source in sources.items()]


def _types_in(graph: Graph, visits: Sequence[Visit]) -> dict[str, str]:
    """Parameters come first. A function that is inlined several times has the types of them all."""
    found: dict[str, dict[str, None]] = {name: {} for name in graph.signature.parameters}
    returned: dict[str, None] = {}
    for visit in visits:
        if visit.graph is not graph:
            continue
        if visit.node.op is control.RETURN:
            returned.update(dict.fromkeys(_spellings(visit.inputs[0])))
        for name, symbol in _named(visit):
            found.setdefault(name, {}).update(dict.fromkeys(_spellings(symbol)))
    found["return"] = returned
    return {name: _some(" | ", [*types]) for name, types in found.items() if types}


def _named(visit: Visit) -> Iterator[tuple[str, Symbol]]:
    node = visit.node
    values, symbols = (*node.inputs, *node.results), (*visit.inputs, *visit.results)
    for value, symbol in zip(values, symbols, strict=False):  # a graph break has no results
        if value.variable and value.variable.isidentifier():
            yield value.variable, symbol
    if node.op in (python.GETATTR, python.SETATTR) and node.inputs[0].variable == "self":
        for symbol in symbols[1:]:
            if not any(spelling in _METHODS for spelling in _spellings(symbol)):
                yield f"self.{node.attrs['name']}", symbol


def _spellings(symbol: Symbol) -> list[str]:
    """One for each member of a union, and none for what is not known yet."""
    if isinstance(symbol, Value):
        absent = DYNAMIC, Singleton(UNBOUND)
        return [str(type) for type in members(symbol.type) if type not in absent]
    if is_tuple(symbol):
        items = [" | ".join(_spellings(part)) or "?" for part in symbol.parts[: _MOST_SHOWN + 1]]
        return [f"{class_of(symbol).__name__}[{_some(', ', items) or '()'}]"]
    if isinstance(symbol, Known) and (symbol.value is UNBOUND or class_of(symbol) is JoinFailure):
        return []
    if isinstance(symbol, Known) and symbol.value is None:
        return ["None"]
    return [str(scalar_type(symbol) or class_of(symbol).__name__)]


def _some(separator: str, items: Sequence[str]) -> str:
    return separator.join([*items[:_MOST_SHOWN], *["..."] * (len(items) > _MOST_SHOWN)])
