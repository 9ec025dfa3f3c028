"""Contractions of labelled axes: `np.einsum`, `np.tensordot` and `np.inner`.

Operands are contracted in pairs. Each pair is a matrix product, whose operands are copied only if
their axes cannot be grouped in place. Over sliding windows, that copy is the usual im2col.
"""

from __future__ import annotations

import collections
import itertools
import math
import string
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import Array
from recursive.core.analysis.aliases import viewed_array
from recursive.core.ir import Value
from recursive.core.library import shipped_numpy as np
from recursive.core.ops.reductions import SUM
from recursive.core.rules import Context, Size, Symbol, Unsupported, WrongForm, rule
from recursive.core.rules.numpy import indexing, matrices, operands, ufuncs, views
from recursive.core.rules.numpy.operands import as_array, as_operand, cast, copy, dtype_of, in_order
from recursive.core.specialise import sequences
from recursive.core.specialise.builder import as_symbol
from recursive.core.specialise.examples import probe
from recursive.core.specialise.symbols import ZERO, Known, array_type, scalar_type
from recursive.core.support.remedies import Remedy

Label = str | int
Labels = Sequence[Label]

_TYPICAL_SIZE = 64
"""Stands for a size that is known only at run time, in estimates of cost."""
_SHORT_ROW = 8
_TWO = Known(2)


@dataclass(frozen=True)
class _Factor:
    """An operand of a contraction."""

    value: Value
    """A scalar if there are no labels."""
    labels: Labels
    """One for each axis, all different."""


class _Contraction:
    """`output` lists the labels that remain, in the memory order that the result should have."""

    def __init__(self, cx: Context, sizes: Mapping[Label, Size], output: Labels) -> None:
        self._cx, self._sizes, self._output = cx, sizes, output

    def run(self, labelled: Sequence[tuple[Value, Labels]]) -> _Factor:
        dtype = np.result_type(*(dtype_of(array) for array, _ in labelled))
        if dtype.kind == "b":
            raise Unsupported("contracting booleans has no native form")
        tensors = [self._tensor(cast(self._cx, x, dtype), labels) for x, labels in labelled]
        while len(tensors) > 1:
            a, b = min(itertools.combinations(tensors, 2), key=lambda p: self._cost(p, tensors))
            tensors = [tensor for tensor in tensors if tensor is not a and tensor is not b]
            tensors.append(self._pair(a, b, self._needed(tensors)))
        return self._summed(tensors[0], self._output)

    def arranged(self, tensor: _Factor, labels: Labels) -> Value:
        """A view with these axes. Those that the tensor lacks have size 1."""
        if not tensor.labels:
            return views.with_rank(self._cx, as_array(self._cx, tensor.value), len(labels))
        sources = [(tensor.labels.index(x),) if x in tensor.labels else () for x in labels]
        sizes = [self._sizes[x] if x in tensor.labels else 1 for x in labels]
        return views.remap(self._cx, tensor.value, sources, sizes)

    def _tensor(self, array: Value, labels: Labels) -> _Factor:
        """Takes diagonals, and drops the axes of size 1, which may be broadcast."""
        axes = collections.defaultdict[Label, tuple[int, ...]](tuple)
        for axis, (label, size) in enumerate(zip(labels, array_type(array).shape, strict=True)):
            if size != 1 and self._sizes[label] != 1:
                axes[label] += (axis,)
        if not axes:
            return _Factor(indexing.first_element(self._cx, array), [])
        sizes = [self._sizes[label] for label in axes]
        return _Factor(views.remap(self._cx, array, list(axes.values()), sizes), list(axes))

    def _needed(self, tensors: Sequence[_Factor]) -> set[Label]:
        return {*self._output, *(label for tensor in tensors for label in tensor.labels)}

    def _estimate(self, label: Label) -> int:
        return size if isinstance(size := self._sizes[label], int) else _TYPICAL_SIZE

    def _cost(self, pair: Sequence[_Factor], tensors: Sequence[_Factor]) -> int:
        needed = self._needed([t for t in tensors if all(t is not other for other in pair)])
        return math.prod(map(self._estimate, needed & {*pair[0].labels, *pair[1].labels}))

    def _summed(self, tensor: _Factor, needed: Collection[Label]) -> _Factor:
        if not (axes := [k for k, label in enumerate(tensor.labels) if label not in needed]):
            return tensor
        total = ufuncs.reduce(self._cx, SUM, tensor.value, axes, dtype=dtype_of(tensor.value))
        return _Factor(total, [label for label in tensor.labels if label in needed])

    def _place(self, label: Label) -> int:
        return self._output.index(label) if label in self._output else len(self._output)

    def _pair(self, a: _Factor, b: _Factor, needed: set[Label]) -> _Factor:
        cx = self._cx
        a, b = self._summed(a, {*needed, *b.labels}), self._summed(b, {*needed, *a.labels})
        labels = sorted(dict.fromkeys([*a.labels, *b.labels]), key=self._place)
        rows = [label for label in labels if label not in b.labels]
        columns = [label for label in labels if label not in a.labels]
        if needed.issuperset(labels) or not (rows or columns):
            factors = [self.arranged(x, labels) for x in (a, b)]
            product = cx.ir.value(ufuncs.apply(cx, np.multiply, *factors))
            return self._summed(_Factor(product, labels), needed)
        if rows and columns and self._place(columns[0]) < self._place(rows[0]):
            a, b, rows, columns = b, a, columns, rows
        batch = [x for x in labels if x in needed and x not in rows and x not in columns]
        model = max((a, b), key=self._cost_of_copying)
        inner = [model.labels[axis] for axis in array_type(model.value).full_order]
        inner = [label for label in inner if label not in needed]
        left = self._matrices(a, batch, rows, inner)
        right = self._matrices(b, batch, inner, columns)
        labels = [*batch, *rows, *columns]
        product = in_order(cx, matrices.matmul(cx, left, right))
        return _Factor(views.reshaped(cx, product, [self._sizes[x] for x in labels]), labels)

    def _cost_of_copying(self, tensor: _Factor) -> int:
        """Nothing, for one that has gaps and will be copied anyway."""
        type = array_type(tensor.value)
        return type.layout.is_dense(type.shape) * math.prod(map(self._estimate, tensor.labels))

    def _matrices(self, tensor: _Factor, batch: Labels, rows: Labels, columns: Labels) -> Value:
        cx = self._cx
        if len(rows) <= 1 and len(columns) <= 1:
            return self.arranged(tensor, [*batch, *(rows or [""]), *(columns or [""])])

        def preference(groups: tuple[Labels, Labels]) -> tuple[bool, int, int]:
            """No copy at all, or else one whose inner loop is long and has a short stride."""
            type = array_type(self.arranged(tensor, [*batch, *groups[0], *groups[1]]))
            length = min(self._estimate([*groups[0], *groups[1]][-1]), _SHORT_ROW)
            depth = type.full_order.index(type.rank - 1)
            return type.layout.is_c_contiguous(type.shape), length, depth

        outer, inner = max((rows, columns), (columns, rows), key=preference)
        dense = in_order(cx, self.arranged(tensor, [*batch, *outer, *inner]))
        groups = [*([label] for label in batch), outer, inner]
        sizes = [cx.ir.product([self._sizes[label] for label in group]) for group in groups]
        last = [len(batch), len(batch) + 1][:: 1 if outer is rows else -1]
        return views.transposed(cx, views.reshaped(cx, dense, sizes), [*range(len(batch)), *last])


def _contract(
    cx: Context,
    labelled: Sequence[tuple[Value, Labels]],
    output: Labels,
    order: Sequence[int] | None = None,
) -> Value:
    """A new array, which may be 0-d."""
    sizes = _sizes_of_labels(cx, labelled)
    contraction = _Contraction(cx, sizes, [output[axis] for axis in order] if order else output)
    result = contraction.run(labelled)
    arranged = contraction.arranged(result, output)
    is_new = len(labelled) > 1 or any(x not in output and sizes[x] != 1 for x in sizes)
    return in_order(cx, arranged, order) if is_new else copy(cx, arranged, order=order)


def _sizes_of_labels(cx: Context, labelled: Sequence[tuple[Value, Labels]]) -> dict[Label, Size]:
    sizes: dict[Label, Size] = {}
    for array, labels in labelled:
        own: dict[Label, Size] = {}
        for label, size in zip(labels, cx.ir.sizes(array), strict=True):
            own[label] = cx.ir.same_size(own.get(label, size), size)
        for label, size in own.items():
            (sizes[label],) = operands.broadcast(cx, [sizes.get(label, 1)], [size])
    return sizes


def _parse(subscripts: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    """Of subscripts that NumPy accepts. The axes of an ellipsis are numbered from the right."""

    def expanded(text: str, count: int) -> Labels:
        before, dots, after = text.partition("...")
        return [*before, *range(-count if dots else 0, 0), *after]

    left, arrow, right = subscripts.replace(" ", "").partition("->")
    texts = left.split(",")
    counts = [rank - len(text.replace("...", "")) for text, rank in zip(texts, ranks, strict=True)]
    if not arrow:
        right = "..." + "".join(x for x in sorted(string.ascii_letters) if left.count(x) == 1)
    return list(map(expanded, texts, counts)), expanded(right, max(counts))


def _ask_numpy(subscripts: str, types: Sequence[Array], optimize: Any) -> Any:
    """The result for probes. With three operands, `optimize` lets sizes decide its layout."""
    probes = [probe(type) for type in types]
    try:
        result = np.einsum(subscripts, *probes, optimize=optimize)
    except (ValueError, TypeError, KeyError, IndexError):
        raise Unsupported(f"NumPy rejects {subscripts!r} for operands like these") from None
    if optimize is False or len(types) < 3 or np.ndim(result) < 2:
        return result
    shapes: list[Any] = [type.shape for type in types]
    if any(None in shape for shape in shapes):
        raise Unsupported(
            "the layout of this `einsum` depends on sizes known only at run time", Remedy.CONSTANT
        )
    probes = [np.zeros_like(x, shape=shape) for x, shape in zip(probes, shapes, strict=True)]
    return np.einsum(subscripts, *probes, optimize=optimize)


@rule(np.einsum)
def _einsum(cx: Context, subscripts: Any, /, *given: Symbol, optimize: Any = False) -> Symbol:
    if not isinstance(subscripts, str) or any(map(scalar_type, given)):
        raise WrongForm("only `einsum` of a string and arrays has a native form")
    arrays = [as_array(cx, operand) for operand in given]
    types = [array_type(array) for array in arrays]
    dtypes = {type.dtype for type in types}
    if optimize is not False and len(dtypes) > 1 and any(dtype.kind != "f" for dtype in dtypes):
        raise Unsupported("with these dtypes, the result depends on the order of contraction")
    with cx.ir.exiting_on(ValueError):
        inputs, output = _parse(subscripts, [type.rank for type in types])
    _ask_numpy(subscripts, types, False)
    labelled = list(zip(arrays, inputs, strict=True))
    sizes, model = _sizes_of_labels(cx, labelled), _ask_numpy(subscripts, types, optimize)

    if len(arrays) == 1 and output and sizes.keys() == set(output):
        sources = [tuple(k for k, x in enumerate(inputs[0]) if x == label) for label in output]
        return views.remap(cx, arrays[0], sources, [sizes[label] for label in output])
    if not output and isinstance(model, np.ndarray) and not types[0].rank:
        raise Unsupported("`einsum` of a 0-d array has no native form")
    summed = [size for label, size in sizes.items() if label not in output and size != 1]
    if len(output) > 1 and not cx.target.is_exported:
        if 0 in summed:
            raise Unsupported(
                "the layout of a sum of no terms depends on strides", Remedy.CONTIGUOUS
            )
        cx.ir.guard(cx.ir.less(0, cx.ir.product(summed)))
    if optimize is not False and len(arrays) == 2:  # which may go by `tensordot`
        matrices.guard_no_skipped_zero(cx, *arrays)
    result = _contract(cx, labelled, output, operands.memory_order(model))
    if optimize is False and not summed:  # NumPy adds to zeros, which loses the sign of -0.0
        result = as_array(cx, ufuncs.apply(cx, np.add, result, ZERO))
    if dtype_of(result) != model.dtype:
        raise Unsupported(f"this `einsum` gives {model.dtype}, which its operands do not")
    if not isinstance(model, np.ndarray):
        return as_operand(cx, result)
    return _owning(cx, result) if model.flags.owndata else result


def _owning(cx: Context, array: Value) -> Value:
    """With no `base`, where Python could tell. A pass drops the copy if Python never gets it."""
    if not cx.target.defers_to_numpy or viewed_array(array) is array:
        return array
    return copy(cx, array, None, array_type(array).full_order)


def _tensor_product(
    cx: Context, a: Value, b: Value, left: Sequence[int], right: Sequence[int]
) -> Value:
    ir, rank = cx.ir, array_type(a).rank
    ir.guard(len(left) == len(right) == len(set(left)) == len(set(right)))
    partners = dict(zip(right, left, strict=True))
    for own, other in partners.items():
        ir.same_size(ir.sizes(b)[own], ir.sizes(a)[other])
    labels = [partners.get(axis, rank + axis) for axis in range(array_type(b).rank)]
    output = [label for label in (*range(rank), *labels) if label not in left]
    matrices.guard_no_skipped_zero(cx, a, b)
    result = _contract(cx, [(a, range(rank)), (b, labels)], output)
    has_no_sum = all(array_type(a).shape[axis] == 1 for axis in left)
    if has_no_sum and set(array_type(result).shape) - {1} and dtype_of(result).kind == "f":
        return as_array(cx, ufuncs.apply(cx, np.add, result, ZERO))  # as NumPy adds to zeros
    return result


@rule(np.tensordot)
def _tensordot(cx: Context, a: Value, b: Value, axes: Symbol = _TWO) -> Symbol:
    if sequences.is_sequence(axes):
        sides = [operands.as_sizes(cx, side) for side in sequences.items(cx, axes)]
        cx.ir.guard(len(sides) == 2)
    else:
        count = cx.constant(axes, "`axes`")
        cx.ir.guard(type(count) is int and count >= 0)
        sides = [list(range(-count, 0)), list(range(count))]
    left, right = (
        [operands.as_axis(cx, as_symbol(axis), array_type(array).rank) for axis in side]
        for array, side in zip((a, b), sides, strict=True)
    )
    return _tensor_product(cx, a, b, left, right)


@rule(np.inner)
def _inner(cx: Context, a: Value, b: Value, /) -> Symbol:
    left, right = array_type(a).rank - 1, array_type(b).rank - 1
    if min(left, right) < 0:
        raise Unsupported("`inner` of a scalar has no native form")
    return as_operand(cx, _owning(cx, _tensor_product(cx, a, b, [left], [right])))
