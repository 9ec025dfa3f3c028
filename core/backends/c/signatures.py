"""One C signature for each method, which all its phases and all its `return`s must fit."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recursive.annotations.layout import Layout
from recursive.annotations.types import Array, Scalar, Singleton, Type
from recursive.core.analysis import queries
from recursive.core.backends.c.bounds import Bounds
from recursive.core.backends.c.interface import Path, Port, dotted, part_at
from recursive.core.backends.c.methods import ExportedMethod, Variant
from recursive.core.backends.c.obstacles import RefusedForC
from recursive.core.backends.c.origins import Origins
from recursive.core.backends.c.static_checks import sure_failure
from recursive.core.ir import Graph, Node
from recursive.core.ops import objects


@dataclass(frozen=True)
class CSignature:
    method: ExportedMethod
    variants: Sequence[Variant]
    """By phase."""
    inputs: Sequence[Port]
    outputs: Sequence[Port]


def signature_of(
    method: ExportedMethod, variants: Sequence[Variant], origins: Origins, bounds: Bounds
) -> CSignature:
    """Raises `RefusedForC` if there is none."""
    returns = [node for variant in variants for node in variant.returns]
    failures = [sure_failure(variant.graph, origins) for variant in variants]
    if all(failures) or not returns:
        reason = "every call with arguments like the example's would raise, or need NumPy"
        raise RefusedForC([method.graph_break(reason, failures[0])])
    first = returns[0]
    if others := [node for node in returns if not _agree(node, first)]:
        reason = f"this returns {{}}, but line {first.span.line} may return {_describe(first)}"
        raise RefusedForC(
            [method.graph_break(reason.format(_describe(node)), node) for node in others]
        )
    for position in range(len(variants[0].inputs)):
        is_written = any(v.graph.body.params[position] in origins.changed for v in variants)
        for variant in variants:
            variant.inputs[position].is_written = is_written
    if odd := [port for port in variants[0].inputs if port.is_written and port.is_reordered]:
        reason = "the example of `{}` is not in C order, which decides what a write to it changes"
        hint = "C passes arrays in C order, so give `np.ascontiguousarray` of it"
        raise RefusedForC(
            [method.graph_break(f"{reason.format(dotted(p.path))}; {hint}") for p in odd]
        )

    @functools.cache
    def example() -> Any:
        try:
            return method.example_result([root.value for root in origins.changed_objects])
        except Exception as error:
            reason = f"only running the example can tell the shape of this, and it failed: {error}"
            raise RefusedForC([method.graph_break(reason, first)]) from error

    def output(position: int, path: Path) -> Port:
        values = [node.inputs[position] for node in returns]
        if scalars := [value.type.dtype for value in values if isinstance(value.type, Scalar)]:
            return Port(path, Scalar(np.result_type(*scalars).type))
        types = [*map(queries.array_type, values)]
        known = next((type.shape for type in types if None not in type.shape), None)
        shape = part_at(example(), path).shape if known is None else known
        port = Port(path, Array(types[0].dtype, shape, Layout.dense(shape)))
        for node, value in zip(returns, values, strict=True):
            if bounds.bytes(value, node) > port.bytes and not _picks_sizes(
                variants[0].graph, origins
            ):
                reason = f"the shape of `{dotted(path)}` may differ from call to call"
                hint = "return an array of fixed size, and how much of it is filled"
                raise RefusedForC([method.graph_break(f"{reason}; {hint}", node)])
        return port

    outputs = [*itertools.starmap(output, enumerate(first.attrs["_paths"]))]
    return CSignature(method, variants, variants[0].inputs, outputs)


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
