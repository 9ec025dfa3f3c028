"""Appends ONNX nodes, in dtypes that ONNX Runtime has kernels for, and none twice."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import field
from typing import Any

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import DType
from recursive.core.backends.onnx import folding
from recursive.core.ir import Span
from recursive.core.library import shipped_numpy as np
from recursive.core.ops.onnx_tensors import (
    BOOL,
    I64,
    LOWEST,
    U64,
    Operand,
    Size,
    Tensor,
    as_shape,
    as_size,
    broadcast,
)

_LONGEST_AXIS = 2**40
_TESTS = frozenset(("Equal", "Less", "LessOrEqual", "IsNaN", "IsInf"))
_ORDERING = frozenset(
    ("Less", "LessOrEqual", "Max", "Min", "ArgMax", "ArgMin", "ReduceMax", "ReduceMin")
)
_WIDE_ONLY = _ORDERING | {
    *("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Sign", "Equal", "Where", "MatMul", "CumSum")
}
"""Of the integers and bool, these are given only int32 and int64."""


@dataclass(frozen=True)
class TensorType:
    """The type of a tensor that is yet to be made. A size of None is not known."""

    dtype: DType
    shape: tuple[Size | None, ...]
    is_sequence: bool = False


LOOP_HEADER = TensorType(I64, ()), TensorType(BOOL, ())
"""The first parameters of a loop's body: the number of the trip, and whether to go on."""


@dataclass(eq=False)
class Subgraph:
    """The main graph or a subgraph."""

    parameters: list[Tensor] = field(default_factory=list)
    nodes: list[Operation] = field(default_factory=list)
    results: list[Tensor] = field(default_factory=list)

    def walk(self) -> Iterator[Operation]:
        for node in self.nodes:
            yield node
            for body in node.bodies:
                yield from body.walk()


@dataclass(eq=False)
class Operation:
    """One ONNX node."""

    op: str
    inputs: Sequence[Tensor | None]
    attributes: dict[str, Any]
    span: Span
    outputs: list[Tensor] = field(default_factory=list)

    @property
    def bodies(self) -> list[Subgraph]:
        return [it for it in self.attributes.values() if isinstance(it, Subgraph)]

    @property
    def defined(self) -> list[Tensor]:
        return [*self.outputs, *(it for body in self.bodies for it in body.parameters)]


class ModelBuilder:
    def __init__(self, span: Span) -> None:
        self.span, self.clock = span, 0
        self.main = self._body = Subgraph()
        self.weights: dict[Tensor, np.ndarray[Any, Any]] = {}
        self._literals: dict[Hashable, Tensor] = {}
        self._done: ChainMap[Hashable, Tensor] = ChainMap()
        self.facts: tuple[tuple[Tensor, bool], ...] = ()
        """The outcomes of the tests that lead here."""

    def tick(self) -> int:
        self.clock += 1
        return self.clock

    # Tensors that every subgraph can see

    def literal(self, value: Any, dtype: Any = I64) -> Tensor:
        with np.errstate(all="ignore"):
            array = np.asarray(value).astype(dtype)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._literals:
            self._literals[key] = tensor = Tensor(self, array.dtype, array.shape, 0, literal=array)
            if array.dtype == I64 and not array.shape:
                tensor.bounds = int(array), int(array)
        return self._literals[key]

    def weight(self, name: str | None, array: np.ndarray[Any, Any]) -> Tensor:
        self.weights[tensor := Tensor(self, array.dtype, array.shape, 0, name=name)] = array
        return tensor

    def input(self, name: str, slot: TensorType) -> Tensor:
        outer = self._body, self._done
        self._body, self._done = self.main, ChainMap(self._done.maps[-1])
        tensor = self.parameter(slot)
        self._body, self._done = outer
        tensor.name = name
        for visible in (tensor, *tensor.shape):
            if isinstance(visible, Tensor):
                visible.born = 0
        return tensor

    # Nodes

    def tensor(self, operand: Operand, dtype: DType = I64) -> Tensor:
        if isinstance(operand, Tensor):
            return operand
        if not isinstance(operand, Sequence):
            return self.literal(operand, dtype)
        return self.stack([self.tensor(size) for size in operand])

    def node(
        self,
        op: str,
        *operands: Operand,
        dtype: DType | None = None,
        shape: Sequence[Size | None] | None = None,
        **attributes: Any,
    ) -> Tensor:
        """Unless told otherwise, the node is taken to be element-wise."""
        data = operands[op == "Where" :]
        common = next((x.dtype for x in data if isinstance(x, Tensor)), I64)
        inputs = [self.tensor(operand, common) for operand in operands]
        dtype = dtype if dtype is not None else BOOL if op in _TESTS else common
        if (folded := folding.fold(op, inputs, dtype)) is not None:
            return folded
        if op == "Div" and common.kind in "iu" and _is_lone_one(inputs[0]):
            return _integer_reciprocal(inputs[1]).expand(broadcast(*(x.shape for x in inputs)))
        is_narrow = common.str[1:] not in ("f4", "f8", "i4", "i8")
        if op in _WIDE_ONLY and is_narrow and (op, common) != ("Div", U64):
            return self._widened(op, inputs, common, dtype, shape=shape, **attributes)
        key = op, *inputs, *attributes.items()
        if key not in self._done:
            shape = broadcast(*(x.shape for x in inputs)) if shape is None else shape
            (result,) = self.emit(op, inputs, [TensorType(dtype, tuple(shape))], **attributes)
            result.bounds = folding.bounds(op, inputs) or result.bounds
            self._done[key] = result
        return self._done[key]

    def _widened(
        self, op: str, inputs: list[Tensor], narrow: DType, dtype: DType, **options: Any
    ) -> Tensor:
        is_offset = narrow == U64 and op in _ORDERING
        for position in range(op == "Where", len(inputs)):
            if (tensor := inputs[position]).dtype == narrow:
                inputs[position] = _as_signed(tensor, op in _ORDERING)
        if dtype != narrow or op in _TESTS:
            return self.node(op, *inputs, dtype=dtype, **options)
        result = self.node(op, *inputs, **options)
        return (result + LOWEST if is_offset else result).cast(narrow)

    def emit(
        self,
        op: str,
        inputs: Sequence[Tensor | None],
        slots: Sequence[TensorType],
        **attributes: Any,
    ) -> list[Tensor]:
        """A node just as it is given."""
        self._body.nodes.append(operation := Operation(op, inputs, attributes, self.span))
        for slot in slots:
            operation.outputs.append(tensor := self._new(slot))
            tensor.op = op
            tensor.needs = [] if op == "Loop" else [x for x in inputs if x is not None]
        return operation.outputs

    def _new(self, slot: TensorType) -> Tensor:
        tensor = Tensor(self, slot.dtype, (), self.tick(), slot.is_sequence)
        tensor.shape = tuple(
            self._measure(tensor, axis) if size is None else as_size(size)
            for axis, size in enumerate((0,) * len(slot.shape) if slot.is_sequence else slot.shape)
        )
        return tensor

    def _measure(self, tensor: Tensor, axis: int) -> Tensor:
        (vector,) = self.emit("Shape", [tensor], [TensorType(I64, (1,))], start=axis, end=axis + 1)
        size = vector.take(0)
        size.bounds = 0, _LONGEST_AXIS
        return size

    def stack(self, scalars: Sequence[Tensor]) -> Tensor:
        if all(scalar.literal is not None for scalar in scalars):
            return self.literal([x.literal for x in scalars], scalars[0].dtype if scalars else I64)
        parts = [self.stack([x]) if x.literal is not None else x.unsqueeze(0) for x in scalars]
        return self.concatenate(parts, 0)

    def concatenate(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        columns = zip(*(part.shape for part in parts), strict=True)
        shape = [min(sizes, key=lambda size: isinstance(size, Tensor)) for sizes in columns]
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.node("Concat", *parts, shape=shape, axis=axis)

    def arange(self, count: Size) -> Tensor:
        return self.node("Range", 0, count, 1, shape=[count])

    def argsort(self, keys: Tensor, axis: int) -> Tensor:
        """Stable. No key may be a NaN."""
        keys = keys if keys.dtype.kind == "f" else _as_signed(keys, is_ordered=True)
        inputs, slots = [keys, self.tensor([keys.shape[axis]])], (keys.dtype, I64)
        return self.emit(
            "TopK", inputs, [TensorType(x, keys.shape) for x in slots], axis=axis, largest=0
        )[1]

    def blank(self, slot: TensorType) -> Tensor:
        """Something of this type, for a path that has no such value."""
        if slot.is_sequence:
            return self.emit("SequenceEmpty", [], [slot], dtype=slot.dtype)[0]
        shape = as_shape([size if isinstance(size, int) else 0 for size in slot.shape])
        return self.literal(0, slot.dtype).expand(shape)

    # Subgraphs

    @contextmanager
    def inside(self, body: Subgraph) -> Iterator[Subgraph]:
        outer = self._body, self._done, self.facts
        self._body, self._done = body, self._done.new_child()
        try:
            yield body
        finally:
            self._body, self._done, self.facts = outer

    def parameter(self, slot: TensorType) -> Tensor:
        self._body.parameters.append(tensor := self._new(slot))
        return tensor

    def branch(
        self, test: Tensor, arms: Sequence[Subgraph], slots: Sequence[TensorType]
    ) -> list[Tensor]:
        """With nothing to compute and only numbers to give, it takes no `If`."""
        if not any([*(arm.nodes for arm in arms), *(x.shape or x.is_sequence for x in slots)]):
            return [self._pick(test, *it) for it in zip(*(x.results for x in arms), strict=True)]
        results = self.emit("If", [test], slots, then_branch=arms[0], else_branch=arms[1])
        for result, *sources in zip(results, *(arm.results for arm in arms), strict=True):
            result.needs += sources
        return results

    def _pick(self, test: Tensor, a: Tensor, b: Tensor) -> Tensor:
        if test.op == "Gather" and (a.dtype, a.known, b.known) == (I64, 0, 1):
            table, tag = test.needs  # a branch on a tag often gives that tag again
            if table is self.literal([True, False], BOOL):
                return tag
        return self.stack([b, a]).take(test.cast(I64)) if a.dtype.kind == "f" else test.select(a, b)

    def either(self, test: Tensor, *ways: Callable[[], Tensor]) -> Tensor:
        """What the first way gives if `test` holds, or else the second. They agree in shape."""
        if test.known is not None:
            return ways[not test.known]()
        arms, start = (Subgraph(), Subgraph()), self.clock
        for arm, way in zip(arms, ways, strict=True):
            with self.inside(arm):
                arm.results = [result := way()]
        shape = tuple(x if isinstance(x, int) or x.born <= start else None for x in result.shape)
        return self.branch(test, arms, [TensorType(result.dtype, shape)])[0]

    def loop(
        self,
        control: Sequence[Tensor | None],
        initial: Sequence[Tensor],
        body: Subgraph,
        slots: Sequence[TensorType],
    ) -> list[Tensor]:
        """`control` is the most trips and whether to start. `body` has a parameter for each."""
        results = self.emit("Loop", [*control, *initial], slots, body=body)
        always = [*(x for x in control if x is not None), body.results[0]]
        carried = zip(results, initial, body.parameters[2:], body.results[1:], strict=True)
        for result, first, parameter, following in carried:
            result.needs, parameter.needs = [*always, first, following], [result]
        return results

    def repeat(
        self, count: Size, initial: Sequence[Tensor], step: Callable[..., Sequence[Tensor]]
    ) -> list[Tensor]:
        """`for i in range(count): state = step(i, *state)`, for tensors that keep their shapes."""
        slots = [TensorType(tensor.dtype, tensor.shape) for tensor in initial]
        with self.inside(Subgraph()) as body:
            index, goes_on, *state = map(self.parameter, [*LOOP_HEADER, *slots])
            body.results = [goes_on, *step(index, *state)]
        return self.loop([self.tensor(count), self.literal(True, BOOL)], initial, body, slots)


def _as_signed(tensor: Tensor, is_ordered: bool) -> Tensor:
    """Casts keep the low bits, and adding half the range makes uint64 sort as int64 does."""
    signed = tensor.cast(np.int32 if np.can_cast(tensor.dtype, np.int32) else I64)
    return signed + LOWEST if is_ordered and tensor.dtype == U64 else signed


def _is_lone_one(tensor: Tensor) -> bool:
    return tensor.literal is not None and tensor.literal.ravel().tolist() == [1]


def _integer_reciprocal(divisor: Tensor) -> Tensor:
    """With no `Div`: ONNX Runtime rewrites `1 / b * c` as `c / b`, even for integers."""
    magnitude = abs(divisor).eq(1).cast(divisor.dtype)
    return magnitude * divisor
