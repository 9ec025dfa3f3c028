"""Drop the copy of a view of a temporary, unless Python gets to see who owns the memory.

    %v = reshape(matmul(%a, %b), ...)        becomes        %v = reshape(matmul(%a, %b), ...)
    %y = exp(cast(%v))                                      %y = exp(%v)

Rules make such a copy where NumPy's result has no `base`, and so can be resized.
"""

from __future__ import annotations

from recursive.core.analysis import queries
from recursive.core.analysis.aliases import Aliases
from recursive.core.ir import Effect, Graph, Node
from recursive.core.ops import arrays, checks, elementwise


def elide_copies(graph: Graph) -> None:
    nodes = list(graph.body.walk())
    if copies := [*filter(_copies_view_of_temporary, nodes)]:
        roots = Aliases(graph).roots
        captors = (n for n in nodes if Effect.CAPTURES in n.op.effects)
        seen = [v for n in captors if n.op is not checks.DEOPT_STATE for v in n.inputs]
        for copy in copies:
            if not any(copy.result in roots(value) for value in seen):
                copy.replace_results(copy.inputs)
                copy.erase()


def _copies_view_of_temporary(copy: Node) -> bool:
    if copy.op is not elementwise.CAST or copy.inputs[0].type != copy.result.type:
        return False
    node = copy
    while (source := node.inputs[0].node) and source.parent is copy.parent:
        if any(user is not node and user.op is not arrays.DIM for user in node.inputs[0].users):
            return False
        if source.op not in arrays.VIEWS:
            return node is not copy and queries.allocates_array(source)
        node = source
    return False
