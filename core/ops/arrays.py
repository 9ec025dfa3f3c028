"""The array ops of typed graphs, besides the element-wise ones.

None of them can fail: guards have already checked every index and size, and casts have made the
dtypes agree. Sizes and indices are `int` inputs. Broadcasting is by type: it stretches an axis that
is missing or is known to have size 1, and no other. A new array is dense in its type's layout.

Views, loads and stores need no gradient rules: they act on a gradient's memory as on the array's.
"""

from recursive.core.ir import Effect, Op, Trait
from recursive.core.ops import gradient_rules, onnx_array_rules

DIM = Op("dim", traits=Trait.CHEAP, attrs="axis")
"""`dim[axis](array)`"""

PICK = Op(
    "pick",
    Effect.VIEWS,
    traits=Trait.CHEAP,
    attrs="axis",
    onnx=lambda graph, array, index, axis: array.take(index, axis),
)
"""`pick[axis](array, index)`: the view without that axis."""
SLICE = Op(
    "slice_axis",
    Effect.VIEWS,
    traits=Trait.CHEAP,
    attrs="axis step",
    onnx=lambda graph, array, start, count, axis, step: array.narrow(axis, start, count, step),
)
"""`slice_axis[axis, step](array, start, count)`. If `count` is 0, `start` is too."""
REMAP = Op("remap", Effect.VIEWS, attrs="sources _is_whole?", onnx=onnx_array_rules.remap)
"""`remap[sources](array, *sizes)`: axis `i` steps along all the axes in `sources[i]` at once.

One source for each axis transposes, none broadcasts, two take a diagonal, and a source that two
axes share slides a window. One that `_is_whole` differs from its array only to Python.
"""
RESHAPE = Op("reshape", Effect.VIEWS, onnx=lambda graph, array, *sizes: array.reshape(sizes))
"""`reshape(array, *sizes)`: the memory of a dense array, as another dense array."""
VIEWS = (PICK, SLICE, REMAP, RESHAPE)

EMPTY = Op(
    "empty",
    Effect.ALLOCATES,
    attrs="zeroed?",
    onnx=lambda graph, *sizes: graph.literal(0, bool).expand(sizes),
)
"""`empty(*sizes)`. A late pass may mark it `zeroed`, in place of a store of zeros."""
ELEMENT = Op("element", Effect.READS, traits=Trait.CHEAP, onnx=onnx_array_rules.element)
"""`element(array, *indices)` gives a scalar."""
SET_ELEMENT = Op("set_element", Effect.WRITES, onnx=onnx_array_rules.set_element)
"""`set_element(array, scalar, *indices)`"""
STORE = Op(
    "store",
    Effect.READS | Effect.WRITES,
    onnx=lambda graph, target, source: source.expand(target.shape),
)
"""`store(target, source)` broadcasts an array or a scalar. The source is read in full first."""

REDUCE = Op(
    "reduce",
    Effect.READS | Effect.ALLOCATES,
    attrs="reduction axes keepdims",
    onnx=lambda graph, x, reduction, **options: reduction.onnx(graph, x, **options),
)
"""`reduce[reduction, axes, keepdims](array)` gives a scalar if no axis is left.

A pass may give `argmax` and `argmin` a second result, the extreme itself.
"""
MATMUL = Op(
    "matmul",
    Effect.READS | Effect.ALLOCATES,
    attrs="packed?",
    vjp=gradient_rules.matmul,
    onnx=onnx_array_rules.matmul,
)
"""`matmul(a, b)`, as `np.matmul`: either may be a vector, and two vectors give a scalar."""
GATHER = Op("gather", Effect.READS | Effect.ALLOCATES, attrs="first", onnx=onnx_array_rules.gather)
"""`gather[first](array, *indices)`: the indices broadcast, and are for the axes from `first` on.

They may count from the end. A graph for ONNX leaves it to the runtime to check them.
"""
COMPRESS = Op("compress", Effect.READS | Effect.WRITES)
"""`compress(target, mask, *source)` stores the elements where `mask` holds, or their positions.

All are contiguous vectors, and `target` has one place for each truth.
"""
