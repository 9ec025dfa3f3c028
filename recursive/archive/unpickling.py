"""Compile once in each worker, though every task brings the same pickle again.

The first load of an archive is kept as a template, which is never run. Each unpickling gets a copy
of its state, and shares its classes and plans. That shares globals, class attributes and captured
variables too, so a program that may change those is loaded afresh each time.

An array that something else holds too, such as an optimiser, goes into the pickle and not into the
archive. `pickle` keeps that one object for all its holders, and the module takes it as its memory.
"""

from __future__ import annotations

import io
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from recursive.archive import container
from recursive.archive.container import ArchiveReader, Permissions, read_buffers
from recursive.archive.loading import load
from recursive.archive.saving import draft_of
from recursive.binding.callables import ScriptCallable
from recursive.binding.session import Session
from recursive.convert.inventory import Inventory
from recursive.convert.memory import held_elsewhere, parameters_among
from recursive.convert.object_graph import Share, shares_state
from recursive.convert.writes import Writes
from recursive.core.objects.arrays import Array, extent_of
from recursive.core.sandbox import Sandbox
from recursive.core.support.locking import COMPILER
from recursive.markers import Parameter, stored_view
from recursive.slots import Kind, unwrap
from recursive.state import tree

MAX_TEMPLATES = 16
MAX_TEMPLATE_BYTES = 1 << 30
"""The limit on all templates together. The latest is kept, whatever its size."""

_Key = tuple[bytes, Permissions]
Omitted = Mapping[int, tuple[tuple[int, ...], np.dtype[Any]]]
"""The shape and the dtype of each buffer that the archive leaves to the pickle."""


class _Template(NamedTuple):
    """A loaded program, which later tasks copy in place of loading it again."""

    scripted: Any
    """None for a program whose copies would not be independent."""
    buffers: list[Array]
    size: int


_templates: OrderedDict[_Key, _Template] = OrderedDict()


def pickled(scripted: Any) -> tuple[bytes, Permissions, dict[int, Array], Omitted, set[int]]:
    """The arguments of `unpickle`, and each `id` that is saved."""
    shared, draft = _shared_arrays(parts_of(scripted)[1]), draft_of(scripted)
    found = (shared.get(extent_of([buffer])) for buffer in draft.buffers if shared)
    by_index = {index: array for index, array in enumerate(found) if array is not None}
    omitted = {
        index: (draft.buffers[index].shape, draft.buffers[index].dtype) for index in by_index
    }
    kept = [np.empty(0) if index in omitted else it for index, it in enumerate(draft.buffers)]
    container.write(stream := io.BytesIO(), draft.members, kept)
    saved = {id(it.original) for it in draft.items}
    return stream.getvalue(), draft.permissions, by_index, omitted, saved


def _shared_arrays(root: object) -> dict[Hashable, Array]:
    """By extent. The original model, and an optimiser over that, hold a `Parameter`."""
    held = [
        leaf.value
        for module in tree.modules(root)
        for leaf in tree.own_arrays(module)
        if _can_be_buffer(leaf.value)
    ]
    shared = held_elsewhere(held)
    shared += [stored_view(it) for it in parameters_among(held) if type(it) is Parameter]
    return {extent_of([array]): array for array in shared if _can_be_buffer(array)}


def unpickle(
    archive: bytes, allow: Permissions, shared: Mapping[int, Array], omitted: Omitted
) -> Any:
    given = {index: np.ndarray(*form, shared[index].ravel("K")) for index, form in omitted.items()}
    # joblib and Dask may deliver an array read-only, and then a copy serves.
    shared = {index: array for index, array in shared.items() if _can_be_buffer(array)}
    key = container.digest(ArchiveReader(io.BytesIO(archive)), given), allow
    with COMPILER:  # a worker's threads often start on the same pickle together
        if key not in _templates:
            scripted, buffers = _load(archive, allow, given, {})
            if not _has_recipes(archive) and _is_reusable(scripted):
                size = len(archive) + sum(buffer.nbytes for buffer in given.values())
                _keep(key, _Template(scripted, buffers, size))
            else:
                _keep(key, _Template(None, [], 0))
                if not shared:
                    return scripted
        _templates.move_to_end(key)
        template, buffers, _ = _templates[key]
    if template is None:
        return _load(archive, allow, given, shared)[0]
    return _copy(template, {id(buffers[k]): _like(buffers[k], it) for k, it in shared.items()})


def _load(
    archive: bytes, allow: Permissions, given: Mapping[int, Array], shared: Mapping[int, Array]
) -> tuple[Any, list[Array]]:
    """What was not confined is allowed everything, since a pickle can run anything anyway."""
    buffers = read_buffers(ArchiveReader(io.BytesIO(archive)))
    for index, buffer in given.items():
        buffers[index] = buffer if index in shared else buffer.copy()
    for index, array in shared.items():
        buffers[index] = _like(buffers[index], array)
    allowed = Sandbox.EVERYTHING if allow is None else allow
    return load(io.BytesIO(archive), None, allowed, buffers), buffers


def _can_be_buffer(array: Any) -> bool:
    """NumPy's own pickle would deliver an array of swapped bytes in the native order."""
    is_plain = type(array) is np.ndarray and array.dtype.kind in "biufc" and array.dtype.isnative
    return bool(is_plain and array.size and array.flags.forc and array.flags.writeable)


def _like(buffer: Array, array: Array) -> Array:
    """The memory of `array`, laid out as `buffer` is."""
    if (array.dtype, array.shape, array.strides) == (buffer.dtype, buffer.shape, buffer.strides):
        return array
    return np.ndarray(buffer.shape, buffer.dtype, array.ravel("K"))


def _keep(key: _Key, template: _Template) -> None:
    while _templates and (
        len(_templates) >= MAX_TEMPLATES
        or sum(kept.size for kept in _templates.values()) + template.size > MAX_TEMPLATE_BYTES
    ):
        _templates.popitem(last=False)
    _templates[key] = template


def parts_of(scripted: Any) -> tuple[Session, Any]:
    """The session, and the object or function that was scripted."""
    if not isinstance(scripted, ScriptCallable):
        return scripted.__record__.session, unwrap(scripted)
    return scripted.session, getattr(scripted.original, "__self__", scripted.original)


def _has_recipes(archive: bytes) -> bool:
    """Whether objects restore themselves, which each copy must then do for itself."""
    return "order" in ArchiveReader(io.BytesIO(archive)).manifest()


def _is_reusable(scripted: Any) -> bool:
    session, root = parts_of(scripted)
    inventory = Inventory(root)
    is_passive = inventory.has_passive_surroundings(session.records)
    is_passive &= not shares_state(root)
    return is_passive and not Writes(inventory).may_change_surroundings()


def _copy(template: Any, memo: dict[int, Any]) -> Any:
    session, root = parts_of(template)
    is_callable = isinstance(template, ScriptCallable)
    if is_callable and root is template.original:
        return template  # a function has no state
    session = session.fork(share_code=True)
    # Sharing spares a copy of what is read-only, but would tie the parameters as well.
    has_parameters = any(tree.named_arrays(root, Kind.PARAMETER))
    root = session.convert(root, Share.NOTHING if has_parameters else Share.PARAMETERS, memo=memo)
    if is_callable:
        return session.methods.method(template.original.__func__, root)
    return session.handle_on(root)
