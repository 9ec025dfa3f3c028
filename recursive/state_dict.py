"""Read, load and cast all the arrays of a model, eager or converted."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from recursive.annotations.declared import describe
from recursive.core.objects.arrays import Array, cast_together, copy_together, overlapping_groups
from recursive.core.objects.instances import attributes, contents, store
from recursive.core.support.errors import ArgumentError
from recursive.markers import MarkedArray, unmark
from recursive.slots import slots_of, unwrap
from recursive.state.tree import Leaf, dotted, leaves, modules, own_arrays, submodules

SOURCES: dict[int, Array] = {}
"""The array behind each live copy in C order, by the `id` of the copy."""


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def state_dict(root: object) -> dict[str, Array]:
    """The arrays themselves, except that one which is not in C order is a read-only copy."""
    named = [(name, leaf.value) for name, leaf in _named_leaves(root)]
    packed = {id(array): _in_c_order(unmark(array)) for _, array in named}
    state = {name: packed[id(array)] for name, array in named}
    return state if all(array.flags.c_contiguous for _, array in named) else Refreshing(state)


def _named_leaves(root: object) -> Iterator[tuple[str, Leaf]]:
    """A shared module is listed under each of its names.

    Within such a repeat each module comes only once, or a lattice would take exponential time.
    """
    pending: list[tuple[int, str, Any, set[int] | None]] = [(0, "", unwrap(root), None)]
    seen: set[int] = set()
    ancestors: dict[int, None] = {}
    while pending:
        depth, prefix, module, repeat = pending.pop()
        while len(ancestors) > depth:
            ancestors.popitem()
        if id(module) in ancestors or id(module) in (repeat or ()):
            continue
        if repeat is None and id(module) in seen:
            repeat = set()
        (seen if repeat is None else repeat).add(id(module))
        ancestors[id(module)] = None
        transient = slots_of(module).transient
        persistent = (leaf for leaf in own_arrays(module) if leaf.keys[0] not in transient)
        yield from ((dotted(prefix, leaf.name), leaf) for leaf in persistent)
        for leaf in reversed(list(submodules(module))):
            pending.append((depth + 1, dotted(prefix, leaf.name), leaf.value, repeat))


def load_state_dict(root: object, state: Mapping[str, Any], strict: bool) -> IncompatibleKeys:
    """Copy values into the model's arrays, after checking all of them."""
    where = f"{type(root).__name__}.load_state_dict"
    if not isinstance(state, Mapping):
        raise ArgumentError(f"{where}: expected a mapping, found {describe(state)}")
    targets = {name: leaf.value for name, leaf in _named_leaves(root)}
    keys = IncompatibleKeys(
        [name for name in targets if name not in state],
        [name for name in state if name not in targets],
    )
    faults = [f"`{name}` is missing" for name in keys.missing_keys if strict]
    faults += [f"`{name}` is unexpected" for name in keys.unexpected_keys if strict]
    values = {}
    for name in filter(state.__contains__, targets):
        try:
            values[name] = _copy_for(targets[name], state[name])
        except ValueError as fault:
            faults.append(f"`{name}`: {fault}")
    faults += _broken_ties({name: targets[name] for name in values}, values)
    if faults:
        raise ArgumentError(f"{where}: " + "; ".join(faults))

    for name, value in values.items():
        if targets[name].flags.writeable:
            targets[name][...] = value
    replacements = {}
    for name, value in values.items():
        target = targets[name]
        # A read-only view of a writeable array has the new values by now, and stays a view.
        if not target.flags.writeable and target.tobytes() != value.tobytes():
            replacements[id(target)] = value
            value.flags.writeable = False
    _replace_arrays(root, replacements)
    return keys


def _copy_for(target: Array, given: Any) -> Array:
    """A copy, since `given` may be a view of an array that is about to be overwritten."""
    value = np.asanyarray(given)
    if value.shape != target.shape:
        raise ValueError(f"expected shape {target.shape}, found {value.shape}")
    if not np.can_cast(value.dtype, target.dtype, "same_kind"):
        raise ValueError(f"expected dtype {target.dtype}, found {value.dtype}")
    try:
        with np.errstate(all="ignore", over="raise"):
            copy: Array = value.astype(target.dtype)
        if _is_faithful(copy, value):
            return copy
    except FloatingPointError:
        pass
    remedy = "; round them with `astype` first" if target.dtype.kind in "fc" else ""
    raise ValueError(f"it has values that {target.dtype} cannot hold{remedy}")


def _is_faithful(copy: Array, value: Array) -> bool:
    """No float may be rounded, no integer wrap round, and no string or time be cut short."""
    if copy.dtype == value.dtype or copy.dtype.kind in "OV":
        return True
    copy, value = np.asarray(copy), np.asarray(value)
    if copy.dtype.kind in "SU":
        return np.array_equal(copy, value.astype(copy.dtype.kind))
    if value.dtype.kind in "iu" and copy.dtype.kind in "fc":  # to compare would round both
        with np.errstate(invalid="ignore"):
            return np.array_equal(copy.real.astype(value.dtype), value)
    return np.array_equal(copy, value, equal_nan=value.dtype.kind in "fcmM")


def _broken_ties(targets: dict[str, Array], values: dict[str, Array]) -> Iterator[str]:
    """Rehearse the load wherever arrays share memory, to find a value that a later one undoes."""
    names: dict[int, list[str]] = defaultdict(list)
    for name, target in targets.items():
        names[id(target)].append(name)
    arrays = {id(it): it for it in targets.values() if not it.dtype.hasobject}
    for group in overlapping_groups(arrays.values()):
        if len(group) == 1 and len(names[id(group[0])]) == 1:
            continue
        is_written = any(array.flags.writeable for array in group)  # else each is replaced
        scratch = copy_together(group) if is_written else [np.array(it) for it in group]
        tied = {
            name: copy for it, copy in zip(group, scratch, strict=True) for name in names[id(it)]
        }
        for name, copy in tied.items():
            copy[...] = values[name]
        if any(copy.tobytes() != np.asarray(values[name]).tobytes() for name, copy in tied.items()):
            yield f"`{'` and `'.join(tied)}` share memory, but their values differ"


def _has_frozen_array(owner: object) -> bool:
    frozen = slots_of(owner).frozen
    return any(it.keys[0] in frozen and isinstance(it.value, np.ndarray) for it in leaves(owner))


def astype(root: object, dtype: DTypeLike) -> None:
    """Cast the real floating-point arrays. Those that shared memory still do."""
    try:
        wanted = np.dtype(dtype)
    except TypeError:
        wanted = None
    where = f"{type(root).__name__}.astype"
    if wanted is None or wanted.kind != "f":
        raise ArgumentError(f"{where}: expected a floating-point dtype, found {dtype!r}")
    if any(map(_has_frozen_array, modules(root))):
        raise ArgumentError(f"{where}: a frozen module cannot be cast\nhint: cast, then freeze")
    held = {id(leaf.value): leaf.value for module in modules(root) for leaf in own_arrays(module)}
    replacements = {}
    for source in {array.dtype for array in held.values() if array.dtype.kind == "f"} - {wanted}:
        for group in overlapping_groups(a for a in held.values() if a.dtype == source):
            for old, new in zip(group, cast_together(group, wanted), strict=True):
                is_plain = type(unmark(old)) is np.ndarray
                replacements[id(old)] = new if is_plain else old.astype(wanted)
    _replace_arrays(root, replacements)


def _replace_arrays(root: object, replacements: dict[int, Array]) -> None:
    for leaf in [leaf for module in modules(root) for leaf in own_arrays(module)]:
        if (new := replacements.get(id(leaf.value))) is not None:
            if isinstance(leaf.value, MarkedArray) and type(new) is not type(leaf.value):
                new = replacements[id(leaf.value)] = new.view(type(leaf.value))
            _put(leaf, new)


def _put(leaf: Leaf, value: Any) -> None:
    """Store a value in place of a leaf, rebuilding the tuples that lead to it."""
    holders = [contents(leaf.owner)]
    for key in leaf.keys[:-1]:
        item = holders[-1][key]
        holders.append(vars(item) if isinstance(item, SimpleNamespace) else item)
    holder: Any
    for holder, key in zip(holders[:0:-1], leaf.keys[:0:-1], strict=True):
        if not isinstance(holder, tuple):
            holder[key] = value
            return
        value = tuple.__new__(type(holder), (*holder[:key], value, *holder[key + 1 :]))
    if leaf.keys[0] in attributes(leaf.owner):
        store(leaf.owner, {leaf.keys[0]: value})
    else:
        leaf.owner[leaf.keys[0]] = value


def _in_c_order(array: Array) -> Array:
    """safetensors writes an array's memory as it lies, and would scramble a transposed one."""
    if array.flags.c_contiguous:
        return array
    copy = array.copy(order="C")
    copy.flags.writeable = False  # a write to it would be lost
    SOURCES[id(copy)] = array
    weakref.finalize(copy, SOURCES.pop, id(copy)).atexit = False
    return copy


def source_of(value: Any) -> Any:
    """The array behind a state dict's copy in C order. Anything else is its own source."""
    return SOURCES.get(id(value), value)


def _refreshed(value: Any) -> Any:
    if (source := source_of(value)) is not value:
        value.flags.writeable = True
        value[...] = source
        value.flags.writeable = False
    return value


class Refreshing(dict[str, Array]):
    """A state dict whose copies are up to date when they are read, as its other arrays are."""

    def __getitem__(self, name: str) -> Any:
        return _refreshed(super().__getitem__(name))

    def __iter__(self) -> Iterator[str]:
        """Having this makes `dict(state)` and `**state` call `__getitem__`."""
        return super().__iter__()

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def copy(self) -> Refreshing:
        return Refreshing(self)

    def get(self, name: str, default: Any = None) -> Any:
        return _refreshed(super().get(name, default))

    def pop(self, name: str, *default: Any) -> Any:
        return _refreshed(super().pop(name, *default))

    def items(self) -> Any:
        self._refresh()
        return super().items()

    def values(self) -> Any:
        self._refresh()
        return super().values()

    def _refresh(self) -> None:
        for value in super().values():
            _refreshed(value)
