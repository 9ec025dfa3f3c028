"""Let the modules of one class type run one program, so that it is compiled once.

Each `script` checks its own program first. It gives that up for an earlier one only if both have
reached the same code, from the same types of state. Code guards all that it assumes, so sharing
never changes an answer.
"""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from recursive.core.objects.instances import containers_in, contents, items_in, look_up
from recursive.core.support.locking import COMPILER

if TYPE_CHECKING:
    from recursive.core.runtime import Compilation, Executor

MAX_KEPT = 32
"""How many compiled programs are kept for later modules to share."""


class _Kept(NamedTuple):
    """A compilation that later modules may join, with the code that it came from."""

    compilation: Compilation
    origins: list[type | FunctionType]


_known: weakref.WeakValueDictionary[Hashable, Compilation] = weakref.WeakValueDictionary()
"""The keys hold identities, not objects, which could lead to the program and keep it alive."""
_kept: OrderedDict[Hashable, _Kept] = OrderedDict()


def share(
    executor: Executor, options: Hashable, targets: list[Any], function: FunctionType | None
) -> bool:
    """Gives whether the executor has changed program. `targets` are the converted objects."""
    state = frozenset(slot for target in targets for slot in _slot_types(target))
    with COMPILER:
        code = options, executor.program.code_reached()
        key = code, state
        if earlier := _known.get(key):
            earlier.share()
            executor.join(earlier)
        if earlier or code in _known:
            executor.compilation.skip_warm_up()
        _known[key] = _known[code] = executor.compilation
        origins: list[Any] = [*dict.fromkeys(map(type, targets)), *filter(None, [function])]
        _keep(key, _Kept(executor.compilation, origins))
    weakref.finalize(executor, _tidy, weakref.ref(executor.compilation)).atexit = False
    return earlier is not None


def forget() -> None:
    """Let no later module share a program that exists now."""
    with COMPILER:
        _known.clear()
        _kept.clear()


def _keep(key: Hashable, latest: _Kept) -> None:
    _kept[key] = latest
    _kept.move_to_end(key)
    for age, (other, kept) in enumerate([*reversed(_kept.items())]):
        if age >= MAX_KEPT or not _is_lasting(kept):
            del _kept[other]


def _is_lasting(kept: _Kept) -> bool:
    """Whether its classes would live on without it. If not, it lasts as long as its modules."""
    classes = kept.compilation.program.classes
    is_local = any("<locals>" in cls.__qualname__ for cls in classes)
    return not is_local and all(
        look_up(it.__module__, it.__qualname__) is it for it in kept.origins
    )


def _tidy(reference: weakref.ref[Compilation]) -> None:
    if compilation := reference():
        compilation.program.forget_closures()


def _slot_types(target: object) -> Iterator[Hashable]:
    """Models that differ in these would cost each other their known sizes and folded branches."""
    for name, value in contents(target).items():
        slot = id(type(target)), name if type(name) is str else None
        yield slot, _type(value)
        yield from ((slot, kind) for held in containers_in(value) for kind in _item_types(held))


def _item_types(container: object) -> set[Hashable]:
    items = items_in(container)
    classes = set(map(type, items))
    arrays = (item for item in items if type(item) is np.ndarray) if np.ndarray in classes else ()
    return {*map(id, classes), *map(_type, arrays)}


def _type(value: Any) -> Hashable:
    cls = type(value)
    if cls is np.ndarray:
        return value.dtype.str, value.shape
    return value if cls is bool else id(cls)
