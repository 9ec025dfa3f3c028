"""What the `onnx` rule of an op is given: a builder, and tensors whose operators append nodes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import field
from typing import Any, Protocol, TypeAlias

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import DType
from recursive.core.library import shipped_numpy as np

Size: TypeAlias = "int | Tensor"
Operand: TypeAlias = "Tensor | float | Sequence[Size]"
"""A number takes the dtype of the tensor that it meets, and a sequence is a vector of int64."""

BOOL, I64, U64, F64 = map(np.dtype, ("?", "i8", "u8", "f8"))
LOWEST, HIGHEST = -(2**63), 2**63 - 1


class OnnxBuilder(Protocol):
    """Appends nodes to the ONNX graph that is being exported."""

    def tick(self) -> int: ...
    def literal(self, value: Any, dtype: Any = I64) -> Tensor: ...
    def tensor(self, operand: Operand, dtype: DType = I64) -> Tensor: ...
    def node(self, op: str, *operands: Operand, **attributes: Any) -> Tensor: ...
    def stack(self, scalars: Sequence[Tensor]) -> Tensor: ...
    def concatenate(self, parts: Sequence[Tensor], axis: int) -> Tensor: ...
    def arange(self, count: Size) -> Tensor: ...
    def argsort(self, keys: Tensor, axis: int) -> Tensor: ...
    def either(self, test: Tensor, *ways: Callable[[], Tensor]) -> Tensor: ...
    def repeat(
        self, count: Size, initial: Sequence[Tensor], step: Callable[..., Sequence[Tensor]]
    ) -> list[Tensor]: ...


def _operator(op: str, swapped: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    return lambda a, b: a.graph.node(op, *((b, a) if swapped else (a, b)))


def _bitwise(op: str) -> Callable[..., Tensor]:
    return lambda a, *rest: a.graph.node(op if a.dtype == BOOL else f"Bitwise{op}", a, *rest)


@dataclass(eq=False, repr=False)
class Tensor:
    graph: OnnxBuilder
    dtype: DType
    shape: tuple[Size, ...]
    born: int
    """The builder's clock, or 0 for what is visible in every subgraph."""
    is_sequence: bool = False
    """Whether it is a sequence of such tensors, in which case only the rank of `shape` counts."""
    literal: Any = None
    name: str | None = None
    """Of an input or an initialiser, or of the free axis whose size this is."""
    bounds: tuple[int, int] = (LOWEST, HIGHEST)
    """Of an int64 scalar."""
    covers: frozenset[Tensor] = frozenset()
    """Of a size that broadcasting gave: the sizes that went into it."""
    op: str = ""
    needs: list[Tensor] = field(default_factory=list)
    """What must be computed if this is."""

    __add__, __radd__ = _operator("Add"), _operator("Add", swapped=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", swapped=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", swapped=True)
    __lt__, __gt__ = _operator("Less"), _operator("Less", swapped=True)
    __le__, __ge__ = _operator("LessOrEqual"), _operator("LessOrEqual", swapped=True)
    __and__, __or__, __xor__, __invert__ = map(_bitwise, ("And", "Or", "Xor", "Not"))
    eq, maximum, minimum = _operator("Equal"), _operator("Max"), _operator("Min")

    def __neg__(self) -> Tensor:
        return self.apply("Neg")

    def __abs__(self) -> Tensor:
        return self.apply("Abs") if self.dtype.kind in "if" else self

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no value until the model runs")

    def ne(self, other: Operand) -> Tensor:
        return ~self.eq(other)

    def apply(self, op: str, *others: Operand, **attributes: Any) -> Tensor:
        return self.graph.node(op, self, *others, **attributes)

    def select(self, chosen: Operand, otherwise: Operand) -> Tensor:
        """ONNX Runtime drops the sign of a zero that is `chosen`."""
        return self.apply("Where", chosen, otherwise)

    def like(self, number: float) -> Tensor:
        return self.graph.literal(number, self.dtype)

    def cast(self, dtype: Any) -> Tensor:
        dtype = np.dtype(dtype)
        return self if dtype == self.dtype else self.apply("Cast", dtype=dtype, to=dtype)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def known(self) -> Any:
        """The Python number of a scalar literal, or else None."""
        return None if self.literal is None or self.shape else self.literal.item()

    def reshape(self, shape: Sequence[Size]) -> Tensor:
        if as_shape(shape) == self.shape:
            return self
        return self.apply("Reshape", shape, shape=shape, allowzero=1)

    def ravel(self) -> Tensor:
        return self.reshape([product(self.shape)])

    def expand(self, shape: Sequence[Size]) -> Tensor:
        source, sizes = self, as_shape(shape)
        for axis in range(self.rank):
            # ONNX Runtime removes an `Expand` that only takes a known size from 1 to 0.
            if (self.shape[axis], sizes[axis - self.rank]) == (1, 0):
                source = source.narrow(axis, 0, 0)
        return source if sizes == source.shape else source.apply("Expand", shape, shape=shape)

    def unsqueeze(self, *axes: int) -> Tensor:
        shape = list(self.shape)
        for axis in sorted(axes):
            shape.insert(axis, 1)
        return self.apply("Unsqueeze", axes, shape=shape) if axes else self

    def transpose(self, order: Sequence[int]) -> Tensor:
        if list(order) == sorted(order):
            return self
        return self.apply("Transpose", shape=[self.shape[axis] for axis in order], perm=(*order,))

    def take(self, positions: Size, axis: int = 0) -> Tensor:
        """A negative position counts from the end, and one that is out of range fails the run."""
        positions = self.graph.tensor(positions)
        shape = (*self.shape[:axis], *positions.shape, *self.shape[axis + 1 :])
        return self.apply("Gather", positions, shape=shape, axis=axis)

    def narrow(self, axis: int, start: Size, count: Size, step: int = 1) -> Tensor:
        shape = as_shape((*self.shape[:axis], count, *self.shape[axis + 1 :]))
        if step == 1 and shape == self.shape:
            return self
        stop = self.graph.tensor(start) + count * step
        if step < 0:
            stop = (stop < 0).select(LOWEST, stop)
        return self.apply("Slice", [start], [stop], [axis], [step], shape=shape)


def as_size(size: Size) -> Size:
    return size if isinstance(size, int) or size.known is None else int(size.known)


def as_shape(sizes: Sequence[Size]) -> tuple[Size, ...]:
    return tuple(map(as_size, sizes))


def product(sizes: Sequence[Size]) -> Size:
    return as_size(functools.reduce(operator.mul, sizes, 1))


def broadcast(*shapes: Sequence[Size]) -> tuple[Size, ...]:
    """Sizes that meet are equal or 1, so any that is known stands for all."""
    result = []
    for axis in range(-max(map(len, shapes), default=0), 0):
        sizes = [shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1]
        known = [size for size in sizes if isinstance(size, int)]
        result.append(known[0] if known else functools.reduce(_stretched, sizes or [1]))
    return tuple(result)


def _stretched(a: Size, b: Size) -> Size:
    """If one size was itself made so of the other, it stands for both."""
    assert isinstance(a, Tensor) and isinstance(b, Tensor)
    if a is b or b in a.covers:
        return a
    if a in b.covers:
        return b
    size = a.eq(1).select(b, a)
    if size is not a and size is not b:
        size.covers = frozenset((a, b, *a.covers, *b.covers))
    return size
