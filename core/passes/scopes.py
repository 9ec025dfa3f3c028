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
        for scope in [n for n in block.nodes if n.op is control.SCOPE and is_straight(n)]:
            *body, last = scope.blocks[0].nodes
            scope.replace_results(last.inputs)
            block.replace(scope, body)
