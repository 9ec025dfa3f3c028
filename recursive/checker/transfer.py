"""Transfer functions: the hints that operators and library functions give, or None if unknown."""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from recursive.checker.hints import (
    COLLECTIONS,
    MAPPINGS,
    NOTHING,
    NUMBERS,
    UNKNOWN,
    Form,
    Hint,
    join,
    of_class,
    of_tuple,
)
from recursive.core.ir import Node
from recursive.core.library.facts import Fact
from recursive.core.ops import python
from recursive.markers import Attribute, Buffer, Parameter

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
    return _joined([_items(form) for form in iterable])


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


def _items(form: Form) -> Hint | None:
    """What iterating gives, for the classes that say."""
    if form.cls in (range, str):
        return of_class(int if form.cls is range else str)
    if form.cls in MAPPINGS:
        return form.parts[0]
    return join(*form.parts) if form.cls in COLLECTIONS else None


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
