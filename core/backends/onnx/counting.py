"""Finds the loops whose number of trips is known when they start.

loop(%start):
  body(%i):
    if(logical_not(less(%i, %limit))): break
    ...
    continue(add(%i, 1))
"""

from __future__ import annotations

from dataclasses import dataclass

from recursive.core.analysis.counting import is_index, is_next, uncast
from recursive.core.ir import Effect, Node, Value
from recursive.core.ops import arrays, checks, control, elementwise

_STEADY = (control.CONSTANT, arrays.DIM, elementwise.CAST)


@dataclass(frozen=True)
class Counting:
    slot: int
    """The position of the counter among the parameters."""
    limit: Value
    test: int
    """The position of the `if` that ends the loop. The nodes before it have no effects."""


def counting(loop: Node) -> Counting | None:
    (body,) = loop.blocks
    position, test = next(
        (position, node)
        for position, node in enumerate(body.nodes)
        if node.blocks or (node.op.effects & Effect.OBSERVABLE and node.op is not checks.SAFEPOINT)
    )
    if test.op is not control.IF or [len(block.nodes) for block in test.blocks[1:]] != [1]:
        return None
    repeats = [n for n in body.walk() if n.op is control.CONTINUE and n.attrs["target"] is loop]
    leaves, stays = (block.terminator.op for block in test.blocks)
    if leaves is control.END or stays is not control.END or test.results:
        return None
    negation = test.inputs[0].node
    if not negation or negation.op is not elementwise.LOGICAL_NOT:
        return None
    comparison = uncast(negation.inputs[0]).node
    if not comparison or comparison.op is not elementwise.LESS:
        return None
    counter, limit = uncast(comparison.inputs[0]), comparison.inputs[1]
    if counter not in body.params or not is_index(counter):
        return None
    slot = body.params.index(counter)
    inner = {*body.params, *(value for node in body.nodes for value in node.results)}

    def is_steady(value: Value) -> bool:
        node = value.node
        if value not in inner or not node:
            return value not in inner
        return node.op in _STEADY and all(map(is_steady, node.inputs))

    counts = all(test not in n.ancestors() and is_next(n.inputs[slot], counter) for n in repeats)
    return Counting(slot, limit, position) if counts and is_steady(limit) else None
