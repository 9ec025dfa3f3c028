"""What lowering rules need of the function that they emit into, from the least to the most."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from llvmlite import ir

from recursive.core.analysis.aliases import Aliases
from recursive.core.backends.llvm.emit import I64, Code, Index, Pointer, Reg
from recursive.core.backends.llvm.values import ArrayValue, Held
from recursive.core.ir import Graph, Node, Op, Value

Where = TypeVar("Where", bound="ArrayContext")
Made = TypeVar("Made")


class ArrayContext(abc.ABC):
    """Straight-line code on arrays, and what holds each of its values."""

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

    @abc.abstractmethod
    def allocate(self, value: Value, shape: tuple[Index, ...]) -> ArrayValue:
        """Memory for a new array."""


class BlockContext(ArrayContext):
    """Code with branches, loops and unions."""

    loop_depth = 0

    def define(self, value: Value, held: Held) -> None:
        self.held[value] = held

    @abc.abstractmethod
    def constant(self, value: object) -> Pointer:
        """The address of a constant object."""


class FunctionContext(BlockContext):
    """A whole function, with ways out: a plan's, or one that C calls."""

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
    def temporary(self, size: Index) -> Pointer:
        """`size` bytes, which last until the present node is done."""

    @abc.abstractmethod
    def snapshot(self, data: Pointer, start: Pointer, stop: Pointer) -> Pointer:
        """Copy an extent to a temporary, and give where `data` lies in that."""

    @abc.abstractmethod
    def parallel_for(
        self,
        count: Index,
        body: Callable[..., None],
        captured: Sequence[Any],
        *,
        scratch_bytes: Index = 0,
        cost: Index,
    ) -> None:
        """Run `body(code, index, scratch, *captured)` for each index, in any order or at once.

        `captured` holds all the registers and pointers that it needs. It must not touch Python.
        """

    def _branch_off(self, condition: Reg, cold: ir.Block) -> None:
        builder, onward = self.code.builder, self.code.function.append_basic_block()
        builder.cbranch(condition.ir, cold, onward).set_weights([1, 1 << 20])
        builder.position_at_end(onward)


class LoweringTable(dict[Op, Callable[[Where, Node], Made]], Generic[Where, Made]):
    """A rule for each op."""

    def of(
        self, *ops: Op
    ) -> Callable[[Callable[[Where, Node], Made]], Callable[[Where, Node], Made]]:
        def register(rule: Callable[[Where, Node], Made]) -> Callable[[Where, Node], Made]:
            self.update(dict.fromkeys(ops, rule))
            return rule

        return register
