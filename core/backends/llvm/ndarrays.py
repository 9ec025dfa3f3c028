"""Check, read, make and wrap NumPy's array objects."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from recursive.annotations.types import Array
from recursive.core.backends.llvm import abi
from recursive.core.backends.llvm.abi import Descriptor, NdArray
from recursive.core.backends.llvm.emit import BOOL, I32, I64, U8, Index, Pointer, Reg, Strided
from recursive.core.backends.llvm.runtime import (
    Runtime,
    helper,
    is_null,
    number_at,
    pointer_at,
    put,
)
from recursive.core.backends.llvm.values import (
    ArrayValue,
    flag,
    known_shape,
    known_strides,
    loose_axes,
)

_ANY_SIZE = -1


def is_array(rt: Runtime, type: Array, candidate: Pointer) -> Reg:
    sizes = (rt.code.index(_ANY_SIZE if size is None else size) for size in type.shape)
    return _is_array(rt, without_sizes(type), candidate, *sizes)


@helper(BOOL)
def _is_array(rt: Runtime, type: Array, candidate: Pointer, *expected_sizes: Reg) -> Reg:
    code = rt.code
    with code.when(~rt.has_class(candidate, np.ndarray), likely=False):
        rt.give(flag(code, False))
    flags = number_at(candidate, NdArray.FLAGS, I32) & (abi.ALIGNED | abi.WRITEABLE)
    fits = flags.eq(abi.ALIGNED | abi.WRITEABLE * type.writeable)
    fits &= number_at(candidate, NdArray.RANK, I32).eq(type.rank)
    # Not by identity: an array that was unpickled has a dtype object of its own.
    dtype = pointer_at(candidate, NdArray.DTYPE)
    fits &= number_at(dtype, Descriptor.TYPE_NUMBER, I32).eq(type.dtype.num)
    with code.when(~fits, likely=False):
        rt.give(flag(code, False))

    fits = number_at(dtype, Descriptor.BYTE_ORDER, U8).ne(abi.SWAPPED)
    fits &= (number_at(dtype, Descriptor.METADATA) | number_at(dtype, Descriptor.FIELD_NAMES)).eq(0)
    sizes = _vector(candidate, NdArray.SHAPE, type.rank)
    is_empty = flag(code, False)
    for size, expected in zip(sizes, expected_sizes, strict=True):
        is_empty |= size.eq(0)
        fits &= size.eq(expected) | expected.eq(_ANY_SIZE)
    shape = [code.index(size) for size in known_shape(type, sizes)]
    strides = _vector(candidate, NdArray.STRIDES, type.rank)
    return fits & (is_empty | _has_layout(rt, type, shape, strides))


def _has_layout(rt: Runtime, type: Array, shape: list[Reg], byte_strides: list[Reg]) -> Reg:
    code, itemsize, loose = rt.code, type.dtype.itemsize, loose_axes(type)
    fits = flag(code, True)
    for axis, expected in enumerate(known_strides(type, shape, byte_strides)):
        if axis not in loose:
            fits &= shape[axis].eq(1) | byte_strides[axis].eq(expected * itemsize)
    shortest = code.index(1)
    for axis in reversed(type.layout.order if loose else ()):
        stride, is_free = byte_strides[axis], shape[axis].eq(1)
        length = (stride < 0).select(-stride, stride)
        if axis in loose:
            fits &= is_free | ((length >= shortest) & (stride & (itemsize - 1)).eq(0))
        shortest = is_free.select(shortest, length)
    return fits


def _vector(array: Pointer, offset: NdArray, count: int) -> list[Reg]:
    start = pointer_at(array, offset, I64)
    return [(start + i).load() for i in range(count)]


def read_array(type: Array, array: Pointer) -> ArrayValue:
    """The value of an object that `is_array` accepts."""
    shape = tuple(
        (pointer_at(array, NdArray.SHAPE, I64) + axis).load() if size is None else size
        for axis, size in enumerate(type.shape)
    )
    strides: list[Index] = [0] * type.rank
    for axis in loose_axes(type):
        in_bytes = (pointer_at(array, NdArray.STRIDES, I64) + axis).load()
        strides[axis] = in_bytes >> (type.dtype.itemsize.bit_length() - 1)
    return whole_array(type, array, shape, strides)


def whole_array(
    type: Array, array: Pointer, shape: tuple[Index, ...], strides: Sequence[Index] = ()
) -> ArrayValue:
    data = pointer_at(array, NdArray.DATA, type.dtype)
    return ArrayValue(data, shape, known_strides(type, shape, strides), array, True)


def _create(rt: Runtime, type: Array, shape: Pointer, strides: Pointer, data: Pointer) -> Pointer:
    code = rt.code
    dtype = rt.retain(rt.object(np.dtype(type.dtype.type)))  # which the call takes over
    flags = is_null(data).select(code.constant(0, I32), abi.WRITEABLE * type.writeable)
    rank = code.constant(type.rank, I32)
    arguments = rt.object(np.ndarray), dtype, rank, shape, strides, data, flags, code.null()
    return rt.call("PyArray_NewFromDescr", *arguments)


def without_sizes(type: Array) -> Array:
    """So that arrays of many sizes share one helper."""
    shape = tuple(1 if size == 1 else None for size in type.shape)
    return Array(type.dtype, shape, type.layout, type.writeable)


def allocate(rt: Runtime, type: Array, shape: Sequence[Index], slot: Pointer) -> Pointer:
    """Put a new dense array in `slot`. Gives a borrowed reference, or null with an error set."""
    return _allocate(rt, without_sizes(type), slot, *map(rt.code.index, shape))


@helper(Pointer)
def _allocate(rt: Runtime, type: Array, slot: Pointer, *sizes: Reg) -> Pointer:
    code, shape = rt.code, known_shape(type, sizes)
    put(rt, slot, code.null())  # first, so that its memory can be used again
    strides = code.null()
    if not type.layout.is_c_contiguous(type.shape):
        strides = rt.integers([s * type.dtype.itemsize for s in known_strides(type, shape)])
    array = _create(rt, type, rt.integers(shape), strides, code.null())
    return _install(rt, type, slot, array)


def _install(rt: Runtime, type: Array, slot: Pointer, array: Pointer) -> Pointer:
    slot.store_pointer(array)
    if not type.writeable:
        with rt.code.when(~is_null(array)):
            flags = (array + int(NdArray.FLAGS)).view(I32)
            flags.store(flags.load() & ~abi.WRITEABLE)
    return array


def allocate_zeros(rt: Runtime, type: Array, shape: Sequence[Index], slot: Pointer) -> Pointer:
    """As `allocate`, but from `calloc`, which does not touch fresh pages."""
    return _allocate_zeros(rt, without_sizes(type), slot, *map(rt.code.index, shape))


@helper(Pointer)
def _allocate_zeros(rt: Runtime, type: Array, slot: Pointer, *sizes: Reg) -> Pointer:
    code, shape = rt.code, known_shape(type, sizes)
    put(rt, slot, code.null())
    dtype = rt.retain(rt.object(np.dtype(type.dtype.type)))  # which the call takes over
    rank, in_c_order = code.constant(type.rank, I32), code.constant(0, I32)
    array = rt.call("PyArray_Zeros", rank, rt.integers(shape), dtype, in_c_order)
    if not type.layout.is_c_contiguous(type.shape):
        with code.when(~is_null(array)):
            strides = pointer_at(array, NdArray.STRIDES, I64)
            for axis, stride in enumerate(known_strides(type, shape)):
                (strides + axis).store(code.index(stride * type.dtype.itemsize))
            rt.run("PyArray_UpdateFlags", array, code.constant(abi.CONTIGUOUS_EITHER_WAY, I32))
    return _install(rt, type, slot, array)


def has_shape(rt: Runtime, type: Array, shape: Sequence[Index], candidate: Pointer) -> Reg:
    """As `is_array`, with all the sizes given."""
    return _is_array(rt, without_sizes(type), candidate, *map(rt.code.index, shape))


def is_alone(array: Pointer) -> Reg:
    """Whether nothing but the caller's one reference can lead to it."""
    is_held_once = number_at(array, abi.Object.REFERENCES).eq(1)
    return is_held_once & number_at(array, NdArray.WEAK_REFERENCES).eq(0)


def recycle(rt: Runtime, type: Array, shape: Sequence[Index], slots: Pointer) -> Pointer:
    """As `allocate`, but use again an array in either of two slots, if nothing else holds it.

    With two, a loop can compute each array from the last one and still allocate nothing.
    """
    return _recycle(rt, without_sizes(type), slots, *map(rt.code.index, shape))


@helper(Pointer)
def _recycle(rt: Runtime, type: Array, slots: Pointer, *sizes: Reg) -> Pointer:
    code, spare = rt.code, slots.view(I64) + 1
    with code.range(0, 2):
        array = slots.load_pointer()
        with (
            code.when(~is_null(array)),
            code.when(is_alone(array)),
            code.when(_is_array(rt, type, array, *sizes)),  # Python may have changed it
        ):
            rt.give(array)
        slots.store_pointer(spare.load_pointer())
        spare.store_pointer(array)
    # The newer array is the likelier to be still in use, and to come free by the next time.
    newer = slots.load_pointer()
    slots.store_pointer(spare.load_pointer())
    spare.store_pointer(newer)
    return _allocate(rt, type, slots, *sizes)


def box_array(rt: Runtime, type: Array, array: ArrayValue) -> Pointer:
    """A new reference, or null with an error set."""
    if array.is_whole is True:
        return rt.retain(array.owner)
    array, code = array.settled(), rt.code
    general = Array(type.dtype, (None,) * type.rank, type.layout, type.writeable)
    numbers = map(code.index, (*array.shape, *array.strides))
    return _box_view(rt, general, array.owner, flag(code, array.is_whole), array.data, *numbers)


@helper(Pointer)
def _box_view(
    rt: Runtime, type: Array, owner: Pointer, is_whole: Reg, data: Pointer, *numbers: Reg
) -> Pointer:
    code = rt.code
    with code.when(is_whole):
        rt.give(rt.retain(owner))
    strides = [stride * type.dtype.itemsize for stride in numbers[type.rank :]]
    view = _create(rt, type, rt.integers(numbers[: type.rank]), rt.integers(strides), data)
    with code.when(~is_null(view), likely=True):
        status = rt.number("PyArray_SetBaseObject", view, rt.retain(owner))
        with code.when(status < 0, likely=False):
            rt.release(view)
            rt.give(code.null())
    return view


def extent(array: Strided) -> tuple[Pointer, Pointer]:
    """The first byte of `array`, and the one after its last. They are equal if it is empty."""
    code = array.data.code
    low, high, is_empty = code.index(0), code.index(1), flag(code, False)
    for size, stride in zip(array.shape, array.strides, strict=True):
        span = code.index((size - 1) * stride)
        low, high = low + (span < 0).select(span, 0), high + (span > 0).select(span, 0)
        is_empty |= code.index(size).eq(0)
    return (array.data + low).view(U8), (array.data + is_empty.select(low, high)).view(U8)


def may_overlap(a: Strided, b: Strided) -> Reg:
    (start, stop), (other_start, other_stop) = extent(a), extent(b)
    return (start.address < other_stop.address) & (other_start.address < stop.address)


@helper(Pointer)
def snapshot(rt: Runtime, slot: Pointer, data: Pointer, start: Pointer, stop: Pointer) -> Pointer:
    """Copy an extent to a buffer in `slot`. Gives where `data` lies in it, or null."""
    length = stop.address - start.address
    buffer = rt.call("PyBytes_FromStringAndSize", rt.code.null(), length)
    put(rt, slot, buffer)
    with rt.code.when(is_null(buffer), likely=False):
        rt.give(buffer)
    copy = buffer + int(abi.Object.BYTES)
    rt.copy_bytes(copy, start, length)
    return copy + (data.address - start.address)
