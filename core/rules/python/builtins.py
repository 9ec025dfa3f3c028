"""Builtins that convert, inspect or wrap one value."""

from __future__ import annotations

import abc
import operator
import types
from collections.abc import Callable
from typing import Any

from recursive.annotations.types import BOOL, FLOAT, INT, Scalar
from recursive.core.library import shipped_numpy as np
from recursive.core.objects.mro import ABSENT, class_member
from recursive.core.ops import elementwise, python
from recursive.core.rules import Context, Symbol, Unsupported, rule
from recursive.core.rules.numpy import creation, indexing, ufuncs
from recursive.core.rules.numpy.operands import is_numeric, truncate, type_of_operand
from recursive.core.rules.python import numbers, operators
from recursive.core.specialise import attributes, calls, dicts, iteration, sequences, symbols
from recursive.core.specialise.builder import as_symbol
from recursive.core.specialise.sequences import as_index
from recursive.core.specialise.symbols import MISSING, NONE, Built, Known, class_of
from recursive.core.support.remedies import Remedy


def _number(cx: Context, x: Symbol) -> Symbol:
    if symbols.is_array(x):
        cx.ir.guard(symbols.array_type(x).rank == 0)
        return indexing.first_element(cx, x)
    if not symbols.scalar_type(x):
        raise symbols.no_native_form("converting", x, "to a number")
    return x


@rule(float)
def _float(cx: Context, x: Symbol, /) -> Symbol:
    return numbers.as_float(cx, _number(cx, x))


@rule(int)
def _int(cx: Context, x: Symbol, /) -> Symbol:
    kind = type_of_operand(x := _number(cx, x)).dtype.kind
    if kind == "f":
        return truncate(cx, cx.ir.value(x))
    return cx.ir.cast(cx.ir.value(x), INT) if kind == "b" else as_symbol(as_index(cx, x))


@rule(bool, operator.truth)
def _bool(cx: Context, x: Symbol, /) -> Symbol:
    truth = operators.truth(cx, x)
    return Known(truth) if isinstance(truth, bool) else cx.ir.cast(truth, BOOL)


@rule(np.ndarray.item)
def _item(cx: Context, a: Symbol, /) -> Symbol:
    if symbols.is_array(a):
        cx.ir.guard(cx.ir.equal(cx.ir.product(cx.ir.sizes(a)), 1))
        a = indexing.first_element(cx, a)
    return {"f": _float, "b": _bool}.get(type_of_operand(a).dtype.kind, _int)(cx, a)


@rule(abs)
def _abs(cx: Context, x: Symbol, /) -> Symbol:
    ir, type = cx.ir, symbols.scalar_type(x)
    if type == FLOAT:
        return ir.emit(elementwise.ABSOLUTE, [ir.value(x)], FLOAT)
    if type in (BOOL, INT):
        return as_symbol(ir.maximum(value := as_index(cx, x), ir.checked("sub", 0, value)))
    if is_numeric(x):
        return ufuncs.apply(cx, np.absolute, x)
    return _special(cx, x, "__abs__")


@rule(round)
def _round(cx: Context, number: Symbol) -> Symbol:
    if not symbols.scalar_type(number):
        raise symbols.no_native_form("rounding", number)
    return numbers.to_integer(elementwise.RINT, cx, number)


@rule(divmod)
def _divmod(cx: Context, a: Symbol, b: Symbol, /) -> Symbol:
    type_of_operand(a), type_of_operand(b)
    return symbols.tuple_of(
        operators.binary(cx, python.BINARY[symbol], a, b) for symbol in ("//", "%")
    )


@rule({op.reference: op for op in (python.BINARY | python.COMPARISONS).values()})
@rule({pow: python.BINARY["**"]})
def _operator(op: python.Operator, cx: Context, a: Symbol, b: Symbol, /) -> Symbol:
    return operators.binary(cx, op, a, b)


def _special(cx: Context, owner: Symbol, name: str) -> Symbol:
    if not (method := attributes.special_method(owner, name)):
        raise symbols.no_native_form(f"`{name.strip('_')}` of", owner)
    return calls.call(cx, method, [])


@rule(len, forwards=True)
def _len(cx: Context, sized: Symbol, /) -> Symbol:
    ir, sized = cx.ir, cx.member(sized)
    if sequences.is_sequence(sized) or sequences.is_deque(sized) or symbols.is_string(sized):
        return as_symbol(sequences.length(cx, sized))
    if symbols.is_array(sized) or dicts.is_dict(sized) or symbols.is_built(sized, range):
        return as_symbol(iteration.length_of(cx, sized))
    ir.guard(not symbols.is_atom(sized))
    with cx.atomically():
        length = as_index(cx, _special(cx, sized, "__len__"))
    ir.guard(ir.at_most(0, length))
    return as_symbol(length)


@rule(range)
def _range(cx: Context, *bounds: Symbol) -> Symbol:
    cx.ir.guard(1 <= len(bounds) <= 3)
    start, stop, step = (as_index(cx, bound) for bound in creation.range_bounds(bounds))
    cx.ir.guard(cx.ir.negate(cx.ir.equal(step, 0)))
    return Built(range, tuple(map(as_symbol, (start, stop, step))))


@rule(slice, forwards=True)
def _slice(cx: Context, *bounds: Symbol) -> Symbol:
    cx.ir.guard(1 <= len(bounds) <= 3)
    return Built(slice, (*([NONE, *bounds] if len(bounds) == 1 else bounds), NONE)[:3])


@rule(type, forwards=True)
def _type(cx: Context, x: Symbol, /) -> Symbol:
    return Known(_exact_class(cx, x))


def _exact_class(cx: Context, x: Symbol) -> type:
    x = cx.member(x)
    if iteration.is_iterator(cx, x):
        raise Unsupported("the type of an iterator has no native form", Remedy.CONSUME)
    return class_of(x)


@rule(isinstance, forwards=True)
def _isinstance(cx: Context, x: Symbol, classes: Symbol, /) -> Symbol:
    wanted = cx.constant(classes, "the class")
    cls = _exact_class(cx, x)
    if not attributes.shows_its_class(cls):
        raise Unsupported(f"{symbols.describe(x)} defines `__class__`")
    if not all(map(_goes_by_class, _classes_in(wanted))):
        raise Unsupported("`isinstance` with a custom check has no native form")
    ir, is_instance = cx.ir, issubclass(cls, wanted)
    may_register = any(isinstance(it, abc.ABCMeta) for it in _classes_in(wanted))
    if may_register and not (is_instance or cx.target.is_exported):
        with ir.at_entry():  # `register` changes neither class's version
            found = ir.call_builtin(issubclass, ir.pointer(cls), ir.pointer(wanted))
            ir.guard(ir.is_object(found, False))
    if may_register and is_instance:
        base = next(it for it in _classes_in(wanted) if issubclass(cls, it))
        cx.assumptions.about_subclass(cls, base)
    return Known(is_instance)


def _classes_in(wanted: object) -> list[Any]:
    if not isinstance(wanted, tuple | types.UnionType):
        return [wanted]
    parts = wanted if isinstance(wanted, tuple) else wanted.__args__
    return [cls for part in parts for cls in _classes_in(part)]


def _goes_by_class(wanted: object) -> bool:
    check = getattr(type(wanted), "__instancecheck__", None)
    return isinstance(wanted, type) and check in (
        type.__instancecheck__,
        abc.ABCMeta.__instancecheck__,
    )


@rule(np.isscalar)
def _isscalar(cx: Context, element: Symbol) -> Symbol:
    if isinstance(element, Known):
        return Known(np.isscalar(element.value))
    if is_numeric(element) or sequences.is_sequence(element) or dicts.is_dict(element):
        return Known(isinstance(getattr(element, "type", None), Scalar))
    raise symbols.no_native_form("`np.isscalar` of", element)


@rule(callable, forwards=True)
def _callable(cx: Context, x: Symbol, /) -> Symbol:
    return Known(class_member(_exact_class(cx, x), "__call__") is not ABSENT)


def _name(cx: Context, name: Symbol) -> str:
    text = cx.constant(name, "the attribute's name")
    return text if isinstance(text, str) else cx.ir.exit()


@rule(getattr, forwards=True)
def _getattr(cx: Context, owner: Symbol, name: Symbol, default: Symbol = MISSING, /) -> Symbol:
    with cx.atomically():  # the default is also the result if a property raises
        found = cx.member(attributes.get_attribute(cx, owner, _name(cx, name)))
    result = default if symbols.is_missing(found) else found
    cx.ir.guard(result is not MISSING)
    return result


@rule(hasattr)
def _hasattr(cx: Context, owner: Symbol, name: Symbol, /) -> Symbol:
    cls, text = class_of(owner), _name(cx, name)
    is_builtin = is_numeric(owner) or cls in (list, tuple, dict, str, types.NoneType)
    if is_builtin and text != "mT":  # the only one that depends on the value
        return Known(class_member(cls, text) is not ABSENT)
    return Known(not symbols.is_missing(cx.member(attributes.get_attribute(cx, owner, text))))


@rule(
    {setattr: attributes.set_attribute, object.__setattr__: attributes.set_plainly}, forwards=True
)
def _setattr(
    store: Callable[..., None], cx: Context, owner: Symbol, name: Symbol, value: Symbol, /
) -> None:
    with cx.atomically():
        store(cx, cx.member(owner), _name(cx, name), value)


@rule(object.__init__)
def _object_init(cx: Context, owner: Symbol, /) -> Symbol:
    return NONE


@rule(super)
def _super(cx: Context, cls: Symbol, owner: Symbol, /) -> Symbol:
    return Built(super, (cls, owner))
