"""A rough count of how often each place runs in one call, so that the hottest is shown first."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from recursive.core.ir import Node, Span
from recursive.core.ops import control
from recursive.core.specialise import symbols
from recursive.core.specialise.findings import Visit
from recursive.core.specialise.symbols import Record, Symbol

_USUAL_TRIPS = 100
"""Of a loop whose length is not known."""


def runs_of(visits: Sequence[Visit]) -> dict[Span, float]:
    """A place counts the trips of all the loops round it and its callers, halved by each `if`."""
    trips = {
        visit.site: _length(visit.inputs[0]) for visit in visits if visit.node.op is control.FOR
    }

    def factor(calls: tuple[Node, ...], node: Node, owner: Node) -> float:
        if owner.op is control.IF:
            return 0.5
        is_in_body = any(it.parent is owner.blocks[0] for it in (node, *node.ancestors()))
        if owner.op not in control.GENERIC_LOOPS or not is_in_body:
            return 1
        return trips.get((*calls, owner), _USUAL_TRIPS)

    runs: dict[Span, float] = defaultdict(float)
    for site in dict.fromkeys(visit.site for visit in visits):
        owners = ((site[:i], it, owner) for i, it in enumerate(site) for owner in it.ancestors())
        span = site[-1].span
        runs[span] = max(runs[span], math.prod(factor(*each) for each in owners))
    return runs


def _length(iterable: Symbol) -> int:
    if symbols.is_built(iterable, range) and symbols.is_static(iterable):
        found = symbols.static_value(iterable)
        return max((found.stop - found.start) // found.step, 1)
    if symbols.is_tuple(iterable):
        return len(iterable.parts)
    if isinstance(iterable, Record) and type(iterable.example) in (list, tuple, dict):
        return len(iterable.example)
    if symbols.is_array(array := symbols.plain_array(iterable)):
        return next(iter(symbols.array_type(array).shape), None) or _USUAL_TRIPS
    return _USUAL_TRIPS
