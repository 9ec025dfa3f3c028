"""Which members of a class are compiled in place."""

from __future__ import annotations

import dis
import functools
import inspect
import operator
from types import FunctionType

from recursive.core.objects.directives import is_unused
from recursive.core.objects.instances import has_only_attributes, is_housekeeping
from recursive.core.objects.introspection import functions_in, is_dunder
from recursive.core.objects.libraries import user_functions_in

_COMPARISONS = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__")
_OPERATORS = {
    name for name, it in vars(operator).items() if is_dunder(name) and inspect.isbuiltin(it)
}.difference(_COMPARISONS)
_COMPUTING = {*_OPERATORS, *(f"__r{name[2:]}" for name in _OPERATORS), "__iter__", "__next__"}
"""The special methods that are compiled. The rest make, copy, compare or describe an object."""
_KINDS = (FunctionType, staticmethod, classmethod, property, functools.cached_property)
_WORK = ("BINARY", "CALL", "FOR_ITER", "JUMP_BACKWARD")
_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def is_worth_compiling(cls: type, name: object, member: object) -> bool:
    if type(name) is not str or type(member) not in _KINDS:
        return False
    # The compiler itself iterates over a container, and so must not be called back by one.
    special = _COMPUTING if has_only_attributes(cls) else ()
    if is_dunder(name) and name != "__call__" and name not in special:
        return False
    functions = functions_in(member)
    if isinstance(member, property | functools.cached_property):
        return any(is_compilable(fn) and does_work(fn) for fn in functions)
    return is_compilable(functions[0])


def is_operator(name: str) -> bool:
    return name != "__call__" and name in _COMPUTING


def is_compilable(fn: object) -> bool:
    if type(fn) is not FunctionType or is_housekeeping(fn) or is_unused(fn):
        return False
    found = user_functions_in(fn)
    is_async = any(it.__code__.co_flags & _ASYNC for it in (fn, *found))
    return bool(found) and not (is_async or getattr(fn, "__isabstractmethod__", False))


def does_work(accessor: FunctionType) -> bool:
    """One that only reads or assigns attributes is quickest as it is."""
    return any(step.opname.startswith(_WORK) for step in dis.get_instructions(accessor))
