"""The checks of `@beartype` and `@jaxtyped`, as what the types prove and guards on sizes.

A failed guard takes a side exit, so the checker raises its own error. A check that types cannot
settle is left to Python. Of a container's items the checkers try one, and here that is the first.

A derivative or an export cannot call Python. There a check that can neither be guarded nor is sure
to fail is refused.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from recursive.annotations import declared as types
from recursive.annotations.declared import ANYTHING, Declared, arrays_in
from recursive.annotations.shapes import Name, evaluate
from recursive.annotations.signatures import bind
from recursive.core.declarations.checked import Checker, check_arguments, check_result, is_compiled
from recursive.core.declarations.declared_checks import (
    DeclaredChecks,
    check_declared,
    stored_signature,
)
from recursive.core.ir import Value
from recursive.core.library import shipped_numpy as np
from recursive.core.rules import Context, Size, Symbol, Unsupported, rule
from recursive.core.specialise import iteration, symbols
from recursive.core.specialise.symbols import Built, Known, class_of
from recursive.core.support.remedies import Remedy

Arrays = list[tuple[types.ArrayOf, Value]]
Keywords = Mapping[str, Symbol]
Values = list[tuple[str, Declared, Symbol]]
"""Each with the name and the type of its annotation."""


class _Undecided(Exception):
    """Types do not tell whether a check passes."""


@rule(is_compiled)
def _is_compiled(cx: Context) -> Symbol:
    return symbols.TRUE


@rule(check_arguments, forwards=True)
def _check_arguments(cx: Context, checker: Symbol, /, *args: Symbol, **kwargs: Symbol) -> None:
    _prove_for(cx, cx.constant(checker, "the checker"), (), args, kwargs)


@rule(check_result, forwards=True)
def _check_result(
    cx: Context, checker: Symbol, result: Symbol, /, *args: Symbol, **kwargs: Symbol
) -> None:
    _prove_for(cx, cx.constant(checker, "the checker"), [result], args, kwargs)


@rule(check_declared, forwards=True)
def _check_declared(
    cx: Context,
    fn: Symbol,
    takes_ints: Symbol,
    shares_axes: Symbol,
    results: Symbol,
    /,
    *args: Symbol,
    **kwargs: Symbol,
) -> None:
    with cx.ir.exiting_on(TypeError):
        signature = stored_signature(cx.constant(fn, "the checked function"))
    settings = (cx.constant(it, "a setting") is True for it in (takes_ints, shares_axes))
    checks = DeclaredChecks(signature, *settings)
    _prove(cx, checks, _checked_values(checks, iteration.items_of(cx, results), args, kwargs))


def _prove_for(
    cx: Context,
    checker: Checker,
    results: Sequence[Symbol],
    args: Sequence[Symbol],
    kwargs: Keywords,
) -> None:
    if checker.is_idle:
        return
    values = _checked_values(checker.checks, results, args, kwargs)
    for name in (name for name, *_ in values if name in checker.opaque):
        what = f"only the type checker of `{checker.checks.signature.name}` can test `{name}`"
        raise Unsupported(what, Remedy.TEST_IN_CODE)
    _prove(cx, checker.checks, values)


def _checked_values(
    checks: DeclaredChecks, results: Sequence[Symbol], args: Sequence[Symbol], kwargs: Keywords
) -> Values:
    """The arguments come before a result too, since they give the named axes their sizes."""
    signature = checks.signature
    if not (bound := bind(signature.python, args, kwargs)):
        raise Unsupported(f"the type checker of `{signature.name}` runs in Python")
    values = [
        (name, signature.declared[name], given)
        for name, given in checks.values_in(bound.arguments)
        if not symbols.is_constant(given, signature.python.parameters[name].default)
    ]
    return values + [("return", signature.result, it) for it in results]


def _prove(cx: Context, checks: DeclaredChecks, values: Values) -> None:
    arrays = Arrays()
    for _, declared, symbol in values:
        try:
            found = _arrays_if_fits(cx, checks, declared, symbol)
            if found is None and cx.target.keeps_objects:
                raise _Undecided
        except _Undecided:
            name, what = checks.signature.name, symbols.describe(cx.member(symbol))
            reason = f"only the type checker of `{name}` can tell if {what} is {declared}"
            raise Unsupported(reason, Remedy.TEST_IN_CODE) from None
        arrays += cx.ir.exit() if found is None else found
    named: dict[Name, Size] = {}
    for array_of, array in arrays:
        _guard_shape(cx, array_of, array, named if checks.shares_axes else {})


def _arrays_if_fits(
    cx: Context, checks: DeclaredChecks, declared: Declared, symbol: Symbol
) -> Arrays | None:
    """The arrays whose sizes are all that could be wrong, or None if the check is sure to fail."""
    if declared == ANYTHING:
        return []
    cls, is_decided = class_of(symbol := cx.member(symbol)), True
    match declared:
        case types.AnyOf(members):
            for member in members:
                try:
                    if (found := _arrays_if_fits(cx, checks, member, symbol)) is not None:
                        return found
                except _Undecided:
                    is_decided = False
            fits = False
        case types.ArrayOf(shape=shape) if symbols.is_array(array := symbols.plain_array(symbol)):
            type = symbols.array_type(array)
            fits = declared.takes(type.dtype) and (not shape or bool(shape.spread(type.rank)))
            return [(declared, array)] if fits else None
        case types.TupleOf(_, base) if base is not tuple:
            fits = issubclass(cls, base)
        case types.TupleOf(items) if symbols.is_tuple(symbol):
            pairs = zip(items, symbol.parts, strict=False)
            parts = [_arrays_if_fits(cx, checks, *it) for it in pairs]
            fits = len(items) == len(symbol.parts) and None not in parts
            return [it for part in parts for it in part or ()] if fits else None
        case types.InstanceOf(base):
            fits = issubclass(cls, checks.classes_for(base))
        case types.CollectionOf(base, item) if issubclass(cls, base):
            return _try_first(cx, checks, item, symbol) if issubclass(cls, Collection) else []
        case types.MappingOf(base, key, item) if issubclass(cls, base):
            if key == item == ANYTHING:
                return []
            if not issubclass(cls, dict):
                raise _Undecided
            return _try_first(cx, checks, types.TupleOf((key, item)), Built(dict.items, (symbol,)))
        case types.TupleOf():
            fits, is_decided = False, not issubclass(cls, tuple)
        case types.ArrayOf(admits_others=admits_others):
            fits, is_decided = False, not (admits_others or issubclass(cls, np.ndarray))
        case types.ArrayLike():
            fits = is_decided = issubclass(cls, (np.ndarray, np.generic, list, tuple, int, float))
        case types.OneOfValues(values):
            known = cx.loader.pin(symbol) if isinstance(symbol, Value) else symbol
            if not isinstance(known, Known):
                raise _Undecided
            fits = any(symbols.same_constant(known.value, it) for it in values)
        case types.HasKeys():
            fits = issubclass(cls, dict)
        case types.HasMembers():
            fits = is_decided = all(hasattr(cls, name) for name in declared.members)
        case _:
            fits = False
    if not is_decided:
        raise _Undecided
    return [] if fits else None


def _try_first(
    cx: Context, checks: DeclaredChecks, declared: Declared, source: Symbol
) -> Arrays | None:
    """As `_arrays_if_fits`, for the first item if there is one."""
    if declared == ANYTHING:
        return []
    try:
        has_items = cx.ir.less(0, iteration.length_of(cx, source))
    except Unsupported:
        raise _Undecided from None
    if has_items is not False and any(array.shape for array in arrays_in(declared)):
        if not (has_items is True or cx.target.keeps_objects):
            raise _Undecided
        cx.ir.guard(has_items)  # the sizes that it names are needed outside any branch
        return _arrays_if_fits(cx, checks, declared, _first_of(cx, source))
    verdicts: set[bool] = set()

    def try_item() -> Sequence[Symbol]:
        def try_member() -> Sequence[Symbol]:
            try:
                verdicts.add(_arrays_if_fits(cx, checks, declared, item) is not None)
            except _Undecided:  # which must not leave a branch half built
                verdicts.update((True, False))
            return ()

        return cx.for_each_member([item := _first_of(cx, source)], try_member)

    cx.flow.branch(has_items, try_item, tuple)
    if len(verdicts) > 1:
        raise _Undecided
    return [] if all(verdicts) else None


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
        else:
            what = f"only the type checker can work out the axis `{axis.formula}`"
            raise Unsupported(what, Remedy.TEST_IN_CODE)
