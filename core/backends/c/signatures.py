"""Give each method one C signature, or list every reason why it cannot be exported.

All its phases and all its `return`s must fit the signature, and no node may need Python, NumPy, or
more memory than can be set aside.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from recursive.annotations.layout import Layout
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import Array, Scalar, Singleton, Type
from recursive.core.analysis import queries
from recursive.core.analysis.ranges import UNBOUNDED
from recursive.core.backends.c.bounds import Bounds
from recursive.core.backends.c.failures import CheckFailure
from recursive.core.backends.c.interface import Path, Port, dotted, part_at
from recursive.core.backends.c.methods import ExportedMethod, Variant
from recursive.core.backends.c.origins import (
    ON_CONSTANTS,
    PUSHES,
    REARRANGING,
    Origins,
    calls,
    makes_sequence,
    nodes_of,
)
from recursive.core.backends.c.static_checks import sure_failure
from recursive.core.ir import Effect, Graph, Node
from recursive.core.ops import arrays, objects, python, routines
from recursive.core.specialise.findings import GraphBreak
from recursive.core.support.errors import CompileError

_NO_HEAP = "C has no heap to grow into"
_RING = "an array or a deque with a `maxlen` can keep the latest items"
_LIMIT = f"nothing limits the size of this {{}}, and {_NO_HEAP}; `min(size, limit)` would"


@dataclass(frozen=True)
class CSignature:
    method: ExportedMethod
    variants: Sequence[Variant]
    """By phase."""
    inputs: Sequence[Port]
    outputs: Sequence[Port]


def signature_of(
    method: ExportedMethod, all_variants: Sequence[Variant], bounds: Bounds
) -> CSignature | list[CompileError]:
    variants = [variant for variant in all_variants if variant.method is method]
    if obstacles := [found for variant in variants for found in _obstacles(variant, bounds)]:
        return obstacles
    origins, returns = bounds.origins, [node for variant in variants for node in variant.returns]
    failures = [sure_failure(variant.graph, origins) for variant in variants]
    if all(failures) or not returns:
        reason = "every call with arguments like the example's would raise, or need NumPy"
        return [method.refusal(reason, failures[0])]
    first = returns[0]
    if others := [node for node in returns if not _agree(node, first)]:
        reason = f"this returns {{}}, but line {first.span.line} may return {_describe(first)}"
        return [method.refusal(reason.format(_describe(node)), node) for node in others]
    for position in range(len(variants[0].inputs)):
        is_written = any(v.graph.body.params[position] in origins.changed for v in variants)
        for variant in variants:
            variant.inputs[position].is_written = is_written
    if odd := [port for port in variants[0].inputs if port.is_written and port.is_reordered]:
        reason = "the example of `{}` is not in C order, which decides what a write to it changes"
        hint = "C passes arrays in C order, so give `np.ascontiguousarray` of it"
        return [method.refusal(f"{reason.format(dotted(p.path))}; {hint}") for p in odd]
    try:
        outputs = _outputs(variants[0], returns, bounds)
    except CompileError as refusal:
        return [refusal]
    return CSignature(method, variants, variants[0].inputs, outputs)


def _outputs(variant: Variant, returns: Sequence[Node], bounds: Bounds) -> list[Port]:
    method, origins, first = variant.method, bounds.origins, returns[0]

    @functools.cache
    def example() -> Any:
        try:
            return method.example_result([root.value for root in origins.changed_objects])
        except Exception as error:
            reason = f"only running the example can tell the shape of this, and it failed: {error}"
            raise method.refusal(reason, first) from error

    def output(position: int, path: Path) -> Port:
        values = [node.inputs[position] for node in returns]
        if scalars := [value.type.dtype for value in values if isinstance(value.type, Scalar)]:
            return Port(path, Scalar(np.result_type(*scalars).type))
        types = [*map(queries.array_type, values)]
        known = next((type.shape for type in types if None not in type.shape), None)
        shape = part_at(example(), path).shape if known is None else known
        port = Port(path, Array(types[0].dtype, shape, Layout.dense(shape)))
        for node, value in zip(returns, values, strict=True):
            if bounds.bytes(value, node) > port.bytes and not _picks_sizes(variant.graph, origins):
                reason = f"the shape of `{dotted(path)}` may differ from call to call"
                hint = "return an array of fixed size, and how much of it is filled"
                raise method.refusal(f"{reason}; {hint}", node)
        return port

    return [output(position, path) for position, path in enumerate(first.attrs["_paths"])]


def _picks_sizes(graph: Graph, origins: Origins) -> bool:
    """A loop over layers of many sizes has loose bounds, though it always ends with the same."""
    unboxed = (node for node in graph.body.walk() if node.op is objects.UNBOX)
    return any(
        isinstance(node.result.type, Array)
        and None in node.result.type.shape
        and all(isinstance(root, Singleton) for root in origins.roots(node.result))
        for node in unboxed
    )


def _describe(result: Node) -> str:
    types = [str(value.type) for value in result.inputs]
    return f"({', '.join(types)})" if len(types) > 1 else types[0] if types else "None"


def _agree(one: Node, other: Node) -> bool:
    if one.attrs["_paths"] != other.attrs["_paths"]:
        return False
    return all(_could_be_one(a.type, b.type) for a, b in zip(one.inputs, other.inputs, strict=True))


def _could_be_one(a: Type, b: Type) -> bool:
    if not (isinstance(a, Array) and isinstance(b, Array)):
        return isinstance(a, Scalar) and isinstance(b, Scalar)
    sizes = zip(a.shape, b.shape, strict=False)
    return (a.dtype, a.rank) == (b.dtype, b.rank) and all(
        m == n or None in (m, n) for m, n in sizes
    )


def _obstacles(variant: Variant, bounds: Bounds) -> Iterator[CompileError]:
    yield from variant.refusals
    for node in (nodes := nodes_of(variant.graph)):
        if node.op is routines.PYTHON_CALL:
            yield node.attrs["_graph_break"].as_error()
        elif handled := _handled(node):
            yield handled.as_error()
        elif reason := _needs_python(node) or _grows(node, bounds):
            yield variant.method.refusal(reason, node)
    for node in _oversized(nodes, bounds):
        yield variant.method.refusal(_LIMIT.format("array"), node)


def _handled(node: Node) -> GraphBreak | None:
    mark = node.inputs[-1].node if Effect.CHECKS in node.op.effects and node.inputs else None
    failure: CheckFailure | None = mark.attrs.get("_failure") if mark else None
    return failure.handled if failure else None


def _needs_python(node: Node) -> str | None:
    if node.op is routines.CLAIM_STREAM:
        return "NumPy's random generators are not exported; pass the random numbers in"
    if node.op is routines.LAPACK:  # for eigenvectors, whose signs only LAPACK itself can match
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


def _grows(node: Node, bounds: Bounds) -> str | None:
    origins = bounds.origins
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
