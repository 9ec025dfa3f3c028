"""State goes round from one call to the next, so it needs one form and type for all calls."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from recursive.annotations.layout import Layout
from recursive.annotations.types import FLOAT, INT, Array, DType, Scalar
from recursive.annotations.values import type_of
from recursive.core.backends.onnx import narrowing
from recursive.core.backends.onnx.leaves import Leaves, described, forms, is_numeric, unpacked
from recursive.core.backends.onnx.outcomes import Refusal
from recursive.core.backends.onnx.values import Item, Object
from recursive.core.ops.onnx_tensors import Tensor
from recursive.core.specialise.symbols import same_constant

_NUMBERS = (INT, FLOAT)
_UNSETTLED = "give it a first value like those that it gets later, or call the module once first"


def changing(root: str, before: Leaves, packed: Item) -> Iterator[tuple[str, Item]]:
    """What the numbers and arrays become. All else must stay as it was."""
    after = unpacked(packed)
    if before.keys() != after.keys():
        is_new = bool(before) and not any(map(is_numeric, before.values()))
        hint = _UNSETTLED if is_new else "keep it in an array"
        raise Refusal(f"`{root}` grows or changes its form, and in ONNX it cannot", hint)
    for name, old in before.items():
        new = after[name]
        if is_numeric(old):
            yield name, new
        elif not _is_same_constant(old, new):
            reason = f"`{name}` is {described(old)} and changes, but only numbers and arrays can"
            raise Refusal(reason, None if isinstance(new, Object) else _UNSETTLED)


def _is_same_constant(a: Item, b: Item) -> bool:
    return isinstance(a, Object) and isinstance(b, Object) and same_constant(a.example, b.example)


def settled(
    name: str, before: Item, after: Item, example: Any, outputs: Iterable[Tensor]
) -> Array | Scalar:
    """The type of an input, widened to hold what the next call will be given too.

    `outputs` are the model's others.
    """
    ((kind, state),) = forms(before)
    type, later = _type(kind, state), [*itertools.starmap(_type, forms(after))]
    for new in later:
        if not (wider := _common_type(type, new)):
            raise Refusal(f"`{name}` changes from {type} to {new}", _UNSETTLED)
        type = wider
    if type.dtype.kind in "iu" and type.dtype != INT.dtype:
        limits = np.iinfo(type.dtype)
        if INT in later or (isinstance(example, int) and not limits.min <= example <= limits.max):
            raise Refusal(f"`{name}` is sometimes int and sometimes {type}", _UNSETTLED)
    numbers = [tensor for found, tensor in forms(after) if found in _NUMBERS]
    if type.dtype.itemsize == 8 or type.dtype.kind == "b":
        is_exact = narrowing.holds(type.dtype, example)
    elif type_of(example) in _NUMBERS:  # judged while it still has that type
        is_exact = kind not in _NUMBERS or narrowing.is_harmless(
            type.dtype, state, example, numbers, outputs
        )
    elif kind in _NUMBERS:
        is_exact = False
    elif set(later) == {FLOAT} and isinstance(kind, Scalar):
        return FLOAT
    else:
        is_exact = not numbers or narrowing.are_held(type.dtype, numbers)
    if not is_exact:
        reason = f"`{name}` is sometimes {type}, which cannot hold its other values"
        raise Refusal(reason, "give it one type, from its first value on")
    return type


def dense(dtype: DType, shape: Sequence[int | None]) -> Array:
    return Array(dtype, tuple(shape), Layout.dense(shape))


def _type(kind: object, tensor: Tensor) -> Array | Scalar:
    if isinstance(kind, Scalar):
        return kind
    return dense(tensor.dtype, [size if isinstance(size, int) else None for size in tensor.shape])


def _common_type(a: Array | Scalar, b: Array | Scalar) -> Array | Scalar | None:
    """As NumPy promotes, except that integers of two widths, which wrap differently, have none."""
    weak = [x.cls(0) for x in (a, b) if isinstance(x, Scalar) and x.is_python]
    strong = [x.dtype for x in (a, b) if not (isinstance(x, Scalar) and x.is_python)]
    dtype = np.result_type(*weak, *strong)
    left, right = (x.shape if isinstance(x, Array) else () for x in (a, b))
    if len(left) != len(right) or (dtype.kind != "f" and len(set(strong)) > 1):
        return None
    if isinstance(a, Array):
        return dense(dtype, [m if m == n else None for m, n in zip(left, right, strict=True)])
    return Scalar(dtype.type if strong else type(dtype.type(0).item()))
