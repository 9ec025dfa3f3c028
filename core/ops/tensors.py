"""Ops on whole arrays, which stand for the library's loops in a graph that is bound for ONNX.

A loop over elements is as quick as any in native code, but there each write copies the array.
Unlike other array ops, `scatter` fails if an index is out of range.
"""

from recursive.core.backends.onnx.tensors import I64
from recursive.core.ir import Effect, Op
from recursive.core.ops import onnx_array_rules as rules

_NEW = Effect.READS | Effect.ALLOCATES

SCATTER = Op("scatter", Effect.READS | Effect.WRITES, onnx=rules.scatter)
"""`scatter[first, combine](array, values, *indices)` assigns, or is `combine.at`."""
NONZERO = Op(
    "nonzero", _NEW, onnx=lambda graph, x: x.apply("NonZero", dtype=I64, shape=(x.rank, None))
)
"""`nonzero(mask)`: a row of positions for each axis."""
ARANGE = Op("arange", Effect.ALLOCATES, onnx=lambda graph, count: graph.arange(count))
CUMSUM = Op("cumsum", _NEW, onnx=lambda graph, x, axis: x.apply("CumSum", graph.literal(axis)))
SORTED = Op("sorted", _NEW, onnx=rules.sort)
"""`sorted[axis, gives_positions](array)`"""
CONCATENATE = Op("concatenate", _NEW, onnx=lambda graph, *xs, axis: graph.concatenate(xs, axis))
JOIN_ITEMS = Op("join_items", _NEW | Effect.READS_HEAP)
"""`join_items[axis](list)` concatenates the items, or stacks them if the result has more axes."""
OPS = (SCATTER, NONZERO, ARANGE, CUMSUM, SORTED, CONCATENATE, JOIN_ITEMS)
