"""Types as an annotation would state them: coarse, and with Python's names for numbers.

The rules for operators and library functions give None where they do not say.
"""

from __future__ import annotations

import itertools
import math
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from types import NoneType
from typing import Any

import numpy as np

from recursive.annotations import declared as types
from recursive.annotations.declared import Declared, class_name
from recursive.core.ir import Node
from recursive.core.library.facts import Fact
from recursive.core.objects.instances import PLAIN
from recursive.core.ops import python
from recursive.markers import Attribute, Buffer, MarkedArray, Parameter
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
        case types.ArrayOf():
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


def items_of(form: Form) -> Hint | None:
    """What iterating gives, for the classes that say."""
    if form.cls in (range, str):
        return of_class(int if form.cls is range else str)
    if form.cls in MAPPINGS:
        return form.parts[0]
    return join(*form.parts) if form.cls in COLLECTIONS else None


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
        case types.ArrayOf():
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


# Operators and library functions

_GIVES: dict[type, list[object]] = {
    bool: [bool, callable, hasattr, isinstance, math.isfinite, math.isnan],
    int: [int, len, math.ceil, math.floor],
    float: [float, math.cos, math.exp, math.log, math.sin, math.sqrt, math.tanh],
    str: [str, repr],
    range: [range],
    np.ndarray: [
        Buffer,
        Parameter,
        *(getattr(np, name) for name in Fact.GIVES_ARRAY.names("numpy")),
    ],
    np.random.Generator: [np.random.default_rng],
}
_RESULTS = {id(fn): of_class(cls) for cls, functions in _GIVES.items() for fn in functions}
_FIXED = {
    **dict.fromkeys([python.NOT, python.IS, python.IS_NOT, python.IN, python.NOT_IN], bool),
    **dict.fromkeys([python.FORMAT, python.CONCAT], str),
    python.SLICE: slice,
    python.TO_TUPLE: tuple,
}
_ARRAY_METHODS = Fact.GIVES_ARRAY.names("numpy.ndarray")
_ADD_ONE = ("add", "append", "appendleft", "insert")
_ADD_MANY = ("extend", "extendleft", "setdefault", "update")


def of_operation(node: Node, inputs: Sequence[Hint]) -> Hint | None:
    op = node.op
    if op in _FIXED:
        return of_class(_FIXED[op])
    if op is python.TUPLE:
        return of_tuple(inputs)
    if op in (python.LIST, python.SET):
        return of_class(list if op is python.LIST else set, join(*inputs))
    if op is python.DICT:
        return of_class(dict, join(*inputs[::2]), join(*inputs[1::2]))
    if op is python.GETITEM:
        return _joined([_item(held, key, node) for held in inputs[0] for key in inputs[1]])
    if isinstance(op, python.Operator):
        return _joined([_operate(op, forms) for forms in itertools.product(*inputs)])
    return None


def of_iteration(iterable: Hint) -> Hint | None:
    return _joined([items_of(form) for form in iterable])


def of_unpacking(value: Hint, index: int, count: int) -> Hint | None:
    is_alike = all(form.is_fixed and len(form.parts) == count for form in value)
    return join(*(form.parts[index] for form in value)) if is_alike else of_iteration(value)


def of_call(callee: Any, arguments: Sequence[Hint]) -> Hint | None:
    if (callee is min or callee is max) and len(arguments) > 1:
        return join(*arguments) if _are_numbers(join(*arguments)) else None
    if type(callee) is type and callee in (list, set, deque, dict) and not arguments:
        return of_class(callee, *[NOTHING] * (1 + (callee is dict)))
    if callee is Attribute:  # it declares a type of its own, which may be wider than its value's
        return UNKNOWN
    return _RESULTS.get(id(callee))


def of_method(owner: Hint, name: str) -> Hint | None:
    if name == "copy" and all(form.cls in (*COLLECTIONS, *MAPPINGS, np.ndarray) for form in owner):
        return owner
    return owner if name in _ARRAY_METHODS and owner <= of_class(np.ndarray) else None


def of_attribute(owner: Form, name: str) -> Hint | None:
    if owner.cls is not np.ndarray:
        return None
    whole = of_class(int)
    known = {"T": of_class(np.ndarray), "ndim": whole, "size": whole}
    return of_class(tuple, whole) if name == "shape" else known.get(name)


def after_adding(container: Hint, method: str, arguments: Sequence[Hint], unsure: Hint) -> Hint:
    """What the items that a method call adds make of a container. `unsure` is for unknown ones."""
    grown = []
    for form in container:
        if form.cls in MAPPINGS and method in ("__setitem__", *_ADD_MANY):
            parts = arguments if method != "update" and len(arguments) == 2 else [unsure] * 2
            grown.append(of_class(form.cls, *parts))
        elif form.cls in COLLECTIONS and method in ("__setitem__", *_ADD_ONE, *_ADD_MANY):
            is_slice = method == "__setitem__" and arguments[0] != of_class(int)
            is_one = arguments and method not in _ADD_MANY and not is_slice
            grown.append(of_class(form.cls, arguments[-1] if is_one else unsure))
    return join(*grown)


def _joined(hints: list[Hint | None]) -> Hint | None:
    return None if None in hints else join(*filter(None, hints))


def _are_numbers(hint: Hint) -> bool:
    return all(form.cls in NUMBERS for form in hint)


def _item(container: Form, key: Form, node: Node) -> Hint | None:
    if container.cls in MAPPINGS:
        return container.parts[1] or UNKNOWN
    if container.cls is np.ndarray:
        return of_class(np.ndarray) if key.cls is slice else None
    if container.cls not in COLLECTIONS or key.cls is not int:
        return None
    index = source.attrs.get("value") if (source := node.inputs[1].node) else None
    if container.is_fixed and type(index) is int and 0 <= index < len(container.parts):
        return container.parts[index]
    return join(*container.parts) or UNKNOWN


def _operate(op: python.Operator, forms: Sequence[Form]) -> Hint | None:
    classes, symbol = {form.cls for form in forms}, (op.plain or op).symbol
    if classes <= {*NUMBERS, np.ndarray} and np.ndarray in classes:
        return None if symbol == "@" else of_class(np.ndarray)  # two vectors give a number
    if classes == {str} and symbol == "+":
        return of_class(str)
    if not classes <= {*NUMBERS} or (symbol == "**" and classes <= {bool, int}):
        return None  # the sign of an exponent decides between int and float
    try:
        return of_class(type(op.reference(*(form.cls(1) for form in forms))))
    except TypeError:
        return None
