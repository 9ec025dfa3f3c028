"""Constant folding and bounds for scalars, so that checks which cannot fail leave no nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from recursive.annotations.types import DType
from recursive.core.analysis.ranges import interval_of
from recursive.core.library import shipped_numpy as np
from recursive.core.ops.onnx_tensors import HIGHEST, I64, LOWEST, Tensor

EXACT: dict[str, Callable[..., Any]] = {
    **{"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Neg": np.negative, "Abs": np.abs},
    **{"Max": np.maximum, "Min": np.minimum, "Where": np.where, "Cast": np.asarray},
    **{"Less": np.less, "LessOrEqual": np.less_equal, "Equal": np.equal},
    **{"And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor, "Not": np.logical_not},
}
_NEUTRAL = {"Add": 0, "Mul": 1, "And": True, "Or": False, "Xor": False}
_NEUTRAL_ON_THE_RIGHT = {**_NEUTRAL, "Sub": 0, "Div": 1}
_ABSORBING = {"And": False, "Or": True}
_FURTHEST = 8
_OF_EQUALS = {"Equal": True, "LessOrEqual": True, "Less": False}


def fold(op: str, inputs: Sequence[Tensor], dtype: DType) -> Tensor | None:
    """The result, if it takes no node."""
    graph, known = inputs[0].graph, [tensor.known for tensor in inputs]
    if op in EXACT and None not in known:
        with np.errstate(all="ignore"):
            return graph.literal(EXACT[op](*(tensor.literal for tensor in inputs)), dtype)
    if any(tensor.shape for tensor in inputs):
        return None
    if op == "Where" and (known[0] is not None or inputs[1] is inputs[2]):
        return inputs[1 if known[0] else 2]
    if len(inputs) != 2 or inputs[0].dtype.kind == "f":
        return None
    a, b = inputs
    if op in _NEUTRAL_ON_THE_RIGHT and b.known == _NEUTRAL_ON_THE_RIGHT[op]:
        return a
    if op in _NEUTRAL and a.known == _NEUTRAL[op]:
        return b
    if op in _ABSORBING and _ABSORBING[op] in known:
        return graph.literal(_ABSORBING[op], dtype)
    if op in _OF_EQUALS and a is b:
        return graph.literal(_OF_EQUALS[op], dtype)
    return _by_bounds(op, a, b, dtype) if a.dtype == I64 else None


def _by_bounds(op: str, a: Tensor, b: Tensor, dtype: DType) -> Tensor | None:
    low, high = (a, b) if a.bounds <= b.bounds else (b, a)
    if op in ("Max", "Min") and low.bounds[1] <= high.bounds[0]:
        return high if op == "Max" else low
    if op == "Equal" and low.bounds[1] < high.bounds[0]:
        return a.graph.literal(False, dtype)
    found = bounds(op, [a, b])
    return a.graph.literal(found[0], dtype) if found and found[0] == found[1] else None


def bounds(op: str, inputs: Sequence[Tensor]) -> tuple[int, int] | None:
    """Of the result, for scalars of int64. None if it may wrap round."""
    if any(tensor.shape for tensor in inputs) or inputs[-1].dtype != I64:
        return None
    if op == "Where":
        ends: Sequence[float] = [*inputs[1].bounds, *inputs[2].bounds]
    elif len(inputs) == 2:
        a, b = (tensor.bounds for tensor in inputs)
        rounds_down = op == "Div" and a[0] >= 0 and b[0] > 0
        ends = interval_of(np.floor_divide if rounds_down else EXACT.get(op), a, b)
    else:
        return None
    low, high = min(ends), max(ends)
    return (int(low), int(high)) if low >= LOWEST and high <= HIGHEST else None


def supposing(tensor: Tensor, tag: Tensor, value: int, depth: int = _FURTHEST) -> Any:
    """What `tensor` is if `tag` is `value`, or None if that does not settle it."""
    if tensor is tag or tensor.literal is not None:
        return np.int64(value) if tensor is tag else tensor.literal
    function = (
        np.take if tensor.op == "Gather" and tensor.needs[0].rank == 1 else EXACT.get(tensor.op)
    )
    if not (depth and function) or tensor.dtype.kind == "f" or tensor.shape:
        return None
    operands = []
    for operand in tensor.needs:
        operands.append(supposing(operand, tag, value, depth - 1))
        if operands[-1] is None:
            return None
    try:
        return np.asarray(function(*operands)).astype(tensor.dtype)
    except IndexError:
        return None
