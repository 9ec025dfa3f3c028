"""Element-wise functions and their reductions. NumPy is asked for the dtypes and memory order."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from recursive.annotations.types import BOOL, Array, DType, Scalar
from recursive.core.ir import Attributes, Op, Value
from recursive.core.library import shipped_numpy as np
from recursive.core.ops import arrays, elementwise, python
from recursive.core.ops.reductions import ANY, ARGMAX, ARGMIN, SUM, Reduction
from recursive.core.rules import Context, Symbol, Unsupported, WrongForm, is_default, rule
from recursive.core.rules.numpy import indexing
from recursive.core.rules.numpy.operands import (
    as_array,
    as_operand,
    broadcast,
    cast,
    dtype_of,
    guard_fits,
    guard_has_elements,
    has_one_element,
    machine_dtype,
    order_of,
    sizes_of,
    type_of_operand,
)
from recursive.core.rules.registry import fold
from recursive.core.specialise import symbols
from recursive.core.specialise.examples import probe
from recursive.core.specialise.symbols import NONE, TRUE, ZERO, Known, array_type, is_array

_BINARY = (python.BINARY | python.COMPARISONS).values()
_SPECIAL_POWERS = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal}


class _UfuncFinder(np.lib.mixins.NDArrayOperatorsMixin):
    """Each of its operators gives the ufunc that NumPy takes it for."""

    def __array_ufunc__(self, ufunc: np.ufunc, *_: object, **__: object) -> np.ufunc:
        return ufunc


UFUNC_OF: dict[python.Operator, np.ufunc] = {
    **{op: op.reference(_UfuncFinder()) for op in python.UNARY.values()},
    **{op: op.reference(_UfuncFinder(), 0) for op in _BINARY if op.symbol != "@"},
}


def apply(cx: Context, ufunc: np.ufunc, *arguments: Symbol, spelled: Any = None) -> Symbol:
    """`spelled` is what the user called, if that was not the ufunc."""
    operands = [as_operand(cx, argument) for argument in arguments]
    if (folded := fold(ufunc, operands)) and symbols.scalar_type(folded):
        return folded
    op = elementwise.UFUNCS[ufunc]
    *inputs, output = _loop_dtypes(cx, ufunc, operands)
    if len(set(inputs)) > 1 or inputs[0].kind not in op.kinds:
        raise Unsupported(f"`np.{ufunc.__name__}` of {inputs[0]} and the like has no native form")
    if ufunc is np.power and inputs[0].kind == "i":
        negative = apply(cx, np.less, operands[1], Known(0))
        cx.ir.guard(cx.ir.negate(cx.ir.value(reduce_all(cx, ANY, negative))))
    if ufunc is np.power and (special := _special_power(np.power, *operands)):
        return apply(cx, special, cast(cx, operands[0], inputs[0]))
    result = emit(cx, op, ufunc, operands, inputs, output)
    if ufunc is np.power and cx.target.defers_to_numpy and inputs[0].kind == "f":
        _guard_roots_agree(cx, result, *operands)
    given = (a if is_array(a) else b for a, b in zip(arguments, operands, strict=True))  # even 0-d
    if ufunc is np.power and _may_take_root(spelled or ufunc, *given):
        return _with_roots(cx, result, *(cast(cx, operand, output) for operand in operands))
    return result


def power(cx: Context, base: Symbol, exponent: Symbol) -> Symbol:
    """`base ** exponent`, which NumPy does not always leave to `np.power`."""
    if is_array(base):
        if special := _special_power(pow, base, exponent):
            return apply(cx, special, base)
        if dtype_of(base).kind == "b":
            raise Unsupported("a power of booleans has no native form")
        if symbols.scalar_type(number := as_operand(cx, exponent)):
            for value in _unpromoted_exponents(base, number):
                if not isinstance(number, Known):
                    cx.ir.guard(cx.ir.value(apply(cx, np.not_equal, number, Known(value))))
                elif number.value == value:
                    raise Unsupported(f"`** {number.value!r}` has no native form with this NumPy")
    return apply(cx, np.power, base, exponent, spelled=pow)


def _unpromoted_exponents(base: Symbol, exponent: Symbol) -> Iterator[float]:
    """The values at which `**` gives another type than `np.power`, as some do until NumPy 2.2."""
    ones, one = probe(type_of_operand(base)), probe(type_of_operand(exponent))
    usual = np.power(ones, one)
    for value in (0, 1, *_SPECIAL_POWERS):
        with contextlib.suppress(OverflowError, ValueError):  # no such exponent, or no such power
            example = type(one)(value)
            found = ones**example
            if example == value and (type(found), found.dtype) != (type(usual), usual.dtype):
                yield value


def _special_power(function: Any, base: Symbol, exponent: Symbol) -> np.ufunc | None:
    """The cheaper ufunc that gives the same, down to what becomes of minus infinity."""
    if not (is_array(base) and dtype_of(base).kind == "f" and isinstance(exponent, Known)):
        return None
    if special := _SPECIAL_POWERS.get(exponent.value):
        corner = np.full(2, -np.inf, dtype_of(base))
        with np.errstate(all="ignore"):
            expected, found = function(corner, exponent.value), special(corner)
        if expected.dtype == found.dtype and np.array_equal(expected, found, equal_nan=True):
            return special
    return None


def _may_take_root(function: Any, base: Symbol, exponent: Symbol) -> bool:
    """Whether NumPy would take a square root, which `pow` is not at `-inf` and `-0.0`."""
    types = [type_of_operand(operand) for operand in (base, exponent)]
    if any(type.dtype.kind != "f" for type in types):
        return False
    if isinstance(exponent, Known) and exponent.value != 0.5:
        return False
    if isinstance(types[1], Array) and any(size != 1 for size in types[1].shape):
        return False
    corner, half = (
        type.cls(value) if isinstance(type, Scalar) else np.full_like(probe(type), value)
        for type, value in zip(types, (-np.inf, 0.5), strict=True)
    )
    with np.errstate(all="ignore"):
        return bool(np.isnan(function(corner, half)).any())


def _guard_roots_agree(cx: Context, powers: Value, base: Symbol, exponent: Symbol) -> None:
    """Where an array of exponents repeats a 0.5, only NumPy knows whether it takes the root."""
    if not is_array(exponent) or dtype_of(base).kind != "f" or dtype_of(exponent).kind != "f":
        return
    type, shape = array_type(exponent), array_type(powers).shape
    is_stretched = len(type.layout.order) < sum(size != 1 for size in shape)
    may_be_single = all(size in (1, None) for size in type.shape)
    if all(size == 1 for size in type.shape) or not (is_stretched or may_be_single):
        return

    def guard() -> tuple[()]:
        is_infinite, is_zero = apply(cx, np.isinf, base), apply(cx, np.equal, base, ZERO)
        is_edge = apply(cx, np.logical_or, is_infinite, is_zero)
        is_edge = apply(cx, np.logical_and, is_edge, apply(cx, np.signbit, base))
        differs = apply(cx, np.logical_and, is_edge, apply(cx, np.equal, exponent, Known(0.5)))
        cx.ir.guard(cx.ir.negate(cx.ir.value(reduce_all(cx, ANY, differs))))
        return ()

    cx.flow.branch(is_stretched or has_one_element(cx, exponent), guard, tuple)


def _with_roots(cx: Context, powers: Value, base: Value, exponent: Value) -> Value:
    is_half = apply(cx, np.equal, exponent, Known(0.5))
    differs = apply(cx, np.logical_and, is_half, apply(cx, np.less_equal, base, Known(0)))
    operands, dtype = [differs, apply(cx, np.sqrt, base), powers], dtype_of(powers)
    inputs = [BOOL.dtype, dtype, dtype]
    return emit(cx, elementwise.WHERE, lambda *xs: np.copy(xs[2]), operands, inputs, dtype)


def _loop_dtypes(cx: Context, ufunc: np.ufunc, operands: Sequence[Symbol]) -> list[DType]:
    types = [type_of_operand(operand) for operand in operands]
    weak = [isinstance(t, Scalar) and t.is_python and t != BOOL for t in types]
    given = [
        t.cls if isinstance(t, Scalar) and is_weak and not all(weak) else t.dtype
        for t, is_weak in zip(types, weak, strict=True)
    ]
    with cx.ir.exiting_on(TypeError):
        return [machine_dtype(dtype) for dtype in ufunc.resolve_dtypes((*given, None))]


def emit(
    cx: Context,
    op: Op,
    reference: Callable[..., Any],
    operands: Sequence[Symbol],
    inputs: Sequence[DType],
    output: DType,
) -> Value:
    sizes = broadcast(cx, *(sizes_of(cx, operand) for operand in operands), is_elementwise=True)
    values = [cast(cx, operand, dtype) for operand, dtype in zip(operands, inputs, strict=True)]
    if not sizes:
        return cx.ir.emit(op, values, Scalar(output.type))
    return cx.ir.new_array(op, values, output, sizes, order_of(reference, *operands))


def reduce(
    cx: Context,
    reduction: Reduction,
    array: Value,
    axes: Sequence[int],
    keepdims: bool = False,
    dtype: DType | None = None,
) -> Value:
    ir, sizes, axes = cx.ir, cx.ir.sizes(array), tuple(sorted(axes))
    if dtype is None:
        dtype = reduction.reference(np.ones(1, dtype_of(array))).dtype
    gives_position = reduction in (ARGMAX, ARGMIN)
    if not sizes:
        only = cast(cx, ZERO if gives_position else as_operand(cx, array), dtype)
        starts_at_zero = reduction is SUM and dtype.kind == "f"  # which takes the sign from -0.0
        return cx.ir.value(apply(cx, np.add, only, ZERO)) if starts_at_zero else only
    if not axes:
        raise Unsupported("a reduction over no axes has no native form")
    if reduction.needs_elements:
        for axis in axes:
            ir.guard(ir.less(0, sizes[axis]))
    source = array if gives_position else cast(cx, array, dtype)
    attrs: Attributes = {"reduction": reduction, "axes": axes, "keepdims": keepdims}
    kept = [1 if k in axes else size for k, size in enumerate(sizes) if keepdims or k not in axes]
    if not kept:
        return ir.emit(arrays.REDUCE, [source], Scalar(dtype.type), **attrs)
    order = None if gives_position else order_of(lambda x: x.sum(axes, keepdims=keepdims), array)
    if order:
        guard_has_elements(cx, array)
    elif sum(size != 1 for size in kept) > 1:
        guard_has_elements(cx, array, axes)
    return ir.new_array(arrays.REDUCE, [source], dtype, kept, order, **attrs)


def reduce_all(cx: Context, reduction: Reduction, operand: Symbol) -> Symbol:
    if not is_array(operand):
        return operand
    return reduce(cx, reduction, operand, range(array_type(operand).rank))


def store_result(cx: Context, result: Symbol, out: Symbol) -> Symbol:
    """Put a ufunc's result into `out`, if that is given."""
    if is_default(out):
        return result
    if not is_array(out):
        raise WrongForm("only an array as `out` has a native form")
    cx.ir.guard(bool(np.can_cast(dtype_of(result), dtype_of(out), "same_kind")))
    guard_fits(cx, sizes_of(cx, result), sizes_of(cx, out), is_stored=True)
    indexing.store(cx, out, cast(cx, result, dtype_of(out)))
    return out


@rule({ufunc: ufunc for ufunc in elementwise.UFUNCS})
def _call_ufunc(
    ufunc: np.ufunc, cx: Context, *args: Symbol, out: Symbol = NONE, where: Symbol = TRUE
) -> Symbol:
    cx.ir.guard(ufunc.nin <= len(args) <= ufunc.nin + is_default(out))
    if len(args) > ufunc.nin and ufunc in (np.maximum, np.minimum):  # the warning may be an error
        raise Unsupported(f"NumPy deprecates a third argument of `np.{ufunc.__name__}`: use `out=`")
    result, out = apply(cx, ufunc, *args[: ufunc.nin]), (*args, out)[ufunc.nin]
    return store_result(cx, result if where is TRUE else _merged(cx, where, result, out), out)


def _merged(cx: Context, mask: Symbol, result: Symbol, out: Symbol) -> Symbol:
    """`result` where `mask` holds, and elsewhere what `out` has."""
    is_plain = is_array(out) and array_type(out).layout.is_dense(array_type(out).shape)
    if not (is_plain and dtype_of(mask).kind == "b" and dtype_of(result) == dtype_of(out)):
        raise WrongForm("`where` is native with a mask, and an `out` like the result")
    return where(cx, mask, result, out)


def _common_dtype(*operands: Symbol) -> DType:
    return machine_dtype(np.result_type(*(probe(type_of_operand(x)) for x in operands)))


def select(cx: Context, *operands: Symbol) -> Value:
    """`np.where`, but a scalar for scalars."""
    dtype = _common_dtype(*operands[1:])
    return emit(cx, elementwise.WHERE, np.where, operands, [BOOL.dtype, dtype, dtype], dtype)


def where(cx: Context, *arguments: Symbol) -> Symbol:
    return as_array(cx, select(cx, *(as_operand(cx, argument) for argument in arguments)))


@rule(np.clip)
def _clip(cx: Context, a: Value, a_min: Symbol, a_max: Symbol, out: Symbol = NONE) -> Symbol:
    return _clip_method(cx, a, a_min, a_max, out)


@rule(np.ndarray.clip)
def _clip_method(
    cx: Context, a: Symbol, /, min: Symbol = NONE, max: Symbol = NONE, out: Symbol = NONE
) -> Symbol:
    if is_default(min) and is_default(max):
        raise Unsupported("`clip` with no bounds has no native form")
    if is_default(min) or is_default(max):
        ufunc, bound = (np.minimum, max) if is_default(min) else (np.maximum, min)
        return store_result(cx, apply(cx, ufunc, a, bound), out)
    operands = [as_operand(cx, argument) for argument in (a, min, max)]
    dtype = _common_dtype(*operands)
    return store_result(cx, emit(cx, elementwise.CLIP, np.clip, operands, [dtype] * 3, dtype), out)
