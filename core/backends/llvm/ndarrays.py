"""Check, read, make and wrap NumPy's array objects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from recursive.annotations.types import Array
from recursive.core.backends.llvm import abi
from recursive.core.backends.llvm.abi import Descriptor, NdArray
from recursive.core.backends.llvm.emit import BOOL, I32, I64, U8, Index, Pointer, Reg, Strided
from recursive.core.backends.llvm.runtime import Runtime, helper, put
from recursive.core.backends.llvm.values import (
    ArrayValue,
    flag,
    known_shape,
    known_strides,
    loose_axes,
)

_ANY_SIZE = -1


def is_array(rt: Runtime, type: Array, candidate: Pointer) -> Reg:
    sizes = (rt.index(_ANY_SIZE if size is None else size) for size in type.shape)
    return has_type(rt, type.without_sizes(), candidate, *sizes)


@helper(BOOL)
def has_type(rt: Runtime, type: Array, candidate: Pointer, *expected_sizes: Reg) -> Reg:
    """As `is_array`, with the sizes given apart."""
    rt.give_if(~rt.has_class(candidate, np.ndarray), False)
    flags = candidate.number_at(NdArray.FLAGS, I32) & (abi.ALIGNED | abi.WRITEABLE)
    fits = flags.eq(abi.ALIGNED | abi.WRITEABLE * type.writeable)
    fits &= candidate.number_at(NdArray.RANK, I32).eq(type.rank)
    # Not by identity: an array that was unpickled has a dtype object of its own.
    dtype = candidate.pointer_at(NdArray.DTYPE)
    fits &= dtype.number_at(Descriptor.TYPE_NUMBER, I32).eq(type.dtype.num)
    rt.give_if(~fits, False)

    fits = dtype.number_at(Descriptor.BYTE_ORDER, U8).ne(abi.SWAPPED)
    fits &= (dtype.number_at(Descriptor.METADATA) | dtype.number_at(Descriptor.FIELD_NAMES)).eq(0)
    sizes = _vector(candidate, NdArray.SHAPE, type.rank)
    is_empty = flag(rt, False)
    for size, expected in zip(sizes, expected_sizes, strict=True):
        is_empty |= size.eq(0)
        fits &= size.eq(expected) | expected.eq(_ANY_SIZE)
    shape = [rt.index(size) for size in known_shape(type, sizes)]
    strides = _vector(candidate, NdArray.STRIDES, type.rank)
    return fits & (is_empty | _has_layout(rt, type, shape, strides))


def _has_layout(rt: Runtime, type: Array, shape: list[Reg], byte_strides: list[Reg]) -> Reg:
    itemsize, loose = type.dtype.itemsize, loose_axes(type)
    fits = flag(rt, True)
    for axis, expected in enumerate(known_strides(type, shape, byte_strides)):
        if axis not in loose:
            fits &= shape[axis].eq(1) | byte_strides[axis].eq(expected * itemsize)
    shortest = rt.index(1)
    for axis in reversed(type.layout.order if loose else ()):
        stride, is_free = byte_strides[axis], shape[axis].eq(1)
        length = (stride < 0).select(-stride, stride)
        if axis in loose:
            fits &= is_free | ((length >= shortest) & (stride & (itemsize - 1)).eq(0))
        shortest = is_free.select(shortest, length)
    return fits


def _vector(array: Pointer, offset: NdArray, count: int) -> list[Reg]:
    start = array.pointer_at(offset, I64)
    return [(start + i).load() for i in range(count)]


def read_array(type: Array, array: Pointer) -> ArrayValue:
    """The value of an object that `is_array` accepts."""
    shape = tuple(
        (array.pointer_at(NdArray.SHAPE, I64) + axis).load() if size is None else size
        for axis, size in enumerate(type.shape)
    )
    strides = {axis: stride_of(type, array, axis) for axis in loose_axes(type)}
    return whole_array(type, array, shape, strides)


def stride_of(type: Array, array: Pointer, axis: int) -> Index:
    """In elements."""
    in_bytes = (array.pointer_at(NdArray.STRIDES, I64) + axis).load()
    return in_bytes >> (type.dtype.itemsize.bit_length() - 1)


def with_unit_strides(type: Array, shape: Sequence[Index], strides: Sequence[Index]) -> list[Index]:
    """An axis of size 1 steps over the whole of its inner neighbour, as in NumPy's new arrays."""
    order, filled = type.layout.order, list(strides)
    is_fortran = len(order) > 1 and list(order) == sorted(order, reverse=True)
    step: Index = 1
    for axis in sorted(range(type.rank), reverse=not is_fortran):
        if type.shape[axis] == 1:
            filled[axis] = step
        elif 1 in type.shape:
            step = filled[axis] * shape[axis]
    return filled


def _dense_strides(type: Array, shape: Sequence[Index]) -> list[Index]:
    """In bytes."""
    strides = with_unit_strides(type, shape, known_strides(type, shape))
    return [stride * type.dtype.itemsize for stride in strides]


def whole_array(
    type: Array,
    array: Pointer,
    shape: tuple[Index, ...],
    strides: Mapping[int, Index] | None = None,
) -> ArrayValue:
    data = array.pointer_at(NdArray.DATA, type.dtype)
    return ArrayValue(data, shape, known_strides(type, shape, strides or {}), array, True)


def _create(rt: Runtime, type: Array, shape: Pointer, strides: Pointer, data: Pointer) -> Pointer:
    dtype = rt.retain(rt.object(np.dtype(type.dtype.type)))  # which the call takes over
    flags = data.is_null.select(rt.constant(0, I32), abi.WRITEABLE * type.writeable)
    rank = rt.constant(type.rank, I32)
    arguments = rt.object(np.ndarray), dtype, rank, shape, strides, data, flags, rt.null()
    return rt.call("PyArray_NewFromDescr", *arguments)


@helper(Pointer)
def allocate(rt: Runtime, type: Array, slot: Pointer, *sizes: Reg) -> Pointer:
    """Put a new dense array in `slot`. Gives a borrowed reference, or null with an error set."""
    shape = known_shape(type, sizes)
    put(rt, slot, rt.null())  # first, so that its memory can be used again
    strides = rt.null()
    if not type.layout.is_c_contiguous(type.shape):
        strides = rt.integers(_dense_strides(type, shape))
    array = _create(rt, type, rt.integers(shape), strides, rt.null())
    return _install(rt, type, slot, array)


def _install(rt: Runtime, type: Array, slot: Pointer, array: Pointer) -> Pointer:
    slot.store_pointer(array)
    if not type.writeable:
        with rt.when(~array.is_null):
            flags = (array + NdArray.FLAGS).view(I32)
            flags.store(flags.load() & ~abi.WRITEABLE)
    return array


@helper(Pointer)
def allocate_zeros(rt: Runtime, type: Array, slot: Pointer, *sizes: Reg) -> Pointer:
    """As `allocate`, but from `calloc`, which does not touch fresh pages."""
    shape = known_shape(type, sizes)
    put(rt, slot, rt.null())
    dtype = rt.retain(rt.object(np.dtype(type.dtype.type)))  # which the call takes over
    rank, in_c_order = rt.constant(type.rank, I32), rt.constant(0, I32)
    array = rt.call("PyArray_Zeros", rank, rt.integers(shape), dtype, in_c_order)
    if not type.layout.is_c_contiguous(type.shape):
        with rt.when(~array.is_null):
            strides = array.pointer_at(NdArray.STRIDES, I64)
            for axis, stride in enumerate(_dense_strides(type, shape)):
                (strides + axis).store(rt.index(stride))
            rt.run("PyArray_UpdateFlags", array, rt.constant(abi.CONTIGUOUS_EITHER_WAY, I32))
    return _install(rt, type, slot, array)


def is_alone(array: Pointer) -> Reg:
    """Whether nothing but the caller's one reference can lead to it."""
    is_held_once = array.number_at(abi.PyObject.REFERENCES).eq(1)
    return is_held_once & array.number_at(NdArray.WEAK_REFERENCES).eq(0)


@helper(Pointer)
def recycle(rt: Runtime, type: Array, slots: Pointer, *sizes: Reg) -> Pointer:
    """As `allocate`, but use again an array in either of two slots, if nothing else holds it.

    With two, a loop can compute each array from the last one and still allocate nothing.
    """
    other = slots.view(I64) + 1
    with rt.range(0, 2):
        array = slots.load_pointer()
        with (
            rt.when(~array.is_null),
            rt.when(is_alone(array)),
            rt.when(has_type(rt, type, array, *sizes)),  # Python may have changed it
        ):
            rt.give(array)
        slots.store_pointer(other.load_pointer())
        other.store_pointer(array)
    # The newer array is the likelier to be still in use, and to come free by the next time.
    newer = slots.load_pointer()
    slots.store_pointer(other.load_pointer())
    other.store_pointer(newer)
    return allocate(rt, type, slots, *sizes)


def box_array(rt: Runtime, type: Array, array: ArrayValue) -> Pointer:
    """A new reference, or null with an error set."""
    if array.is_whole is True:
        return rt.retain(array.owner)
    array = array.settled()
    general = Array(type.dtype, (None,) * type.rank, type.layout, type.writeable)
    numbers = map(rt.index, (*array.shape, *array.strides))
    return _box_view(rt, general, array.owner, flag(rt, array.is_whole), array.data, *numbers)


@helper(Pointer)
def _box_view(
    rt: Runtime, type: Array, owner: Pointer, is_whole: Reg, data: Pointer, *numbers: Reg
) -> Pointer:
    with rt.when(is_whole):
        rt.give(rt.retain(owner))
    strides = [stride * type.dtype.itemsize for stride in numbers[type.rank :]]
    view = _create(rt, type, rt.integers(numbers[: type.rank]), rt.integers(strides), data)
    with rt.when(~view.is_null, likely=True):
        status = rt.number("PyArray_SetBaseObject", view, rt.retain(owner))
        with rt.when(status < 0, likely=False):
            rt.release(view)
            rt.give(rt.null())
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
