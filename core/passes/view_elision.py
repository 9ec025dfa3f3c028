"""Compute with a new array itself, and not with a view that is the whole of it.

    %t = multiply(%a, %b)                becomes        %t = multiply(%a, %b)
    %v = remap[(0,)](%t, 8)                             %v = remap[(0,)](%t, 8)
    %y = exp(%v)                                        %y = exp(%t)

Rules make such a view where NumPy's result has a `base`. It stays only for Python to see, so that
it stops no fusion.
"""

from __future__ import annotations

from recursive.core.analysis import queries
from recursive.core.ir import Graph, Node
from recursive.core.ops import arrays

_ACCESSES = (arrays.DIM, arrays.ELEMENT, arrays.SET_ELEMENT, arrays.STORE, *arrays.VIEWS)


def elide_whole_views(graph: Graph) -> None:
    for view in [*filter(_is_whole_view, graph.body.walk())]:
        for user in [*view.result.users]:
            if user.op in _ACCESSES or user.op is arrays.REDUCE or queries.allocates_array(user):
                queries.substitute(user, {view.result: view.inputs[0]})


def _is_whole_view(node: Node) -> bool:
    return node.op is arrays.REMAP and node.attrs.get("_is_whole", False)
