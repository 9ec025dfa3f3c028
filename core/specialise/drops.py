"""Leaves it to Python to drop an object whose death could run the user's code.

Native code would do that at another moment, when the attributes are not yet, or no longer, what
the finaliser should see. The examples are searched while compiling, and guards search what is there
at run time. An assignment that waits for the write-back has dropped no reference yet, so the guards
take all those together.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence, Set
from typing import NamedTuple

from recursive.annotations.join import members
from recursive.annotations.types import BOOL, Instance
from recursive.core.ir import Value
from recursive.core.objects.finalisers import (
    has_finaliser,
    held_by,
    holds_nothing,
    is_near_watched,
    share_of_search,
    watched_among,
)
from recursive.core.ops import objects
from recursive.core.specialise.builder import TypedBuilder
from recursive.core.specialise.loading import Loader
from recursive.core.specialise.outcomes import Unsupported
from recursive.core.specialise.patterns import leaves
from recursive.core.specialise.symbols import Record, Symbol

_TOO_LARGE = "what this drops is too large to search for a finaliser"


class _Former(NamedTuple):
    """What an assigned field held on entry."""

    pointer: Value
    held: Set[int]
    """The identities of all that its example leads to."""


class Drops:
    """The references that one attempt lets go of."""

    def __init__(self, ir: TypedBuilder, loader: Loader, has_guards: bool) -> None:
        self._ir, self._loader, self._has_guards = ir, loader, has_guards
        self._small: list[Value] = []
        """The prologue searches these, whether or not they come to be dropped."""
        self._share = 0.0
        """How much of a search they take up."""
        self._large: dict[Hashable, _Former] = {}
        """These would fail a search, so that waits until their assignments are reached."""

    def check(self, examples: Sequence[object], load: Callable[[], Value] | None = None) -> None:
        """For a store to memory. `load` emits what it replaces."""
        dying = self._dying_with(examples)
        if load and self._ir.deopt_state and self._may_guard(examples, dying):
            self._guard("all", [load(), *self._large_among({*map(id, dying)})])

    def defer(self, slot: Hashable, example: object, load: Callable[[], Value]) -> None:
        """For the first assignment to a field that is kept in SSA values."""
        if not self._may_guard([example], dying := self._dying_with([example])):
            return
        with self._ir.at_entry():
            former, is_plain = load(), holds_nothing(example)
            self._guard_unwatched([former], "whole" if is_plain else "nearest")
        if (share := share_of_search(dying)) >= 1:
            self._large[slot] = _Former(former, {*map(id, dying)})
        elif not is_plain:
            self._small.append(former)
            self._share += share

    def assign(self, slot: Hashable, earlier: Symbol | None, value: Symbol) -> None:
        """For each assignment to such a field, which may replace an `earlier` one."""
        if not (self._large and self._ir.deopt_state):
            return
        is_dropping = earlier and not _objects_in(value)  # so it is no swap
        if former := self._large.get(slot):
            if is_dropping and isinstance(earlier, Value) and _objects_in(earlier):
                raise Unsupported(_TOO_LARGE)  # an exit would write it back, and so keep it alive
            self._guard("dying", [former.pointer, *self._large_among(former.held)])
        if earlier and is_dropping:
            for moved in _objects_in(earlier):
                if isinstance(moved, Record):
                    large = self._large_among({id(moved.example)})
                else:
                    large = [it.pointer for it in self._large.values()]
                if large:
                    self._guard("dying", large, may_keep=False)

    def finish(self) -> None:
        if self._small:
            with self._ir.at_entry():
                self._guard("dying", [])

    def _dying_with(self, examples: Sequence[object]) -> list[object]:
        dying = [*held_by(examples, {*map(id, self._loader.roots)})]
        if any(map(has_finaliser, watched_among(dying))):
            raise Unsupported("what this drops has a `__del__` or a weak reference's callback")
        return dying

    def _may_guard(self, examples: Sequence[object], dying: list[object]) -> bool:
        if not self._has_guards or is_near_watched(examples):
            return False
        if self._loader.has_exited and share_of_search(dying) >= 1:
            raise Unsupported(_TOO_LARGE)
        return True

    def _large_among(self, held: Set[int]) -> list[Value]:
        return [it.pointer for it in self._large.values() if not it.held.isdisjoint(held)]

    def _guard(self, kind: str, dropped: Sequence[Value], may_keep: bool = True) -> None:
        """Of these and the small ones together."""
        dropped = [*dict.fromkeys(dropped)]
        scale = 1 << int(2 * self._share + 0.5).bit_length()
        self._guard_unwatched([*dropped, *self._small], kind, len(dropped) * may_keep, scale)

    def _guard_unwatched(
        self, dropped: Sequence[Value], kind: str, movable: int = 0, scale: int = 1
    ) -> None:
        ir = self._ir
        found = ir.emit(objects.IS_WATCHED, dropped, BOOL, kind=kind, movable=movable, scale=scale)
        ir.guard(ir.negate(found))


def _objects_in(symbol: Symbol) -> list[Symbol]:
    """Those that exist at run time, less arrays."""

    def exists(leaf: Symbol) -> bool:
        if isinstance(leaf, Value):
            return any(isinstance(member, Instance) for member in members(leaf.type))
        return isinstance(leaf, Record) and leaf.pointer is not None

    return [*filter(exists, leaves(symbol))]
