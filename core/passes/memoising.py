"""Unbox each item of a list once, however often an outer loop comes back to it.

    loop:                                   becomes      loop:
      loop(%i):                                            loop(%i):
        %tree = unbox(load_item(%trees, %i))                 %left = memoise(%i):
        %left = unbox(load_attribute[left](%tree))             ... the same loads ...
        ...                                                  ...

Runs after hoisting, which has gathered the loads of each item at its own level.
"""

from __future__ import annotations

from recursive.core.analysis import heap_effects, queries
from recursive.core.ir import Attributes, Effect, Graph, Node, Value
from recursive.core.ops import checks, control, objects

MAX_ITEMS = 512
"""What is remembered lives on the stack."""


def memoise_item_loads(graph: Graph) -> None:
    for load in [node for node in graph.body.walk() if node.op is objects.LOAD_ITEM]:
        loops = queries.enclosing_loops(load)
        if len(loops) > 1 and 0 < load.attrs.get("_length", 0) <= MAX_ITEMS:
            chain = _chain(load, loops[-1])
            if any(node.op is objects.LOAD_ATTRIBUTE for node in chain):
                _wrap(chain)


def _chain(load: Node, nest: Node) -> list[Node]:
    """`load`, and the later nodes of its block whose results depend on nothing but its index."""
    assert load.parent
    inside = set(nest.walk())
    written = heap_effects.places_written_within(nest)
    if load.inputs[0].node in inside or not written.isdisjoint(heap_effects.places_read(load)):
        return []
    chain = dict.fromkeys([load])

    def is_fixed(value: Value) -> bool:
        return bool(value.node) and (value.node in chain or value.node not in inside)

    for node in load.parent.nodes[load.parent.nodes.index(load) + 1 :]:
        operands = queries.operands(node)
        if not all(map(is_fixed, operands)) or not any(value.node in chain for value in operands):
            continue
        is_load = node.op.effects == Effect.READS_HEAP
        is_check = node.op in (objects.UNBOX, checks.GUARD, *objects.TESTS)
        if is_check or (is_load and written.isdisjoint(heap_effects.places_read(node))):
            chain[node] = None
    return list(chain)


def _wrap(chain: list[Node]) -> None:
    """Move `chain` into a `memoise`. All its checks run where the first did, and take its exit."""
    load, block = chain[0], chain[0].parent
    assert block
    deopt_state = next(node for node in chain if Effect.CHECKS in node.op.effects).inputs[-1]
    if deopt_state.node in block.nodes[block.nodes.index(load) :]:
        return
    attrs: Attributes = {"length": load.attrs["_length"], "_table": object()}
    memo = Node(objects.MEMOISE, [load.inputs[1]], load.span, attrs)
    block.replace_nodes(memo if n is load else n for n in block.nodes if n not in chain[1:])
    kept = [value for node in chain for value in node.results if value.users]
    for value in kept:
        value.replace_uses(memo.add_result(value.type))
    for node in chain:
        if Effect.CHECKS in node.op.effects:
            node.set_input(-1, deopt_state)
    memo.add_block().replace_nodes([*chain, Node(control.END, kept, load.span)])
