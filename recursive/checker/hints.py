"""Types as an annotation would state them: coarse, and with Python's names for numbers."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from types import NoneType
from typing import Any

import numpy as np

from recursive.annotations import declared as types
from recursive.annotations.declared import Declared, class_name
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.objects.instances import PLAIN
from recursive.markers import Attribute, MarkedArray
from recursive.slots import unwrap

NUMBERS = (bool, int, float, complex)
"""Narrowest first."""
COLLECTIONS = (list, tuple, set, frozenset, deque)
MAPPINGS = (dict, OrderedDict, defaultdict)

_NUMPY_NUMBERS = (np.bool_, np.integer, np.floating, np.complexfloating)
_MAX_DEPTH, _MAX_FIELDS = 3, 8


@dataclass(frozen=True)
class Form:
    """An instance of `cls`. `parts` are the hints of its items, or of its keys and values."""

    cls: type
    parts: tuple[Hint, ...] = ()
    is_fixed: bool = False
    """It is a tuple with one item for each part."""


Hint = frozenset[Form]
"""Any one of these. The empty hint is that of no value, such as the item of an empty list."""


class _Profiled:
    """Stands for a class that cannot be inferred, of a value that a profiled run computed."""


NOTHING: Hint = frozenset()
UNKNOWN: Hint = frozenset({Form(object)})
PROFILED: Hint = frozenset({Form(_Profiled)})
NONE: Hint = frozenset({Form(NoneType)})


def of_class(cls: type, *parts: Hint) -> Hint:
    if not parts:
        parts = (UNKNOWN,) * (2 if cls in MAPPINGS else cls in COLLECTIONS)
    return frozenset({Form(_plain(cls), tuple(map(_shallow, parts)))})


def of_tuple(items: Iterable[Hint]) -> Hint:
    parts = tuple(map(_shallow, items))
    is_fixed = 0 < len(parts) <= _MAX_FIELDS
    return frozenset({Form(tuple, parts, True)}) if is_fixed else of_class(tuple, join(*parts))


def of_value(value: Any, depth: int = _MAX_DEPTH) -> Hint:
    cls = type(value := unwrap(value.value if type(value) is Attribute else value))
    if cls is tuple and depth and len(value) <= _MAX_FIELDS:
        return of_tuple(of_value(item, depth - 1) for item in value)
    if cls in COLLECTIONS and depth:
        return of_class(cls, _of_items(value, depth - 1))
    if cls in MAPPINGS and depth:
        return of_class(cls, _of_items(value, depth - 1), _of_items(value.values(), depth - 1))
    return of_class(cls)


def of_declared(declared: Declared) -> Hint:
    match declared:
        case types.AnyOf(members):
            return join(*map(of_declared, members))
        case types.ArrayOf(admits_others=False):
            return of_class(np.ndarray)
        case types.OneOfValues(values):
            return join(*map(of_value, values))
        case types.TupleOf(items, cls):
            return of_tuple(map(of_declared, items)) if cls is tuple else of_class(cls)
        case types.CollectionOf(cls, item) if cls in COLLECTIONS:
            return of_class(cls, of_declared(item))
        case types.MappingOf(cls, key, item) if cls in MAPPINGS:
            return of_class(cls, of_declared(key), of_declared(item))
        case types.InstanceOf(cls) if cls in (*PLAIN, *COLLECTIONS, *MAPPINGS):
            return of_class(cls)
    return UNKNOWN  # any other class may stand for its subclasses


def join(*hints: Hint) -> Hint:
    """One form for each class."""
    merged: dict[type, Form] = {}
    for form in NOTHING.union(*hints):
        merged[form.cls] = _merge(merged[form.cls], form) if form.cls in merged else form
    return frozenset(merged.values())


def settled(hint: Hint, profiled: Hint) -> Hint:
    """The hint with `profiled` for each `PROFILED` in it."""
    rest = _with_parts(hint - PROFILED, lambda part: settled(part, profiled))
    return join(rest, profiled) if hint >= PROFILED else rest


def is_known(hint: Hint) -> bool:
    return bool(hint) and hint.isdisjoint(UNKNOWN | PROFILED)


def may_fit(hint: Hint, declared: Declared) -> bool:
    """False only if no value with this hint is what is declared."""
    return not is_known(hint) or any(_may_fit(form, declared) for form in hint)


def describe(hint: Hint) -> str:
    """For a message."""
    return " | ".join(sorted(map(_describe, hint))) if is_known(hint) else "Any"


def _describe(form: Form) -> str:
    if not any(map(is_known, form.parts)):
        return class_name(form.cls)
    rest = ", ..." * (form.cls is tuple and not form.is_fixed)
    return f"{class_name(form.cls)}[{', '.join(map(describe, form.parts))}{rest}]"


def _may_fit(form: Form, declared: Declared) -> bool:
    match declared:
        case types.AnyOf(members):
            return any(_may_fit(form, member) for member in members)
        case types.ArrayOf(admits_others=False):
            return issubclass(form.cls, np.ndarray)
        case types.OneOfValues(values):
            return any(_may_fit(form, types.InstanceOf(type(value))) for value in values)
        case types.TupleOf(items, cls) if form.is_fixed:
            is_alike = cls is tuple and len(items) == len(form.parts)
            return is_alike and all(map(may_fit, form.parts, items))
        case types.CollectionOf(cls, item) if form.cls in COLLECTIONS:
            return issubclass(form.cls, cls) and all(may_fit(part, item) for part in form.parts)
        case types.MappingOf(cls, key, item) if form.cls in MAPPINGS:
            return issubclass(form.cls, cls) and all(map(may_fit, form.parts, (key, item)))
        case types.InstanceOf(cls) if form.cls in NUMBERS:
            kin = form.cls, _NUMPY_NUMBERS[NUMBERS.index(form.cls)]
            sure = declared.sure_classes
            return _plain(cls) is form.cls or any(issubclass(it, sure) for it in kin)
        case types.InstanceOf(cls) | types.CollectionOf(cls) | types.MappingOf(cls):
            return issubclass(form.cls, cls) or (form.cls is np.ndarray and form.cls in cls.__mro__)
        case types.TupleOf():
            return issubclass(form.cls, tuple)
    return True


def _plain(cls: type) -> type:
    if issubclass(cls, MarkedArray):
        return np.ndarray
    pairs = zip((*NUMBERS, str), (*_NUMPY_NUMBERS, np.str_), strict=True)
    is_time = cls is np.timedelta64  # which NumPy counts among its integers
    return next((ours for ours, its in pairs if issubclass(cls, its) and not is_time), cls)


def _of_items(items: Iterable[Any], depth: int) -> Hint:
    if PLAIN.issuperset(classes := set(map(type, items))):
        return join(*map(of_class, classes))
    return join(*{of_value(item, depth) for item in items})


def _merge(first: Form, second: Form) -> Form:
    if (first.is_fixed, len(first.parts)) == (second.is_fixed, len(second.parts)):
        return Form(first.cls, tuple(map(join, first.parts, second.parts)), first.is_fixed)
    return Form(tuple, (join(*first.parts, *second.parts),))


def _shallow(hint: Hint, depth: int = _MAX_DEPTH - 1) -> Hint:
    """Cut off deep parts, so that inference ends on `x = [x]` in a loop."""
    return _with_parts(hint, lambda part: _shallow(part, depth - 1) if depth else UNKNOWN)


def _with_parts(hint: Hint, change: Callable[[Hint], Hint]) -> Hint:
    return frozenset(Form(it.cls, tuple(map(change, it.parts)), it.is_fixed) for it in hint)
