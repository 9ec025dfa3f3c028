"""Binds arguments as a function would, and hands the values of its parameters to a plan cache.

For `forward(self, x, *rest, scale=1)`, with the real names put in afterwards:

    def bind(a0, a1, *a2, a3):
        return slot.run(*cells, a0, a1, a2, a3)
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from inspect import Parameter
from types import CodeType, FunctionType
from typing import Any

from recursive.core.base.call_slot import CallSlot


def parameters_of(code: CodeType) -> list[tuple[str, Any]]:
    """Their names and kinds, in the order of the signature."""
    start, end = code.co_argcount, code.co_argcount + code.co_kwonlyargcount
    names, variadic = code.co_varnames, iter(code.co_varnames[end:])
    found: list[tuple[str, Any]] = []
    found += [(name, Parameter.POSITIONAL_ONLY) for name in names[: code.co_posonlyargcount]]
    found += [(name, Parameter.POSITIONAL_OR_KEYWORD) for name in names[len(found) : start]]
    if code.co_flags & inspect.CO_VARARGS:
        found.append((next(variadic), Parameter.VAR_POSITIONAL))
    found += [(name, Parameter.KEYWORD_ONLY) for name in names[start:end]]
    if code.co_flags & inspect.CO_VARKEYWORDS:
        found.append((next(variadic), Parameter.VAR_KEYWORD))
    return found


def binder_for(fn: FunctionType, cells: Sequence[object], slot: CallSlot) -> Callable[..., Any]:
    code = fn.__code__
    kinds = [kind for _, kind in parameters_of(code)]
    signature = inspect.Signature([Parameter(f"a{i}", kind) for i, kind in enumerate(kinds)])
    passed = [*(f"cells[{i}]" for i in range(len(cells))), *signature.parameters]
    scope: dict[str, Any] = {"__name__": __name__, "cells": cells, "slot": slot}
    text = f"def bind{signature}: return slot.run({', '.join(passed)})"
    exec(compile(text, "<binder>", "exec"), scope)
    bind: FunctionType = scope.pop("bind")
    bind.__code__ = bind.__code__.replace(co_varnames=code.co_varnames[: len(kinds)])
    bind.__qualname__ = fn.__qualname__
    bind.__defaults__, bind.__kwdefaults__ = fn.__defaults__, fn.__kwdefaults__
    return bind
