"""Arrays, their dtypes and NumPy's scalars.

Arrays whose memory overlaps are views of one buffer, with their own offsets and strides. Object
arrays are views of one list of cells instead, so that no bytes from a file become a pointer.
"""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.archive.container import bytes_of
from recursive.archive.kinds.data import describe_attributes, restore_attributes
from recursive.archive.kinds.recipes import recipe_of
from recursive.archive.survey import Json, Saved, Survey, Unsavable
from recursive.archive.table import MAX_WEIGHT, Fields, Making, Stage, remakes
from recursive.core.objects.arrays import Array, extent_of, overlapping_groups, view_in
from recursive.core.objects.libraries import is_library
from recursive.core.objects.mro import ABSENT, class_member
from recursive.core.support.reachable import reachable
from recursive.core.support.sealed import is_sealed, is_worth_sealing, seal
from recursive.markers import MarkedArray

_SIMPLE_DTYPE = re.compile(
    r"\|O|[<>|][biufcSUV]\d{1,9}|[<>][mM]8(\[([1-9]\d{0,8})?([YMWDhms]|[munpfa]s)\])?"
)
_MASKING = ("mask", "fill_value", "hardmask", "sharedmask")
_KEPT_BY_NUMPY: dict[type, tuple[str, ...]] = {
    np.matrix: ("_getitem",),
    np.ma.MaskedArray: (
        *(f"_{key}" for key in _MASKING),
        *("_baseclass", "_basedict", "_isfield", "_optinfo"),
    ),
}
_X87_MANTISSA, _X87_BYTES = 63, 10
_MAX_GAPS = 1 << 16
"""A lone view that skips more than three times its own size, and so many bytes, is packed."""


@dataclass(eq=False)
class ArrayMemory:
    """The contiguous array that a group of overlapping arrays are views of."""

    contents: Array


class _Views:
    """Arrays wait here until all are known, because only then is it known what overlaps."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self.items: dict[int, Saved] = {}
        # Arrays of objects are placed early, because their items are still to be surveyed.
        survey.chores.append(lambda: self._place(only_objects=True))
        survey.last_chores.append(lambda: self._place(only_objects=False))

    def _place(self, only_objects: bool) -> None:
        items = [item for item in self.items.values() if "memory" not in item.record]
        items = [item for item in items if item.original.dtype.hasobject or not only_objects]
        order = {id(item.original): index for index, item in enumerate(items)}
        groups = overlapping_groups(item.original for item in items if not item.problem)
        if any(len(group) > 1 for group in groups):
            groups = _without_lazy_copies(groups, self._survey.items)
        for indices in sorted(sorted(order[id(array)] for array in group) for group in groups):
            contents, layouts = _gather([np.asarray(items[index].original) for index in indices])
            memory = ArrayMemory(contents)
            for index, (offset, strides) in zip(indices, layouts, strict=True):
                with self._survey.within(item := items[index]):
                    placed = self._survey.item(memory)
                item.record.update(memory=placed, offset=offset, strides=list(strides))


def _without_lazy_copies(groups: list[list[Array]], items: list[Saved]) -> list[list[Array]]:
    """Part the arrays that only a library's objects with their own `__deepcopy__` hold.

    Such objects may share memory until one is written, as those of pandas do. Made again, they
    would not know that.
    """
    if not (closed := set(filter(_copies_itself, items))):
        return groups
    inside = reachable(closed, lambda it: (part for _, part in it.links))
    outside = [it for it in items if it not in inside or not it.holder]
    tied = reachable(outside, lambda it: () if it in closed else (part for _, part in it.links))
    lazy = {id(it.original) for it in inside - tied}
    kept = [group for group in groups if not lazy.issuperset(map(id, group))]
    return kept + [[it] for group in groups if lazy.issuperset(map(id, group)) for it in group]


def _copies_itself(item: Saved) -> bool:
    is_reduced = item.record.get("kind") == "reduced"
    return is_reduced and class_member(type(item.original), "__deepcopy__") is not ABSENT


def _gather(group: list[Array]) -> tuple[Array, list[tuple[int, tuple[int, ...]]]]:
    """One contiguous array for the group, and the offset and strides of each member in it."""
    first, (start, stop) = group[0], extent_of(group)
    if len(group) == 1 and not first.nbytes:
        packed = first.copy()
        return packed, [(0, packed.strides)]
    if len(group) == 1 and stop - start > 4 * first.nbytes + _MAX_GAPS:
        size, layouts = _pack(first)
    else:
        start -= start % max(array.dtype.alignment for array in group)
        size, layouts = stop - start, [(it.ctypes.data - start, it.strides) for it in group]
        for array in group:
            is_whole = array.flags.forc and byte_bounds(array) == (start, stop)
            if is_whole and not _has_padding(array.dtype):
                return array if array.flags.c_contiguous else array.T, layouts
    # What lies between the elements, or between their fields, is not ours to save.
    unit = first.dtype if first.dtype.hasobject else np.dtype(np.uint8)
    contents = np.zeros(size // unit.itemsize, unit)
    for array, (offset, strides) in zip(group, layouts, strict=True):
        _copy_values(view_in(contents, array.dtype, array.shape, offset, strides), array)
    return contents, layouts


def _has_padding(dtype: np.dtype[Any]) -> bool:
    return bool(dtype.names) or (dtype.char in "gG" and np.finfo("g").nmant == _X87_MANTISSA)


def _copy_values(target: Array, source: Array) -> None:
    """Padding holds whatever was in that memory before, so it is left out."""
    dtype = source.dtype
    if not _has_padding(dtype):
        target[...] = source
    elif dtype.names:
        for name in dtype.names:
            _copy_values(target[name], source[name])
    else:
        size, count = np.dtype("g").itemsize, 2 if dtype.kind == "c" else 1
        used = slice(_X87_BYTES) if dtype.isnative else slice(-_X87_BYTES, None)
        as_bytes = np.dtype((np.uint8, (count, size)))
        target.view(as_bytes)[..., used] = source.view(as_bytes)[..., used]


def _pack(array: Array) -> tuple[int, list[tuple[int, tuple[int, ...]]]]:
    """Shrink each gap to one element, so that `ravel` and `reshape` still copy where they did."""
    strides, extent, old_extent = [0] * array.ndim, array.itemsize, array.itemsize
    for axis in sorted(range(array.ndim), key=lambda axis: abs(array.strides[axis])):
        if (size := array.shape[axis]) > 1 and (old := array.strides[axis]):
            step = extent + array.itemsize * (abs(old) != old_extent)
            strides[axis] = step if old > 0 else -step
            extent, old_extent = step * size, abs(old) * size
    offset = sum(
        (1 - size) * step for size, step in zip(array.shape, strides, strict=True) if step < 0
    )
    return extent, [(offset, tuple(strides))]


def describe(survey: Survey, array: Array) -> Json:
    if array.dtype.kind == "T":
        items = np.asarray(array).reshape(-1).tolist()
        if array.dtype != np.dtypes.StringDType() or type(array) is not np.ndarray:
            raise Unsavable("an array of strings with a missing value")
        return {"kind": "strings", "shape": list(array.shape), "items": items}
    record: Json = {
        "kind": "array",
        "dtype": survey.essential(array.dtype, ".dtype"),
        "shape": list(array.shape),
    }
    if not array.flags.writeable:
        record["is_read_only"] = True
    if is_sealed(array):
        record["is_sealed"] = True
    if type(array) is not np.ndarray and not isinstance(array, (MarkedArray, np.memmap)):
        record["class"] = survey.essential(type(array), ".__class__")
        recipe, numpys = recipe_of(survey, array, np.ndarray), _KEPT_BY_NUMPY.get(_base(array), ())
        record["state"] = describe_attributes(survey, array, recipe, without=numpys)
    if isinstance(array, np.ma.MaskedArray):
        record["state"]["masking"] = {key: survey.value(vars(array)[f"_{key}"]) for key in _MASKING}
    survey.helper(_Views).items[id(array)] = survey.current
    return record


def _base(array: Array) -> type:
    return next(cls for cls in type(array).__mro__ if is_library(cls))


def describe_memory(survey: Survey, memory: ArrayMemory) -> Json:
    if memory.contents.dtype.hasobject:
        items = survey.values(memory.contents.reshape(-1))
        return {"kind": "cells", "size": len(items), "state": {"items": items}}
    survey.buffers.append(memory.contents)
    return {"kind": "buffer", "tensor": len(survey.buffers) - 1}


@remakes("buffer")
def _buffer(fields: Fields) -> Array:
    return fields.table.buffers[fields.integer("tensor", len(fields.table.buffers))]


@remakes("cells")
def _cells(fields: Fields) -> Making:
    if (size := fields.integer("size")) != len(fields.state.plain("items", list)):
        raise ValueError("its size is not the number of its items")
    yield (cells := np.empty(size, object))
    cells[:] = np.fromiter(fields.state.values("items"), object, size)


@remakes("array")
def _array(fields: Fields) -> Making:
    memory, dtype = fields.value("memory"), fields.value("dtype", np.dtype)
    if fields.table.kinds.get(id(memory)) != ("cells" if dtype.hasobject else "buffer"):
        raise ValueError(f"its memory cannot hold elements of {dtype}")
    shape, strides = tuple(fields.plains("shape", int)), tuple(fields.plains("strides", int))
    offset = fields.integer("offset", memory.nbytes + 1)
    _check_bounds(memory, dtype, shape, offset, strides)
    cls = fields.subclass(np.ndarray)
    is_whole = (memory.dtype, memory.shape, memory.strides) == (dtype, shape, strides)
    if is_whole and not offset and "class" not in fields and fields.table.claim(id(memory)):
        made = memory  # so that it owns its data, as most arrays do
    else:
        made = view_in(memory, dtype, shape, offset, strides)
    if cls is not np.ndarray:
        made = np.ndarray.view(made, cls)
    if fields.flag("is_sealed") and is_worth_sealing(made):
        made = seal(made)
    yield made
    restore_attributes(fields, made)
    if isinstance(made, np.ma.MaskedArray):
        _restore_masking(fields.state.group("masking"), made)
    yield Stage.CLASSES  # every view has been made, and all cells are filled
    if fields.flag("is_read_only"):
        np.ndarray.setflags(made, write=False)


def _restore_masking(masking: Fields, array: Array) -> None:
    mask = masking.value("mask", np.ndarray | np.bool_)
    fill = masking.value("fill_value", np.ndarray | np.generic | None)
    fits = type(mask) is np.ndarray and mask.shape == array.shape
    if not (mask is np.ma.nomask or (fits and mask.dtype == np.ma.make_mask_descr(array.dtype))):
        raise ValueError("its mask does not fit it")
    flags = {f"_{key}": masking.flag(key) for key in ("hardmask", "sharedmask")}
    vars(array).update(flags, _mask=mask, _fill_value=fill)


def _check_bounds(
    memory: Array, dtype: Any, shape: tuple[int, ...], offset: int, strides: tuple[int, ...]
) -> None:
    if len(shape) != len(strides) or len(shape) > 64 or min(shape, default=0) < 0 or dtype.shape:
        raise ValueError("its shape, strides and dtype do not describe an array")
    if dtype.hasobject and any(step % dtype.itemsize for step in (offset, *strides)):
        raise ValueError("it is not aligned with its cells")
    if 0 not in shape:
        reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
        low = offset + sum(reach for reach in reaches if reach < 0)
        high = offset + sum(reach for reach in reaches if reach > 0) + dtype.itemsize
        if low < 0 or high > memory.nbytes or not dtype.itemsize:
            raise ValueError(f"its shape is out of bounds for a size of {memory.nbytes} bytes")


@remakes("strings")
def _strings(fields: Fields) -> Array:
    items = np.array(fields.plains("items", str), np.dtypes.StringDType())
    return items.reshape(fields.plains("shape", int))


def describe_dtype(survey: Survey, dtype: np.dtype[Any]) -> Json:
    if dtype.hasobject and dtype.kind != "O":
        raise Unsavable(f"of the dtype {dtype}, which mixes objects with other data")
    if dtype.metadata or len(dtype.fields or ()) != len(dtype.names or ()):
        raise Unsavable(f"of the dtype {dtype}, which has metadata or titles")
    if dtype.subdtype:
        base, shape = dtype.subdtype
        return {"kind": "dtype", "base": survey.essential(base), "shape": list(shape)}
    if dtype.names is not None and dtype.fields is not None:
        return {
            "kind": "dtype",
            "names": list(dtype.names),
            "formats": [survey.essential(dtype.fields[name][0]) for name in dtype.names],
            "offsets": [dtype.fields[name][1] for name in dtype.names],
            "itemsize": dtype.itemsize,
            "is_aligned": dtype.isalignedstruct,
            "is_record": dtype.type is np.record,
        }
    if not _SIMPLE_DTYPE.fullmatch(dtype.str) or np.dtype(dtype.str) != dtype:
        raise Unsavable(f"of the dtype {dtype}, which is not NumPy's own")
    return {"kind": "dtype", "code": dtype.str}


@remakes("dtype", has_weight=True)
def _dtype(fields: Fields) -> np.dtype[Any]:
    if "code" in fields:
        if not _SIMPLE_DTYPE.fullmatch(code := fields.text("code")):
            raise ValueError("its code is not that of a dtype")
        dtype = np.dtype(code)
        return np.dtype(dtype.type) if np.dtype(dtype.type) == dtype else dtype
    is_subarray = "base" in fields
    parts = [fields.value("base", np.dtype)] if is_subarray else fields.values("formats", np.dtype)
    if any(part.hasobject for part in parts) or fields.table.weight_so_far() > MAX_WEIGHT:
        raise ValueError(f"it has objects among its parts, or more than {MAX_WEIGHT} parts")
    if is_subarray:
        return np.dtype((parts[0], tuple(fields.plains("shape", int))))
    offsets, size = fields.plains("offsets", int), fields.integer("itemsize", 1 << 31)
    if not all(0 <= at <= size - part.itemsize for at, part in zip(offsets, parts, strict=True)):
        raise ValueError("a field is out of bounds")
    names = fields.plains("names", str)
    layout: Any = {"names": names, "formats": parts, "offsets": offsets, "itemsize": size}
    dtype = np.dtype(layout, align=fields.flag("is_aligned"))
    return np.dtype((np.record, dtype)) if fields.flag("is_record") else dtype


def describe_scalar(survey: Survey, scalar: np.generic) -> Json:
    array = np.asarray(scalar)
    if type(scalar) is not array.dtype.type:
        raise Unsavable("of a subclass of one of NumPy's scalars")
    dtype = survey.essential(array.dtype, ".dtype")
    _copy_values(copy := np.zeros((), array.dtype), array)
    return {"kind": "scalar", "dtype": dtype, "bytes": bytes_of(copy).tobytes().hex()}


@remakes("scalar")
def _scalar(fields: Fields) -> object:
    dtype, data = fields.value("dtype", np.dtype), bytearray.fromhex(fields.text("bytes"))
    if dtype.hasobject or dtype.shape or len(data) != dtype.itemsize:
        raise ValueError(f"its bytes are not one element of {dtype}")
    return np.ndarray((), dtype, data)[()]
