"""Lower scalar arithmetic, alone or as the body of a kernel."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from recursive.annotations.types import Scalar
from recursive.core.backends.llvm.emit import Code, Reg
from recursive.core.backends.llvm.marking import Marker, lines_to_mark
from recursive.core.ir import Block, Node
from recursive.core.ops import control, elementwise
from recursive.core.ops.scalar_rules import ScalarBuilder
from recursive.core.passes.common_subexpressions import constant_key


class RuleBuilder:
    """The `ScalarBuilder` that the rules of element-wise ops are given."""

    def __init__(self, code: Code) -> None:
        self.intrinsic, self.libm, self.iterate = code.intrinsic, code.libm, code.iterate

    def maths(self, name: str, *operands: Reg) -> Reg:
        from recursive.core.backends.llvm import maths  # late: it brings in `fractions`

        return maths.call(name, *operands)


def apply(code: Code, node: Node, operands: Sequence[Reg]) -> Reg:
    op, type = node.op, node.result.type
    assert isinstance(type, Scalar), "arithmetic on arrays must first be made into kernels"
    if op is control.CONSTANT:
        return code.constant(node.attrs["value"], type.dtype)
    assert isinstance(op, elementwise.Elementwise), f"{op} cannot be lowered"
    lanes = max(operand.lanes for operand in operands)
    kernel: ScalarBuilder[Reg] = RuleBuilder(code)
    result = op.scalar(kernel, *(operand.splat(lanes) for operand in operands))
    if node.attrs.get("_unpredictable"):  # or LLVM may make a branch of the select again
        result.ir.mark("unpredictable")
    if op is elementwise.CAST:
        result = elementwise.cast(result, type.dtype)
    assert isinstance(result, Reg)
    return result


def evaluate(block: Block, elements: list[Reg]) -> Reg:
    regs = dict(zip(block.params, elements, strict=True))
    code = elements[0].code
    marker = Marker(code, is_needed=bool(lines_to_mark(code, block)))
    for node in block.nodes[:-1]:
        marker.before(node)
        regs[node.result] = result = apply(code, node, [regs[value] for value in node.inputs])
        marker.computed(result)
    marker.before(block.terminator)
    return regs[block.terminator.inputs[0]]


def body_key(code: Code, block: Block) -> Hashable:
    """Equal for blocks that compute the same."""
    values = [*block.params, *(result for node in block.nodes for result in node.results)]
    numbers = {value: i for i, value in enumerate(values)}
    steps = tuple(
        constant_key(node)
        if node.op is control.CONSTANT
        else (node.op, *(numbers[value] for value in node.inputs))
        for node in block.nodes
    )
    return steps, tuple(value.type for value in values), lines_to_mark(code, block)
