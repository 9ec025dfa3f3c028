"""Loops over anything iterable, rolled or unrolled.

Most iterables are a length and an item at each index. Generators instead push their items: the
generator's body is inlined, with the consumer at each `yield`.
"""

from __future__ import annotations

import enum
import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.values import type_of
from recursive.core.analysis import queries
from recursive.core.ir import Node, Value
from recursive.core.library import shipped_numpy as np
from recursive.core.objects.mro import class_member
from recursive.core.ops import checks, control, routines
from recursive.core.specialise import attributes, calls, dicts, sequences, symbols
from recursive.core.specialise.boxing import SPENT
from recursive.core.specialise.builder import Size, as_symbol
from recursive.core.specialise.context import Context, RolledLoop
from recursive.core.specialise.flow import Label
from recursive.core.specialise.heap import CONTENTS, LoopVariables
from recursive.core.specialise.loading import contents
from recursive.core.specialise.outcomes import PathEnded, Restart, Unroll, Unsupported
from recursive.core.specialise.sequences import MAX_UNROLLED, SHORT_LOOP, as_index
from recursive.core.specialise.symbols import Built, Known, Record, Symbol, array_type, is_built
from recursive.core.support.remedies import Remedy

ALWAYS_UNROLLED = 4
MAX_COPIES = 256
"""Of the innermost body of a nest of unrolled loops."""
UNROLLED_FILTERS = 16
"""Of a list of recurrences in series, which can share a loop once they are side by side."""

Body = Callable[[Symbol, Symbol], None]
"""Takes an item, and an iterable of the items after it."""


class Unrolling(enum.IntEnum):
    """When to unroll a loop of known length. Any is unrolled if an op needs its counter's value."""

    ON_DEMAND = enum.auto()
    FOR_VALUES = enum.auto()
    """Its items are or could be constants, which the body may need in order to be native."""
    PREFERRED = enum.auto()
    """Unless that would make more than `MAX_COPIES` of something."""
    REQUIRED = enum.auto()
    """Its items need different code."""


@dataclass(frozen=True)
class Traversal:
    """An iterable as a length and an item at each index."""

    length: Callable[[], Size]
    """Asked again before each item, because a loop may grow its own list."""
    item: Callable[[Size], Symbol]
    unrolling: Unrolling = Unrolling.ON_DEMAND
    is_fixed: bool = False
    """Whether no loop can change the length."""


def new_iterator(cx: Context, maker: Callable[..., Any], *parts: Symbol) -> Record:
    """`maker(*parts)`, which can be used once."""
    made = Built(maker, parts)
    iterator = cx.heap.new(symbols.class_of(made), cx.site, {CONTENTS: made})
    for mapping in _dicts_under(parts):
        cx.heap.iterators.setdefault(mapping, []).append(iterator)
    return iterator


def _dicts_under(sources: Iterable[Symbol]) -> Iterator[Record]:
    for source in sources:
        if isinstance(source, Record) and dicts.is_dict(source):
            yield source
        elif is_built(source, iter, enumerate, zip, symbols.strict_zip, map, *symbols.DICT_VIEWS):
            yield from _dicts_under(source.parts)


def is_iterator(cx: Context, symbol: Symbol) -> bool:
    """Whether this is an iterator that the compiled code made."""
    if not isinstance(symbol, Record) or symbol.cls is list:
        return False
    return CONTENTS in cx.heap.state.get(symbol, {})


def source_of(cx: Context, iterable: Symbol) -> Symbol:
    """What `iterable` draws its items from. An iterator is spent by this."""
    iterable = cx.member(iterable)
    if isinstance(iterable, Record) and is_iterator(cx, iterable):
        if (source := cx.heap.read(iterable, CONTENTS)) is SPENT:
            raise Unsupported("an iterator is used again after a loop over it", Remedy.CONSUME)
        cx.heap.write(iterable, CONTENTS, SPENT)
        return source
    if not isinstance(iterable, Known) and (
        method := attributes.special_method(iterable, "__iter__")
    ):
        with cx.atomically():
            iterator = cx.member(calls.call(cx, method, []))
        if not is_iterator(cx, iterator):
            raise Unsupported(
                f"iterating with {symbols.describe(iterator)} has no native form",
                Remedy.CONSUME,
                symbols.remedy_for(iterator),
            )
        return source_of(cx, iterator)
    if symbols.is_array(plain := symbols.plain_array(iterable)):
        cx.ir.guard(array_type(plain).rank > 0)
    if not callable(class_member(symbols.class_of(iterable), "__iter__")):
        cx.ir.guard(not symbols.is_atom(iterable))
        raise symbols.no_native_form("iterating over", iterable)
    return iterable


def length_of(cx: Context, source: Symbol) -> Size:
    return _traverse(cx, source).length()


def iterate(cx: Context, iterable: Symbol, body: Body, head: Callable[[Symbol], None]) -> None:
    """Run `body` on each item. `head` gets all the remaining items, before a rolled iteration."""
    source = source_of(cx, iterable)
    if _pushes(source):
        with cx.atomically():
            _push(cx, source, lambda item: body(item, SPENT))
        return
    traversal = _traverse(cx, source)

    def after(position: Size) -> Symbol:
        return Built(skip, (source, as_symbol(position)))

    def step(position: Size) -> None:
        body(traversal.item(position), after(cx.ir.add(position, 1)))

    trips, site, node = traversal.length(), cx.site, cx.frame.node
    if not _starts_unrolled(cx, traversal, trips):
        mark, in_memory = cx.flow.mark(), cx.heap.memory_accesses
        try:
            _roll(cx, source, traversal, trips, step, lambda position: head(after(position)))
            return
        except Unroll as request:
            # What the rolled loop has left in memory would stay there for all of this attempt.
            is_own = request.site == site and isinstance(trips, int)
            if not is_own or cx.heap.memory_accesses != in_memory:
                raise
        cx.flow.roll_back(mark)
        cx.stand_at(node)
    assert isinstance(trips, int)
    _unroll(cx, traversal, trips, step)


def _starts_unrolled(cx: Context, traversal: Traversal, trips: Size) -> bool:
    if not isinstance(trips, int):
        return False
    if trips <= 1 or traversal.unrolling is Unrolling.REQUIRED:
        return True
    is_wanted = traversal.unrolling is Unrolling.PREFERRED or cx.site in cx.speculation.unrolled
    return is_wanted and (trips <= ALWAYS_UNROLLED or cx.site not in cx.speculation.rolled)


def _unroll(cx: Context, traversal: Traversal, trips: int, step: Callable[[Size], None]) -> None:
    speculation, site, outer = cx.speculation, cx.site, cx.unrolled
    if traversal.unrolling is not Unrolling.REQUIRED and cx.target.keeps_objects:
        cx.unrolled = [*outer, (site, trips)]
    if math.prod(count for _, count in cx.unrolled) > MAX_COPIES:
        long = [it for it, count in cx.unrolled if count > ALWAYS_UNROLLED]
        if sum(speculation.learn(speculation.rolled, it) for it in long):
            raise Restart
    try:
        position, graph_breaks = 0, len(cx.flow.graph_breaks)
        while cx.ir.less(position, _known_length(traversal)):
            step(position)
            is_in_vain = len(cx.flow.graph_breaks) > graph_breaks
            if is_in_vain and traversal.unrolling is Unrolling.FOR_VALUES:
                speculation.restart_if_new(speculation.rolled, site)
            position += 1
    finally:
        cx.unrolled = outer


def _roll(
    cx: Context,
    source: Symbol,
    traversal: Traversal,
    trips: Size,
    step: Callable[[Size], None],
    head: Callable[[Size], None],
) -> None:
    """Raises `Unroll` if the loop turns out to be better unrolled."""
    start, site = cx.flow.mark(), cx.site
    has_values = traversal.unrolling is Unrolling.FOR_VALUES
    may_unroll = has_values and isinstance(trips, int) and trips <= MAX_COPIES

    def try_with_values() -> None:
        if may_unroll:
            cx.speculation.unroll_if_new(site)
        elif has_values:
            cx.loader.pin_modes()

    try:
        count(cx, trips if traversal.is_fixed else traversal.length, step, head, may_unroll)
    except (Unsupported, PathEnded) as error:
        if isinstance(error, Unsupported) or len(cx.flow.graph_breaks) > start.graph_breaks:
            try_with_values()
        raise
    loops = [node for node in start.block.nodes[start.nodes :] if node.op in control.LOOPS]
    python_calls = (it for top in loops for it in top.walk() if it.op is routines.PYTHON_CALL)
    if has_values and (len(cx.flow.graph_breaks) > start.graph_breaks or any(python_calls)):
        try_with_values()
    is_short = isinstance(trips, int) and trips <= UNROLLED_FILTERS
    may_join = is_short and cx.target.joins_loops and sequences.is_sequence(source)
    if may_join and any(map(_chains_recurrences, loops)):
        cx.speculation.unroll_if_new(site)


def for_each(cx: Context, iterable: Symbol, consume: Callable[[Symbol], None]) -> None:
    """A loop within one operation, such as `sum`."""
    with cx.atomically():
        iterate(cx, iterable, lambda item, _: consume(item), lambda _: None)


def items_of(cx: Context, iterable: Symbol, expected: int | None = None) -> Sequence[Symbol]:
    """All the items, of which there must be a known number, or else the `expected` one."""
    source = source_of(cx, iterable)
    if _pushes(source):
        items = sequences.items(cx, collect(cx, source))
        cx.ir.guard(expected in (None, len(items)))
        return items
    traversal = _traverse(cx, source)
    if expected is None:
        expected = _known_length(traversal)
    else:
        cx.ir.same_size(traversal.length(), expected)
    return [traversal.item(position) for position in range(expected)]


def collect(cx: Context, iterable: Symbol = symbols.EMPTY, /) -> Symbol:
    """`list(iterable)`"""
    result = sequences.new_list(cx, [])
    for_each(cx, iterable, lambda item: sequences.append(cx, result, item))
    return result


def count(
    cx: Context,
    length: Size | Callable[[], Size],
    body: Callable[[Size], None],
    head: Callable[[Size], None] = lambda _: None,
    may_unroll: bool = False,
) -> None:
    """A rolled loop over `range(length)`. A callable is asked again before each iteration."""
    ir, site = cx.ir, cx.site
    trips = known if isinstance(known := length() if callable(length) else length, int) else None
    counter = LoopVariables(cx.heap, [ir.value(Known(0))]) if callable(length) else None

    def iteration(done: Label) -> None:
        position = counter.get()[0] if counter else ir.block.params[0]
        assert isinstance(position, Value)
        head(position)
        safepoint(cx)
        if counter and callable(length):
            cx.flow.branch(ir.less(position, length()), tuple, lambda: cx.flow.jump(done))
            counter.set(as_symbol(ir.add(position, 1)))
        cx.rolled.append(RolledLoop(site, trips, position))
        try:
            body(position)
        finally:
            cx.rolled.pop()

    may_unroll |= trips is not None and trips <= SHORT_LOOP
    repeat(cx, iteration, site if may_unroll else None, None if counter else known)
    if counter:
        counter.discard()


def repeat(
    cx: Context,
    body: Callable[[Label], None],
    short_loop: Hashable = None,
    trips: Size | None = None,
) -> Sequence[Symbol]:
    if not cx.is_atomic:
        cx.ir.deopt_state = None  # each iteration makes its own
    return cx.flow.repeat(body, short_loop, trips)


def safepoint(cx: Context) -> None:
    if cx.ir.deopt_state:
        cx.ir.node(checks.SAFEPOINT, [cx.ir.deopt_state])


def _known_length(traversal: Traversal) -> int:
    if not isinstance(length := traversal.length(), int):
        raise Unsupported("the number of items is known only at run time", Remedy.PREALLOCATE)
    if length > 4 * MAX_UNROLLED:
        raise Unsupported(f"{length} items are too many to unroll", Remedy.ARRAY)
    return length


def skip(iterable: Iterable[Any], count: int) -> Iterable[Any]:
    if isinstance(iterable, range | np.ndarray):
        return iterable[count:]
    items = iter(iterable)
    next(itertools.islice(items, count, count), None)  # now, before a list under it can shrink
    return items


def _pushes(source: Symbol) -> bool:
    if is_built(source, iter, enumerate):
        return _pushes(source.parts[0])
    is_started = isinstance(source, Built) and isinstance(source.maker, calls.GeneratorMaker)
    return is_started or is_built(source, map)


def _push(cx: Context, source: Symbol, consume: Callable[[Symbol], None]) -> None:
    assert isinstance(source, Built)
    if isinstance(source.maker, calls.GeneratorMaker):
        frames = list(cx.frames)

        def in_consumer(item: Symbol) -> None:
            inner, cx.frames = cx.frames, list(frames)
            node = cx.frame.node
            try:
                consume(item)
            finally:
                cx.frame.node, cx.frames = node, inner

        calls.inline(cx, source.maker.function, source.parts, consumer=in_consumer)
    elif source.maker is map:
        function, *columns = source.parts
        rows = Built(zip, tuple(columns))
        for_each(cx, rows, lambda row: consume(calls.call(cx, function, sequences.items(cx, row))))
    elif source.maker is enumerate:
        counter = LoopVariables(cx.heap, source.parts[1:])

        def numbered(item: Symbol) -> None:
            (number,) = counter.get()
            counter.set(as_symbol(cx.ir.checked("add", as_index(cx, number), 1)))
            consume(symbols.tuple_of([number, item]))

        _push(cx, source.parts[0], numbered)
    else:
        _push(cx, source.parts[0], consume)


def _traverse(cx: Context, source: Symbol) -> Traversal:
    ir = cx.ir
    if symbols.is_array(plain := symbols.plain_array(source)):
        ir.guard(array_type(plain).rank > 0)
        rows = ir.sizes(plain)[0]
        return Traversal(lambda: rows, lambda i: cx.rules.row(cx, source, i), is_fixed=True)
    if is_built(source, range):
        start, stop, step = (as_index(cx, part) for part in source.parts)
        length = range_length(cx, start, stop, step)
        return Traversal(
            lambda: length, lambda i: as_symbol(ir.add(start, ir.multiply(i, step))), is_fixed=True
        )
    if is_built(source, iter):
        return _traverse(cx, source.parts[0])
    if is_built(source, skip):
        whole, skipped = _traverse(cx, source.parts[0]), as_index(cx, source.parts[1])
        return replace(
            whole,
            length=lambda: ir.maximum(ir.subtract(whole.length(), skipped), 0),
            item=lambda i: whole.item(ir.add(i, skipped)),
        )
    if is_built(source, enumerate):
        inner, first = _traverse(cx, source.parts[0]), as_index(cx, source.parts[1])

        def numbered(i: Size) -> Symbol:
            return symbols.tuple_of([as_symbol(ir.checked("add", i, first)), inner.item(i)])

        return replace(inner, item=numbered)
    if is_built(source, zip, symbols.strict_zip) and source.parts:
        columns = [_traverse(cx, part) for part in source.parts]
        combine = ir.minimum if source.maker is zip else functools.partial(_same_length, cx)
        return Traversal(
            lambda: functools.reduce(combine, [column.length() for column in columns]),
            lambda i: symbols.tuple_of([column.item(i) for column in columns]),
            max(column.unrolling for column in columns),
            all(column.is_fixed for column in columns),
        )
    if is_built(source, reversed):
        return _backwards(cx, source.parts[0])
    if is_built(source, *symbols.DICT_VIEWS):
        return _over_dict(cx, source.parts[0], source.maker.__name__)
    if symbols.is_string(source) and cx.target.keeps_objects:
        size = sequences.length(cx, source)
        is_few = isinstance(size, int) and size <= ALWAYS_UNROLLED
        unrolling = Unrolling.PREFERRED if is_few else Unrolling.FOR_VALUES
        return Traversal(lambda: size, lambda i: sequences.item(cx, source, i), unrolling, True)
    if isinstance(source, Known) and isinstance(text := source.value, str):
        if len(text) > 4 * MAX_UNROLLED:
            raise Unsupported(f"{len(text)} characters are too many to unroll", Remedy.ARRAY)
        return _traverse(cx, symbols.tuple_of(map(Known, text)))
    if _pushes(source):
        raise Unsupported(
            "a generator is native only where a loop uses it directly", Remedy.CONSUME
        )
    if dicts.is_dict(source):
        return _over_dict(cx, source, "keys")
    if sequences.is_deque(source) or sequences.is_sequence(source):
        length_of = functools.partial(sequences.length, cx, source)
        return Traversal(length_of, functools.partial(_item, cx, source), _unrolling(cx, source))
    raise symbols.no_native_form("iterating over", source)


def _item(cx: Context, sequence: Symbol, position: Size) -> Symbol:
    if sequences.is_deque(sequence):  # then none may change: Python would raise if it were this one
        cx.heap.loops_over_deques.update(loop.site for loop in cx.rolled[-1:])
    return sequences.item(cx, sequence, position)


def _same_length(cx: Context, one: Size, other: Size) -> Size:
    """They were equal when the `zip` was made, but a list may have changed since."""
    if isinstance(one, int) and isinstance(other, int) and one != other:
        raise Unsupported("a list changes size under a `zip` that is strict", Remedy.COPY)
    return cx.ir.same_size(one, other)


def range_length(cx: Context, start: Size, stop: Size, step: Size) -> Size:
    ir = cx.ir
    ir.guard(ir.negate(ir.equal(step, 0)))
    sign = ir.select(ir.less(step, 0), -1, 1)
    span = ir.checked("mul", ir.checked("sub", stop, start), sign)
    stride = ir.checked("mul", step, sign)
    if stride == 1:
        return ir.maximum(span, 0)
    return ir.add(ir.divide(ir.subtract(ir.maximum(span, 0), 1), stride), 1)


def _backwards(cx: Context, source: Symbol) -> Traversal:
    if isinstance(source, Value) and symbols.class_of(source) is list:
        raise Unsupported(
            "`reversed` of a list that changes has no native form", Remedy.PREALLOCATE
        )
    inner = _traverse(cx, source)
    length = inner.length()

    def item(position: Size) -> Symbol:
        return inner.item(cx.ir.subtract(cx.ir.subtract(length, 1), position))

    return Traversal(lambda: length, item, inner.unrolling, is_fixed=True)


def _over_dict(cx: Context, mapping: Symbol, view: str) -> Traversal:
    keys = dicts.keys(cx, mapping)

    def length() -> int:
        if len(dicts.keys(cx, mapping)) != len(keys):
            raise Unsupported("this dict changes size while a loop runs over it", Remedy.COPY)
        return len(keys)

    def item(position: Size) -> Symbol:
        key = sequences.item(cx, symbols.tuple_of(keys), position)
        if view == "keys":
            return key
        value = dicts.lookup(cx, mapping, key)
        return value if view == "values" else symbols.tuple_of([key, value])

    return Traversal(length, item, Unrolling.REQUIRED)


def _unrolling(cx: Context, sequence: Symbol) -> Unrolling:
    """Equal items make a loop, unless they are few."""
    if isinstance(sequence, Value) or sequences.repetition(cx, sequence):
        return Unrolling.ON_DEMAND
    if symbols.is_tuple(sequence) or not (found := sequences.window(cx, sequence)):
        parts = sequences.items(cx, sequence)
        if len(parts) > SHORT_LOOP and sequences.table_type(cx, parts):
            return Unrolling.FOR_VALUES
        return Unrolling.PREFERRED if all(map(symbols.scalar_type, parts)) else Unrolling.REQUIRED
    record, positions = found
    if len(positions) > MAX_UNROLLED:
        return Unrolling.ON_DEMAND
    if len(positions) <= ALWAYS_UNROLLED:
        return Unrolling.PREFERRED
    if len({_structure(record.example[i], depth=4) for i in positions}) > 1:
        return Unrolling.REQUIRED
    # Inside another loop, the items would be guarded again on every pass.
    is_reloaded = cx.rolled and len(positions) <= SHORT_LOOP
    return Unrolling.PREFERRED if is_reloaded else Unrolling.ON_DEMAND


def _structure(example: object, depth: int) -> Hashable:
    """Equal for objects that the same code suits. Tables of different lengths count as equal."""
    if isinstance(example, np.ndarray):
        return example.dtype, example.shape[1:]
    is_table = isinstance(example, list | tuple) and len(example) > SHORT_LOOP
    inner = contents(example) if depth and not is_table else []
    return type_of(example), tuple(_structure(item, depth - 1) for item in inner[:MAX_UNROLLED])


def _chains_recurrences(loop: Node) -> bool:
    """Whether each iteration takes an array from the last, and runs one recurrence over scalars."""
    inner = [node for node in loop.walk() if node.op in control.LOOPS and node is not loop]
    if len(inner) != 1 or not any(queries.holds_array(v.type) for v in loop.blocks[0].params):
        return False
    block = inner[0].blocks[0]
    return any(map(queries.holds_float, block.params)) and all(
        map(queries.is_scalar_work, block.walk())
    )
