"""Dissolve each scope that is left only at its end, so that kernels fuse across inlined calls.

%y = scope:                 becomes        %t = exp(%x)
  %t = exp(%x)                             %z = add(%t, %t)
  break(%t)
%z = add(%y, %y)
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from recursive.core.analysis import queries
from recursive.core.ir import Block, Graph, Node, Value
from recursive.core.ops import control


def dissolve_scopes(graph: Graph) -> None:
    breaks = Counter(node.attrs["target"] for node in graph.body.walk() if node.op is control.BREAK)
    replacements: dict[Value, Value] = {}

    def is_straight(scope: Node) -> bool:
        last = scope.blocks[0].terminator
        breaks_at_end = last.op is control.BREAK and last.attrs["target"] is scope
        return breaks[scope] == 1 if breaks_at_end else last.op is control.END and not breaks[scope]

    def flattened(block: Block) -> Iterator[Node]:
        for node in block.nodes:
            if node.op is control.SCOPE and is_straight(node):
                *body, last = flattened(node.blocks[0])
                replacements.update(zip(node.results, last.inputs, strict=True))
                yield from body
                continue
            queries.substitute(node, replacements)
            for inner in node.blocks:
                inner.replace_nodes(flattened(inner))
            yield node

    graph.body.replace_nodes(flattened(graph.body))
