"""The checks of `@beartype` and `@jaxtyped`, as what the types prove and guards on sizes.

A failed guard takes a side exit, so the checker raises its own error. A check that types cannot
settle is left to Python. Of a container's items the checkers try one, and here that is the first.

A derivative or an export cannot call Python. There a check is left out unless it can be guarded or
is sure to fail, and numbers pass as they do without a checker, whose settings may allow that.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Mapping, Sequence
from inspect import Parameter
from typing import Any

from recursive.annotations import declared as types
from recursive.annotations.declared import ANYTHING, Declared, arrays_in
from recursive.annotations.shapes import Name, evaluate
from recursive.annotations.signatures import bind
from recursive.core.declarations.checked import Checker, check_arguments, check_result, is_compiled
from recursive.core.ir import Value
from recursive.core.library import shipped_numpy as np
from recursive.core.rules import Context, Size, Symbol, Unsupported, rule
from recursive.core.specialise import iteration, symbols
from recursive.core.specialise.symbols import Built, Known, class_of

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
    if checker.has_validators and cx.target.keeps_objects:
        raise Unsupported(f"only the type checker of `{name}` can test its annotations")
    for declared, symbol in pairs:
        if (found := _arrays_if_sure(cx, declared, symbol)) is None:
            if not cx.target.keeps_objects:
                cx.ir.exit()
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
    cls, is_lenient = class_of(symbol := cx.member(symbol)), not cx.target.keeps_objects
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
        case types.InstanceOf(base):
            is_sure = issubclass(cls, declared.sure_classes if is_lenient else base)
        case types.CollectionOf(base, item) if issubclass(cls, base):
            return _try_first(cx, item, symbol) if issubclass(cls, Collection) else []
        case types.MappingOf(base, key, item) if issubclass(cls, base):
            if key == item == ANYTHING:
                return []
            if issubclass(cls, dict):
                return _try_first(cx, types.TupleOf((key, item)), Built(dict.items, (symbol,)))
            is_sure = is_lenient
        case types.TupleOf(_, base):
            is_sure = is_lenient and issubclass(cls, base)
        case types.ArrayOf(admits_others=admits_others):
            is_sure = is_lenient and (admits_others or issubclass(cls, np.ndarray))
        case types.ArrayLike():
            is_sure = is_lenient or issubclass(cls, (np.ndarray, np.generic, list, int, float))
        case types.OneOfValues(values):
            known = cx.loader.pin(symbol) if isinstance(symbol, Value) else symbol
            if not isinstance(known, Known):
                return [] if is_lenient else None
            is_sure = any(symbols.same_constant(known.value, it) for it in values)
        case types.HasKeys():
            is_sure = issubclass(cls, dict)
        case types.HasMembers():
            is_sure = is_lenient or all(hasattr(cls, name) for name in declared.members)
        case _:
            is_sure = False
    return [] if is_sure else None


def _try_first(cx: Context, declared: Declared, source: Symbol) -> Arrays | None:
    """As `_arrays_if_sure`, for the first item if there is one."""
    if declared == ANYTHING:
        return []
    try:
        has_items = cx.ir.less(0, iteration.length_of(cx, source))
    except Unsupported:
        return None if cx.target.keeps_objects else []
    may_guard = has_items is True or (has_items is not False and cx.target.keeps_objects)
    if may_guard and any(array.shape for array in arrays_in(declared)):
        cx.ir.guard(has_items)  # the sizes that it names are needed outside any branch
        return _arrays_if_sure(cx, declared, _first_of(cx, source))
    verdicts: set[bool] = set()

    def try_item() -> Sequence[Symbol]:
        def try_member() -> Sequence[Symbol]:
            verdicts.add(_arrays_if_sure(cx, declared, item) is not None)
            return ()

        return cx.for_each_member([item := _first_of(cx, source)], try_member)

    cx.flow.branch(has_items, try_item, tuple)
    is_sure = all(verdicts) or (any(verdicts) and not cx.target.keeps_objects)
    return [] if is_sure else None


def _first_of(cx: Context, source: Symbol) -> Symbol:
    """The one item of `zip(source, [None])`, which serves for all that can be iterated over."""
    (pair,) = iteration.items_of(cx, Built(zip, (source, symbols.tuple_of([symbols.NONE]))), 1)
    return iteration.items_of(cx, pair)[0]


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
        elif cx.target.keeps_objects:
            raise Unsupported(f"only the type checker can work out the axis `{axis.formula}`")
