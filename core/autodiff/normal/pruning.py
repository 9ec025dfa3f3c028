"""Dead code elimination for the normal form, which leaves tags, fillers and loop tests unused."""

from __future__ import annotations

from itertools import islice

from recursive.core.autodiff.normal.ops import SCAN, transfers
from recursive.core.ir import Block, Effect, Graph, Node, Value
from recursive.core.ops import control
from recursive.core.support.reachable import reachable


def prune(graph: Graph) -> None:
    needs: dict[Value | Node, list[Value | Node]] = {}
    live: set[Value | Node] = set()
    for node in graph.body.walk():
        needs[node] = [*islice(node.ancestors(), 1)]
        needs.update((result, [node]) for result in node.results)
        if node.op is SCAN:
            (body,) = node.blocks
            needs[node] += [*node.inputs[:2], body.terminator.inputs[0]]
            for param, result in zip(body.params, node.results, strict=True):
                needs[param], needs[result] = [result], [node, param]
        elif node.op is not control.END:
            needs[node] += node.inputs
        for source, receiver in transfers(node):
            needs[receiver].append(source)
        if node.op is SCAN or (node.op.effects & Effect.OBSERVABLE and node.op is not control.END):
            live.add(node)
    _sweep(graph.body, reachable(live, lambda item: needs.get(item, ())))


def _sweep(block: Block, live: set[Value | Node]) -> None:
    block.replace_nodes(node for node in block.nodes if node in live or node is block.terminator)
    for node in (node for node in block.nodes if node.blocks):
        is_scan = node.op is SCAN
        kept = [k for k, result in enumerate(node.results) if result in live or (is_scan and not k)]
        node.results = [node.results[k] for k in kept]
        for inner in node.blocks:
            inner.terminator.inputs = [inner.terminator.inputs[k] for k in kept]
            _sweep(inner, live)
        if is_scan:
            node.inputs = [node.inputs[0], *(node.inputs[k + 1] for k in kept)]
            node.blocks[0].params = [node.blocks[0].params[k] for k in kept]
