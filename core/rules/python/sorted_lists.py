"""`sorted` and `list.sort`, for keys that are numbers of one type."""

from __future__ import annotations

import numpy as np

from recursive.annotations.types import DYNAMIC, INT, Instance, Scalar
from recursive.core.ir import Value
from recursive.core.ops import objects
from recursive.core.rules.numpy.notation import Term, call, loop, new
from recursive.core.rules.numpy.operands import as_flag
from recursive.core.rules.registry import is_default, rule
from recursive.core.specialise import calls, iteration, sequences
from recursive.core.specialise.builder import Size
from recursive.core.specialise.context import Context
from recursive.core.specialise.outcomes import Unsupported, WrongForm
from recursive.core.specialise.symbols import FALSE, NONE, Known, Symbol, class_of, scalar_type


def _keys(cx: Context, items: Value, length: Size, key: Symbol) -> Term:
    """They are all found before anything is written, so the key may not write either."""

    def key_of(position: Size) -> Symbol:
        item = sequences.item(cx, items, position)
        return cx.member(item if is_default(key) else calls.call(cx, key, [item]))

    mark = cx.flow.mark()
    type = scalar_type(key_of(length))  # only to learn the type
    nodes = [inner for node in mark.block.nodes[mark.nodes :] for inner in node.walk()]
    cx.flow.roll_back(mark)
    if any(n.op is objects.LENGTH and n.inputs[0].type == Instance(list) for n in nodes):
        raise Unsupported("this key may read the list, which Python empties while it sorts")
    if not isinstance(type, Scalar):
        raise WrongForm("sorting a list is native for keys that are numbers")
    keys = new(cx, [length], type.dtype)

    def store(position: Size) -> None:
        keys[position] = (found := key_of(position))
        if scalar_type(found) != type:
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
) -> Symbol:
    with cx.atomically():
        _sort(cx, sequences.in_memory(cx, cx.member(target)), key, reverse)
    return NONE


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
