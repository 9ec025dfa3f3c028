"""The ways from Python into machine code, which need none of the code that emits it.

Those that are the same for every program come from the disk if they can, as plans do.
"""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Callable, Sequence, Set
from inspect import Parameter
from typing import Any

import numpy as np

from recursive.core.backends.cpython import tables
from recursive.core.backends.cpython.shortcuts import Access
from recursive.core.backends.llvm import abi
from recursive.core.backends.llvm.linker import Linked
from recursive.core.base.assumptions import Assumptions
from recursive.core.base.call_slot import CallSlot
from recursive.core.base.tracebacks import tidy
from recursive.core.base.trials import MAX_LOSS
from recursive.core.objects.stored import Marshaller
from recursive.core.persistence import pickling
from recursive.core.persistence.fingerprints import Fingerprint
from recursive.core.support import disk, versions
from recursive.core.support.locking import compiler_at_work

MAX_PARAMETERS = 32
VARIADIC = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD
_POSITIONAL = Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD

Expected = tuple[str | None, object, Set[type] | None, bool]
"""Of a parameter: its interned keyword if it has one, its default, the classes that pass unless all
do, and whether tuples of plain items pass too. No class may ever leave the set.
"""


class StateItem(enum.IntEnum):
    """The items of a trampoline's list."""

    TARGET, OTHERWISE, ASSUMPTIONS, PARAMETERS, OUTDATED, FINISH, PLAIN, NUMBERS = range(8)
    MARSHALLER, FAIL = 8, 9


class Number(enum.IntEnum):
    FIRST_POSITIONAL, POSITIONAL_END, MATCHER, GUARDS, REST, NAMED, PASSED_CLASSES = range(7)
    """`REST` and `NAMED` are the places of `*args` and `**kwargs`, or -1.

    The last is followed by the class that each parameter has last let pass, and the result.
    """


class Trampoline:
    """A native entry point. `finish` gets each result but `plain` ones and tuples of those.

    It hands on every call while the `marshaller` intercepts them. Only one that `packs` can fill
    `*args` and `**kwargs`.
    """

    def __init__(
        self,
        name: str,
        outdated: Callable[..., Any],
        plain: Set[type],
        finish: Callable[[Any], Any],
        marshaller: Marshaller | None,
        packs: bool,
    ) -> None:
        self.packs = packs
        self._numbers = np.zeros(Number.PASSED_CLASSES + MAX_PARAMETERS + 1, np.int64)
        self._state: list[object] = [None, None, None, ()]
        self._state += outdated, finish, plain, self._numbers, marshaller
        self._state.append(marshaller.outward_error if marshaller else tidy)
        self.builtin = _trampoline(packs)[0].builtin(name, self._state)

    def serve(self, partial: functools.partial[Any]) -> None:
        """Give a quicker way in to a `partial` of `builtin`, which may hold only a receiver."""
        _serve(partial, _trampoline(self.packs)[1])

    def open(self, otherwise: Callable[..., Any], definition: Assumptions) -> None:
        """Start again, with no target. Call it before the first call."""
        self._state[: StateItem.OUTDATED] = None, otherwise, tables.table_of(definition), ()
        self._numbers.fill(0)

    def aim(
        self,
        target: CallSlot,
        leading: Sequence[object],
        parameters: Sequence[Expected],
        kinds: Sequence[object],
        matcher: tuple[int, int],
    ) -> None:
        """The target will get `leading`, then each parameter.

        `matcher` has the addresses of `guards.matcher`'s code and of its table, or two zeros.
        """
        if len(leading) + len(parameters) <= MAX_PARAMETERS:
            fixed = [(None, value, None, True) for value in leading]
            self._state[StateItem.PARAMETERS] = (*fixed, *parameters)
            first = len(fixed)
            end = first + sum(kind in _POSITIONAL for kind in kinds)
            packed = (first + kinds.index(kind) if kind in kinds else -1 for kind in VARIADIC)
            self._numbers[: Number.PASSED_CLASSES] = first, end, *matcher, *packed
            self._state[StateItem.TARGET] = target


class ClassGuard:
    """Calls `passed` if the class of the first argument has a known version, and else `otherwise`.

    A version belongs to one class, and ends at any change to that or to a base.
    """

    def __init__(
        self, name: str, passed: Callable[..., Any], otherwise: Callable[..., Any]
    ) -> None:
        self._version = np.full(1, abi.NEVER, np.int64)
        self.builtin = _class_guard()[0].builtin(name, (self._version, passed, otherwise))

    def serve(self, partial: functools.partial[Any]) -> None:
        """Give a quicker way in to a `partial` that holds just `builtin`."""
        _serve(partial, _class_guard()[1])

    @staticmethod
    def version_of(cls: type) -> int:
        """Take it before looking at the class, which another thread may change."""
        type.__getattribute__(cls, "__sizeof__")  # a look-up gives it a version, if it can
        return abi.word_at(id(cls) + abi.PyType.VERSION) or abi.NEVER

    def let_pass(self, version: int) -> None:
        self._version[0] = version


def _serve(partial: functools.partial[Any], code: Linked) -> None:
    abi.set_word(field := id(partial) + abi.Partial.VECTORCALL, code.address)
    code.keep_up_to_date(partial, field)


FALLBACK, ON_EXIT, METER = range(3)
"""The items of a `NativeFunction`'s callbacks."""

Counter = np.ndarray[Any, np.dtype[np.int64]]
_UNREAD = np.zeros(1, np.int64)


class NativeFunction:
    """A compiled graph. `builtin` takes one positional argument for each of its parameters.

    It holds its code, its constants and its fallback, and does not need this object.
    """

    def __init__(
        self, name: str, code: Linked, saved: Counter | None = None, hits: int = 0
    ) -> None:
        """With `hits` below zero, it returns once its guards have passed."""
        self._name, self._code = name, code
        self._saved = np.zeros(1, np.int64) if saved is None else saved
        """By it and its copies, in nanoseconds, if it keeps count."""
        self._callbacks: list[Any] = [_no_fallback, operator.call, _UNREAD]
        counter = np.full(1, hits, np.int64)
        self.read_hits: Callable[[], int] = counter.item
        """Gives `hits`, and keeps nothing else alive."""
        self.builtin = code.builtin(
            name, self._callbacks, counter, self._saved, takes_keywords=False
        )
        code.keep_builtin_up_to_date(self.builtin)

    def copy(self) -> NativeFunction:
        """The same code, with no hits and no callbacks."""
        return NativeFunction(self._name, self._code, self._saved)

    def fits(self, arguments: Sequence[object]) -> bool:
        """Whether it would take this call. Nothing runs but its guards."""
        trial = NativeFunction(self._name, self._code, self._saved.copy(), hits=-2)
        trial.link(lambda *_: False)
        return bool(trial.builtin(*arguments))

    def __reduce__(self) -> tuple[Any, ...]:
        return NativeFunction, (self._name, self._code)

    @property
    def constants(self) -> tuple[object, ...]:
        return self._code.table

    def link(
        self,
        fallback: Callable[..., Any],
        on_exit: Callable[..., Any] = operator.call,
        meter: Counter = _UNREAD,
    ) -> None:
        """`fallback` is called instead, with the same arguments, when an entry guard fails.

        `on_exit` finishes a call after a side exit, given its `resume` and the arguments for that.
        What each call saves is added to `meter`.
        """
        self._callbacks[:] = fallback, on_exit, meter

    def charge(self, cost: int) -> None:
        """Count time that was lost outside native code."""
        if self._saved.item():
            self._saved -= cost
            self._callbacks[METER] -= cost

    @property
    def has_lost(self) -> bool:
        """Then it passes on every call."""
        return bool(self._saved.item() < -MAX_LOSS)

    @property
    def hits(self) -> int:
        """How many calls did not go to the fallback."""
        return self.read_hits()


def _no_fallback(*arguments: object) -> None:
    raise TypeError("the arguments do not fit this native function, and it has no fallback")


def speed_up(cls: type, access: Access) -> None:
    """Put one of the functions of `handle_slots.py` in place, for a class of handles."""
    owner: object = cls
    if access is Access.WRITE:
        field = abi.vectorcall_field(owner := cls.__setattr__)
    else:
        field = id(cls) + (abi.PyType.CALL if access is Access.CALL else abi.PyType.GET_ATTRIBUTE)
    install, slot = _installer(access)
    install(field)
    slot.keep_up_to_date(owner, field)


@functools.cache
def _installer(access: Access) -> tuple[Callable[[int], object], Linked]:
    def emit() -> list[Linked]:
        from recursive.core.backends.cpython import handle_slots

        return handle_slots.emit(access)

    installer, slot = stored(access.name, emit)
    return installer.builtin("install"), slot


@functools.cache
def _trampoline(packs: bool) -> Sequence[Linked]:
    def emit() -> list[Linked]:
        from recursive.core.backends.cpython import trampoline

        return trampoline.emit(packs)

    return stored("packing trampoline" if packs else "trampoline", emit)


@functools.cache
def _class_guard() -> Sequence[Linked]:
    def emit() -> list[Linked]:
        from recursive.core.backends.cpython import assumptions

        return assumptions.emit_class_guard()

    return stored("class guard", emit)


def stored(name: str, emit: Callable[[], Sequence[Linked]]) -> Sequence[Linked]:
    with compiler_at_work():
        if not disk.may_skip_compiler():
            return emit()
        with pickling.unless_impossible():
            if entry := disk.read(versions.of_environment() + name):
                return tuple(pickling.unpack(entry, Fingerprint(), tables.SHARED)[0])
        code = tuple(emit())
        with pickling.unless_impossible():
            pickler = pickling.Pickler(Fingerprint(), tables.SHARED)
            entry = pickling.pack(pickler.fingerprint, pickler.dumps(code))
            disk.write(versions.of_environment() + name, entry)
        return code
