"""Strings that are known only at run time: comparisons, slices, `+`, `ord` and `chr`.

A string from outside is a constant only while it is short and has not varied. It becomes one
again where an op needs its value: see `Loader.pin` and `Loader.foldable`.
"""

from __future__ import annotations

import sys

from recursive.annotations.types import BOOL, INT
from recursive.core.analysis.queries import inputs_of
from recursive.core.ir import Value
from recursive.core.ops import elementwise, objects
from recursive.core.ops.python import COMPARISONS, Operator
from recursive.core.rules import Context, Size, Symbol, is_default, rule
from recursive.core.rules.numpy.ufuncs import UFUNC_OF
from recursive.core.rules.registry import fold
from recursive.core.specialise import sequences, symbols
from recursive.core.specialise.builder import Condition, as_symbol
from recursive.core.specialise.symbols import STRING, Known, is_string, is_variable_string

_MOST_SEARCHED = 128


def compare(cx: Context, operator: Operator, left: Symbol, right: Symbol) -> Symbol | None:
    """None unless this compares a run-time string in a way that is native."""
    if operator.symbol not in COMPARISONS or not any(map(is_variable_string, (left, right))):
        return None
    if (a := _code_point(left)) is not None and (b := _code_point(right)) is not None:
        return cx.ir.emit(elementwise.UFUNCS[UFUNC_OF[operator]], [a, b], BOOL)
    if operator.symbol not in ("==", "!=") or (equal := _are_equal(cx, left, right)) is None:
        return None
    return as_symbol(equal if operator.symbol == "==" else cx.ir.negate(equal))


def _are_equal(cx: Context, left: Symbol, right: Symbol) -> Condition | None:
    if not (is_string(left) and is_string(right)):
        return False if symbols.is_atom(left) or symbols.is_atom(right) else None
    for text, other in ((left, right), (right, left)):
        outcome = cx.loader.pin_equality(text, other.value) if isinstance(other, Known) else None
        if outcome is not None:
            return outcome
    return cx.ir.emit(objects.EQUAL, [cx.box(left), cx.box(right)], BOOL)


def contains(cx: Context, container: Symbol, item: Symbol) -> Condition | None:
    """For one run-time character in a short constant. Otherwise None."""
    if not (isinstance(container, Known) and is_string(container)):
        return None
    if (code := _code_point(item)) is None or len(container.value) > _MOST_SEARCHED:
        return None
    ir = cx.ir
    return ir.negate(ir.all(ir.negate(ir.equal(code, ord(it))) for it in container.value))


def sliced(cx: Context, text: Symbol, part: Symbol) -> Symbol | None:
    """None unless `part` is a slice of ints with no step."""
    if not (cx.target.keeps_objects and symbols.is_built(part, slice)):
        return None
    ir, (start, stop, step) = cx.ir, map(cx.member, part.parts)
    if not is_default(step):
        return None
    length = sequences.length(cx, text)

    def bound(given: Symbol, default: Size) -> Size:
        index = default if is_default(given) else sequences.as_index(cx, given)
        return ir.select(ir.less(index, 0), ir.maximum(ir.add(index, length), 0), index)

    return ir.emit(objects.SUBSTRING, [cx.box(text), bound(start, 0), bound(stop, length)], STRING)


def joined(cx: Context, left: Symbol, right: Symbol) -> Symbol | None:
    """`left + right`, unless a loop may repeat it: only Python can grow a string in place."""
    if cx.rolled or not (is_string(left) and is_string(right) and cx.target.keeps_objects):
        return None
    return cx.ir.emit(objects.JOIN_STRINGS, [cx.box(left), cx.box(right)], STRING)


def _code_point(symbol: Symbol) -> Size | None:
    """Of what is known to be one character."""
    if isinstance(symbol, Known):
        return ord(symbol.value) if is_string(symbol) and len(symbol.value) == 1 else None
    made_from = inputs_of(symbol, objects.CHARACTER) if isinstance(symbol, Value) else ()
    return made_from[0] if made_from else None


@rule(ord, forwards=True)
def _ord(cx: Context, text: Symbol, /) -> Symbol:
    if (code := _code_point(text := cx.member(text))) is not None:
        return as_symbol(code)
    if not (is_string(text) and cx.target.keeps_objects):
        raise symbols.no_native_form("`ord` of", text)
    cx.ir.same_size(sequences.length(cx, text), 1)
    return cx.ir.emit(objects.CODE_POINT, [cx.box(text), 0], INT)


@rule(chr)
def _chr(cx: Context, number: Symbol, /) -> Symbol:
    if folded := fold(chr, [number]):
        return folded
    if not cx.target.keeps_objects:
        raise symbols.no_native_form("`chr` of", number)
    ir, code = cx.ir, sequences.as_index(cx, number)
    ir.guard(ir.both(ir.at_most(0, code), ir.at_most(code, sys.maxunicode)))
    return ir.emit(objects.CHARACTER, [code], STRING)
