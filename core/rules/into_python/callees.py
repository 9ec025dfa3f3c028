"""What a plan calls to have Python run some nodes: a stub, or else the very function."""

from __future__ import annotations

import operator
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from recursive.annotations.join import members
from recursive.annotations.types import Array, Instance, Scalar
from recursive.core.analysis.footprints import is_numeric_helper
from recursive.core.ir import Node, Value
from recursive.core.objects.directives import is_ignored
from recursive.core.objects.instances import PLAIN
from recursive.core.objects.libraries import (
    CACHE_WRAPPER,
    holds_user_code,
    is_any_library,
    is_large_library,
)
from recursive.core.objects.mro import class_member
from recursive.core.ops import control, python
from recursive.core.rules import Context, Symbol
from recursive.core.rules.into_python import outlining
from recursive.core.specialise import symbols
from recursive.core.specialise.findings import PythonCall
from recursive.core.specialise.flow import Symbols
from recursive.core.specialise.symbols import Known, Record

_FUNCTIONS = (types.FunctionType, types.BuiltinFunctionType, types.MethodDescriptorType)
_TEXT = Instance(str)
_DIRECT, _PLAIN_STUB, _STUB = 70, 250, 600
"""In nanoseconds: what each kind of call adds to Python's own."""


class Callee(NamedTuple):
    """What a `python_call` calls and passes, and the nanoseconds that this adds."""

    function: Callable[..., Any]
    arguments: Symbols
    keywords: tuple[str, ...]
    cost: int


def by_stub(cx: Context, call: PythonCall, inputs: Symbols) -> Callee:
    is_plain = not cx.sandbox and _calls_library_on_data(cx, call.nodes)
    stub = outlining.stub_for(cx.frame.function, call.nodes, is_plain)
    is_quick = is_plain or not any(node.op is python.CALL for node in call.nodes)
    return Callee(stub, inputs, (), _PLAIN_STUB if is_quick else _STUB)


def _calls_library_on_data(cx: Context, nodes: Sequence[Node]) -> bool:
    """Whether the last is like `log.debug(f"{x}")`, which reaches none of the user's code."""
    if nodes[-1].op is not python.CALL:
        return False
    callee, *arguments = nodes[-1].inputs

    def is_data(value: Value) -> bool:
        if value.node and value.node in nodes:
            return value.node.op in (control.CONSTANT, python.FORMAT, python.CONCAT)
        found = cx.frame.values[value]
        kinds = members(found.type) if isinstance(found, Value) else ()
        if isinstance(found, Known):
            return type(found.value) in PLAIN
        return bool(kinds) and all(isinstance(it, Scalar | Array) or it == _TEXT for it in kinds)

    if not (callee.node and callee.node in nodes):
        known = cx.frame.values[callee]
        function = known.value if isinstance(known, Known) else None
    elif callee.node.op is python.GETATTR and callee.node.inputs[0].node not in nodes:
        cls = class_of_object(cx.frame.values[callee.node.inputs[0]])
        function = (
            class_member(cls, callee.node.attrs["name"]) if cls and is_any_library(cls) else None
        )
    else:
        return False
    return type(function) in _FUNCTIONS and _is_foreign(function) and all(map(is_data, arguments))


def _is_foreign(function: Any) -> bool:
    """Our own functions, such as `is_scripting`, mean something else in compiled code."""
    module = str(getattr(function, "__module__", ""))
    return (
        is_any_library(function)
        and not (is_large_library(function) and is_numeric_helper(function))
        and not holds_user_code(function)
        and not module.startswith("recursive")
    )


def direct(cx: Context, call: PythonCall) -> Callee | None:
    """A function that the base tier would call as it is needs no stub."""
    node = call.nodes[0]
    if len(call.nodes) > 1 or node.op is not python.CALL or cx.sandbox:
        return None
    callee, *arguments = (cx.frame.values[value] for value in node.inputs)
    keywords = tuple(filter(None, node.attrs["keywords"]))
    if {"*", "**"}.intersection(keywords):
        return None
    if symbols.is_built(callee, types.MethodType):
        function, owner = callee.parts
        callee, arguments = function, [owner, *arguments]
    if isinstance(callee, Value) and callee.type == Instance(CACHE_WRAPPER):
        return Callee(operator.call, [callee, *arguments], keywords, _DIRECT)
    is_function = isinstance(callee, Known) and type(callee.value) is types.FunctionType
    if isinstance(callee, Known) and is_function and is_ignored(callee.value):
        return Callee(callee.value, arguments, keywords, _DIRECT)
    return None


def class_of_object(symbol: Symbol) -> type | None:
    if isinstance(symbol, Value) and isinstance(symbol.type, Instance):
        return symbol.type.cls
    return symbol.cls if isinstance(symbol, Record) else None
