"""Copy the elements, or the blocks, that arrays of positions choose."""

from __future__ import annotations

from collections.abc import Sequence

from recursive.core.backends.llvm.emit import I64, U64, Code, Index, Local, Pointer, Reg, Strided
from recursive.core.backends.llvm.kernels.axes import axes_of, merged, nest, places_of
from recursive.core.backends.llvm.kernels.bodies import unchanged
from recursive.core.backends.llvm.kernels.elementwise import emit_map


def emit_gather(
    code: Code, out: Strided, table: Strided, indices: Sequence[Strided], first: int
) -> None:
    """The indices have one shape, which `out` has in the place of their axes of `table`."""
    shape = indices[0].shape
    chosen, made = slice(first, first + len(indices)), slice(first, first + len(shape))
    positions = Strided(out.data, shape, out.strides[made])
    lookups = merged(axes_of(shape, [*indices, positions]))
    for *pointers, to in nest(code, lookups, places_of([*indices, positions])):
        source = table.data
        for pointer, size, stride in zip(
            pointers, table.shape[chosen], table.strides[chosen], strict=True
        ):
            assert isinstance(pointer, Pointer)
            source = source + _position(pointer.load().cast(I64), size) * stride
        assert isinstance(to, Pointer)
        block = _block(out, to, made)
        if block.shape:
            order = range(len(block.shape))
            emit_map(code, block, [_block(table, source, chosen)], unchanged, order, unchanged)
        else:
            to.store(source.load())


def _position(index: Reg, size: Index) -> Reg:
    """A guard has checked the index, but another thread may have changed it since."""
    code, position = index.code, Local(index.view(U64))
    last = code.index(size - 1).view(U64)
    with code.when(position.get() > last, likely=False):
        position.set(code.intrinsic("umin", (index + size).view(U64), last))
    return position.get().view(I64)


def _block(array: Strided, data: Pointer, taken: slice) -> Strided:
    shape, strides = ((*n[: taken.start], *n[taken.stop :]) for n in (array.shape, array.strides))
    return Strided(data, shape, strides)
