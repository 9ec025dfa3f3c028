"""Lower the checks and the ops on unions, and gather all the rules that need no Python."""

from __future__ import annotations

from recursive.core.backends.llvm import ir, values
from recursive.core.backends.llvm.arrays import array_rules, compress, jobs, partials, stores, tiles
from recursive.core.backends.llvm.contexts import BlockContext, FunctionContext, LoweringTable
from recursive.core.backends.llvm.emit import BOOL, I64, U64, Local, Reg, llvm_type
from recursive.core.backends.llvm.values import Held, UnionValue
from recursive.core.ir import Node
from recursive.core.ops import arrays, checks, kernels, objects

FLOW_RULES = LoweringTable[BlockContext, Held | list[Held]](array_rules.RULES)
"""Those that need no way out either."""


@FLOW_RULES.of(checks.IN_RANGE)
def _in_range(frame: BlockContext, node: Node) -> Held:
    index, length = (frame.reg(value).view(U64) for value in node.inputs)
    return index < length


def _union(frame: BlockContext, node: Node) -> UnionValue:
    held = frame.held[node.inputs[0]]
    assert isinstance(held, UnionValue)
    return held


@FLOW_RULES.of(objects.WIDEN)
def _widen(frame: BlockContext, node: Node) -> Held:
    (value,), tags = node.inputs, node.attrs.get("tags", ())
    return values.widen(
        frame.code, frame.held[value], value.type, node.result.type, tags, frame.constant
    )


@FLOW_RULES.of(objects.TAG)
def _tag(frame: BlockContext, node: Node) -> Held:
    return _union(frame, node).tag


@FLOW_RULES.of(objects.NARROW)
def _narrow(frame: BlockContext, node: Node) -> Held:
    return values.assemble(frame.code, node.result.type, _union(frame, node).parts)


RULES = LoweringTable[FunctionContext, Held | list[Held]](FLOW_RULES)
RULES.of(*jobs.JOBS)(jobs.lower)
RULES.of(kernels.MAP_REDUCE)(partials.lower_reduction)
RULES.of(kernels.MAP_INTO)(stores.lower)
RULES.of(arrays.MATMUL)(partials.lower_product)
RULES.of(kernels.TILES)(tiles.lower)
RULES.of(arrays.COMPRESS)(compress.lower)


@RULES.of(checks.DEOPT_STATE, checks.MISS)
def _deopt_state(frame: FunctionContext, node: Node) -> None:
    """Its exit is written when a check first needs it."""


@RULES.of(checks.GUARD)
def _guard(frame: FunctionContext, node: Node) -> None:
    condition, deopt_state = node.inputs
    frame.exit_if(~frame.reg(condition), deopt_state)


@RULES.of(checks.POSITION)
def _position(frame: FunctionContext, node: Node) -> Held:
    """Wrap a negative index in a branch: that is rare, and a select would delay every load."""
    index, length = (frame.reg(value).view(U64) for value in node.inputs[:2])
    position = Local(index)
    with frame.code.when(index >= length, likely=False):
        position.set(wrapped := index + length)
        frame.exit_if(wrapped >= length, node.inputs[2])
    return position.get().view(I64)


@RULES.of(checks.EXIT)
def _exit(frame: FunctionContext, node: Node) -> None:
    frame.exit(node.inputs[0])


@RULES.of(checks.CHECKED)
def _checked(frame: FunctionContext, node: Node) -> Held:
    code, (a, b, deopt_state) = frame.code, node.inputs
    name = f"llvm.s{node.attrs['operation']}.with.overflow.i64"
    returns = ir.structure(number := llvm_type(I64), flag := llvm_type(BOOL))
    pair = code.call_typed(name, returns, frame.reg(a), frame.reg(b))
    frame.exit_if(Reg(code, code.builder.extract_value(pair, 1, flag), BOOL), deopt_state)
    return Reg(code, code.builder.extract_value(pair, 0, number), I64)
