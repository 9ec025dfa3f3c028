"""A kernel's loop body: the function from the operands' elements to the result's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from recursive.annotations.types import DType
from recursive.core.backends.llvm import ir
from recursive.core.backends.llvm.emit import Code, Reg
from recursive.core.backends.llvm.kernels.axes import Axis, Place
from recursive.core.backends.llvm.kernels.microkernel import extents, lanes_of, load

Body = Callable[[list[Reg]], Reg]

LIGHT_INSTRUCTIONS = 8


class BodyTraits(NamedTuple):
    dtype: DType
    is_light: bool
    """Short enough that a wider copy costs little time to compile."""


def unchanged(elements: list[Reg]) -> Reg:
    """The body of a copy."""
    return elements[0]


def profile(body: Body, operands: Sequence[Place]) -> BodyTraits:
    """Try `body` in a module that is thrown away."""
    code = Code(ir.Function(ir.Module(), "trial", ir.VOID, []))
    result = body([code.constant(0, operand.dtype) for operand in operands])
    length = sum(function.length for function in code.module.functions)
    return BodyTraits(result.dtype, length <= LIGHT_INSTRUCTIONS)


def load_operands(operands: Sequence[Place], tile: Sequence[Axis]) -> list[Reg]:
    """Load a tile of each operand. They come first among the places."""
    return [load(place, extents(tile, column)) for column, place in enumerate(operands)]


def evaluate(code: Code, body: Body, operands: Sequence[Place], tile: Sequence[Axis]) -> Reg:
    # A body that ignores its operands may answer with a scalar constant from any function.
    result = body(load_operands(operands, tile))
    return Reg(code, result.ir, result.dtype, result.lanes).splat(lanes_of(tile))
