"""Ask for memory that is already clear, where an array of zeros may be large and little used.

    %t = empty(%n, %n)              becomes        %t = empty[zeroed](%n, %n)
    map_into(%t, %zero)

The system then supplies only the pages that are touched, as it does for NumPy. If a store goes on
to cover most of the array, the fill stays, where it can share tiles and threads with that store.
"""

from __future__ import annotations

import math

from recursive.annotations.types import Array
from recursive.core.analysis import queries
from recursive.core.analysis.aliases import viewed_array
from recursive.core.analysis.sizes import Sizes, product
from recursive.core.ir import Graph, Node, Value
from recursive.core.ops import arrays, kernels
from recursive.core.passes import memory


def allocate_zeros(graph: Graph) -> None:
    fills = {
        fill: node.result
        for node in graph.body.walk()
        if node.op is arrays.EMPTY and memory.may_be_large(node.result.type)
        if (fill := _first_use(node)) and _clears(fill, node.result)
    }
    if not fills:
        return
    sizes = Sizes(graph)
    for block in dict.fromkeys(fill.parent for fill in fills if fill.parent):
        stores = (n for n in block.nodes if n.op is kernels.MAP_INTO and n not in fills)
        covered = {viewed_array(n.inputs[0]) for n in stores if _covers_most(n.inputs[0], sizes)}
        for fill in [n for n in block.nodes if n in fills and fills[n] not in covered]:
            made = fills[fill].node
            assert made
            made.attrs = {**made.attrs, "zeroed": True}
            fill.erase()


def _first_use(made: Node) -> Node | None:
    """The first node of its block that is or holds a use of more than the array's shape."""
    assert made.parent
    users = (user for user in made.result.users if user.op is not arrays.DIM)
    holders = {owner for user in users for owner in (user, *user.ancestors())}
    return next(filter(holders.__contains__, made.parent.nodes), None)


def _clears(node: Node, array: Value) -> bool:
    """Whether it sets every bit of `array` to zero, which `-0.0` does not."""
    if node.op is not kernels.MAP_INTO or len(node.inputs) != 2 or node.inputs[0] is not array:
        return False
    known, only_copies = queries.constant_of(node.inputs[1]), len(node.blocks[0].nodes) == 1
    return only_copies and known is not None and known == 0 and math.copysign(1, known) > 0


def _covers_most(view: Value, sizes: Sizes) -> bool:
    """Whether it is known to have at least half as many elements as the array that it views."""
    if not isinstance((array := viewed_array(view)).type, Array):
        return False
    part, whole = product(sizes.shape(view)), product(sizes.shape(array))
    return part.unknowns == whole.unknowns and 2 * part.factor >= whole.factor
