"""Appends typed nodes to a block, folding the arithmetic on sizes that is known."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn, Unpack

from recursive.annotations.join import is_subtype, members
from recursive.annotations.layout import Layout
from recursive.annotations.types import BOOL, DYNAMIC, INT, Array, DType, Scalar, Type, Union
from recursive.annotations.values import INT_RANGE
from recursive.core.ir import Attributes, Block, Effect, Node, Op, Span, Value
from recursive.core.ops import arrays, checks, control, elementwise, objects
from recursive.core.specialise.outcomes import PathEnded, Unsupported
from recursive.core.specialise.symbols import Known, Symbol, array_type, runtime_type, static_value
from recursive.core.support.remedies import Remedy

Size = int | Value
"""An `int` that may be known while compiling."""
Condition = bool | Value


def known_sizes(sizes: Sequence[Size]) -> tuple[int | None, ...]:
    return tuple(size if isinstance(size, int) else None for size in sizes)


def as_symbol(value: Size | Condition) -> Symbol:
    return value if isinstance(value, Value) else Known(value)


def as_condition(symbol: Symbol) -> Condition:
    return symbol if isinstance(symbol, Value) else bool(static_value(symbol))


class TypedBuilder:
    def __init__(
        self, span: Span, spend: Callable[[], None], failure_state: Callable[[], Value | None]
    ) -> None:
        self.span, self._spend, self._failure_state = span, spend, failure_state
        self.block = self.prologue = Block()
        self.clock = 0
        self._births: dict[Value, int] = {}
        self._sizes: dict[Value, tuple[Size, ...]] = {}
        self.miss = self.emit(checks.MISS, [], checks.DeoptStateType())
        self.deopt_state: Value | None = None
        """Where a failed check resumes, or None just after a visible effect."""

    def node(self, op: Op, inputs: Sequence[Value | int], **attrs: Unpack[Attributes]) -> Node:
        return self._append(op, inputs, attrs)

    def emit(
        self, op: Op, inputs: Sequence[Value | int], type: Type, **attrs: Unpack[Attributes]
    ) -> Value:
        return self.define(self._append(op, inputs, attrs).add_result(type))

    def _append(self, op: Op, inputs: Sequence[Value | int], attrs: Attributes) -> Node:
        self._spend()
        values = [it if isinstance(it, Value) else self.value(Known(it)) for it in inputs]
        return self.block.append(Node(op, values, self.span, attrs))

    def define(self, value: Value) -> Value:
        self.clock += 1
        self._births[value] = 0 if self.block is self.prologue else self.clock
        return value

    def tick(self) -> int:
        self.clock += 1
        return self.clock

    def born(self, value: Value) -> int:
        """The clock when it was defined. What the prologue defines is visible everywhere."""
        return self._births.get(value, 0)

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer, self.block = self.block, block
        try:
            yield
        finally:
            self.block = outer

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Emit into the prologue, whose checks decide whether the plan applies."""
        deopt_state, self.deopt_state = self.deopt_state, self.miss
        try:
            with self.inside(self.prologue):
                yield
        finally:
            self.deopt_state = deopt_state

    # Values

    def value(self, symbol: Symbol) -> Value:
        """A run-time value for a symbol that can have one."""
        if isinstance(symbol, Value):
            return symbol
        type = runtime_type(symbol)
        if isinstance(symbol, Known):
            return self.emit(control.CONSTANT, [], type, value=symbol.value)
        assert symbol.pointer
        return symbol.pointer

    def pointer(self, constant: object) -> Value:
        return self.emit(control.CONSTANT, [], DYNAMIC, value=constant)

    def widen(self, value: Value, type: Type) -> Value:
        if value.type == type:
            return value
        tags: list[int] = []
        if isinstance(type, Union):
            for member in members(value.type):
                tags.append([is_subtype(member, wide) for wide in type.members].index(True))
        return self.emit(objects.WIDEN, [value], type, tags=tuple(tags))

    def cast(self, scalar: Value, type: Scalar) -> Value:
        return scalar if scalar.type == type else self.emit(elementwise.CAST, [scalar], type)

    # Objects

    def call_builtin(self, function: object, *arguments: Value) -> Value:
        return self.emit(objects.CALL_BUILTIN, arguments, DYNAMIC, function=function)

    def load_attribute(self, owner: Value, name: str) -> Value:
        return self.emit(objects.LOAD_ATTRIBUTE, [owner], DYNAMIC, name=name)

    def lookup(self, mapping: Value, key: object) -> Value:
        return self.emit(objects.LOOKUP, [mapping, self.pointer(key)], DYNAMIC)

    def is_object(self, pointer: Value, constant: object) -> Value:
        return self.emit(objects.SAME, [pointer, self.pointer(constant)], BOOL)

    # Checks and effects

    def new_deopt_state(self, live: Sequence[Value], **attrs: Unpack[Attributes]) -> Value:
        return self.emit(checks.DEOPT_STATE, live, checks.DeoptStateType(), **attrs)

    def exit_target(self) -> Value:
        if not (state := self._failure_state() or self.deopt_state):
            raise Unsupported(
                "this could fail halfway, after a write that cannot be undone", Remedy.SPLIT
            )
        return state

    def guard(self, condition: Condition) -> None:
        if condition is False:
            self.exit()
        if condition is not True:
            self.node(checks.GUARD, [condition, self.exit_target()])

    def exit(self) -> NoReturn:
        """Leave the rest to the base tier: this path raises."""
        self.node(checks.EXIT, [self.exit_target()])
        raise PathEnded

    @contextmanager
    def exiting_on(self, *errors: type[Exception]) -> Iterator[None]:
        """For what is worked out while compiling: if that raises, so does this path."""
        try:
            yield
        except errors:
            self.exit()

    def note_write(self, target: Value) -> None:
        """A write outdates the deopt state, unless resuming there would make `target` anew."""
        while target.node and target.node.op.effects == Effect.VIEWS:
            target = target.node.inputs[0]
        maker = target.node and target.node.op
        is_new = isinstance(maker, elementwise.Elementwise) or (
            maker and maker.effects & (Effect.ALLOCATES | Effect.VIEWS) == Effect.ALLOCATES
        )
        if not (is_new and self.deopt_state and self.born(target) > self.born(self.deopt_state)):
            self.deopt_state = None

    # Arrays

    def sizes(self, array: Value) -> tuple[Size, ...]:
        """An array that an op made has the sizes it was made with, which keeps it fusible."""
        if (sizes := self._sizes.get(array)) is not None:
            return sizes
        return tuple(
            self.emit(arrays.DIM, [array], INT, axis=axis) if size is None else size
            for axis, size in enumerate(array_type(array).shape)
        )

    def array(
        self,
        op: Op,
        inputs: Sequence[Value | int],
        type: Array,
        sizes: Sequence[Size],
        **attrs: Unpack[Attributes],
    ) -> Value:
        result = self.emit(op, inputs, type, **attrs)
        self._sizes[result] = tuple(sizes)
        return result

    def new_array(
        self,
        op: Op,
        inputs: Sequence[Value | int],
        dtype: DType,
        sizes: Sequence[Size],
        order: Sequence[int] | None = None,
        **attrs: Unpack[Attributes],
    ) -> Value:
        shape = known_sizes(sizes)
        return self.array(
            op, inputs, Array(dtype, shape, Layout.dense(shape, order)), sizes, **attrs
        )

    # Sizes and indices, which are too small to overflow

    def _arithmetic(self, op: Op, fold: Callable[[int, int], int], a: Size, b: Size) -> Size:
        if isinstance(a, Value) or isinstance(b, Value):
            return self.emit(op, [a, b], INT)
        return fold(a, b)

    def _test(self, op: Op, fold: Callable[[int, int], bool], a: Size, b: Size) -> Condition:
        if isinstance(a, Value) or isinstance(b, Value):
            return fold(0, 0) if a is b else self.emit(op, [a, b], BOOL)
        return fold(a, b)

    def add(self, a: Size, b: Size) -> Size:
        if 0 in (a, b):
            return b if a == 0 else a
        return self._arithmetic(elementwise.ADD, operator.add, a, b)

    def subtract(self, a: Size, b: Size) -> Size:
        return a if b == 0 else self._arithmetic(elementwise.SUBTRACT, operator.sub, a, b)

    def multiply(self, a: Size, b: Size) -> Size:
        if 1 in (a, b):
            return b if a == 1 else a
        return self._arithmetic(elementwise.MULTIPLY, operator.mul, a, b)

    def divide(self, a: Size, b: Size) -> Size:
        return a if b == 1 else self._arithmetic(elementwise.FLOOR_DIVIDE, operator.floordiv, a, b)

    def maximum(self, a: Size, b: Size) -> Size:
        return self._arithmetic(elementwise.MAXIMUM, max, a, b)

    def minimum(self, a: Size, b: Size) -> Size:
        return self._arithmetic(elementwise.MINIMUM, min, a, b)

    def product(self, sizes: Sequence[Size]) -> Size:
        return functools.reduce(self.multiply, [1, *sizes])

    def has_items(self, array: Value) -> Condition:
        return self.all(self.less(0, size) for size in self.sizes(array))

    def checked(self, operation: str, a: Size, b: Size) -> Size:
        """`a + b`, `a - b` or `a * b` of any ints, with an exit past 64 bits."""
        if isinstance(a, int) and isinstance(b, int):
            result: int = getattr(operator, operation)(a, b)
            self.guard(result in INT_RANGE)
            return result
        identity = int(operation == "mul")
        if b == identity or (a == identity and operation != "sub"):
            return a if b == identity else b
        return self.emit(checks.CHECKED, [a, b, self.exit_target()], INT, operation=operation)

    def less(self, a: Size, b: Size) -> Condition:
        return self._test(elementwise.LESS, operator.lt, a, b)

    def at_most(self, a: Size, b: Size) -> Condition:
        return self._test(elementwise.LESS_EQUAL, operator.le, a, b)

    def equal(self, a: Size, b: Size) -> Condition:
        return self._test(elementwise.EQUAL, operator.eq, a, b)

    def negate(self, condition: Condition) -> Condition:
        if isinstance(condition, bool):
            return not condition
        return self.emit(elementwise.LOGICAL_NOT, [condition], BOOL)

    def both(self, a: Condition, b: Condition) -> Condition:
        if isinstance(a, bool):
            return a and b
        if isinstance(b, bool):
            return b and a
        return self.emit(elementwise.LOGICAL_AND, [a, b], BOOL)

    def all(self, conditions: Iterable[Condition]) -> Condition:
        return functools.reduce(self.both, itertools.chain([True], conditions))

    def select(self, condition: Condition, chosen: Size, otherwise: Size) -> Size:
        if isinstance(condition, bool):
            return chosen if condition else otherwise
        return self.emit(elementwise.WHERE, [condition, chosen, otherwise], INT)

    def same_size(self, a: Size, b: Size) -> Size:
        """Guard that two sizes are equal, and give the better known."""
        self.guard(self.equal(a, b))
        return b if isinstance(b, int) else a

    def same_sizes(self, these: Sequence[Size], those: Sequence[Size]) -> None:
        for a, b in zip(these, those, strict=True):
            self.same_size(a, b)

    def position(self, index: Size, length: Size) -> Size:
        """Wrap a negative index once, and guard that it is then in range."""
        if isinstance(index, Value):
            return self.emit(checks.POSITION, [index, length, self.exit_target()], INT)
        wrapped = self.select(self.less(index, 0), self.add(index, length), index)
        self.guard(self.both(self.at_most(0, wrapped), self.less(wrapped, length)))
        return wrapped
