"""Find an extreme and its position in one pass over the data.

%i = reduce[argmax](%x)        becomes        %i, %m = reduce[argmax](%x)
%m = reduce[max](%x)
"""

from __future__ import annotations

from collections.abc import Hashable

from recursive.annotations.types import Array
from recursive.core.analysis import queries
from recursive.core.analysis.aliases import Aliases
from recursive.core.ir import Graph, Node
from recursive.core.ops import arrays
from recursive.core.ops.reductions import ARGMAX, ARGMIN, MAX, MIN

_WITH_POSITION = {MAX: ARGMAX, MIN: ARGMIN, ARGMAX: ARGMAX, ARGMIN: ARGMIN}


def pair_extremes(graph: Graph) -> None:
    searches = [n for n in graph.body.walk() if n.attrs.get("reduction") in (ARGMAX, ARGMIN)]
    if not searches:
        return
    aliases = Aliases(graph)
    for block in dict.fromkeys(node.parent for node in searches if node.parent):
        waiting: dict[Hashable, Node] = {}
        for node in list(block.nodes):
            if written := {root for inner in node.walk() for root in aliases.written_by(inner)}:
                unchanged = ((k, n, aliases.roots(n.inputs[0])) for k, n in waiting.items())
                waiting = {key: n for key, n, roots in unchanged if written.isdisjoint(roots)}
            if key := _key(node):
                earlier = waiting.pop(key, None)
                if earlier and earlier.attrs["reduction"] is not node.attrs["reduction"]:
                    _merge(earlier, node)
                    node.erase()
                else:
                    waiting[key] = node


def _key(node: Node) -> Hashable:
    if node.op is not arrays.REDUCE or not (search := _WITH_POSITION.get(node.attrs["reduction"])):
        return None
    if queries.array_type(node.inputs[0]).dtype.kind == "b":
        return None
    layout = node.result.type.layout if isinstance(node.result.type, Array) else None
    return search, node.inputs[0], node.attrs["axes"], node.attrs["keepdims"], layout


def _merge(earlier: Node, later: Node) -> None:
    search = _WITH_POSITION[earlier.attrs["reduction"]]
    later.result.node = earlier
    earlier.results.insert(earlier.attrs["reduction"] is search, later.result)
    earlier.attrs = {**earlier.attrs, "reduction": search}
