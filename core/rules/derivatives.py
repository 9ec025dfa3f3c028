"""Derivatives, which are inlined where they are asked for."""

from __future__ import annotations

from recursive.annotations.types import BOOL
from recursive.core.autodiff.directives import differentiate, limit_order
from recursive.core.ops import objects
from recursive.core.rules.registry import rule
from recursive.core.specialise.context import Context
from recursive.core.specialise.symbols import NONE, Known, Record, Symbol


@rule(differentiate, forwards=True)
def _differentiate(
    cx: Context, function: Symbol, wrt: Symbol, /, *args: Symbol, **kwargs: Symbol
) -> Symbol:
    if isinstance(function, Record) and function.pointer:  # a closure, but always the same one
        with cx.ir.at_entry():
            pointers = [function.pointer, cx.ir.pointer(function.example)]
            cx.ir.guard(cx.ir.emit(objects.SAME, pointers, BOOL))
        function = Known(function.example)
    target, positions = cx.constant(function, "the function"), cx.constant(wrt, "`wrt`")
    return cx.program.derivatives.inline(cx, target, positions, args, kwargs)


@rule(limit_order)
def _limit_order(cx: Context, highest: Symbol, name: Symbol) -> Symbol:
    return NONE
