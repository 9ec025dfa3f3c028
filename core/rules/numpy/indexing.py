"""Reading and writing arrays through ints, slices, `None` and `...`."""

from __future__ import annotations

from collections.abc import Sequence

from recursive.annotations.layout import Layout
from recursive.annotations.types import Scalar
from recursive.core.analysis.queries import constant_of
from recursive.core.ir import Value
from recursive.core.ops import arrays, checks, control
from recursive.core.rules import Context, Size, Symbol, Unsupported, is_default
from recursive.core.rules.numpy import operands, views
from recursive.core.rules.numpy.operands import as_operand, cast_for_storing, sizes_of, view
from recursive.core.specialise import sequences, symbols
from recursive.core.specialise.sequences import as_index
from recursive.core.specialise.symbols import Built, Known, array_type, is_built, is_constant


def get(cx: Context, array: Value, key: Symbol) -> Symbol:
    parts = _parts(cx, key)
    if not all(map(is_basic, parts)):
        from recursive.core.rules.numpy import gathers  # late: many programs do without

        return gathers.gather(cx, array, parts)
    if (positions := _element_positions(cx, array, parts)) is not None:
        return element(cx, array, positions)
    return select(cx, array, parts)


def assign(cx: Context, array: Value, key: Symbol, value: Symbol) -> None:
    parts, type = _parts(cx, key), array_type(array)
    if not all(map(is_basic, parts)):
        from recursive.core.rules.numpy import gathers

        gathers.scatter(cx, array, parts, value)
    elif (positions := _element_positions(cx, array, parts)) is not None:
        value = as_operand(cx, value)
        cx.ir.guard(not symbols.is_array(value))
        set_element(cx, array, positions, cast_for_storing(cx, value, type.dtype))
    else:
        fill(cx, select(cx, array, parts), value)


def fill(cx: Context, target: Value, value: Symbol) -> None:
    """`target[...] = value`"""
    type = array_type(target)
    if sequences.is_sequence(value) and type.dtype.kind in "iu":
        raise Unsupported("assigning a sequence to an array of integers has no native form")
    value = as_operand(cx, value)
    while symbols.is_array(value) and array_type(value).rank > type.rank:
        cx.ir.guard(cx.ir.equal(cx.ir.sizes(value)[0], 1))
        value = as_operand(cx, pick(cx, value, 0, 0))
    operands.guard_fits(cx, sizes_of(cx, value), cx.ir.sizes(target), is_stored=True)
    store(cx, target, cast_for_storing(cx, value, type.dtype))


def store(cx: Context, target: Value, value: Value) -> None:
    """`value` has the dtype of `target`, and is known to broadcast to it."""
    if array_type(target).rank == 0:
        set_element(cx, target, (), value)
        return
    cx.ir.guard(array_type(target).writeable)
    if not _is_same_view(target, value):  # as at the end of `x[a:b] += y`
        cx.ir.node(arrays.STORE, [target, value])
        cx.ir.note_write(target)


def _is_same_view(a: Value, b: Value) -> bool:
    if a is b or not (a.node and b.node):
        return a is b
    return (
        a.node.op is b.node.op
        and a.node.op in (arrays.PICK, arrays.SLICE, arrays.REMAP, control.CONSTANT)
        and (a.type, a.node.attrs) == (b.type, b.node.attrs)
        and all(map(_is_same_view, a.node.inputs, b.node.inputs))
    )


def element(cx: Context, array: Value, positions: Sequence[Size]) -> Value:
    """The positions are known to be in range, as for `set_element`, `pick` and `narrow`."""
    return cx.ir.emit(arrays.ELEMENT, [array, *positions], Scalar(array_type(array).dtype.type))


def first_element(cx: Context, array: Value) -> Value:
    return element(cx, array, [0] * array_type(array).rank)


def set_element(cx: Context, array: Value, positions: Sequence[Size], value: Value) -> None:
    cx.ir.guard(array_type(array).writeable)
    cx.ir.node(arrays.SET_ELEMENT, [array, value, *positions])
    cx.ir.note_write(array)


def row(cx: Context, array: Value, position: Size) -> Value:
    return read(cx, array, 0, [position])


def read(cx: Context, array: Value, first: int, positions: Sequence[Size]) -> Value:
    """The element or the view at these positions along the axes from `first` on."""
    if len(positions) == array_type(array).rank:
        return element(cx, array, positions)
    for position in positions:
        array = pick(cx, array, first, position)
    return array


def write(cx: Context, array: Value, first: int, positions: Sequence[Size], value: Value) -> None:
    if len(positions) == array_type(array).rank:
        set_element(cx, array, positions, value)
    else:
        store(cx, read(cx, array, first, positions), value)


def pick(cx: Context, array: Value, axis: int, position: Size) -> Value:
    old, sizes = array_type(array).layout.without(axis), cx.ir.sizes(array)
    layout = Layout(tuple(other - (other > axis) for other in old.order), old.packed)
    rest = (*sizes[:axis], *sizes[axis + 1 :])
    return view(cx, arrays.PICK, [array, position], rest, layout, axis=axis)


def narrow(cx: Context, array: Value, axis: int, start: Size, count: Size, step: int = 1) -> Value:
    layout, sizes = array_type(array).layout, list(cx.ir.sizes(array))
    if count == 1:
        layout = layout.without(axis)
    elif sizes[axis] == 1 and count == 0:
        layout = Layout((*layout.order, axis), packed=0)
    elif sizes[axis] == 1:
        raise Unsupported("a slice that may empty an axis of size 1 has no native form")
    elif axis in layout.order and (count != sizes[axis] or step != 1):
        layout = layout.narrowed(axis, has_gaps=step != 1)
        if abs(step) > 1 and sum(size != 1 for size in sizes) > 1 and not cx.target.is_exported:
            # A step past the end would give the axis a longer stride than the one outside it.
            cx.ir.guard(cx.ir.at_most(abs(step), cx.ir.maximum(sizes[axis], 2)))
    sizes[axis] = count
    return view(cx, arrays.SLICE, [array, start, count], sizes, layout, axis=axis, step=step)


def _parts(cx: Context, key: Symbol) -> Sequence[Symbol]:
    return [cx.concrete(part) for part in key.parts] if symbols.is_tuple(key) else [key]


def is_basic(part: Symbol) -> bool:
    return is_integer(part) or is_built(part, slice) or is_default(part) or is_constant(part, ...)


def is_integer(part: Symbol) -> bool:
    type = symbols.scalar_type(part)
    return type is not None and type.dtype.kind in "iu"


def _element_positions(cx: Context, array: Value, parts: Sequence[Symbol]) -> list[Size] | None:
    if len(parts) != array_type(array).rank or not all(map(is_integer, parts)):
        return None
    pairs = zip(parts, cx.ir.sizes(array), strict=True)
    return [cx.ir.position(as_index(cx, part), size) for part, size in pairs]


def select(cx: Context, array: Value, parts: Sequence[Symbol]) -> Value:
    """The view that basic indices give."""
    ir, result, axis = cx.ir, array, 0
    used = sum(is_integer(part) or is_built(part, slice) for part in parts)
    skipped = array_type(array).rank - used
    ir.guard(skipped >= 0 and sum(is_constant(part, ...) for part in parts) <= 1)
    for part in parts:
        if is_constant(part, ...):
            axis += skipped
        elif is_default(part):
            result, axis = views.insert_axes(cx, result, [axis]), axis + 1
        elif is_built(part, slice):
            result, axis = _sliced(cx, result, axis, part), axis + 1
        else:
            result = pick(cx, result, axis, ir.position(as_index(cx, part), ir.sizes(result)[axis]))
    return views.transposed(cx, array, range(array_type(array).rank)) if result is array else result


def _sliced(cx: Context, array: Value, axis: int, part: Built) -> Value:
    if all(map(is_default, part.parts)):
        return array
    ir, size = cx.ir, cx.ir.sizes(array)[axis]
    given = cx.constant(part.parts[2], "the step of this slice")
    step = 1 if given is None else as_index(cx, Known(given))
    assert isinstance(step, int)
    ir.guard(step != 0)
    lowest, highest = (0, size) if step > 0 else (-1, ir.subtract(size, 1))

    def bound(symbol: Symbol, default: Size) -> Size:
        if is_default(symbol):
            return default
        index = as_index(cx, symbol)
        from_end = ir.maximum(ir.add(index, size), lowest)
        return ir.select(ir.less(index, 0), from_end, ir.minimum(index, highest))

    first, last = (lowest, highest) if step > 0 else (highest, lowest)
    start, stop = bound(part.parts[0], first), bound(part.parts[1], last)
    span = ir.maximum(ir.subtract(stop, start) if step > 0 else ir.subtract(start, stop), 0)
    count = span if abs(step) == 1 else ir.add(ir.divide(ir.subtract(span, 1), abs(step)), 1)
    if isinstance(count, Value) and step == 1 and _has_width_one(part):
        count = ir.same_size(count, 1)
    if start != 0:
        start = ir.select(ir.equal(count, 0), 0, start)
    return narrow(cx, array, axis, start, count, step)


def _has_width_one(part: Built) -> bool:
    """As `x[i : i + 1]` has, which matters because an axis of size 1 broadcasts."""
    start, stop, _ = part.parts
    if isinstance(stop, Value) and stop.node and stop.node.op is checks.CHECKED:
        base, offset, _ = stop.node.inputs
        return stop.node.attrs["operation"] == "add" and base is start and constant_of(offset) == 1
    known = [bound.value for bound in (start, stop) if isinstance(bound, Known)]
    return known in ([None, 1], [-1, None])
