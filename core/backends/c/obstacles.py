"""Find the nodes that need Python, NumPy, or more memory than can be set aside."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from recursive.annotations.types import Array
from recursive.core.analysis import queries
from recursive.core.analysis.ranges import UNBOUNDED
from recursive.core.backends.c.bounds import Bounds
from recursive.core.backends.c.failures import CheckFailure
from recursive.core.backends.c.methods import Variant
from recursive.core.backends.c.origins import (
    ON_CONSTANTS,
    PUSHES,
    REARRANGING,
    Origins,
    calls,
    makes_sequence,
    nodes_of,
)
from recursive.core.backends.c.routines import TASKS
from recursive.core.ir import Effect, Node
from recursive.core.ops import arrays, objects, python, routines
from recursive.core.specialise.flow import GraphBreak

_NO_HEAP = "C has no heap to grow into"
_RING = "an array or a deque with a `maxlen` can keep the latest items"
_LIMIT = f"nothing limits the size of this {{}}, and {_NO_HEAP}; `min(size, limit)` would"


class RefusedForC(Exception):
    def __init__(self, graph_breaks: Sequence[GraphBreak]) -> None:
        self.graph_breaks = graph_breaks


def find_obstacles(
    variants: Sequence[Variant], origins: Origins, bounds: Bounds
) -> Iterator[GraphBreak]:
    for variant in variants:
        yield from variant.graph_breaks
        nodes = nodes_of(variant.graph)
        for node in nodes:
            if node.op is routines.PYTHON_CALL:
                yield node.attrs["_graph_break"]
            elif handled := _handled(node):
                yield handled
            elif reason := _needs_python(node) or _grows(node, origins, bounds):
                yield variant.method.graph_break(reason, node)
        for node in _oversized(nodes, bounds):
            yield variant.method.graph_break(_LIMIT.format("array"), node)


def _handled(node: Node) -> GraphBreak | None:
    mark = node.inputs[-1].node if Effect.CHECKS in node.op.effects and node.inputs else None
    failure: CheckFailure | None = mark.attrs.get("_failure") if mark else None
    return failure.handled if failure else None


def _needs_python(node: Node) -> str | None:
    if node.op is routines.CLAIM_STREAM:
        return "NumPy's random generators are not exported; pass the random numbers in"
    if node.op is routines.LAPACK and node.attrs["task"] not in TASKS:
        return f"`{node.attrs['task']}` needs LAPACK"
    if node.op is not objects.CALL_BUILTIN:
        return None
    if calls(node, *ON_CONSTANTS, *REARRANGING, operator.mul, operator.getitem, list):
        return None
    if calls(node, np.may_share_memory):
        return "this mask may overlap the array that it is used to write; copy it"
    if calls(node, tuple.__new__):
        return "a named tuple in a list that a loop builds needs Python; use a plain tuple"
    name = getattr(node.attrs["function"], "__name__", "this")
    is_clock = getattr(node.attrs["function"], "__module__", None) == "time"
    return f"`{name}` needs Python" if is_clock else "making this object needs Python"


def _grows(node: Node, origins: Origins, bounds: Bounds) -> str | None:
    if node.op is python.APPEND:
        if any(bounds.appended(root, node) == UNBOUNDED for root in origins.roots(node.inputs[0])):
            return f"nothing limits how long this list grows, and {_NO_HEAP}; {_RING}"
    elif calls(node, *PUSHES):
        rings: list[Any] = [*origins.roots(node.inputs[0])]
        if any(ring.value.maxlen is None for ring in rings):
            return f"this deque has no `maxlen`, and {_NO_HEAP}"
    elif makes_sequence(node) and bounds.first_length(node.result) == UNBOUNDED:
        return _LIMIT.format("list")
    return None


def _oversized(nodes: Sequence[Node], bounds: Bounds) -> list[Node]:
    """Most arrays take their sizes from others, so only those that are given one are blamed."""
    found = [
        node
        for node in filter(queries.allocates_array, nodes)
        if any(isinstance(v.type, Array) and bounds.bytes(v) == UNBOUNDED for v in node.results)
    ]
    return [node for node in found if node.op is arrays.EMPTY] or found[:1]
