"""Small examples of run-time values, so that NumPy and the type hints can be asked about them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numpy.lib.stride_tricks import as_strided

from recursive.annotations.types import Array, Scalar
from recursive.core.ir import Value
from recursive.core.library import shipped_numpy as np
from recursive.core.specialise import sequences, symbols
from recursive.core.specialise.context import Context
from recursive.core.specialise.outcomes import Unsupported
from recursive.core.specialise.symbols import Known, Record, Symbol, class_of, describe, is_tuple
from recursive.core.support.remedies import Remedy


def probe(type: Array | Scalar) -> Any:
    """Ones with the dtype, the memory order and the axes of size 1 of `type`. Other sizes are 2."""
    if isinstance(type, Scalar):
        return type.cls(1)
    return laid_out(type, [1 if size == 1 else 2 for size in type.shape])


def laid_out(type: Array, shape: Sequence[int]) -> Any:
    """Ones of this shape, with the dtype and the memory order of `type`."""
    strides, step = [0] * type.rank, 1
    for axis in reversed(type.layout.order):
        strides[axis] = step if axis in type.layout.packed_axes else 2 * step
        step = max(shape[axis], 1) * strides[axis]
    return as_strided(np.ones(step, type.dtype), shape, [s * type.dtype.itemsize for s in strides])


def example_of(cx: Context, symbol: Symbol, of_part: Callable[..., Any] | None = None) -> Any:
    """An object of the same type as `symbol`. `of_part` makes the items of a tuple or a list."""
    symbol, of_part = cx.member(symbol), of_part or example_of
    if isinstance(symbol, Known):
        return symbol.value
    if isinstance(symbol, Value) and isinstance(symbol.type, Array | Scalar):
        return probe(symbol.type)
    if is_tuple(symbol):
        return symbol.maker(*(of_part(cx, part) for part in symbol.parts))
    if class_of(symbol) is list:
        return [of_part(cx, item) for item in sequences.items(cx, symbol)]
    if isinstance(symbol, Record) and symbol.pointer and symbol.cls is not dict:
        return symbol.example
    if isinstance(symbol, Value) and (examples := cx.loader.examples_of(symbol)):
        return examples[0]
    raise Unsupported(
        f"what this {describe(symbol)} holds is known only at run time",
        Remedy.CONSTANT,
        symbols.remedy_for(symbol),
    )
