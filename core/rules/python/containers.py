"""The methods of lists, dicts and deques, and `sorted`."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

from recursive.annotations.types import DYNAMIC, INT, Instance, Scalar
from recursive.core.ir import Value
from recursive.core.library import shipped_numpy as np
from recursive.core.ops import objects
from recursive.core.rules import Context, Size, Symbol, Unsupported, WrongForm, is_default, rule
from recursive.core.rules.numpy.operands import as_flag
from recursive.core.rules.numpy.terms import Term, call, loop, new
from recursive.core.specialise import attributes, calls, dicts, iteration, sequences, symbols
from recursive.core.specialise.symbols import FALSE, NONE, Built, Known, class_of
from recursive.core.support.remedies import Remedy

# Lists and dicts


@rule(list.append, forwards=True)
def _append(cx: Context, target: Symbol, item: Symbol, /) -> None:
    sequences.append(cx, cx.member(target), item)


@rule(list.extend, forwards=True)
def _extend(cx: Context, target: Symbol, iterable: Symbol, /) -> None:
    with cx.atomically():
        _consume(cx, iterable, lambda item: sequences.append(cx, cx.member(target), item))


def _consume(cx: Context, iterable: Symbol, store: Callable[[Symbol], None]) -> None:
    """A generator sees each item stored before it makes the next."""
    if iteration.is_iterator(cx, iterable):
        iteration.for_each(cx, iterable, store)
    else:
        for item in iteration.items_of(cx, iterable):
            store(item)


@rule(list.insert)
def _insert(cx: Context, target: Symbol, index: Symbol, item: Symbol, /) -> None:
    items, position = list(sequences.items(cx, target)), cx.constant(index, "the index")
    if not isinstance(position, int):
        raise symbols.no_native_form("inserting at", index)
    items.insert(position, item)
    sequences.replace_items(cx, target, items)


@rule(list.pop)
def _pop(cx: Context, target: Symbol, index: Any = -1, /) -> Symbol:
    items = list(sequences.items(cx, target))
    cx.ir.guard(isinstance(index, int) and -len(items) <= index < len(items))
    item = items.pop(index)
    sequences.replace_items(cx, target, items)
    return item


rule(list.reverse)(sequences.reverse)


@rule(list.copy)
def _copy(cx: Context, source: Symbol, /) -> Symbol:
    return sequences.sliced(cx, source, slice(None))


@rule(dict, dict.copy, forwards=True)
def _dict(cx: Context, source: Symbol = symbols.EMPTY, /, **entries: Symbol) -> Symbol:
    result = dicts.new_dict(cx, [])
    _update(cx, result, source, **entries)
    return result


@rule(dict.update, forwards=True)
def _update(
    cx: Context, target: Symbol, source: Symbol = symbols.EMPTY, /, **entries: Symbol
) -> None:
    source = cx.member(source)
    if not (
        dicts.is_dict(source) or sequences.is_sequence(source) or iteration.is_iterator(cx, source)
    ):
        raise symbols.no_native_form("a dict made from", source)
    with cx.atomically():
        pairs = Built(dict.items, (source,)) if dicts.is_dict(source) else source
        _consume(cx, pairs, lambda pair: dicts.store(cx, target, *iteration.items_of(cx, pair, 2)))
    for name, value in entries.items():
        dicts.store(cx, target, Known(name), value)


@rule({view: view for view in symbols.DICT_VIEWS})
def _view(kind: Any, cx: Context, mapping: Symbol, /) -> Symbol:
    return Built(kind, (mapping,))


# Sorting, for keys that are numbers of one type


def _keys(cx: Context, items: Value, length: Size, key: Symbol) -> Term:
    """The sort keys. All are computed before any write, so `key` must not write either."""

    def key_of(position: Size) -> Symbol:
        item = sequences.item(cx, items, position)
        return cx.member(item if is_default(key) else calls.call(cx, key, [item]))

    mark = cx.flow.mark()
    type = symbols.scalar_type(key_of(length))  # only to learn the type
    nodes = [inner for node in mark.block.nodes[mark.nodes :] for inner in node.walk()]
    cx.flow.roll_back(mark)
    if any(n.op is objects.LENGTH and n.inputs[0].type == Instance(list) for n in nodes):
        raise Unsupported("this key may read the list, which Python empties while it sorts")
    if not isinstance(type, Scalar):
        raise WrongForm("sorting a list is native for keys that are numbers")
    keys = new(cx, [length], type.dtype)

    def store(position: Size) -> None:
        keys[position] = (found := key_of(position))
        if symbols.scalar_type(found) != type:
            raise WrongForm("sorting a list is native for keys of one type")

    iteration.count(cx, length, store)
    keys.equals(keys).guard()  # where a NaN ends up depends on Python's algorithm
    return keys


def _sort(cx: Context, items: Value, key: Symbol, reverse: Symbol) -> None:
    ir, length = cx.ir, sequences.length(cx, items)
    keys = _keys(cx, items, length, key)
    if as_flag(cx, reverse, "reverse"):  # which keeps equal items in their order
        keys = keys * -1 if keys.dtype.kind == "f" else ~keys
    order = call(cx, np.argsort, keys, stable=Known(True))
    former = ir.value(sequences.sliced(cx, items, slice(None)))
    now = ir.emit(objects.LENGTH, [items], INT)
    assert now.node
    cx.heap.note_list_write(now.node)

    @loop(cx, 0, now)
    def _(i: Term) -> None:
        item = ir.emit(objects.LOAD_ITEM, [former, order[i].index], DYNAMIC)
        ir.node(objects.STORE_ITEM, [items, item, i.index])


@rule(list.sort, forwards=True)
def _sort_method(
    cx: Context, target: Symbol, /, *, key: Symbol = NONE, reverse: Symbol = FALSE
) -> None:
    with cx.atomically():
        _sort(cx, sequences.in_memory(cx, cx.member(target)), key, reverse)


@rule(sorted, forwards=True)
def _sorted(
    cx: Context, iterable: Symbol, /, *, key: Symbol = NONE, reverse: Symbol = FALSE
) -> Symbol:
    with cx.atomically():
        if class_of(source := cx.member(iterable)) is list:
            result = sequences.sliced(cx, sequences.in_memory(cx, source), slice(None))
        else:
            result = calls.call(cx, Known(list), [source])
        _sort(cx, sequences.in_memory(cx, result), key, reverse)
    return result


# Deques, which CPython's own methods change


def _change(cx: Context, method: Callable[..., Any], queue: Symbol, *arguments: Symbol) -> None:
    cx.ir.guard(sequences.is_deque(queue))
    if any(loop.site in cx.heap.loops_over_deques for loop in cx.rolled):
        raise Unsupported("a deque changes in a loop over a deque", Remedy.COPY)
    examples = cx.loader.examples.get(cx.ir.value(queue), ())
    droppers = (it for it in examples if type(it) is deque and (not arguments or it.maxlen))
    cx.heap.drops.check([item for it in droppers for item in it])
    cx.ir.call_builtin(method, *map(cx.box, (queue, *arguments)))
    cx.ir.deopt_state = None


@rule({deque.append: deque.append, deque.appendleft: deque.appendleft}, forwards=True)
def _add(method: Callable[..., Any], cx: Context, queue: Symbol, value: Symbol, /) -> None:
    _change(cx, method, queue := cx.member(queue), value)
    sequences.note_stored(cx, sequences.source_of(cx, cx.ir.value(queue)), value)


@rule({deque.pop: deque.pop, deque.popleft: deque.popleft})
def _remove(method: Callable[..., Any], cx: Context, queue: Symbol, /) -> Symbol:
    cx.ir.guard(sequences.is_deque(queue))
    end = cx.ir.position(-1 if method is deque.pop else 0, sequences.length(cx, queue))
    removed = sequences.item(cx, queue, end)
    _change(cx, method, queue)
    return removed


@rule(deque.clear)
def _clear(cx: Context, queue: Symbol, /) -> None:
    _change(cx, deque.clear, queue)


@rule(deque.maxlen)
def _maxlen(cx: Context, queue: Symbol) -> Symbol:
    return attributes.load_member(cx, queue, "maxlen")
