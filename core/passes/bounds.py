"""Drop the bounds check of an index that is the counter of a loop over the same axis.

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
    loops = {n: trips for n in graph.body.walk() if (trips := queries.trips_of(n))}
    if not any(it.op is checks.POSITION for n in loops for it in queries.counter_of(n).users):
        return
    sizes = Sizes(graph)

    def is_proved(check: Node, trips: Value) -> bool:
        count, length = sizes.of(trips), sizes.of(check.inputs[1])
        is_known = not (count.unknowns or length.unknowns)
        return count == length or (is_known and count.factor <= length.factor)

    for loop, trips in loops.items():
        counter = queries.counter_of(loop)
        for check in [node for node in counter.users if node.op is checks.POSITION]:
            is_in_body = loop in queries.bodies_around(check, loop.op)
            if is_in_body and check.inputs[0] is counter and is_proved(check, trips):
                check.result.replace_uses(counter)
                check.erase()
