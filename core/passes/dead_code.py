"""Erase what nothing observable depends on.

    %n, %unused = loop(%zero, %one):        becomes        %n = loop(%zero):
      body(%i, %product):                                    body(%i):
        %exit = deopt_state(%i, %product)                      ...
        %next = multiply(%product, %i)                         continue(%j)
        ...
        continue(%j, %next)

Liveness spreads backwards from effects, so values that only feed each other round a loop go too.
A loop always stays, because it may never end.
"""

from __future__ import annotations

import functools

from recursive.core.analysis import queries
from recursive.core.ir import Block, Effect, Graph, Node, Op, Trait, Value
from recursive.core.ops import control, kernels


def remove_dead_code(graph: Graph) -> None:
    _sweep(graph.body, *_mark(graph))


def _mark(graph: Graph) -> tuple[set[Node], set[Value]]:
    senders: dict[Value, list[Value]] = {}
    pending: list[Node | Value] = []
    for node in graph.body.walk():
        for source, receiver in queries.transfers(node):
            senders.setdefault(receiver, []).append(source)
            if receiver.node is node:  # a scan keeps a parameter only along with its result
                senders.setdefault(source, []).append(receiver)
        if _always_stays(node.op):
            pending.append(node)

    nodes: set[Node] = set()
    values: set[Value] = set()
    for item in pending:  # which grows
        if isinstance(item, Value):
            if item not in values:
                values.add(item)
                pending += senders.get(item, ())
                if item.node:
                    pending.append(item.node)
        elif item not in nodes:
            nodes.add(item)
            pending += _own_inputs(item)
            if item.parent and (owner := item.parent.owner) and owner not in nodes:
                pending.append(owner)
            if item.blocks:
                pending += [block.terminator for block in item.blocks]
                if item.op in (control.FOR_RANGE, control.SCAN):
                    pending.append(queries.counter_of(item))
    return nodes, values


@functools.cache
def _always_stays(op: Op) -> bool:
    is_observable = Trait.FALLS_THROUGH not in op.traits and bool(op.effects & Effect.OBSERVABLE)
    return is_observable or op in (*control.LOOPS, control.SCAN)


def _own_inputs(node: Node) -> tuple[Value, ...]:
    """The inputs that `node` uses itself, as against passing them to a jump's target."""
    receivers = queries.destination(node)
    return node.inputs[: -len(receivers)] if receivers else node.inputs


def _sweep(block: Block, nodes: set[Node], values: set[Value]) -> None:
    block.replace_nodes(node for node in block.nodes if node in nodes)
    for node in block.nodes:
        if (receivers := queries.destination(node)) is not None:
            own = _own_inputs(node)
            pairs = zip(node.inputs[len(own) :], receivers, strict=True)
            node.inputs = [*own, *(sent for sent, receiver in pairs if receiver in values)]
        for inner in node.blocks:
            _sweep(inner, nodes, values)
        # Only now, because the jumps inside were matched against the full lists.
        if node.blocks and node.op not in kernels.KERNELS:
            node.results = [value for value in node.results if value in values]
            for inner in node.blocks:
                inner.params = [value for value in inner.params if value in values]
