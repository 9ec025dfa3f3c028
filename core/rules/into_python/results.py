"""What the results of a call into Python have had in common, and the guards for that.

Only plain data comes back into a plan. When any other object dies could show, and a plan does not
keep objects for as long as Python's variables do.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import Any, NamedTuple

from recursive.annotations.join import join
from recursive.annotations.types import DYNAMIC, INT, Array, Instance, Scalar, Singleton, Type
from recursive.annotations.values import type_of
from recursive.core.ir import Value
from recursive.core.ops import objects
from recursive.core.rules import Context, Symbol
from recursive.core.specialise.loading import is_plain_tuple
from recursive.core.specialise.symbols import NONE, tuple_of

_LONGEST_TUPLE = 16
NOTHING = Singleton(None)


class TupleForm(NamedTuple):
    """Tuples of one class and length, with a form for each item."""

    cls: type
    parts: tuple[Any, ...]


class ListForm(NamedTuple):
    """Lists of any length, whose items have one type."""

    item: Type | None
    """None while the lists have been empty."""


Form = Type | TupleForm | ListForm
"""`DYNAMIC` stands for results that a plan cannot take."""


def widened(form: Form | None, result: Any) -> Form:
    """The least form that has `form` and `result`."""
    if is_plain_tuple(cls := type(result)) and len(result) <= _LONGEST_TUPLE:
        known = form or TupleForm(cls, (None,) * len(result))
        if not isinstance(known, TupleForm) or (known.cls, len(known.parts)) != (cls, len(result)):
            return DYNAMIC
        parts = tuple(map(widened, known.parts, result))
        return DYNAMIC if DYNAMIC in parts else TupleForm(cls, parts)
    if cls is list and isinstance(known := form or ListForm(None), ListForm):
        item = functools.reduce(_joined, result, known.item)
        return DYNAMIC if item == DYNAMIC else ListForm(item)
    return DYNAMIC if isinstance(form, TupleForm | ListForm) else _joined(form, result)


def _joined(known: Type | None, result: object) -> Type:
    found = type_of(result)
    is_data = isinstance(found, Scalar | Array) or found in (NOTHING, Instance(str))
    return join(known or found, found) if is_data else DYNAMIC


def expect(cx: Context, pointer: Value, form: Form, source: Hashable) -> Symbol:
    """The result as a symbol, with a side exit if it has another form."""
    ir = cx.ir
    if form == NOTHING:
        ir.guard(ir.is_object(pointer, None))
        return NONE
    if isinstance(form, Type):
        return ir.emit(objects.UNBOX, [pointer, ir.exit_target()], form)
    cls = form.cls if isinstance(form, TupleForm) else list
    value = ir.emit(objects.UNBOX, [pointer, ir.exit_target()], Instance(cls))
    if isinstance(form, ListForm):
        cx.loader.examples[value], cx.loader.sources[value] = [], source
        if form.item:
            cx.speculation.learn_stored(source, form.item)
        return value
    ir.guard(ir.equal(ir.emit(objects.LENGTH, [value], INT), len(form.parts)))
    items = [
        expect(cx, ir.emit(objects.LOAD_ITEM, [value, i], DYNAMIC), part, (source, i))
        for i, part in enumerate(form.parts)
    ]
    return tuple_of(items, cls)
