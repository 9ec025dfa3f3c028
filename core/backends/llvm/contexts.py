"""The contexts that lowering rules emit into, a block's or a function's, and the rule table."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Generic, TypeVar

from recursive.annotations.types import Array
from recursive.core.analysis.aliases import Aliases
from recursive.core.backends.llvm import ir
from recursive.core.backends.llvm.emit import I64, Code, Index, Pointer, Reg
from recursive.core.backends.llvm.values import ArrayValue, Held, Junction
from recursive.core.ir import Graph, Node, Op, Value

Where = TypeVar("Where", bound="BlockContext")
Made = TypeVar("Made")
Rule = Callable[[Where, Node], Made]


class BlockContext:
    """The lowering state of code that has no side exits: what holds each of its values."""

    loop_depth = 0

    def __init__(self, code: Code) -> None:
        self.code = code
        self.held: dict[Value, Held] = {}

    def reg(self, value: Value) -> Reg:
        held = self.held[value]
        assert isinstance(held, Reg), f"{value} is not a scalar"
        return held

    def index(self, value: Value) -> Index:
        """A Python int where possible, so that kernels can be shaped to it."""
        reg = self.reg(value)
        return int(reg.ir.constant or 0) if isinstance(reg.ir, ir.Constant) else reg.cast(I64)

    def array(self, value: Value) -> ArrayValue:
        held = self.held[value]
        assert isinstance(held, ArrayValue), f"{value} is not an array"
        return held

    def operand(self, value: Value) -> ArrayValue | Reg:
        return self.array(value) if isinstance(value.type, Array) else self.reg(value)

    def define(self, value: Value, held: Held) -> None:
        self.held[value] = held

    def define_all(self, values: Sequence[Value], holders: Sequence[Held]) -> None:
        for value, held in zip(values, holders, strict=True):
            self.define(value, held)

    def arrive(self, junction: Junction, receivers: Sequence[Value]) -> None:
        self.define_all(receivers, junction.enter())

    def constant(self, value: object) -> Pointer:
        """The address of a constant object."""
        raise AssertionError("only a whole function has objects")


class FunctionContext(BlockContext, abc.ABC):
    """The lowering state of a whole function, which may exit: a plan, or one that C calls."""

    def __init__(self, code: Code, graph: Graph) -> None:
        super().__init__(code)
        self.aliases = Aliases(graph)

    def charge(self, work: Index) -> None:
        """Note work that has been done, for a function that must pause now and then."""

    @abc.abstractmethod
    def exit_if(self, condition: Reg, deopt_state: Value) -> None: ...

    @abc.abstractmethod
    def exit(self, deopt_state: Value) -> None: ...

    @abc.abstractmethod
    def allocate(self, value: Value, shape: tuple[Index, ...]) -> ArrayValue:
        """Memory for a new array."""

    @abc.abstractmethod
    def temporary(self, size: Index) -> Pointer:
        """`size` bytes, which last until the present node is done."""

    @abc.abstractmethod
    def snapshot(self, data: Pointer, start: Pointer, stop: Pointer) -> Pointer:
        """Copy an extent to a temporary, and give where `data` lies in that."""

    @abc.abstractmethod
    def parallel_for(
        self, count: Index, *, scratch_bytes: Index = 0, cost: Index
    ) -> AbstractContextManager[tuple[Reg, Pointer]]:
        """A loop that gives an index and scratch memory, and may run in any order or at once.

        Its body may use the registers and pointers from before it, but must not touch Python.
        """


class LoweringTable(dict[Op, Rule[Where, Made]], Generic[Where, Made]):
    """A rule for each op."""

    def of(self, *ops: Op) -> Callable[[Rule[Where, Made]], Rule[Where, Made]]:
        def register(rule: Rule[Where, Made]) -> Rule[Where, Made]:
            self.update(dict.fromkeys(ops, rule))
            return rule

        return register
