"""How often a small `while` loop of a generic graph goes round, if known ints decide that."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

from recursive.core.ir import Block, Node, Value
from recursive.core.ops import control, python

_MOST_NODES = 64
_REPEATING = (*control.GENERIC_LOOPS, python.CALL)
_FOLLOWED = frozenset(("+", "-", "*", "//", "%", ">>", *python.COMPARISONS))


def count_trips(loop: Node, known: Mapping[Value, int], most: int) -> int | None:
    """The times that its body is entered, if at most `most`. `known` has some of its inputs."""
    (body,) = loop.blocks
    nodes = list(body.walk())
    if len(nodes) > _MOST_NODES or any(node.op in _REPEATING for node in nodes):
        return None
    values: dict[Value, int | None] = dict(known)
    jump: Node | None = loop
    for trips in range(1, most + 1):
        assert jump
        values.update(zip(body.params, [*map(values.get, jump.inputs)], strict=True))
        if not (jump := _follow(body, values)) or jump.op is not control.CONTINUE:
            return trips if jump else None
    return None


def _follow(block: Block, values: dict[Value, int | None]) -> Node | None:
    """The jump that ends this pass through `block`, or None if the data decides."""
    for node in block.nodes[:-1]:
        inputs = [values.get(value) for value in node.inputs]
        results: list[int | None] = [None] * len(node.results)
        if node.op is control.IF and inputs[0] is not None:
            jump = _follow(node.blocks[not inputs[0]], values)
            if not jump or jump.op is not control.END:
                return jump
            results = [values.get(value) for value in jump.inputs]
        elif any(it.op in (control.BREAK, control.CONTINUE) for it in node.walk()):
            return None
        elif len(results) == 1 and None not in inputs:
            results = [_evaluate(node, inputs)]
        values.update(zip(node.results, results, strict=True))
    return block.terminator


def _evaluate(node: Node, inputs: list[int | None]) -> int | None:
    if node.op is control.CONSTANT and type(value := node.attrs["value"]) is int:
        return value
    if node.op is python.BIND:
        return inputs[0]
    if isinstance(node.op, python.Operator) and (node.op.plain or node.op).symbol in _FOLLOWED:
        with contextlib.suppress(ZeroDivisionError, ValueError):
            return int(node.op.reference(*inputs))
    return None
