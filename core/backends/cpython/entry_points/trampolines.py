"""The Python side of a trampoline, and of the guard in front of an inherited method's."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence, Set
from inspect import Parameter
from typing import Any

import numpy as np

from recursive.core.backends.cpython import tables
from recursive.core.backends.cpython.entry_points.storage import load_or_emit
from recursive.core.backends.cpython.entry_points.trampoline_state import (
    MAX_PARAMETERS,
    Number,
    StateItem,
)
from recursive.core.backends.llvm import abi
from recursive.core.backends.llvm.linker import Linked
from recursive.core.base.assumptions import Assumptions
from recursive.core.base.call_slot import CallSlot
from recursive.core.base.tracebacks import tidy
from recursive.core.objects.stored import Marshaller

VARIADIC = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD
_POSITIONAL = Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD

Expected = tuple[str | None, object, Set[type] | None, bool]
"""Of a parameter: its interned keyword if it has one, its default, the classes that pass unless all
do, and whether tuples of plain items pass too. No class may ever leave the set.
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


@functools.cache
def _trampoline(packs: bool) -> Sequence[Linked]:
    def emit() -> list[Linked]:
        from recursive.core.backends.cpython import trampoline

        return trampoline.emit(packs)

    return load_or_emit("packing trampoline" if packs else "trampoline", emit)


@functools.cache
def _class_guard() -> Sequence[Linked]:
    def emit() -> list[Linked]:
        from recursive.core.backends.cpython import assumptions

        return assumptions.emit_class_guard()

    return load_or_emit("class guard", emit)
