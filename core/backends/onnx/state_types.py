"""State goes round from one call to the next, so it needs one type for all calls.

State that is sometimes a Python number may be kept in a narrower NumPy type:

    self.level = 0.0;  self.level += x[0]       yes: a float32 holds 0.0
    self.gain = 0.1;   self.gain += x[0]        yes: NumPy too makes a float32 of it first
    self.time = 0.0;   self.time += 0.001       no, if another path makes it a float32

That is judged on a translation in which the number still has its Python type.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from recursive.annotations.layout import Layout
from recursive.annotations.types import FLOAT, INT, Array, DType, Scalar
from recursive.annotations.values import type_of
from recursive.core.backends.onnx import folding
from recursive.core.backends.onnx.builder import ModelBuilder
from recursive.core.backends.onnx.values import Inexpressible
from recursive.core.library import shipped_numpy as np
from recursive.core.ops.onnx_tensors import Tensor

Forms = list[tuple[object, Tensor]]
"""What a number or an array may be: its `Scalar` type or `np.ndarray`, with its tensor."""

_NUMBERS = (INT, FLOAT)
_MOST_VALUES = 16
_PASSED_ON = {
    **{"If": slice(1, None), "Loop": slice(-2, None), "Where": slice(1, None)},
    **{"Gather": slice(1), "Unsqueeze": slice(1), "Concat": slice(None), "": slice(None)},
}
"""Of a tensor's `needs`, those that its elements are taken from. A parameter has no op."""
ONE_TYPE = "give it one type, from its first value on"
UNSETTLED = "give it a first value like those that it gets later, or call the module once first"


def settled(
    name: str, before: Forms, after: Forms, example: Any, outputs: Iterable[object]
) -> tuple[Array | Scalar, list[Array | Scalar]]:
    """The type of an input, widened to hold what the next call is given too, and the types of that.

    `outputs` are the model's others.
    """
    ((kind, state),) = before
    type, later = type_of_form(kind, state), [*itertools.starmap(type_of_form, after)]
    for new in later:
        if not (wider := _common_type(type, new)):
            raise Inexpressible(f"`{name}` changes from {type} to {new}", UNSETTLED)
        type = wider
    if type.dtype.kind in "iu" and type.dtype != INT.dtype:
        limits = np.iinfo(type.dtype)
        if INT in later or (isinstance(example, int) and not limits.min <= example <= limits.max):
            raise Inexpressible(f"`{name}` is sometimes int and sometimes {type}", UNSETTLED)
    numbers = [tensor for found, tensor in after if found in _NUMBERS]
    if type.dtype.itemsize == 8 or type.dtype.kind == "b":
        is_exact = _holds(type.dtype, example)
    elif type_of(example) in _NUMBERS:  # judged while it still has that type
        is_exact = kind not in _NUMBERS or _is_harmless(
            type.dtype, state, example, numbers, outputs
        )
    elif kind in _NUMBERS:
        is_exact = False
    elif set(later) == {FLOAT} and isinstance(kind, Scalar):
        return FLOAT, later
    else:
        is_exact = not numbers or _are_held(type.dtype, numbers)
    if not is_exact:
        reason = f"`{name}` is sometimes {type}, which cannot hold its other values"
        raise Inexpressible(reason, ONE_TYPE)
    return type, later


def dense(dtype: DType, shape: Sequence[int | None]) -> Array:
    return Array(dtype, tuple(shape), Layout.dense(shape))


def type_of_form(kind: object, tensor: Tensor) -> Array | Scalar:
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


def _holds(dtype: DType, value: Any) -> bool:
    """Whether a number or an array stays the same in this dtype."""
    given = np.asarray(value)
    with np.errstate(all="ignore"):
        narrow = given.astype(dtype)
        is_same = np.array_equal(narrow.astype(given.dtype), given, equal_nan=True)
    return is_same and np.array_equal(narrow, given, equal_nan=True)


def _are_held(dtype: DType, numbers: Sequence[Tensor]) -> bool:
    """Whether these are all constants that stay the same in this dtype."""
    values = _values(numbers, numbers[0].like(0), 0)
    return values is not None and all(_holds(dtype, value) for value in values)


def _is_harmless(
    dtype: DType, state: Tensor, first: Any, later: Sequence[Tensor], outputs: Iterable[object]
) -> bool:
    """`state` is the input, `later` the Python numbers that it may become, `outputs` all else."""
    if (values := _values(later, state, first)) is None:
        return False
    copies, users = _uses(state)
    if dtype.kind != "f":  # arithmetic on it would now wrap round
        values = _values([*later, *(x for x in users if x.dtype == state.dtype)], state, first)
    if values is not None and all(_holds(dtype, value) for value in values):
        return True
    is_only_cast = all(user.op == "Cast" and user.dtype == dtype for user in users)
    return state.dtype != dtype and is_only_cast and copies.isdisjoint(outputs)


def sources_of(tensor: Tensor) -> Sequence[Tensor]:
    return tensor.needs[_PASSED_ON.get(tensor.op, slice(0))]


def _values(results: Sequence[Tensor], state: Tensor, first: Any) -> set[Any] | None:
    """All that `state` can be if it is fed any of `results`, or None if that is not just a few."""
    found: dict[Tensor, set[Any]] = {
        state: {first},
        **{x: set() for x in results if x is not state},
    }
    count = 0
    while count != (count := sum(1 + len(values) for values in found.values())):
        for tensor, values in [*found.items()]:
            if tensor.literal is not None and tensor is not state:
                values.update(tensor.literal.ravel().tolist())
            elif sources := results if tensor is state else sources_of(tensor):
                values.update(*(found.setdefault(source, set()) for source in sources))
            elif function := folding.EXACT.get(tensor.op):
                operands = [found.setdefault(operand, set()) for operand in tensor.needs]
                with np.errstate(all="ignore"):
                    values.update(function(*row).item() for row in itertools.product(*operands))
            elif tensor is not state:
                return None
            if len(values) > _MOST_VALUES:
                return None
    return found[state]


def _uses(state: Tensor) -> tuple[set[Tensor], list[Tensor]]:
    """The tensors that may be `state` unchanged, and those that are computed from one of them."""
    assert isinstance(state.graph, ModelBuilder)
    tensors, copies = [it for node in state.graph.main.walk() for it in node.defined], {state}
    while new := {x for x in tensors if not copies.isdisjoint(sources_of(x))} - copies:
        copies |= new
    return copies, [x for x in tensors if x not in copies and not copies.isdisjoint(x.needs)]
