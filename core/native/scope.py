"""What the rules for arrays need of the function that they emit into."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Generic, TypeVar

from llvmlite import ir

from recursive.core.ir import Node, Op, Value
from recursive.core.native.emit import I64, Code, Index, Reg
from recursive.core.native.values import ArrayValue, Held

Where = TypeVar("Where", bound="Scope")
Made = TypeVar("Made")


class Scope(abc.ABC):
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


class Table(dict[Op, Callable[[Where, Node], Made]], Generic[Where, Made]):
    """A rule for each op."""

    def of(
        self, *ops: Op
    ) -> Callable[[Callable[[Where, Node], Made]], Callable[[Where, Node], Made]]:
        def register(rule: Callable[[Where, Node], Made]) -> Callable[[Where, Node], Made]:
            self.update(dict.fromkeys(ops, rule))
            return rule

        return register
