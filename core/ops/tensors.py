"""Structural ops, which stand for loops over the elements of whole arrays.

`cumsum`, `accumulate`, `sorted` and `concatenate` are in every graph, until `passes/legalise`
expands those that the target does not take. The loops of the others make checks, or give other
strides, so a rule emits one of those only if `Target.takes` it.

Unlike other array ops, `scatter` fails if an index is out of range.
"""

from recursive.core.ir import Effect, Op
from recursive.core.ops import onnx_array_rules as rules
from recursive.core.ops.onnx_tensors import I64

_NEW = Effect.READS | Effect.ALLOCATES

SCATTER = Op("scatter", Effect.READS | Effect.WRITES, attrs="first combine", onnx=rules.scatter)
"""`scatter[first, combine](array, values, *indices)` assigns, or is `combine.at`."""
NONZERO = Op(
    "nonzero", _NEW, onnx=lambda graph, x: x.apply("NonZero", dtype=I64, shape=(x.rank, None))
)
"""`nonzero(mask)`: a row of positions for each axis."""
ARANGE = Op("arange", Effect.ALLOCATES, onnx=lambda graph, count: graph.arange(count))
CUMSUM = Op(
    "cumsum", _NEW, attrs="axis", onnx=lambda graph, x, axis: x.apply("CumSum", graph.literal(axis))
)
ACCUMULATE = Op("accumulate", _NEW, attrs="axis combine")
"""`accumulate[axis, combine](array)`, as `combine.accumulate`."""
SORTED = Op("sorted", _NEW, attrs="axis gives_positions _is_stable", onnx=rules.sort)
"""`sorted[axis, gives_positions, _is_stable](array)`"""
CONCATENATE = Op(
    "concatenate",
    _NEW,
    attrs="axis to",
    onnx=lambda graph, *xs, axis, to: graph.concatenate([x.cast(to) for x in xs], axis),
)
"""`concatenate[axis, to](*arrays)` casts each of them to that dtype."""
JOIN_ITEMS = Op("join_items", _NEW | Effect.READS_HEAP, attrs="axis")
"""`join_items[axis](list)` concatenates the items, or stacks them if the result has more axes."""
