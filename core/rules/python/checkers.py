"""The checks of `@beartype` and `@jaxtyped`, as what the types prove and guards on sizes.

A failed guard takes a side exit, so the checker raises its own error. A check that types cannot
settle is left to Python. Items are not looked at where the checker only tries one at random.
"""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from inspect import Parameter
from typing import Any

import numpy as np

from recursive.annotations import declared as types
from recursive.annotations.declared import ANYTHING, Declared
from recursive.annotations.shapes import Name, evaluate
from recursive.annotations.signatures import bind
from recursive.core.declarations.checked import Checker, check_arguments, check_result, is_compiled
from recursive.core.ir import Value
from recursive.core.rules import Context, Size, Symbol, Unsupported, rule
from recursive.core.specialise import symbols
from recursive.core.specialise.symbols import Known, class_of

Arrays = list[tuple[types.ArrayOf, Value]]


@rule(is_compiled)
def _is_compiled(cx: Context) -> Symbol:
    return symbols.TRUE


@rule(check_arguments, forwards=True)
def _check_arguments(cx: Context, checker: Symbol, /, *args: Symbol, **kwargs: Symbol) -> None:
    found: Checker = cx.constant(checker, "the checker")
    _prove(cx, found, _arguments(cx, found, args, kwargs))


@rule(check_result, forwards=True)
def _check_result(
    cx: Context, checker: Symbol, result: Symbol, /, *args: Symbol, **kwargs: Symbol
) -> None:
    """The arguments give the named axes their sizes."""
    found: Checker = cx.constant(checker, "the checker")
    _prove(cx, found, [*_arguments(cx, found, args, kwargs), (found.signature.result, result)])


def _arguments(
    cx: Context, checker: Checker, args: Sequence[Symbol], kwargs: Mapping[str, Symbol]
) -> list[tuple[Declared, Symbol]]:
    if not (bound := bind(checker.signature.python, args, kwargs)):
        raise Unsupported(f"the type checker of `{checker.signature.name}` runs in Python")
    pairs = []
    for name, given in bound.arguments.items():
        parameter, declared = bound.signature.parameters[name], checker.signature.declared[name]
        if parameter.kind is Parameter.VAR_KEYWORD:
            pairs += [(declared, item) for item in given.values()]
        elif parameter.kind is Parameter.VAR_POSITIONAL:
            pairs += [(declared, item) for item in given]
        elif not symbols.is_constant(given, parameter.default):
            pairs.append((declared, given))
    return pairs


def _prove(cx: Context, checker: Checker, pairs: Sequence[tuple[Declared, Symbol]]) -> None:
    name, arrays = checker.signature.name, Arrays()
    if checker.has_validators:
        raise Unsupported(f"the validators in the annotations of `{name}` run in Python")
    for declared, symbol in pairs:
        if (found := _arrays_if_sure(cx, declared, symbol)) is None:
            what = symbols.describe(cx.member(symbol))
            raise Unsupported(f"only the type checker of `{name}` can tell if {what} is {declared}")
        arrays += found
    named: dict[Name, Size] = {}
    for array_of, array in arrays:
        _guard_shape(cx, array_of, array, named)


def _arrays_if_sure(cx: Context, declared: Declared, symbol: Symbol) -> Arrays | None:
    """The arrays whose sizes are all that could be wrong. To a checker, an `int` is no `float`."""
    if declared == ANYTHING:
        return []
    cls = class_of(symbol := cx.member(symbol))
    match declared:
        case types.AnyOf(members):
            found = (_arrays_if_sure(cx, member, symbol) for member in members)
            return next((it for it in found if it is not None), None)
        case types.ArrayOf(shape=shape) if symbols.is_array(array := symbols.plain_array(symbol)):
            type = symbols.array_type(array)
            fits = declared.takes(type.dtype) and (not shape or shape.spread(type.rank))
            return [(declared, array)] if fits else None
        case types.TupleOf(items, base) if symbols.is_tuple(symbol) and issubclass(cls, base):
            parts = [_arrays_if_sure(cx, *it) for it in zip(items, symbol.parts, strict=False)]
            fits = len(items) == len(symbol.parts) and None not in parts
            return [it for part in parts for it in part or ()] if fits else None
        case types.InstanceOf(base) | types.CollectionOf(base) | types.MappingOf(base):
            is_sure = issubclass(cls, base)
        case types.ArrayLike():
            is_sure = issubclass(cls, (np.ndarray, np.generic, list, int, float))
        case types.OneOfValues(values):
            known = cx.loader.pin(symbol) if isinstance(symbol, Value) else symbol
            is_sure = isinstance(known, Known) and any(
                symbols.same_constant(known.value, it) for it in values
            )
        case types.HasKeys():
            is_sure = issubclass(cls, dict)
        case types.HasMembers():
            is_sure = all(hasattr(cls, name) for name in declared.members)
        case _:
            is_sure = False
    return [] if is_sure else None


def _guard_shape(
    cx: Context, declared: types.ArrayOf, array: Value, named: dict[Name, Size]
) -> None:
    ir, sizes = cx.ir, cx.ir.sizes(array)
    if not (spread := declared.shape and declared.shape.spread(len(sizes))):
        return
    for name, count in spread[1].items():
        ir.guard(named.setdefault(name, count) == count)

    def divide(a: Size, b: Size) -> Size:
        ir.guard(ir.less(0, b))
        return ir.divide(a, b)

    arithmetic: dict[type, Any] = {ast.Add: ir.add, ast.Sub: ir.subtract, ast.Mult: ir.multiply}
    arithmetic[ast.FloorDiv] = divide
    for axis, size in zip(spread[0], sizes, strict=True):
        if axis.is_free or (axis.may_be_one and size == 1):
            continue
        if axis.name:
            ir.guard(ir.equal(named.setdefault(axis.name, size), size))
        elif axis.choices:
            ir.guard(ir.negate(ir.all(ir.negate(ir.equal(size, it)) for it in axis.choices)))
        elif (wanted := evaluate(axis.formula, named, arithmetic)) is not None:
            ir.guard(ir.equal(wanted, size))
        else:
            raise Unsupported(f"only the type checker can work out the axis `{axis.formula}`")
