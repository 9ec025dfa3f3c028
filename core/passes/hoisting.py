"""Load and unbox before a loop what the loop itself cannot change.

    %before = deopt_state()              becomes      %before = deopt_state()
    loop:                                             %a = load_attribute[w](%self)
      %inside = deopt_state()                         %w = unbox(%a, %before)
      safepoint(%inside)                              loop:
      %a = load_attribute[w](%self)                     %inside = deopt_state()
      %w = unbox(%a, %inside)                           safepoint(%inside):
                                                          %now = load_attribute[w](%self)
                                                          guard(same(%now, %a), %inside)

Another thread or a signal handler still can, but only while a `safepoint` pauses. So each safepoint
gets a block, run after such a pause, that leaves the loop if a load has gone stale.

Nodes move out of branches too: a load cannot fail, and a check that fails needlessly only hands
the loop to the base tier. Arithmetic is left to LLVM.
"""

from __future__ import annotations

from recursive.core.analysis import heap_effects, queries
from recursive.core.analysis.liveness import defined_values
from recursive.core.ir import Block, Effect, Graph, Node, Value
from recursive.core.ops import checks, control, objects
from recursive.core.passes.building import NodeBuilder


def hoist_invariant_loads(graph: Graph) -> None:
    if any(node.op in control.LOOPS for node in graph.body.walk()):
        _visit(graph.body, None)


def _visit(block: Block, deopt_state: Value | None) -> None:
    """`deopt_state` is one since which nothing visible has happened, if there is any."""
    for node in list(block.nodes):
        is_loop = node.op in control.LOOPS
        writes = node.may(Effect.WRITES | Effect.WRITES_HEAP)
        for inner in node.blocks:  # first, so that a load climbs out of a whole nest
            _visit(inner, None if is_loop and writes else deopt_state)
        if is_loop:
            block.replace(node, [*_hoist(node, deopt_state), node])
        if node.results and queries.is_deopt_state(node.results[0]):
            deopt_state = node.result
        elif writes:
            deopt_state = None


def _hoist(loop: Node, deopt_state: Value | None) -> list[Node]:
    """Take the invariant nodes out of `loop`."""
    safepoints = [node for node in loop.walk() if node.op is checks.SAFEPOINT]
    rechecks = {node for safepoint in safepoints for node in safepoint.walk()}
    written = heap_effects.places_written_within(loop)
    varying = defined_values(loop.walk())
    hoisted: list[Node] = []

    def is_invariant(node: Node) -> bool:
        if not varying.isdisjoint(queries.operands(node)):
            return False
        if node.op is checks.GUARD:
            test = node.inputs[0].node
            return bool(deopt_state and test and test.op in objects.TESTS)
        if node.op is objects.UNBOX:
            return deopt_state is not None
        if node.op.effects == Effect.READS_HEAP:
            return written.isdisjoint(heap_effects.places_read(node))
        return node.op is control.CONSTANT or node.op in objects.TESTS

    for node in list(loop.blocks[0].walk()):
        if node not in rechecks and is_invariant(node):
            if deopt_state and Effect.CHECKS in node.op.effects:
                node.set_input(-1, deopt_state)
            node.erase()
            hoisted.append(node)
            varying.difference_update(node.results)
    if loads := [node for node in hoisted if heap_effects.places_read(node)]:
        for safepoint in safepoints:
            _recheck(loads, safepoint)
    return hoisted


def _recheck(loads: list[Node], safepoint: Node) -> None:
    writer = NodeBuilder(safepoint.span)
    with writer.after_pause(safepoint):
        for load in loads:
            again = writer.value(load.op, *load.inputs, type=load.result.type, **load.attrs)
            is_same = writer.test(objects.SAME, again, load.result)
            writer.node(checks.GUARD, is_same, safepoint.inputs[-1])
