"""Functions that make arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from recursive.annotations.types import FLOAT, INT, DType, Scalar
from recursive.core.ir import Value
from recursive.core.library import shipped_numpy as np
from recursive.core.ops import tensors
from recursive.core.rules import Context, Size, Symbol, Unsupported, WrongForm, is_default, rule
from recursive.core.rules.numpy import indexing, operands, views
from recursive.core.rules.numpy.operands import as_dtype, as_operand, as_sizes, cast, copy, dtype_of
from recursive.core.rules.numpy.terms import Term, call, loop
from recursive.core.specialise import iteration, symbols
from recursive.core.specialise.builder import as_symbol
from recursive.core.specialise.sequences import as_index
from recursive.core.specialise.symbols import NONE, ONE, ZERO, Known, array_type, scalar_type

_LARGEST_ARRAY = 2**32
"""In elements. A larger request may fail, and must then do so in the base tier."""
_BOUNDS = ("start", "stop", "step")
_DOUBLES, _INTS = (FLOAT, Scalar(np.float64)), (INT, Scalar(np.int64))


def allocate(cx: Context, sizes: Sequence[Size], dtype: DType, order: Any = "C") -> Value:
    """An array of sizes that the user chose."""
    ir = cx.ir
    total: Size = 1
    for size in sizes:
        ir.guard(ir.at_most(0, size))
        total = ir.checked("mul", total, ir.maximum(size, 1))
    ir.guard(ir.at_most(total, _LARGEST_ARRAY))
    return operands.empty(cx, sizes, dtype, operands.named_order(order, len(sizes)))


def _filled(cx: Context, array: Value, value: Symbol) -> Value:
    if not is_default(value):
        indexing.fill(cx, array, value)
    return array


def zeros(cx: Context, sizes: Sequence[Size], dtype: DType) -> Value:
    return _filled(cx, allocate(cx, sizes, dtype), ZERO)


def unless_empty(
    cx: Context,
    array: Value,
    axes: Sequence[int],
    keepdims: bool,
    fill: np.generic,
    reduce: Callable[[], Symbol],
) -> Symbol:
    """`reduce()`, or `fill` if there is nothing along `axes`, which native code leaves to NumPy."""
    if not cx.target.is_exported:
        return reduce()
    sizes = cx.ir.sizes(array)
    kept = [1 if k in axes else size for k, size in enumerate(sizes) if keepdims or k not in axes]

    def filled() -> Symbol:
        return _filled(cx, allocate(cx, kept, fill.dtype), Known(fill)) if kept else Known(fill)

    has_elements = cx.ir.less(0, cx.ir.product([sizes[axis] for axis in axes]))
    return cx.flow.branch(has_elements, lambda: [reduce()], lambda: [filled()])[0]


@rule({np.empty: NONE, np.zeros: ZERO, np.ones: ONE})
def _new(fill: Symbol, cx: Context, shape: Symbol, dtype: Symbol = NONE, order: Any = "C") -> Value:
    return _filled(cx, allocate(cx, as_sizes(cx, shape), as_dtype(cx, dtype, float), order), fill)


def order_like(model: Value, order: object) -> Sequence[int] | None:
    if order in ("K", None):
        return operands.order_of(np.empty_like, model)
    return operands.named_order(order, array_type(model).rank)


@rule({np.empty_like: NONE}, {np.zeros_like: ZERO}, {np.ones_like: ONE})
def _new_like(
    fill: Symbol, cx: Context, a: Value, /, dtype: Symbol = NONE, order: Any = "K"
) -> Value:
    element = as_dtype(cx, dtype, dtype_of(a))
    return _filled(cx, operands.empty(cx, cx.ir.sizes(a), element, order_like(a, order)), fill)


@rule(np.full)
def _full(
    cx: Context, shape: Symbol, fill_value: Symbol, dtype: Symbol = NONE, order: Any = "C"
) -> Symbol:
    value = as_operand(cx, fill_value)
    return _new(value, cx, shape, Known(as_dtype(cx, dtype, dtype_of(value))), order)


@rule(np.full_like)
def _full_like(cx: Context, a: Value, fill_value: Symbol, dtype: Symbol = NONE) -> Symbol:
    return _new_like(as_operand(cx, fill_value), cx, a, dtype)


@rule(np.ndarray.fill)
def _fill_method(cx: Context, a: Value, value: Symbol, /) -> None:
    cx.ir.guard(not symbols.is_array(value := as_operand(cx, value)))
    indexing.fill(cx, a, value)


@rule(np.eye)
def _eye(cx: Context, N: Size, M: Symbol = NONE, k: Size = 0, dtype: Symbol = NONE) -> Symbol:
    columns = N if is_default(M) else as_index(cx, M)
    result = zeros(cx, [N, columns], as_dtype(cx, dtype, float))
    _filled(cx, views.diagonal(cx, result, k, writeable=True), ONE)
    return result


@rule(np.identity)
def _identity(cx: Context, n: Size, dtype: Symbol = NONE) -> Symbol:
    return _eye(cx, n, dtype=dtype)


def range_bounds(given: Sequence[Symbol]) -> list[Symbol]:
    """The start, stop and step that one to three arguments mean."""
    return [ZERO, *given, ONE] if len(given) == 1 else [*given, ONE][:3]


def int_range(cx: Context, *bounds: Symbol, dtype: Symbol = NONE) -> Symbol:
    if not 1 <= len(bounds) <= 3 or any(scalar_type(bound) not in _INTS for bound in bounds):
        raise WrongForm("only `np.arange` of ints has a native form")
    start, stop, step = (as_index(cx, bound) for bound in range_bounds(bounds))
    ir, element = cx.ir, as_dtype(cx, dtype, np.int64)
    if element.kind == "b" or (element.itemsize < 8 and len(bounds) > 1):
        raise Unsupported(f"this `np.arange` of {element} has no native form")
    length = iteration.range_length(cx, start, stop, step)
    if cx.target.takes(tensors.ARANGE):
        return _whole_range(cx, start, length, step, element)
    result = allocate(cx, [length], element)

    def put(i: Size) -> None:
        value = as_symbol(ir.add(start, ir.multiply(i, step)))
        indexing.set_element(cx, result, [i], cast(cx, value, element))

    iteration.count(cx, length, put)
    return result


def _whole_range(cx: Context, start: Size, length: Size, step: Size, dtype: DType) -> Value:
    counts = Term(cx, cx.ir.new_array(tensors.ARANGE, [length], np.dtype(np.int64), [length]))
    counts = counts if step == 1 else counts * step
    return (counts if start == 0 else counts + start).astype(dtype).value


def _doubles(cx: Context, *numbers: Symbol) -> list[Term]:
    if any(scalar_type(number) not in _DOUBLES + _INTS for number in numbers):
        raise WrongForm("evenly spaced numbers are native between ints and floats")
    return [Term(cx, number).astype(np.float64) for number in numbers]


@rule(np.linspace)
def _linspace(
    cx: Context,
    start: Symbol,
    stop: Symbol,
    num: Size = 50,
    endpoint: bool = True,
    *,
    dtype: Symbol = NONE,
) -> Symbol:
    ir, (first, last), wanted = cx.ir, _doubles(cx, start, stop), as_dtype(cx, dtype, float)
    if wanted.kind != "f":
        raise WrongForm("`linspace` is native for floats")
    ir.guard(ir.at_most(0, num))
    steps, span = ir.maximum(ir.subtract(num, int(endpoint)), 1), last - first
    (span.equals(0) | (span / steps).differs(0)).guard()  # NumPy avoids the underflow
    positions = call(cx, np.arange, num)
    result = positions * (span / steps) + first
    if endpoint:
        result = positions.equals(steps).select(last, result)
    is_view = np.linspace(0, 1, 2, dtype=wanted).base is not None and ir.less(int(endpoint), num)
    return views.of_temporary(cx, result.astype(wanted).value, is_view)


@rule(np.arange)
def _arange(cx: Context, *bounds: Symbol, dtype: Symbol = NONE, **named: Symbol) -> Symbol:
    names = _BOUNDS[len(bounds) :][: len(named)]
    if named and (named.keys() != set(names) or names == ("start",)):
        raise Unsupported("this call of `np.arange` has no native form")
    bounds = (*bounds, *map(named.__getitem__, names))
    if len(bounds) > 3 or not any(scalar_type(bound) in _DOUBLES for bound in bounds):
        return int_range(cx, *bounds, dtype=dtype)
    first, end, stride = _doubles(cx, *range_bounds(bounds))
    if as_dtype(cx, dtype, float) != np.float64:
        raise WrongForm("a range with float bounds is native in float64")
    for bound in (first, end, stride):
        (abs(bound) < operands.EXACT_IN_FLOAT).guard()
    steps = (end - first) / stride
    (steps.differs(0) | end.equals(first)).guard()
    whole = steps.apply(np.ceil)
    (abs(whole) < operands.EXACT_IN_FLOAT).guard()
    length = cx.ir.maximum(whole.astype(np.int64).index, 0)
    result = Term(cx, allocate(cx, [length], np.dtype(np.float64)))
    second = first + stride

    @loop(cx, 0, length)
    def _(i: Term) -> None:  # NumPy steps by the rounded distance between the first two
        result[i] = (i > 1).select(first + i * (second - first), i.equals(0).select(first, second))

    return result.symbol


@rule(np.meshgrid)
def _meshgrid(cx: Context, *xi: Symbol, indexing: Any = "xy") -> Symbol:
    vectors, axes = [operands.as_array(cx, x) for x in xi], list(range(len(xi)))
    cx.ir.guard(indexing in ("xy", "ij"))
    if len(xi) < 2 or any(array_type(vector).rank != 1 for vector in vectors):
        raise WrongForm("`meshgrid` is native for two or more vectors")
    if indexing == "xy":
        axes[:2] = 1, 0
    sizes = [cx.ir.sizes(vectors[k])[0] for k in axes]
    sources = [[(0,) if axis == k else () for axis in axes] for k in range(len(xi))]
    return symbols.tuple_of(
        copy(cx, views.remap(cx, *pair, sizes)) for pair in zip(vectors, sources, strict=True)
    )
