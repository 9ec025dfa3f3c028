"""The methods of lists and dicts."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from recursive.core.rules.python import subscripts
from recursive.core.rules.registry import rule
from recursive.core.specialise import dicts, iteration, sequences
from recursive.core.specialise.context import Context
from recursive.core.specialise.symbols import (
    DICT_VIEWS,
    NONE,
    Built,
    Known,
    Symbol,
    no_native_form,
    tuple_of,
)

_LAST, _EMPTY = Known(-1), tuple_of(())


@rule(list.append, forwards=True)
def _append(cx: Context, target: Symbol, item: Symbol, /) -> Symbol:
    sequences.append(cx, cx.member(target), item)
    return NONE


@rule(list.extend, forwards=True)
def _extend(cx: Context, target: Symbol, iterable: Symbol, /) -> Symbol:
    with cx.atomically():
        _consume(cx, iterable, lambda item: sequences.append(cx, cx.member(target), item))
    return NONE


def _consume(cx: Context, iterable: Symbol, store: Callable[[Symbol], None]) -> None:
    """A generator sees each item stored before it makes the next."""
    if iteration.is_iterator(cx, iterable):
        iteration.for_each(cx, iterable, store)
    else:
        for item in iteration.items_of(cx, iterable):
            store(item)


@rule(list.insert)
def _insert(cx: Context, target: Symbol, index: Symbol, item: Symbol, /) -> Symbol:
    items, position = list(sequences.items(cx, target)), cx.constant(index, "the index")
    if not isinstance(position, int):
        raise no_native_form("inserting at", index)
    items.insert(position, item)
    sequences.replace_items(cx, target, items)
    return NONE


@rule(list.pop)
def _pop(cx: Context, target: Symbol, index: Symbol = _LAST, /) -> Symbol:
    items, position = list(sequences.items(cx, target)), cx.constant(index, "the index")
    cx.ir.guard(isinstance(position, int) and -len(items) <= position < len(items))
    item = items.pop(position)
    sequences.replace_items(cx, target, items)
    return item


@rule(list.reverse)
def _reverse(cx: Context, target: Symbol, /) -> Symbol:
    sequences.reverse(cx, target)
    return NONE


@rule(list.copy)
def _copy(cx: Context, source: Symbol, /) -> Symbol:
    return sequences.sliced(cx, source, slice(None))


@rule(dict, dict.copy, forwards=True)
def _dict(cx: Context, source: Symbol = _EMPTY, /, **entries: Symbol) -> Symbol:
    result = dicts.new_dict(cx, [])
    _update(cx, result, source, **entries)
    return result


@rule(dict.update, forwards=True)
def _update(cx: Context, target: Symbol, source: Symbol = _EMPTY, /, **entries: Symbol) -> Symbol:
    source = cx.member(source)
    if not (
        dicts.is_dict(source) or sequences.is_sequence(source) or iteration.is_iterator(cx, source)
    ):
        raise no_native_form("a dict made from", source)
    with cx.atomically():
        pairs = Built(dict.items, (source,)) if dicts.is_dict(source) else source
        _consume(cx, pairs, lambda pair: dicts.store(cx, target, *iteration.unpack(cx, pair, 2)))
    for name, value in entries.items():
        dicts.store(cx, target, Known(name), value)
    return NONE


@rule(dict.get, forwards=True)
def _get(cx: Context, mapping: Symbol, key: Symbol, default: Symbol = NONE, /) -> Symbol:
    return subscripts.look_up(cx, mapping, key, lambda: default)


@rule(dict.setdefault, forwards=True)
def _setdefault(cx: Context, mapping: Symbol, key: Symbol, default: Symbol = NONE, /) -> Symbol:
    dicts.store(cx, mapping, key, value := _get(cx, mapping, key, default))
    return value


def _view(kind: Any, cx: Context, mapping: Symbol, /) -> Symbol:
    return Built(kind, (mapping,))


for _kind in DICT_VIEWS:
    rule(_kind)(functools.partial(_view, _kind))
