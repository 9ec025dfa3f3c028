"""Bounds of the ints that are no sums: lengths, counts, entries of tables, products, remainders."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from recursive.annotations.types import Array, Scalar
from recursive.core.backends.c.origins import Origins, Root
from recursive.core.ir import Node, Value
from recursive.core.ops import arrays, checks, kernels, objects, reductions
from recursive.core.ops import elementwise as ew

if TYPE_CHECKING:
    from recursive.core.backends.c.bounds import Bounds


def extreme(bounds: Bounds, value: Value, sign: int) -> float:
    """The most that `sign * value` can be."""
    if not (node := value.node):
        return math.inf
    if node.op is objects.LENGTH:
        return bounds.longest(node.inputs[0]) if sign > 0 else 0
    if node.op in (arrays.REDUCE, kernels.MAP_REDUCE) and _counts(node, value):
        formulas, is_kernel = bounds.formulas, node.op is kernels.MAP_REDUCE
        sizes = formulas.space(node).values() if is_kernel else formulas.shape(node.inputs[0])
        return math.prod(max(bounds.most(size, node), 1) for size in sizes) if sign > 0 else 0
    if node.op is arrays.ELEMENT:
        tables = bounds.origins.roots(node.inputs[0])
        return max((_of_table(bounds.origins, root, sign) for root in tables), default=math.inf)
    if node.op in (ew.REMAINDER, ew.BITWISE_AND, ew.FLOOR_DIVIDE, ew.MULTIPLY, checks.CHECKED):
        return _of_arithmetic(bounds, node, sign)
    return math.inf


def _of_arithmetic(bounds: Bounds, node: Node, sign: int) -> float:
    (low, high), (least, most) = (
        (-bounds.most(sum * -1, node), bounds.most(sum, node))
        for sum in map(bounds.formulas.of, node.inputs[:2])
    )
    if node.op is ew.REMAINDER and least >= 0:
        return max(most - 1, 0) if sign > 0 else 0
    if node.op is ew.BITWISE_AND and max(low, least) >= 0:
        return min(m for n, m in ((low, high), (least, most)) if n >= 0) if sign > 0 else 0
    if node.op is ew.FLOOR_DIVIDE and least >= 0:
        top, divisor = max(high if sign > 0 else -low, 0), max(least, 1)
        return top if top == math.inf else sign * (sign * top // divisor)
    if node.op in (ew.MULTIPLY, checks.CHECKED) and min(low, least) >= 0:
        return high * most if sign > 0 and min(high, most) > 0 else 0
    return math.inf


def _of_table(origins: Origins, root: Root, sign: int) -> float:
    if isinstance(root, Value) or root in origins.changed:
        return math.inf
    table = np.asarray(root.value)
    return sign * int(table.max(initial=0) if sign > 0 else table.min(initial=0))


def of_dtype(value: Value, sign: int) -> float:
    """The most that `sign * value` can be by its dtype. Over 16 bits counts as unbounded."""
    if not isinstance(value.type, Scalar) or (dtype := value.type.dtype).itemsize > 2:
        return math.inf
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return high if sign > 0 else -low


def _counts(reduction: Node, result: Value) -> bool:
    """Whether it gives a position, or a number of truths."""
    if reduction.attrs["reduction"] in (reductions.ARGMAX, reductions.ARGMIN):
        return result is reduction.results[0]
    term = (reduction.blocks[0].terminator if reduction.blocks else reduction).inputs[0]
    while term.node and term.node.op is ew.CAST:
        term = term.node.inputs[0]
    is_truth = isinstance(term.type, Array | Scalar) and term.type.dtype.kind == "b"
    return is_truth and reduction.attrs["reduction"] is reductions.SUM
