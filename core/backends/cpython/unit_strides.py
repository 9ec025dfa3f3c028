"""The strides that NumPy gives to axes of size 1.

Native code has 0 there, so that it can broadcast. Python can read them, and `as_strided` walks
along them, so they are worked out again when a view becomes an object.
"""

from __future__ import annotations

from collections.abc import Sequence

from recursive.annotations.types import Array
from recursive.core.analysis.queries import array_type
from recursive.core.backends.llvm import ndarrays
from recursive.core.backends.llvm.arrays.array_rules import strides_of_view
from recursive.core.backends.llvm.contexts import BlockContext
from recursive.core.backends.llvm.emit import Index
from recursive.core.ir import Value
from recursive.core.ops import arrays, objects


def numpy_strides(context: BlockContext, value: Value) -> Sequence[Index]:
    """In elements. A view that has come along a jump gets those of a reshape."""
    type, array, node = array_type(value), context.array(value), value.node
    if node and node.op is objects.WIDEN and isinstance(node.inputs[0].type, Array):
        return numpy_strides(context, node.inputs[0])
    if 1 not in type.shape:
        return array.strides
    if array.is_whole is True:
        found = [ndarrays.stride_of(type, array.owner, axis) for axis in range(type.rank)]
    elif node and node.op in (arrays.PICK, arrays.SLICE, arrays.REMAP):
        found = [*strides_of_view(node, numpy_strides(context, node.inputs[0]))]
    else:
        return ndarrays.with_unit_strides(type, array.shape, array.strides)
    return [found[i] if size == 1 else array.strides[i] for i, size in enumerate(type.shape)]
