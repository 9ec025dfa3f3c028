"""Drop the check of an index that counts along that very axis.

    for_range(0, dim(%x)):              becomes        for_range(0, dim(%x)):
      body(%i):                                          body(%i):
        element(%x, position(%i, dim(%x)))                 element(%x, %i)

LLVM would find most of these too, but later passes need to see that the index is the counter.
"""

from __future__ import annotations

from recursive.core.analysis import queries
from recursive.core.analysis.sizes import Sizes
from recursive.core.ir import Graph, Node, Value
from recursive.core.ops import checks


def drop_proved_bounds(graph: Graph) -> None:
    if not (loops := {n: trips for n in graph.body.walk() if (trips := queries.trips_of(n))}):
        return
    sizes, proved = Sizes(graph), dict[Value, Value]()

    def is_proved(check: Node, trips: Value) -> bool:
        count, length = sizes.of(trips), sizes.of(check.inputs[1])
        is_known = not (count.unknowns or length.unknowns)
        return count == length or (is_known and count.factor <= length.factor)

    for loop, trips in loops.items():
        body, counter = loop.blocks[0], queries.counter_of(loop)
        for node in body.walk():
            if node.op is checks.POSITION and node.inputs[0] is counter and is_proved(node, trips):
                proved[node.result] = counter
    for block in {value.node.parent for value in proved if value.node and value.node.parent}:
        block.replace_nodes(n for n in block.nodes if not (n.results and n.results[0] in proved))
    for node in graph.body.walk():
        queries.substitute(node, proved)
