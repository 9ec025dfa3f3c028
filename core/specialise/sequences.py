"""Tuples, lists and deques, in each of their forms.

A list that the code makes is a tuple of symbols while its length is known. A list from outside is
read in the prologue while nothing changes it. Otherwise it is a real list in memory, whose items
are guarded as they are loaded. A deque is always in memory.
"""

from __future__ import annotations

import functools
import operator
from collections import deque
from collections.abc import Hashable, Iterable, Sequence

from recursive.annotations.types import DYNAMIC, INT, Instance, Scalar, Type
from recursive.annotations.values import INT_RANGE
from recursive.core.analysis.queries import operands
from recursive.core.base.profile import Item
from recursive.core.ir import Value
from recursive.core.library import shipped_numpy as np
from recursive.core.ops import arrays, control, objects, python
from recursive.core.specialise import symbols
from recursive.core.specialise.builder import Size, as_symbol
from recursive.core.specialise.context import Context
from recursive.core.specialise.heap import CONTENTS
from recursive.core.specialise.loading import contents, is_plain_tuple
from recursive.core.specialise.outcomes import Restart, Unsupported
from recursive.core.specialise.symbols import (
    STRING,
    Built,
    Items,
    Known,
    Record,
    Symbol,
    class_of,
    lift,
)
from recursive.core.support.reachable import reachable
from recursive.core.support.remedies import Remedy

MAX_UNROLLED = 64
SHORT_LOOP = 16
_MOST_BRANCHED = 4
_DEEPEST_TABLE = 3
_LONGEST_REPETITION = 2**28
_ALL = lift(slice(None))
_ANY_LIST = "any list"
"""The source of a list in memory whose origin a merge has hidden."""


def is_sequence(symbol: Symbol) -> bool:
    return class_of(symbol) is list or is_plain_tuple(class_of(symbol))


def is_deque(symbol: Symbol) -> bool:
    """Of the functions here, `length` and `item` take one, as they do a string."""
    return class_of(symbol) is deque


def source_of(cx: Context, real: Value) -> Hashable:
    """Names a sequence in memory, for learning what is put into it."""
    return cx.loader.sources.get(real, deque if is_deque(real) else _ANY_LIST)


def _list_from(cx: Context, function: object, *arguments: Value) -> Value:
    made = cx.ir.call_builtin(function, *arguments)
    return cx.ir.emit(objects.UNBOX, [made, cx.ir.exit_target()], Instance(list))


def deque_as_list(cx: Context, queue: Symbol) -> Value:
    """For a caller that only reads it."""
    listed = _list_from(cx, list, real := cx.ir.value(queue))
    cx.loader.examples[listed] = [*map(list, cx.loader.examples_of(real))]
    cx.loader.sources[listed] = source_of(cx, real)
    return listed


def new_list(cx: Context, items: Iterable[Symbol]) -> Symbol:
    if cx.site not in cx.speculation.real_lists:
        return cx.heap.new(list, cx.site, {CONTENTS: Built(Items(list), tuple(items))})
    boxed = [_box_item(cx, cx.site, item) for item in items]
    return _in_memory(cx, cx.ir.emit(python.LIST, boxed, Instance(list)))


def _in_memory(cx: Context, real: Value) -> Value:
    cx.loader.examples[real], cx.loader.sources[real] = [], cx.site
    return real


def repeated(cx: Context, value: Symbol, count: Size) -> Symbol:
    """`[value] * count`, which needs no items of its own until something changes it."""
    ir, single = cx.ir, Built(Items(list), (value,))
    ir.guard(ir.at_most(count, _LONGEST_REPETITION))
    length = as_symbol(ir.maximum(count, 0))
    if cx.site not in cx.speculation.real_lists:
        return cx.heap.new(list, cx.site, {CONTENTS: Built(operator.mul, (single, length))})
    inputs = [new_list(cx, [value]), length]
    return _in_memory(cx, _list_from(cx, operator.mul, *map(cx.box, inputs)))


def concatenated(cx: Context, left: Symbol, right: Symbol) -> Symbol:
    """`left + right`, of two lists."""
    sizes = [length(cx, side) for side in (left, right)]
    is_short = all(isinstance(size, int) and size <= 4 * MAX_UNROLLED for size in sizes)
    if is_short or not cx.target.keeps_objects:
        return new_list(cx, [*items(cx, left), *items(cx, right)])
    sides = [in_memory(cx, left), in_memory(cx, right)]
    result = _in_memory(cx, _list_from(cx, operator.add, *sides))
    cx.loader.examples[result] = [it for side in sides for it in cx.loader.examples_of(side)]
    for side in sides:
        _inherit_stored(cx, cx.site, source_of(cx, side))
    return result


def repetition(cx: Context, sequence: Symbol) -> tuple[Symbol, Size] | None:
    if not symbols.is_built(contents := _unwrap(cx, sequence), operator.mul):
        return None
    single, count = contents.parts
    assert isinstance(single, Built)
    return single.parts[0], count if isinstance(count, Value) else symbols.static_value(count)


def _unwrap(cx: Context, sequence: Symbol) -> Symbol:
    is_new = isinstance(sequence, Record) and not sequence.pointer
    return cx.heap.read(sequence, CONTENTS) if isinstance(sequence, Record) and is_new else sequence


def window(cx: Context, sequence: Symbol) -> tuple[Record, range] | None:
    """For a list from outside or a slice of one: that list, and the positions in it."""
    contents = _unwrap(cx, sequence)
    whole, part = (
        contents.parts if symbols.is_built(contents, operator.getitem) else (contents, _ALL)
    )
    if isinstance(whole, Record):
        return whole, range(cx.heap.length(whole))[symbols.static_value(part)]
    return None


def length(cx: Context, sequence: Symbol) -> Size:
    if symbols.is_string(sequence):
        if isinstance(sequence, Known):
            return len(sequence.value)
        return cx.ir.emit(objects.STRING_LENGTH, [cx.ir.value(sequence)], INT)
    if found := window(cx, sequence):
        return len(found[1])
    if repeats := repetition(cx, sequence):
        return repeats[1]
    sequence = _unwrap(cx, sequence)
    if isinstance(sequence, Value):
        return cx.ir.emit(objects.LENGTH, [sequence], INT)
    assert symbols.is_tuple(sequence)
    return len(sequence.parts)


def item(cx: Context, sequence: Symbol, index: Size) -> Symbol:
    """`index` is known to be in range."""
    ir = cx.ir
    if symbols.is_string(sequence):
        return _character(cx, sequence, index)
    if isinstance(sequence, Value):
        examples = [value for example in cx.loader.examples_of(sequence) for value in example]
        if is_deque(sequence):
            loaded = ir.call_builtin(operator.getitem, sequence, cx.box(as_symbol(index)))
        else:
            loaded = ir.emit(objects.LOAD_ITEM, [sequence, index], DYNAMIC)
        return cx.loader.load(loaded, examples, source_of(cx, sequence))
    if found := window(cx, sequence):
        record, positions = found
        if isinstance(index, int):
            return cx.heap.read(record, Item(positions[index]))
        assert record.pointer
        if cx.target.unrolls_lists:
            unroll_loop_behind(cx, index)
        position = ir.add(ir.multiply(index, positions.step), positions.start)
        examples = [record.example[i] for i in positions]
        loaded = ir.emit(
            objects.LOAD_ITEM, [record.pointer, position], DYNAMIC, _length=len(record.example)
        )
        return cx.loader.load(loaded, examples, record.place)
    if repeats := repetition(cx, sequence):
        return repeats[0]
    parts = items(cx, sequence)
    if isinstance(index, int):
        return parts[index]
    type = table_type(cx, parts)
    has_rows = all(map(_is_list, parts))
    unroll_loop_behind(cx, index, SHORT_LOOP if type or has_rows else MAX_UNROLLED)
    if not type:
        return _select(cx, parts, index, 0)
    constants = tuple(map(symbols.static_value, parts))
    if not isinstance(type, Scalar):
        table = ir.emit(control.CONSTANT, [], Instance(tuple), value=constants)
        return ir.emit(objects.LOAD_ITEM, [table, index], type)
    table = cx.loader.table(constants)
    return ir.cast(ir.emit(arrays.ELEMENT, [table, index], Scalar(type.dtype.type)), type)


def _is_list(symbol: Symbol) -> bool:
    if isinstance(symbol, Value):
        return symbol.type == Instance(list)
    return isinstance(symbol, Record) and symbol.cls is list


def _character(cx: Context, text: Symbol, index: Size) -> Symbol:
    if isinstance(text, Known) and isinstance(index, int):
        return Known(text.value[index])
    if isinstance(text, Known) and isinstance(index, Value):
        unroll_loop_behind(cx, index, _MOST_BRANCHED)
    code = cx.ir.emit(objects.CODE_POINT, [cx.box(text), index], INT)
    return cx.ir.emit(objects.CHARACTER, [code], STRING)


def table_type(cx: Context, parts: Sequence[Symbol]) -> Type | None:
    """That of constants which are better looked up in memory than chosen by branches."""
    if len(parts) <= _MOST_BRANCHED or not cx.target.keeps_objects:
        return None
    if len(parts) > SHORT_LOOP and all(type(getattr(it, "value", it)) is str for it in parts):
        return STRING
    types = {symbols.scalar_type(part) if isinstance(part, Known) else None for part in parts}
    return types.pop() if len(types) == 1 else None


def _select(cx: Context, parts: Sequence[Symbol], index: Size, first: int) -> Symbol:
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    return cx.flow.branch(
        cx.ir.less(index, first + half),
        lambda: [_select(cx, parts[:half], index, first)],
        lambda: [_select(cx, parts[half:], index, first + half)],
    )[0]


def items(cx: Context, sequence: Symbol) -> Sequence[Symbol]:
    """All the items, of a sequence whose length is known."""
    if symbols.is_tuple(unwrapped := _unwrap(cx, sequence)):
        return unwrapped.parts
    count = length(cx, sequence)
    if not isinstance(count, int):
        raise Unsupported(
            f"the length of this {symbols.describe(sequence)} is known only at run time",
            Remedy.PREALLOCATE,
        )
    if count > 4 * MAX_UNROLLED:
        raise Unsupported(
            f"a {symbols.describe(sequence)} of {count} items is too long to unroll", Remedy.ARRAY
        )
    return [item(cx, sequence, i) for i in range(count)]


def sliced(cx: Context, sequence: Symbol, part: slice) -> Symbol:
    with cx.ir.exiting_on(TypeError, ValueError):
        part.indices(0)
    if class_of(sequence) is not list:
        return Built(Items(tuple), tuple(items(cx, sequence)[part]))
    if (
        isinstance(sequence, Record)
        and sequence.pointer
        and cx.site not in cx.speculation.real_lists
    ):
        # Lazy, so that a loop over `layers[:-1]` stays a loop.
        cx.heap.length(sequence)  # so that a write to it by another path is guarded against
        contents = Built(operator.getitem, (sequence, lift(part)))
        return cx.heap.new(list, cx.site, {CONTENTS: contents})
    if isinstance(sequence, Value):
        result = _list_from(cx, operator.getitem, sequence, cx.ir.pointer(part))
        cx.loader.inherit(result, sequence)
        return result
    return new_list(cx, items(cx, sequence)[part])


def reverse(cx: Context, target: Symbol, /) -> None:
    if isinstance(target := _writable(cx, target), Record):
        replace_items(cx, target, reversed(items(cx, target)))
    else:
        call = cx.ir.node(objects.CALL_BUILTIN, [target], function=list.reverse)
        call.add_result()
        cx.heap.note_list_write(call)


def replace_items(cx: Context, target: Symbol, new: Iterable[Symbol]) -> None:
    """Change a list whose length is known."""
    if not isinstance(target := _writable(cx, target), Record):
        raise Unsupported(
            "this change to a list of unknown length has no native form", Remedy.PREALLOCATE
        )
    parts = tuple(new)
    if target in cx.heap.reversed and len(parts) != length(cx, target):
        raise Unsupported(
            "`reversed` of a list that changes has no native form", Remedy.PREALLOCATE
        )
    cx.heap.write(target, CONTENTS, Built(Items(list), parts))


def append(cx: Context, target: Symbol, value: Symbol) -> None:
    if isinstance(target := _writable(cx, target), Record):
        replace_items(cx, target, [*items(cx, target), value])
    else:
        boxed = _box_item(cx, source_of(cx, target), value)
        cx.heap.note_list_write(cx.ir.node(python.APPEND, [target, boxed]))


def set_item(cx: Context, target: Symbol, index: Size, value: Symbol) -> None:
    if isinstance(target := _writable(cx, target), Value):
        if former := [item for it in cx.loader.examples.get(target, ()) for item in contents(it)]:
            load = functools.partial(cx.ir.emit, objects.LOAD_ITEM, [target, index], DYNAMIC)
            cx.heap.drops.check(former, load)
        boxed = _box_item(cx, source_of(cx, target), value)
        cx.heap.note_list_write(cx.ir.node(objects.STORE_ITEM, [target, boxed, index]))
    elif isinstance(index, int):
        parts = list(items(cx, target))
        parts[index] = value
        replace_items(cx, target, parts)
    else:
        unroll_loop_behind(cx, index)
        in_memory(cx, target)


def in_memory(cx: Context, target: Symbol) -> Value:
    """The real list, starting again if it was not going to be one."""
    if not isinstance(target, Record):
        return cx.ir.value(target)
    if target.pointer:
        return cx.heap.release(target)
    cx.heap.make_real([target])
    raise Restart


def _writable(cx: Context, target: Symbol) -> Record | Value:
    if isinstance(target, Record) and not target.pointer:
        _, count = repetition(cx, target) or (None, 0)
        if isinstance(count, int) and count <= MAX_UNROLLED:
            return target
    return in_memory(cx, target)


def _box_item(cx: Context, source: Hashable, value: Symbol) -> Value:
    boxed = cx.box(value)
    for key in (source, _ANY_LIST):
        note_stored(cx, key, value)
    return boxed


def note_stored(cx: Context, key: Hashable, value: Symbol) -> None:
    type = Instance(class_of(value)) if isinstance(value, Built) else symbols.runtime_type(value)
    cx.speculation.learn_stored(key, type)
    if isinstance(value, Value) and value in cx.loader.sources:  # a row is read through its table
        _inherit_stored(cx, (key, "items"), cx.loader.sources[value])


def _inherit_stored(cx: Context, key: Hashable, source: Hashable) -> None:
    for _ in range(_DEEPEST_TABLE):
        if (held := cx.speculation.stored_in(source)) is None:
            break
        cx.speculation.learn_stored(key, held)
        key, source = (key, "items"), (source, "items")


def unroll_loop_behind(cx: Context, value: Value, limit: int = MAX_UNROLLED) -> None:
    """Start again with a short loop unrolled, if that would make `value` better known."""
    if not (short := [it for it in cx.rolled if it.trips is not None and it.trips <= limit]):
        return
    sources = reachable([value], lambda v: operands(v.node) if v.node and not v.node.blocks else ())
    for loop in reversed(short):
        if loop.counter in sources:
            cx.speculation.unroll_if_new(loop.site)


def as_index(cx: Context, symbol: Symbol) -> Size:
    """`operator.index`"""
    type = symbols.scalar_type(symbol := cx.member(symbol))
    if not type or not (type.dtype.kind in "iu" or type.cls is bool):
        raise symbols.no_native_form(symbol, "as an index or size")
    if isinstance(symbol, Known):
        cx.ir.guard(int(symbol.value) in INT_RANGE)
        return int(symbol.value)
    index = cx.ir.cast(cx.ir.value(symbol), INT)
    if type.cls is np.uint64:
        cx.ir.guard(cx.ir.at_most(0, index))
    return index
