"""Dissolve each scope that is left only at its end, so that kernels fuse across inlined calls.

%y = scope:                 becomes        %t = exp(%x)
  %t = exp(%x)                             %z = add(%t, %t)
  break(%t)
%z = add(%y, %y)
"""

from __future__ import annotations

from collections import Counter

from recursive.core.ir import Graph, Node
from recursive.core.ops import control


def dissolve_scopes(graph: Graph) -> None:
    breaks = Counter(node.attrs["target"] for node in graph.body.walk() if node.op is control.BREAK)

    def is_straight(scope: Node) -> bool:
        last = scope.blocks[0].terminator
        breaks_at_end = last.op is control.BREAK and last.attrs["target"] is scope
        return breaks[scope] == 1 if breaks_at_end else last.op is control.END and not breaks[scope]

    for block in reversed(graph.all_blocks()):
        nodes = []
        for node in block.nodes:
            if node.op is control.SCOPE and is_straight(node):
                *body, last = node.blocks[0].nodes
                node.replace_results(last.inputs)
                nodes += body
            else:
                nodes.append(node)
        block.replace_nodes(nodes)
