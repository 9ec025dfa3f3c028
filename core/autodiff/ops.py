"""The normal form in which a typed graph is differentiated, and the ops that only it has.

It has no unions, deopt states or scopes, and every block is left only by its `end`. A check that
fails gives up the whole derivative, so `guard` and `unbox` take no deopt state. Where it may be too
late to start the call again, a `resume` comes before each.
"""

from __future__ import annotations

import math

from recursive.annotations.types import Array, Scalar
from recursive.core.ir import Block, Effect, Node, Op, Value
from recursive.core.library import shipped_numpy as np
from recursive.core.ops import arrays, objects

RESULT = Op("result", Effect.JUMPS | Effect.CAPTURES)
"""`result(object, number, *leaves)`: what the call gives, as a float64, and what it varies with."""

LIMIT = Op("limit", Effect.CHECKS, attrs="highest name")
"""`limit[highest, name]()`: how many more times the derivative itself may be differentiated."""
SILENCE = Op("silence", Effect.CHECKS | Effect.WRITES_HEAP, attrs="is_start errors?")
"""`silence[is_start, errors]()`: start or stop ignoring floating-point errors.

`errors` has the further arguments of the function `silence`.
"""
KEEP = Op("keep", Effect.CHECKS)
"""`keep(value)`: it must be computed here, for the floating-point error that this may raise."""
RESUME = Op("resume", Effect.CHECKS | Effect.READS, attrs="point")
"""`resume[point](*live)`: how the function goes on if the next check fails.

A union among the live values is there as its tag and its members.
"""

_NEW = Effect.READS | Effect.ALLOCATES
SORTING_ORDER = Op("sorting_order", _NEW, attrs="is_stable")
"""`sorting_order[is_stable](vector)`, as `np.argsort`."""
TRUE_POSITIONS = Op("true_positions", _NEW)
"""`true_positions(mask)`, as `np.flatnonzero`."""
TAKE = Op("take", _NEW, vjp=lambda ir, g, out, x, positions: (ir.spread(g, positions, x), None))
"""`take(vector, positions)`, of which no two are equal."""

ZEROS_LIKE = Op("zeros_like", Effect.ALLOCATES)
"""`zeros_like(value)`. For a number, it is a float64 vector of one element."""
AS_ARRAY = Op("as_array", Effect.VIEWS)
"""`as_array(object)`, of one that is known to be an array."""
FIND = Op("find", Effect.READS_HEAP)
"""`find(array, key, keys, others)`: the item of `others` at the place of `key`, or else zeros."""
DISTINCT = Op("distinct")
"""`distinct(*objects)`: whether no two are the same one."""
DISJOINT = Op("disjoint")
"""`disjoint(array, *others)`: whether it shares memory with none of them."""


def base_of(value: Value) -> Value:
    """The array of which `value` is a view, or else `value` itself."""
    while value.node and value.node.op in arrays.VIEWS:
        value = value.node.inputs[0]
    return value


def is_unmarking(node: Node) -> bool:
    """Whether `node` gives the plain view of a `Parameter` or a `Buffer`."""
    return node.op is objects.CALL_BUILTIN and node.attrs["function"] is np.asarray


def origin_of(value: Value) -> Value:
    """The object that an array was unboxed from, with any mark that it had."""
    node = value.node
    is_view = node and (node.op is objects.UNBOX or is_unmarking(node))
    return origin_of(node.inputs[0]) if node and is_view else value


def is_floating(value: Value) -> bool:
    return isinstance(value.type, Array | Scalar) and value.type.dtype.kind == "f"


def is_object(value: Value) -> bool:
    return not isinstance(value.type, Array | Scalar)


def shape_of(value: Value) -> tuple[int | None, ...]:
    return value.type.shape if isinstance(value.type, Array) else ()


def rough_size(value: Value) -> int:
    """Its number of elements, with a guess for each axis whose size is not known."""
    return math.prod(64 if size is None else size for size in shape_of(value))


def homes(body: Block) -> dict[Value, Block]:
    """The block that defines each value."""
    found = dict.fromkeys(body.params, body)
    for node in body.walk():
        assert node.parent
        found.update(dict.fromkeys(node.results, node.parent))
        found.update((param, block) for block in node.blocks for param in block.params)
    return found


def constructs_round(block: Block) -> list[Node]:
    """The branches and loops that hold `block`, outermost first."""
    return [*reversed([block.owner, *block.owner.ancestors()])] if block.owner else []


def repeating_axes(view: Value) -> list[int]:
    """Axes such that, with a position picked on each, the rest of the view has no element twice."""
    node, shape = view.node, shape_of(view)
    if not node or node.op not in (arrays.PICK, arrays.SLICE, arrays.REMAP):
        return []
    inner = repeating_axes(node.inputs[0])
    if node.op is arrays.PICK:
        picked = node.attrs["axis"]
        return [axis - (axis > picked) for axis in inner if axis != picked]
    if node.op is arrays.SLICE:
        return [axis for axis in inner if shape[axis] != 1]
    sources, taken, repeating = node.attrs["sources"], set[int](), []
    longest_first = sorted(range(len(shape)), key=lambda axis: -(shape[axis] or 2**63))
    for axis in (axis for axis in longest_first if shape[axis] != 1):
        if sources[axis] and taken.union(inner).isdisjoint(sources[axis]):
            taken.update(sources[axis])
        else:
            repeating.append(axis)
    return sorted(repeating)
