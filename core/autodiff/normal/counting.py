"""Recognise the loops that only count, which can be run backwards from their bounds alone."""

from __future__ import annotations

from dataclasses import dataclass

from recursive.core.analysis.counting import is_index, is_next, uncast
from recursive.core.analysis.liveness import leaves
from recursive.core.analysis.queries import holds_array, inputs_of
from recursive.core.autodiff.normal.ops import RESULT
from recursive.core.ir import Node, Value
from recursive.core.ops import control, elementwise
from recursive.core.ops.elementwise import Elementwise


@dataclass(frozen=True)
class Counting:
    """A loop that starts with `if not counter < stop: break`, and has no other way out."""

    counter: Value
    stop: Value
    test: Node
    invariant: list[Node]
    """Those before the test that do not depend on what is carried."""

    @staticmethod
    def of(loop: Node) -> Counting | None:
        (body,) = loop.blocks
        test = next((node for node in body.nodes if node.blocks), None)
        jumps = [
            node
            for node in body.walk()
            if node.attrs.get("target") is loop or leaves(node, [loop]) or node.op is RESULT
        ]
        if not test or test.op is not control.IF or any(len(it.nodes) > 1 for it in test.blocks):
            return None
        out, again = test.blocks[0].terminator, body.terminator
        if jumps != [out, again] or (out.op, again.op) != (control.BREAK, control.CONTINUE):
            return None
        if out.attrs["target"] is not loop or again.attrs["target"] is not loop or test.results:
            return None
        varying, invariant = set(body.params), []
        for node in body.nodes[: body.nodes.index(test)]:
            is_arithmetic = node.op is control.CONSTANT or isinstance(node.op, Elementwise)
            if not is_arithmetic or holds_array(node.result.type):
                return None
            if varying.isdisjoint(node.inputs):
                invariant.append(node)
            else:
                varying.add(node.result)
        if not varying.difference(body.params).isdisjoint(out.inputs):
            return None
        match inputs_of(test.inputs[0], elementwise.LOGICAL_NOT):
            case [less] if bounds := inputs_of(less, elementwise.LESS):
                counter, stop = uncast(bounds[0]), bounds[1]
                if counter in body.params and stop not in varying and is_index(stop):
                    step = again.inputs[body.params.index(counter)]
                    if is_index(counter) and is_next(step, counter):
                        return Counting(counter, stop, test, invariant)
        return None
