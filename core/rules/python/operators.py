"""Python's operators and truth test, dispatched on the types of their operands."""

from __future__ import annotations

import enum
import functools
import operator as std
import types
from collections import deque

from recursive.annotations.join import members
from recursive.annotations.types import BOOL, FLOAT, INT, Instance, Singleton, Union
from recursive.core.ir import Value
from recursive.core.library import shipped_numpy as np
from recursive.core.objects.directives import ScriptedObject
from recursive.core.objects.libraries import is_library
from recursive.core.objects.mro import class_member
from recursive.core.ops import objects
from recursive.core.ops.python import COMPARISONS, UNBOUND, Operator
from recursive.core.rules import Context, Symbol, Unsupported
from recursive.core.rules.numpy import indexing, matrices, subclasses, ufuncs
from recursive.core.rules.numpy.operands import as_operand, is_numeric
from recursive.core.rules.python import numbers, strings
from recursive.core.rules.registry import fold, runs_user_code
from recursive.core.specialise import attributes, calls, dicts, sequences, symbols
from recursive.core.specialise.builder import Condition, as_condition, as_symbol
from recursive.core.specialise.sequences import as_index
from recursive.core.specialise.symbols import Built, Known, Record, class_of, is_array, scalar_type
from recursive.core.support.remedies import Remedy

_LARGEST_FOLDED_COUNT = 4096
"""Past this, folding `**`, `<<` or a repetition could take any amount of time and memory."""


def unary(cx: Context, operator: Operator, operand: Symbol) -> Symbol:
    operand = cx.member(operand)
    if symbols.is_subclassed(operand):
        return subclasses.operate(cx, operator, unary, operand)
    if scalar_type(operand) and (folded := fold(operator.reference, [operand])):
        return folded
    if _is_python_number(operand):
        return numbers.unary(cx, operator, operand)
    if method := attributes.special_method(operand, operator.method):
        return calls.call(cx, method, [])
    if not is_numeric(operand):
        raise symbols.no_native_form(f"`{operator.symbol}` of", operand)
    return ufuncs.apply(cx, ufuncs.UFUNC_OF[operator], operand)


def binary(cx: Context, operator: Operator, left: Symbol, right: Symbol) -> Symbol:
    left, right, plain = cx.member(left), cx.member(right), operator.plain or operator
    if symbols.is_string(left) or symbols.is_string(right):
        if compared := strings.compare(cx, plain, left, right):
            return compared
        left, right = cx.loader.foldable([left, right])
    if _is_cheap_to_fold(plain, left, right) and (folded := fold(plain.reference, [left, right])):
        return folded
    if plain.symbol == "+" and (text := strings.joined(cx, left, right)):
        return text
    with cx.atomically():
        if _is_python_number(left) and _is_python_number(right):
            return numbers.binary(cx, plain, left, right)
        if _is_overloaded(operator, left, right):
            return _of_objects(cx, operator, left, right)
        if symbols.is_subclassed(left) or symbols.is_subclassed(right):
            return subclasses.operate(cx, operator, binary, left, right)
        if _is_numpy_operation(operator, left, right):
            result = _of_arrays(cx, plain, left, right)
            if not (operator.plain and is_array(left)):
                return result
            if plain.symbol == "@":
                raise Unsupported("`@=` has no native form")
            return ufuncs.store_result(cx, result, left)
        if sequences.is_sequence(left) or sequences.is_sequence(right):
            return _of_sequences(cx, operator, left, right)
        return _of_objects(cx, operator, left, right)


def _is_python_number(symbol: Symbol) -> bool:
    return scalar_type(symbol) in (BOOL, INT, FLOAT)


def _is_cheap_to_fold(operator: Operator, left: Symbol, right: Symbol) -> bool:
    if not (symbols.is_static(left) and symbols.is_static(right)):
        return False
    values = symbols.static_value(left), symbols.static_value(right)
    if not all(is_library(type(value)) or isinstance(value, enum.Enum) for value in values):
        return False
    grows = operator.symbol in ("**", "<<") or not (scalar_type(left) and scalar_type(right))
    return not grows or all(not isinstance(v, int) or v < _LARGEST_FOLDED_COUNT for v in values)


def _is_overloaded(operator: Operator, left: Symbol, right: Symbol) -> bool:
    """Whether a method in Python takes part, as one of a named tuple may."""
    plain = operator.plain or operator
    candidates = (left, operator.method), (left, plain.method), (right, plain.reflected)
    return any(name and attributes.special_method(owner, name) for owner, name in candidates)


def _is_numpy_operation(operator: Operator, left: Symbol, right: Symbol) -> bool:
    if is_numeric(left) and is_numeric(right):
        return True
    for number, sequence in ((left, right), (right, left)):
        if is_numeric(number) and not _is_python_number(number) and sequences.is_sequence(sequence):
            repeats_or_extends = operator.symbol in ("*", "*=", "+=")
            return (
                is_array(left)
                or not repeats_or_extends
                or (is_array(number) and not operator.plain)
            )
    return False


def _of_arrays(cx: Context, operator: Operator, left: Symbol, right: Symbol) -> Symbol:
    if operator.symbol == "@":
        return matrices.matmul(cx, left, right)
    if operator.symbol == "**":
        return ufuncs.power(cx, left, right)
    return ufuncs.apply(cx, ufuncs.UFUNC_OF[operator], left, right)


def _of_sequences(cx: Context, operator: Operator, left: Symbol, right: Symbol) -> Symbol:
    symbol = operator.symbol
    # An array on the right adds itself to the list before the list is asked to grow.
    if symbol == "+=" and class_of(left) is list and not hasattr(class_of(right), "__radd__"):
        calls.call(cx, Known(list.extend), [left, right])
        return left
    if symbol == "*" and _is_python_number(left):
        left, right = right, left
    is_list = class_of(left) is list
    is_same_kind = all(sequences.is_sequence(side) for side in (left, right)) and (
        is_list == (class_of(right) is list)
    )
    if symbol in ("==", "!=") and is_same_kind:
        lefts, rights = sequences.items(cx, left), sequences.items(cx, right)
        pairs = map(functools.partial(is_equal_item, cx), lefts, rights)
        equal = cx.ir.both(len(lefts) == len(rights), cx.ir.all(pairs))
        return as_symbol(equal if symbol == "==" else cx.ir.negate(equal))
    if symbol == "+" and is_same_kind and is_list:
        return sequences.concatenated(cx, left, right)
    if symbol in ("+", "+=") and is_same_kind:
        items = [*sequences.items(cx, left), *sequences.items(cx, right)]
    elif symbol == "*" and scalar_type(right) == INT:
        items = list(sequences.items(cx, left))
        if is_list and len(items) == 1:
            return sequences.repeated(cx, items[0], as_index(cx, right))
        count = cx.constant(right, "the count")
        if count * len(items) > 4 * sequences.MAX_UNROLLED:
            raise Unsupported("this repetition is too long to unroll", Remedy.ARRAY)
        items *= count
    else:
        raise symbols.no_native_form(f"`{symbol}` of", left, "and", right)
    return sequences.new_list(cx, items) if is_list else symbols.tuple_of(items)


def is_equal_item(cx: Context, a: Symbol, b: Symbol) -> Condition:
    """`a is b or a == b`, as containers compare. The two differ for NaN, arrays and objects."""
    a, b = cx.member(a), cx.member(b)
    is_reflexive = [
        (isinstance(side, Built) and not symbols.is_subclassed(side))
        or symbols.is_string(side)
        or (isinstance(side, Known) and side.value == side.value)
        or (isinstance(side, Value) and (type := scalar_type(side)) and type.dtype.kind != "f")
        for side in (a, b)
    ]
    if not any(is_reflexive):
        raise symbols.no_native_form("finding", a, "in a container")
    return truth(cx, binary(cx, COMPARISONS["=="], a, b))


def _of_objects(cx: Context, operator: Operator, left: Symbol, right: Symbol) -> Symbol:
    plain = operator.plain or operator
    assert plain.reflected
    attempts = [(left, plain.method, right)]
    left_class, right_class = class_of(left), class_of(right)
    if left_class is not right_class or plain.symbol in COMPARISONS:
        attempts.append((right, plain.reflected, left))
    if left_class is not right_class and issubclass(right_class, left_class):
        raise Unsupported("an operator between a class and its subclass has no native form")
    for owner, name, other in [(left, operator.method, right)] * bool(operator.plain) + attempts:
        if method := attributes.special_method(owner, name):
            result = cx.member(calls.call(cx, method, [other]))
            if not symbols.is_constant(result, NotImplemented):
                return result
        elif not _declines(owner, name, other):
            break
    else:
        if plain.symbol not in ("==", "!="):
            cx.ir.exit()
        same = is_same(cx, left, right)
        return as_symbol(same if plain.symbol == "==" else cx.ir.negate(same))
    raise symbols.no_native_form(f"`{operator.symbol}` of", left, "and", right)


def _declines(owner: Symbol, name: str, other: Symbol) -> bool:
    """Whether a special method that is not in Python gives `NotImplemented` for `other`."""
    cls = class_of(owner)
    if name == "__ne__" and attributes.special_method(owner, "__eq__"):
        return False
    if _is_python_number(owner):
        return not issubclass(class_of(other), int | float)
    inherited = class_member(cls, name) is class_member(object, name)
    return cls is types.NoneType or inherited


def truth(cx: Context, symbol: Symbol) -> Condition:
    ir, symbol = cx.ir, symbols.plain_array(cx.member(symbol))
    if isinstance(symbol, Known) and not runs_user_code(symbol):
        return bool(symbol.value)
    if is_array(symbol):
        ir.guard(ir.equal(ir.product(ir.sizes(symbol)), 1))
        symbol = indexing.first_element(cx, symbol)
    if scalar_type(symbol):
        return ir.cast(ir.value(as_operand(cx, symbol)), BOOL)
    cls = class_of(symbol)
    with cx.atomically():
        if method := attributes.special_method(symbol, "__bool__"):
            result = cx.member(calls.call(cx, method, []))
            ir.guard(scalar_type(result) == BOOL)
            return as_condition(result)
        is_sized = (
            sequences.is_sequence(symbol) or dicts.is_dict(symbol) or cls in (range, deque, str)
        )
        if is_sized or attributes.special_method(symbol, "__len__"):
            return truth(cx, calls.call(cx, Known(len), [symbol]))
    if hasattr(cls, "__bool__") or hasattr(cls, "__len__"):
        raise symbols.no_native_form("the truth of", symbol)
    return True


def is_same(cx: Context, left: Symbol, right: Symbol) -> Condition:
    """`left is right`"""
    for a, b in ((left, right), (right, left)):
        if isinstance(a, Value) and isinstance(a.type, Union) and isinstance(b, Known):
            if b.value is UNBOUND and Singleton(UNBOUND) not in members(a.type):
                return False
            return cx.decide(a, lambda a=a, b=b: as_symbol(is_same(cx, cx.member(a), b)))  # type: ignore[misc]
    left, right = cx.member(left), cx.member(right)
    if types.NoneType not in (class_of(left), class_of(right)):
        left, right = (
            attributes.behind_handle(cx, it) if issubclass(class_of(it), ScriptedObject) else it
            for it in (left, right)
        )
    if class_of(left) is not class_of(right):
        return False
    if class_of(left) in (bool, np.bool):
        return truth(cx, binary(cx, COMPARISONS["=="], left, right))
    if symbols.is_subclassed(left) and symbols.is_subclassed(right):
        instances = cx.member(left.parts[2]), cx.member(right.parts[2])
        left, right = instances if all(map(_is_object, instances)) else (left, right)
    if isinstance(left, Known) and isinstance(right, Known):
        if not (scalar_type(left) or isinstance(left.value, str | np.dtype)):
            return std.is_(left.value, right.value)
    elif all(map(_is_object, (left, right))):
        if left is right or any(isinstance(s, Record) and not s.pointer for s in (left, right)):
            return left is right
        return cx.ir.emit(objects.SAME, [cx.ir.value(left), cx.ir.value(right)], BOOL)
    elif class_of(left) in (types.FunctionType, types.MethodType, functools.partial):
        first, second = _address(cx, left), _address(cx, right)
        if first and second:
            return cx.ir.emit(objects.SAME, [first, second], BOOL)
    raise symbols.no_native_form("`is` between two of", left)


def _address(cx: Context, symbol: Symbol) -> Value | None:
    """None for an object that the code has made, which does not exist yet."""
    if isinstance(symbol, Known):
        return cx.ir.pointer(symbol.value)
    return symbol if isinstance(symbol, Value) else symbol.pointer


def _is_object(symbol: Symbol) -> bool:
    is_pointer = isinstance(symbol, Value) and isinstance(symbol.type, Instance)
    return is_pointer or isinstance(symbol, Record)
