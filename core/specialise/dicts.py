"""Dicts, whose keys must be known while compiling."""

from __future__ import annotations

from collections.abc import Iterable

from recursive.core.base.profile import Item
from recursive.core.ir import Value
from recursive.core.ops.python import UNBOUND
from recursive.core.specialise.boxing import SPENT
from recursive.core.specialise.context import Context
from recursive.core.specialise.heap import CONTENTS
from recursive.core.specialise.outcomes import Unsupported
from recursive.core.specialise.symbols import DICTS, Record, Symbol, class_of, is_missing, lift
from recursive.core.support.remedies import Remedy

_MAX_KEYS = 256
_PICKED = "this dict is picked at run time"
_SHARED = "this entry is written, and also read from a dict that is picked at run time"


def is_dict(symbol: Symbol) -> bool:
    return class_of(symbol) in DICTS


def new_dict(cx: Context, entries: Iterable[tuple[Symbol, Symbol]]) -> Record:
    return cx.heap.new(dict, cx.site, {_field(cx, key): value for key, value in entries})


def lookup(cx: Context, mapping: Symbol, key: Symbol) -> Symbol:
    """`MISSING` if there is no such key."""
    field = _field(cx, key)
    if isinstance(mapping, Record) and cx.heap.tracks(mapping, field):
        return cx.heap.read(mapping, field)
    is_volatile = field.key in cx.speculation.volatile
    if isinstance(mapping, Record) and mapping.pointer and is_volatile:
        real, mappings = mapping.pointer, [mapping.example]
    elif isinstance(mapping, Value):
        real, mappings = mapping, [*cx.loader.examples_of(mapping)]
    else:
        raise Unsupported(_SHARED, Remedy.ROWS)
    cx.heap.note_memory_access(class_of(mapping), field, is_write=False)
    pointer = cx.ir.lookup(real, field.key)
    examples = [example.get(field.key, UNBOUND) for example in mappings]
    return cx.member(cx.loader.load(pointer, examples, (dict, field)))


def store(cx: Context, mapping: Symbol, key: Symbol, value: Symbol) -> None:
    if not isinstance(mapping, Record):
        raise Unsupported(_PICKED, Remedy.ROWS)
    if "__builtins__" in (mapping.example or ()):
        raise Unsupported("assigning to a global has no native form")
    if not cx.heap.tracks(mapping, field := _field(cx, key)):
        raise Unsupported(_SHARED, Remedy.ROWS)
    if _awaits_iterator(cx, mapping) and is_missing(cx.heap.read(mapping, field)):
        raise Unsupported(
            "this dict changes size after an iterator over it is made", Remedy.CONSUME
        )
    cx.heap.write(mapping, field, value)


def _awaits_iterator(cx: Context, mapping: Record) -> bool:
    """Whether one has yet to start. From then on, its loop watches the size."""
    states = (cx.heap.state.get(it, {}) for it in cx.heap.iterators.get(mapping, ()))
    return any(state.get(CONTENTS, SPENT) is not SPENT for state in states)


def keys(cx: Context, mapping: Symbol) -> list[Symbol]:
    if not isinstance(mapping, Record):
        raise Unsupported(_PICKED, Remedy.ROWS)
    if len(mapping.example or ()) > _MAX_KEYS:
        raise Unsupported(f"this dict has more than {_MAX_KEYS} keys", Remedy.ARRAY)
    if not all(type(key) in (str, int) for key in mapping.example or ()):
        raise Unsupported("this dict has keys other than strings and ints")
    return [lift(key) for key in cx.heap.keys(mapping)]


def _field(cx: Context, key: Symbol) -> Item:
    value = cx.constant(key, "the key")
    with cx.ir.exiting_on(TypeError):
        hash(value)
    return Item(value)
