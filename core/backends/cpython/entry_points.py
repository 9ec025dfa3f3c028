"""The ways from Python into machine code that are the same for every program.

Their code comes from the disk if it can, and only otherwise is its emitter imported.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Sequence, Set
from typing import Any

import numpy as np

from recursive.core.backends.cpython import tables
from recursive.core.backends.llvm import abi, cache
from recursive.core.backends.llvm.linker import Linked
from recursive.core.base.assumptions import Assumptions
from recursive.core.base.function import CallSlot
from recursive.core.persistence import pickling, versions
from recursive.core.persistence.fingerprints import Fingerprint
from recursive.core.support.locking import compiler_at_work

MAX_PARAMETERS = 32

Expected = tuple[str | None, object, Set[type] | None, bool]
"""Of a parameter: its interned keyword if it has one, its default, the classes that pass unless all
do, and whether tuples of plain items pass too. No class may ever leave the set.
"""


class State(enum.IntEnum):
    """The items of a trampoline's list."""

    TARGET, OTHERWISE, ASSUMPTIONS, PARAMETERS, OUTDATED, FINISH, PLAIN, NUMBERS = range(8)
    DIVERTING = 8


class Number(enum.IntEnum):
    FIRST_POSITIONAL, POSITIONAL_END, PASSED_CLASSES = range(3)
    """The last is followed by the class that each parameter has last let pass, and the result."""


class Trampoline:
    """A native entry point. `finish` gets each result but `plain` ones and tuples of those.

    It hands on every call while the one item of `diverting` is true.
    """

    def __init__(
        self,
        name: str,
        outdated: Callable[..., Any],
        plain: Set[type],
        finish: Callable[[Any], Any],
        diverting: list[bool],
    ) -> None:
        self._numbers = np.zeros(Number.PASSED_CLASSES + MAX_PARAMETERS + 1, np.int64)
        self._state: list[object] = [None, None, None, ()]
        self._state += outdated, finish, plain, self._numbers, diverting
        self.builtin = _trampoline()[0].builtin(name, self._state)

    def serve(self, partial: functools.partial[Any]) -> None:
        """Give a quicker way in to a `partial` of `builtin`, which may hold only a receiver."""
        abi.set_word(id(partial) + abi.Partial.VECTORCALL, _trampoline()[1].address)

    def open(self, otherwise: Callable[..., Any], definition: Assumptions) -> None:
        """Start again, with no target. Call it before the first call."""
        self._state[: State.OUTDATED] = None, otherwise, tables.table_of(definition), ()
        self._numbers.fill(0)

    def aim(
        self,
        target: CallSlot,
        leading: Sequence[object],
        parameters: Sequence[Expected],
        by_position: int,
    ) -> None:
        """The target will get `leading`, then each parameter."""
        if len(leading) + len(parameters) <= MAX_PARAMETERS:
            fixed = [(None, value, None, True) for value in leading]
            self._state[State.PARAMETERS] = (*fixed, *parameters)
            self._numbers[: Number.PASSED_CLASSES] = len(fixed), len(fixed) + by_position
            self._state[State.TARGET] = target


def speed_up(cls: type, field: abi.PyType) -> None:
    """Put one of the functions of `handle_slots.py` in a field of a class of handles."""
    _installer(field)(id(cls) + field)


@functools.cache
def _installer(field: abi.PyType) -> Callable[[int], object]:
    def emit() -> list[Linked]:
        from recursive.core.backends.cpython import handle_slots

        return [handle_slots.installer(field)]

    return _stored(field.name, emit)[0].builtin("install")


@functools.cache
def _trampoline() -> Sequence[Linked]:
    def emit() -> list[Linked]:
        from recursive.core.backends.cpython import trampoline

        return trampoline.emit()

    return _stored("trampoline", emit)


def _stored(name: str, emit: Callable[[], Sequence[Linked]]) -> Sequence[Linked]:
    with compiler_at_work():
        if not cache.may_skip_compiler():
            return emit()
        key = versions.of_environment() + name
        if entry := cache.read(key):
            with pickling.unless_impossible():
                found: Sequence[Linked] = pickling.loads(entry, Fingerprint(), tables.SHARED)
                return found
        code = tuple(emit())
        with pickling.unless_impossible():
            cache.write(key, pickling.dumps(code, pickling.Pickler(Fingerprint(), tables.SHARED)))
        return code
