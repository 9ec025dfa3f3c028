"""How a derivative tests what its typed graph assumed."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recursive.annotations.identity import Unique
from recursive.annotations.join import is_subtype, members
from recursive.annotations.layout import Layout
from recursive.annotations.types import BOOL, INT, Array, Instance, Type
from recursive.annotations.values import type_of
from recursive.core.autodiff.runtime import NDArray, inlined
from recursive.core.ir import Span, Value
from recursive.core.ops import objects, python
from recursive.core.ops.python import COMPARISONS
from recursive.core.rules.numpy import gathers
from recursive.core.rules.python import operators
from recursive.core.rules.registry import rule
from recursive.core.specialise.builder import Condition, as_symbol
from recursive.core.specialise.context import Context
from recursive.core.specialise.outcomes import Unsupported
from recursive.core.specialise.sequences import as_index
from recursive.core.specialise.symbols import (
    FALSE,
    NONE,
    Known,
    Record,
    Symbol,
    array_type,
    class_of,
    same_constant,
    scalar_type,
)
from recursive.core.specialise.symbols import is_array as holds_array
from recursive.core.support.remedies import Remedy

_COMPARED_IN_PAIRS = 8
_EIGENVALUE_NOISE = 16
"""How far rounding parts equal eigenvalues, in ulps of the largest."""


@dataclass(frozen=True, eq=False)
class Check(Unique):
    """Something that a derivative assumes."""

    span: Span
    is_at_entry: bool = False
    """Then nothing has run, and the call is for another derivative."""
    may_be_a_guess: bool = False
    """Then a derivative for exactly these arguments may do, and it is not too late to run one."""
    is_for_nan: bool = False
    """Then it is not too late to run a derivative whose products skip zeros."""
    is_late: bool = False
    """Then the call has written state or drawn a number, and must not start again."""
    resume: Callable[..., Any] | None = None
    """For a late one, takes the live values and runs the rest of the function."""
    reason: str | None = None
    """What to tell the user, if the function itself would have nothing to complain of."""
    hint: str | None = None


class GuardFailure(Exception):
    def __init__(self, check: Check, live: tuple[object, ...]) -> None:
        self.check, self.live = check, live


def require(condition: object, check: Check, *live: object) -> None:
    if not condition:
        raise GuardFailure(check, live)


@rule(require, forwards=True)
def _require(cx: Context, condition: Symbol, check: Symbol, *live: Symbol) -> Symbol:
    cx.ir.guard(operators.truth(cx, cx.member(condition)))
    return NONE


def position(index: int, length: int, check: Check, *live: object) -> int:
    require(-length <= index < length, check, *live)
    return index + length if index < 0 else index


@rule(position, forwards=True)
def _position(cx: Context, index: Symbol, length: Symbol, check: Symbol, *live: Symbol) -> Symbol:
    return as_symbol(cx.ir.position(*(as_index(cx, cx.member(it)) for it in (index, length))))


@inlined
def are_distinct(values: NDArray, used: NDArray) -> Any:
    """Whether each of these eigenvalues is apart from the rest, if its column of `used` is."""
    if values.shape[-1] < 2:
        return True
    noise = _EIGENVALUE_NOISE * np.finfo(values.dtype).eps * np.abs(values).max(-1, keepdims=True)
    is_used = (used != 0).any(-2)
    is_repeated = values[..., 1:] - values[..., :-1] <= noise
    return not (is_repeated & (is_used[..., 1:] | is_used[..., :-1])).any()


def describe_array(type: Array) -> tuple[Any, ...]:
    """A type as literals, for `is_array`."""
    return type.dtype.name, type.shape, type.layout.order, type.layout.packed, type.writeable


def _array_type(dtype: str, shape: Any, order: Any, packed: int, writeable: bool) -> Array:
    return Array(np.dtype(dtype), shape, Layout(order, packed), writeable)


def is_array(value: object, description: tuple[Any, ...], is_strict: bool = False) -> bool:
    """If `is_strict`, a size that is not known may not be 1, which would broadcast."""
    found, wanted = type_of(value), _array_type(*description)
    if not isinstance(found, Array) or found.rank != wanted.rank:
        return False
    if found.dtype != wanted.dtype or found.writeable != wanted.writeable:
        return False
    pairs = list(zip(found.shape, wanted.shape, strict=True))
    if any((is_strict and a == 1) if b is None else a != b for a, b in pairs):
        return False
    order = tuple(axis for axis in wanted.layout.order if found.shape[axis] != 1)
    packed = {axis for axis in wanted.layout.packed_axes if found.shape[axis] != 1}
    is_alike = found.layout.order == order and packed <= set(found.layout.packed_axes)
    return is_alike or 0 in found.shape


@rule(is_array, forwards=True)
def _is_array(cx: Context, value: Symbol, description: Symbol, is_strict: Symbol = FALSE) -> Symbol:
    ir, wanted = cx.ir, _array_type(*cx.constant(description, "the type"))

    def test() -> Symbol:
        if not holds_array(array := cx.member(value)) or array_type(array).rank != wanted.rank:
            return FALSE
        holds: Condition = True
        for size, expected in zip(ir.sizes(array), wanted.shape, strict=True):
            if expected is not None:
                holds = ir.both(holds, ir.equal(size, expected))
            elif cx.constant(is_strict, "`is_strict`"):
                holds = ir.both(holds, ir.negate(ir.equal(size, 1)))
        if is_subtype(replace(array_type(array), shape=wanted.shape), wanted):
            return as_symbol(holds)
        if holds is False or array_type(array).dtype != wanted.dtype:
            return FALSE
        reason = "the memory order of this array is known only at run time"
        raise Unsupported(reason, Remedy.CONSTANT)

    return as_symbol(cx.decide(value, test))


@rule(same_constant)
def same_symbols(cx: Context, a: Symbol, b: Symbol) -> Symbol:
    if isinstance(a, Known) and isinstance(b, Known):
        return Known(same_constant(a.value, b.value))
    if class_of(a) is not class_of(b):
        return FALSE
    if scalar_type(a):
        return operators.binary(cx, COMPARISONS["=="], a, b)
    if any(isinstance(symbol, Record) and not symbol.pointer for symbol in (a, b)) or a is b:
        return Known(a is b)
    return cx.ir.emit(objects.SAME, [cx.box(a), cx.box(b)], BOOL)


def distinct(*values: object) -> bool:
    return len(set(map(id, values))) == len(values)


@rule(distinct)
def _distinct(cx: Context, *values: Symbol) -> Symbol:
    ir, pointers = cx.ir, [cx.box(value) for value in values]
    if len(values) <= _COMPARED_IN_PAIRS:
        holds: Condition = True
        for pair in itertools.combinations(pointers, 2):
            holds = ir.both(holds, ir.negate(ir.emit(objects.SAME, pair, BOOL)))
        return as_symbol(holds)
    items = ir.emit(python.TUPLE, pointers, Instance(tuple))
    count = ir.call_builtin(len, ir.call_builtin(set, ir.call_builtin(map, ir.pointer(id), items)))
    return ir.emit(objects.EQUAL, [count, ir.pointer(len(values))], BOOL)


def are_disjoint(array: NDArray, *others: NDArray) -> bool:
    if array.base is None:  # then only a view can overlap it
        others = tuple([it for it in others if it.base is not None or it is array])
    return not any(map(np.shares_memory, itertools.repeat(array), others))


@rule(are_disjoint)
def _are_disjoint(cx: Context, *arrays: Symbol) -> Symbol:
    if cx.target.is_exported:  # it held for the examples, and nothing can rebind them
        return Known(True)
    return cx.ir.is_object(cx.ir.call_builtin(are_disjoint, *map(cx.box, arrays)), True)


def overlap(a: NDArray, b: NDArray) -> bool:
    return np.may_share_memory(a, b)


rule(overlap)(gathers.may_share_memory)


def narrowed(value: Any, cls: type) -> Any:
    """`value`, which is known to be of this class."""
    return value


@rule(narrowed, forwards=True)
def _narrowed(cx: Context, value: Symbol, cls: Symbol) -> Symbol:
    wanted = cx.constant(cls, "the class")
    if not isinstance(value, Value) or len(options := members(value.type)) == 1:
        return value
    tags = [tag for tag, type in enumerate(options) if class_of_type(type) is wanted]
    if len(tags) != 1:
        return value
    cx.ir.guard(cx.ir.equal(cx.ir.emit(objects.TAG, [value], INT), tags[0]))
    member = cx.ir.emit(objects.NARROW, [value], options[tags[0]], tag=tags[0])
    cx.loader.inherit(member, value)
    return member


def class_of_type(type: Type) -> type | None:
    return np.ndarray if isinstance(type, Array) else getattr(type, "cls", None)
