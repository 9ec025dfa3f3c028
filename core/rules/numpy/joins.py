"""Functions that join arrays end to end, or cut one into pieces."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence

from recursive.annotations.types import DType
from recursive.core.ir import Value
from recursive.core.library import shipped_numpy as np
from recursive.core.ops import tensors
from recursive.core.ops.arrays import REMAP
from recursive.core.rules import Context, Size, Symbol, Unsupported, WrongForm, is_default, rule
from recursive.core.rules.numpy import indexing, operands, views
from recursive.core.rules.numpy.operands import as_array, as_axis, as_dtype, cast, dtype_of, empty
from recursive.core.rules.numpy.terms import Term, fold
from recursive.core.specialise import sequences, symbols
from recursive.core.specialise.builder import as_symbol
from recursive.core.specialise.examples import probe
from recursive.core.specialise.symbols import NONE, ZERO, Built, Known, array_type, is_array

BY_SUBSCRIPT: dict[type, object] = {type(np.r_): np.r_, type(np.c_): np.c_}
_MOST_UNROLLED = 16


def concatenated(cx: Context, parts: Sequence[Value], axis: int, dtype: Symbol = NONE) -> Value:
    ir, sizes = cx.ir, list(cx.ir.sizes(parts[0]))
    for part in parts[1:]:
        sizes = _matched(cx, sizes, part, axis)
    sizes[axis] = functools.reduce(ir.add, [ir.sizes(part)[axis] for part in parts])
    joint, order = _joint_dtype(cx, parts, dtype), _joint_order(parts, axis, sizes)
    guard_orders_count(cx, parts)
    if sum(size != 1 for size in sizes) > 1 and not _is_surely_in_c_order(parts, axis):
        for part in parts:
            operands.guard_has_elements(cx, part, [axis])
    return ir.new_array(tensors.CONCATENATE, parts, joint, sizes, order, axis=axis, to=joint)


def _matched(cx: Context, sizes: Sequence[Size], part: Value, axis: int) -> list[Size]:
    cx.ir.guard(array_type(part).rank == len(sizes))
    pairs = enumerate(zip(sizes, cx.ir.sizes(part), strict=True))
    return [a if k == axis else cx.ir.same_size(a, b) for k, (a, b) in pairs]


def _joint_dtype(cx: Context, parts: Sequence[Value], given: Symbol) -> DType:
    dtype = as_dtype(cx, given, np.result_type(*map(dtype_of, parts)))
    cx.ir.guard(all(np.can_cast(dtype_of(part), dtype, "same_kind") for part in parts))
    return dtype


def _joint_order(parts: Sequence[Value], axis: int, sizes: Sequence[Size]) -> Sequence[int] | None:
    """The probes are cut to match, since only some of the parts may be known to have size 1."""
    key = tuple(slice(1 if size == 1 and k != axis else None) for k, size in enumerate(sizes))
    return operands.order_of(lambda *xs: np.concatenate([x[key] for x in xs], axis), *parts)


def _is_surely_in_c_order(parts: Sequence[Value], axis: int) -> bool:
    """An empty part has a say too, with strides that its type does not tell. C order wins a tie."""
    types = [array_type(part) for part in parts]
    has_full_say = len(parts) == 2 or any((type.shape[axis] or 0) > 1 for type in types)
    return has_full_say and all(list(t.layout.order) == sorted(t.layout.order) for t in types)


def guard_orders_count(cx: Context, parts: Sequence[Value]) -> None:
    """NumPy ignores the order of an axis of size 1, which matters if that is not C's."""
    orders = (array_type(part).layout.order for part in parts)
    if cx.target.defers_to_numpy and any(list(it) != sorted(it) for it in orders):
        for size in (size for part in parts for size in cx.ir.sizes(part)):
            if not isinstance(size, int):
                cx.ir.guard(cx.ir.less(1, size))


def place(cx: Context, result: Value, part: Value, axis: int, start: Size) -> None:
    if layer := _before_new_axis(cx, part, axis):  # the view would keep its producer from fusing
        target = indexing.pick(cx, result, axis, start)
        indexing.store(cx, target, cast(cx, layer, dtype_of(result)))
    elif (length := cx.ir.sizes(part)[axis]) != 0:
        target = indexing.narrow(cx, result, axis, start, length)
        indexing.store(cx, target, cast(cx, part, dtype_of(result)))


def _before_new_axis(cx: Context, view: Value, axis: int) -> Value | None:
    """The array of which `view` is a view with one more axis, if it is."""
    if not view.node or view.node.op is not REMAP:
        return None
    source, sizes = view.node.inputs[0], cx.ir.sizes(view)
    kept = [(other,) for other in range(array_type(source).rank)]
    is_inserted = list(view.node.attrs["sources"]) == [*kept[:axis], (), *kept[axis:]]
    is_whole = sizes[axis] == 1 and (*sizes[:axis], *sizes[axis + 1 :]) == cx.ir.sizes(source)
    return source if kept and is_inserted and is_whole else None


def _join(
    cx: Context,
    items: Symbol,
    shaped: Callable[[Value], Value],
    axis_of: Callable[[int], int],
    dtype: Symbol,
) -> Value:
    """Concatenate `shaped(item)` for each item, along `axis_of(their rank)`."""
    items = sequences.deque_as_list(cx, items) if sequences.is_deque(items) else items
    if not sequences.is_sequence(items):
        raise symbols.no_native_form("joining the items of", items)
    ir, count = cx.ir, sequences.length(cx, items)
    ir.guard(ir.less(0, count))

    def part(index: Size) -> Value:
        return shaped(as_array(cx, sequences.item(cx, items, index)))

    if isinstance(count, int) and not (count > _MOST_UNROLLED and sequences.window(cx, items)):
        parts = [part(index) for index in range(count)]
        return concatenated(cx, parts, axis_of(array_type(parts[0]).rank), dtype)

    first = part(ir.value(ZERO))
    sizes = list(ir.sizes(first))
    axis = axis_of(len(sizes))

    def measure(index: Term, total: Term) -> Term:
        return total + ir.sizes(part(index.index))[axis]

    def put(index: Term, start: Term) -> Term:
        item = part(index.index)
        _matched(cx, sizes, item, axis)
        place(cx, result, item, axis, start.index)
        return start + ir.sizes(item)[axis]

    is_regular = isinstance(sizes[axis], int)
    sizes[axis] = (
        ir.multiply(count, sizes[axis]) if is_regular else fold(cx, 0, count, 0, measure).index
    )
    joint, order = _joint_dtype(cx, [first], dtype), _joint_order([first, first], axis, sizes)
    if cx.target.takes(tensors.JOIN_ITEMS) and isinstance(items, Value):
        item = as_array(cx, sequences.item(cx, items, ir.value(ZERO)))
        if array_type(item).rank >= len(sizes) - 1:
            return ir.new_array(tensors.JOIN_ITEMS, [items], joint, sizes, order, axis=axis)
    result = empty(cx, sizes, joint, order)
    fold(cx, 0, count, 0, put)
    return result


@rule(np.concatenate)
def _concatenate(
    cx: Context, arrays: Symbol, /, axis: Symbol = ZERO, *, dtype: Symbol = NONE
) -> Value:
    if not is_default(axis):
        return _join(cx, arrays, lambda part: part, functools.partial(as_axis, cx, axis), dtype)
    if not (sequences.is_sequence(arrays) and all(map(is_array, sequences.items(cx, arrays)))):
        raise WrongForm("with `axis=None`, only arrays are joined natively")
    return _join(cx, arrays, functools.partial(views.flattened, cx), lambda _: 0, dtype)


@rule(np.stack)
def _stack(cx: Context, arrays: Symbol, axis: Symbol = ZERO, *, dtype: Symbol = NONE) -> Value:
    def shaped(part: Value) -> Value:
        return views.insert_axes(cx, part, [as_axis(cx, axis, array_type(part).rank + 1)])

    return _join(cx, arrays, shaped, functools.partial(as_axis, cx, axis), dtype)


@rule(np.vstack)
def _vstack(cx: Context, tup: Symbol, *, dtype: Symbol = NONE) -> Value:
    return _join(cx, tup, lambda part: views.with_rank(cx, part, 2), lambda _: 0, dtype)


@rule(np.hstack)
def _hstack(cx: Context, tup: Symbol, *, dtype: Symbol = NONE) -> Value:
    return _join(cx, tup, lambda x: views.with_rank(cx, x, 1), lambda rank: int(rank > 1), dtype)


@rule(np.column_stack)
def _column_stack(cx: Context, tup: Symbol) -> Value:
    return _join(cx, tup, functools.partial(_as_columns, cx), lambda _: 1, NONE)


def _as_columns(cx: Context, part: Value) -> Value:
    return views.insert_axes(cx, part, range(array_type(part).rank, 2))


def by_subscript(cx: Context, joiner: Symbol, key: Symbol) -> Value:
    """`np.r_[...]` and `np.c_[...]`, in which Python's numbers adopt the dtype of the arrays."""
    ir, expected = cx.ir, BY_SUBSCRIPT[symbols.class_of(joiner)]
    ir.guard(ir.is_object(cx.box(joiner), expected))
    items = [*map(cx.member, sequences.items(cx, key) if symbols.class_of(key) is tuple else [key])]
    if not items or any(symbols.class_of(item) in (slice, str) for item in items):
        raise WrongForm("only arrays and numbers are joined natively by `np.r_` and `np.c_`")
    items = [item if symbols.scalar_type(item) else as_array(cx, item) for item in items]
    dtype = np.result_type(*(probe(operands.type_of_operand(item)) for item in items))
    parts = symbols.tuple_of(
        as_array(cx, cast(cx, item, dtype) if symbols.scalar_type(item) else item) for item in items
    )

    def shaped(part: Value) -> Value:
        return views.with_rank(cx, part, 1) if expected is np.r_ else _as_columns(cx, part)

    return _join(cx, parts, shaped, lambda rank: 0 if expected is np.r_ else rank - 1, Known(dtype))


@rule(np.append)
def _append(cx: Context, arr: Value, values: Value, axis: Symbol = NONE) -> Value:
    return _concatenate(cx, symbols.tuple_of([arr, values]), axis)


@rule({np.split: True, np.array_split: False})
def _cut(
    is_even: bool, cx: Context, ary: Symbol, indices_or_sections: Symbol, axis: Symbol = ZERO
) -> Symbol:
    if not is_array(ary):
        raise symbols.no_native_form("splitting", ary)
    ir, along = cx.ir, as_axis(cx, axis, array_type(ary).rank)
    length = ir.sizes(ary)[along]
    if sequences.is_sequence(indices_or_sections):
        bounds = [ZERO, *sequences.items(cx, indices_or_sections), as_symbol(length)]
        whole = [Built(slice, (NONE, NONE, NONE))] * along
        keys = [[*whole, Built(slice, (*pair, NONE))] for pair in itertools.pairwise(bounds)]
        return sequences.new_list(cx, [indexing.select(cx, ary, key) for key in keys])
    count = cx.constant(indices_or_sections, "the number of sections")
    if type(count) is not int or count > sequences.MAX_UNROLLED:
        raise Unsupported(f"splitting into {count!r} sections has no native form")
    ir.guard(count > 0)
    share = ir.divide(length, count)
    extra = ir.subtract(length, ir.multiply(share, count))
    if is_even:
        extra = ir.same_size(extra, 0)
    pieces, start = [], 0
    for index in range(count):
        width = ir.add(share, ir.select(ir.less(index, extra), 1, 0))
        pieces.append(indexing.narrow(cx, ary, along, start, width))
        start = ir.add(start, width)  # type: ignore[assignment]
    return sequences.new_list(cx, pieces)
