"""The ONNX rules of the ops on whole arrays. `onnx_rules.py` says what a rule is."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from recursive.core.library import shipped_numpy as np
from recursive.core.ops.onnx_rules import Onnx
from recursive.core.ops.onnx_tensors import (
    F64,
    I64,
    OnnxBuilder,
    Size,
    Tensor,
    as_shape,
    broadcast,
    product,
)

Axes = tuple[int, ...]

_BLOCK, _LONGEST_PRODUCT = 256, 8192
"""How many terms a runtime, which adds them in turn, is given for a sum or for a matrix product."""


def remap(graph: OnnxBuilder, array: Tensor, *sizes: Size, sources: Sequence[Axes]) -> Tensor:
    shape = as_shape(sizes)
    users = [[k for k, along in enumerate(sources) if axis in along] for axis in range(array.rank)]

    def counted(axes: Sequence[int], among: Sequence[int]) -> Tensor:
        """The sum of the positions along `axes`, in an array that has the axes `among`."""
        lines = (
            graph.arange(shape[k]).reshape([shape[k] if j == k else 1 for j in among]) for k in axes
        )
        return sum(lines, graph.literal(0))

    if any(len(along) > 1 for along in sources):
        places = graph.literal(0)
        for size, axes in zip(array.shape, users, strict=True):
            places = places * size + counted(axes, range(len(shape)))
        return array.ravel().take(places).expand(shape)
    for axis, axes in reversed([*enumerate(users)]):
        if len(axes) != 1:
            array = array.take(counted(axes, axes), axis)
    order = [k for axes in users for k in axes]
    array = array.transpose(sorted(range(len(order)), key=order.__getitem__))
    array = array.unsqueeze(*(k for k, along in enumerate(sources) if not along))
    return array.expand([array.shape[k] if along else shape[k] for k, along in enumerate(sources)])


def element(graph: OnnxBuilder, array: Tensor, *indices: Tensor) -> Tensor:
    if len(indices) > 1:
        return array.apply("GatherND", indices, shape=())
    return array.take(indices[0]) if indices else array


def set_element(graph: OnnxBuilder, array: Tensor, value: Tensor, *indices: Tensor) -> Tensor:
    return array.apply("ScatterND", indices, value, shape=array.shape) if indices else value


def matmul(graph: OnnxBuilder, a: Tensor, b: Tensor) -> Tensor:
    """ONNX Runtime's optimiser gets the product of a transpose and a vector wrong."""
    left, right = a if a.rank > 1 else a.unsqueeze(0), b if b.rank > 1 else b.unsqueeze(1)
    batch = broadcast(a.shape[:-2], b.shape[:-2])
    shape = (*batch, left.shape[-2], right.shape[-1])

    def product_in(dtype: Any) -> Tensor:
        return left.cast(dtype).apply("MatMul", right.cast(dtype), shape=shape).cast(a.dtype)

    if a.dtype != np.float32:
        result = product_in(a.dtype)
    elif shape[-2:] == (1, 1):
        result = product_in(a.dtype if _is_short(left.shape[-1]) else F64)
    else:
        is_long = graph.tensor(left.shape[-1]) > _LONGEST_PRODUCT
        result = graph.either(is_long, lambda: product_in(F64), lambda: product_in(a.dtype))
    return result.reshape((*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.rank > 1 else ())))


# Reductions, whose rules take the axes and `keepdims`


def _reduced(x: Tensor, axes: Axes, keepdims: bool) -> list[Size]:
    return [1 if k in axes else size for k, size in enumerate(x.shape) if keepdims or k not in axes]


def _reduce(op: str, x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    return x.apply(op, axes, shape=_reduced(x, axes, keepdims), keepdims=int(keepdims))


def _as_rows(x: Tensor, axes: Axes) -> Tensor:
    """A matrix with a row for each result."""
    others = [k for k in range(x.rank) if k not in axes]
    sizes = [product([x.shape[k] for k in group]) for group in (others, axes)]
    return x.transpose([*others, *axes]).reshape(sizes)


def _has_nan(x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    """ONNX Runtime's extremes pass over a NaN."""
    return _reduce("ReduceL1", x, axes, keepdims).apply("IsNaN")


def _is_short(count: Size) -> bool:
    return isinstance(count, int) and count <= _BLOCK


def _accurate_sum(x: Tensor, axes: Axes) -> Tensor:
    """About as accurate as NumPy's pairwise sum. The axes are kept."""
    if x.dtype != F64:
        return _reduce("ReduceSum", x.cast(F64), axes, True).cast(x.dtype)
    rows = _as_rows(x, axes)
    height, length = rows.shape
    count = x.graph.tensor(length) / _BLOCK
    head = rows.narrow(1, 0, count * _BLOCK).reshape([height, count, _BLOCK])
    tail = rows.narrow(1, count * _BLOCK, length - count * _BLOCK)
    terms = x.graph.concatenate([_reduce("ReduceSum", head, (2,), False), tail], 1)
    return _reduce("ReduceSum", terms, (1,), False).reshape(_reduced(x, axes, True))


def total(graph: OnnxBuilder, x: Tensor, axes: Axes, keepdims: bool, order: Axes = ()) -> Tensor:
    """NumPy adds pairwise along the axes that come last in the memory `order`, and else in turn.

    ONNX Runtime would sum integers in float64, and multiply them so too.
    """
    if x.dtype.kind == "f":
        inner = tuple(sorted(itertools.takewhile(axes.__contains__, reversed(order))))
        if _is_short(product([x.shape[k] for k in inner])):
            return _reduce("ReduceSum", x, axes, keepdims)
        x = _accurate_sum(x, inner)
        if inner == axes:
            return x.reshape(_reduced(x, axes, keepdims))
        return _reduce("ReduceSum", x, axes, keepdims)
    rows = _as_rows(x, axes)
    ones = x.like(1).expand([rows.shape[1], 1])
    return matmul(graph, rows, ones).reshape(_reduced(x, axes, keepdims))


def product_of(graph: OnnxBuilder, x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    if x.dtype.kind == "f":
        return _reduce("ReduceProd", x, axes, keepdims)
    rows = _as_rows(x, axes)
    ones = x.like(1).expand(rows.shape[:1])
    (result,) = graph.repeat(rows.shape[1], [ones], lambda k, so_far: [so_far * rows.take(k, 1)])
    return result.reshape(_reduced(x, axes, keepdims))


def extreme(op: str) -> Onnx:
    def rule(graph: OnnxBuilder, x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
        found = _reduce(op, x, axes, keepdims)
        return _has_nan(x, axes, keepdims).select(math.nan, found) if x.dtype.kind == "f" else found

    return rule


def any_of(graph: OnnxBuilder, x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    return _reduce("ReduceSum", x.cast(np.float32), axes, keepdims) > 0


def all_of(graph: OnnxBuilder, x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    return ~any_of(graph, ~x, axes, keepdims)


def position_of(op: str) -> Onnx:
    def rule(graph: OnnxBuilder, x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
        shape = _reduced(x, axes, keepdims)
        x, axis = (x, axes[0]) if len(axes) == 1 else (x.ravel(), 0)

        def first(op: str, keys: Tensor) -> Tensor:
            sizes = _reduced(keys, (axis,), False)
            return keys.apply(op, dtype=I64, shape=sizes, axis=axis, keepdims=0)

        found = first(op, x)
        if x.dtype.kind == "f":
            found = _has_nan(x, (axis,), False).select(first("ArgMax", x.apply("IsNaN")), found)
        return found.reshape(shape)

    return rule


# Index arrays


def _flat_index(array: Tensor, indices: Sequence[Tensor], first: int) -> tuple[Tensor, Tensor]:
    """`array` with the indexed axes as one, and the positions in that, wrapped and checked."""
    graph, stop = array.graph, first + len(indices)
    places = graph.literal(0)
    for index, size in zip(indices, array.shape[first:], strict=False):
        places = places * size + graph.arange(size).take(index.cast(I64))
    shape = [*array.shape[:first], product(array.shape[first:stop]), *array.shape[stop:]]
    return array.reshape(shape), places


def gather(graph: OnnxBuilder, array: Tensor, *indices: Tensor, first: int) -> Tensor:
    if len(indices) == 1:
        return array.take(indices[0].cast(I64), first)
    merged, places = _flat_index(array, indices, first)
    return merged.take(places, first)


def scatter(
    graph: OnnxBuilder, array: Tensor, values: Tensor, *indices: Tensor, first: int, combine: object
) -> Tensor:
    merged, places = _flat_index(array, indices, first)
    before, after = merged.shape[:first], merged.shape[first + 1 :]
    values, places = values.expand([*before, *places.shape, *after]), places.ravel()
    values = values.reshape([*before, *places.shape, *after])
    if combine is None:  # ONNX does not say which of several wins, so all get the last one's value
        size = merged.shape[first : first + 1]
        turns = graph.arange(places.shape[0])
        last = turns.like(0).expand(size)
        last = last.apply("ScatterElements", places, turns, shape=size, reduction="max")
        values = values.take(last.take(places), first)
    values = -values if combine is np.subtract else values
    places = places.unsqueeze(*(k for k in range(merged.rank) if k != first)).expand(values.shape)
    reduction = "none" if combine is None else "mul" if combine is np.multiply else "add"
    options = {"shape": merged.shape, "axis": first, "reduction": reduction}
    return merged.apply("ScatterElements", places, values, **options).reshape(array.shape)


def sort(graph: OnnxBuilder, x: Tensor, axis: int, gives_positions: bool) -> Tensor:
    """Stable, with NaN last."""

    def along(array: Tensor, positions: Tensor) -> Tensor:
        return array.apply("GatherElements", positions, shape=x.shape, axis=axis)

    if x.dtype.kind == "f":
        is_nan = x.apply("IsNaN")
        order = graph.argsort(is_nan.select(math.inf, x), axis)
        order = along(order, graph.argsort(along(is_nan, order), axis))
    else:
        order = graph.argsort(x, axis)
    return order if gives_positions else along(x, order)


# Factorisations, a column at a time


def lapack(graph: OnnxBuilder, block: Tensor, task: str) -> tuple[Tensor, Tensor]:
    if task not in ("solve", "cholesky"):
        raise NotImplementedError(task)
    return (_solve if task == "solve" else _cholesky)(graph, block)


def _solve(graph: OnnxBuilder, block: Tensor) -> tuple[Tensor, Tensor]:
    """Gauss-Jordan elimination, which leaves of the LU factors only the diagonal."""
    n, width = block.shape
    rows = graph.arange(n)

    def clear_column(k: Tensor, m: Tensor, sign: Tensor) -> list[Tensor]:
        sizes = (rows < k).select(-1, abs(m.take(k, 1)))
        best = sizes.apply("ArgMax", dtype=I64, shape=(), keepdims=0)
        m = m.take(rows.eq(k).select(best, rows.eq(best).select(k, rows)))
        column = m.take(k, 1)
        factors = rows.eq(k).select(0, column / column.take(k))
        is_done = graph.arange(width) < k  # or rounding errors there would reach the diagonal
        m = m - factors.unsqueeze(1) * is_done.select(0, m.take(k))
        return [m, best.eq(k).select(sign, -sign)]

    m, sign = graph.repeat(n, [block, block.like(1)], clear_column)
    pivots = gather(graph, m, rows, rows, first=0).unsqueeze(1)
    parts = [m.narrow(1, 0, n), m.narrow(1, n, width - n - 1) / pivots, sign.expand([n, 1])]
    is_singular = any_of(graph, ~(abs(pivots) > 0), (0, 1), False)
    return graph.concatenate(parts, 1).reshape(block.shape), ~is_singular


def _cholesky(graph: OnnxBuilder, block: Tensor) -> tuple[Tensor, Tensor]:
    n, width = block.shape
    rows, columns = graph.arange(n), graph.arange(width)

    def take_column(k: Tensor, m: Tensor) -> list[Tensor]:
        column = (rows < k).select(0, m.take(k, 1))
        column = column / column.take(k).apply("Sqrt")
        row = (columns > k).select(column.take(columns.minimum(n - 1)), 0)
        return [columns.eq(k).select(column.unsqueeze(1), m - column.unsqueeze(1) * row)]

    (m,) = graph.repeat(n, [block], take_column)
    return m, ~any_of(graph, ~(gather(graph, m, rows, rows, first=0) > 0), (0,), False)
