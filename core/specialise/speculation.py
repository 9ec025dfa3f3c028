"""Speculation facts for one graph (`Speculation`), and the profile kept from plan to plan."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import field, replace
from typing import cast

from recursive.annotations.join import join
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import Array, Type
from recursive.core.ir import Node
from recursive.core.specialise.outcomes import Restart, TooLarge, Unroll

MAX_WORK = 150_000
"""Nodes visited and emitted in all the attempts at one graph, besides `_WORK_PER_NODE`."""
_WORK_PER_NODE = 8
"""For each generic node that is reached. Long code may take long, and only copying is rationed."""
_FEW_VALUES = 12
"""Of one string, which may each have a plan. That leaves room for a plan that takes the rest."""


@dataclass
class Speculation:
    """Corrections to optimistic guesses. One specialisation starts again until none is new."""

    written: set[Hashable] = field(default_factory=set)
    """Fields that are assigned, so their first value is no constant."""
    shared: set[Hashable] = field(default_factory=set)
    """Fields that are also reached through objects picked at run time, and so stay in memory."""
    real_lists: set[Hashable] = field(default_factory=set)
    """The containers that stay in memory: by the site that makes one, or else by its identity."""
    recursive: set[Hashable] = field(default_factory=set)
    unrolled: set[Hashable] = field(default_factory=set)
    rolled: set[Hashable] = field(default_factory=set)
    """Loops whose nest would be too large unrolled. This overrides `unrolled`."""
    modes: set[Hashable] = field(default_factory=set)
    """The paths of strings that have varied, and must be constants from the start all the same."""
    stored: dict[Hashable, Type] = field(default_factory=dict)
    """What is put into the fields and lists that stay in memory."""
    count: int = 0
    work: int = 0
    reached: set[Node] = field(default_factory=set)
    """The generic nodes that some attempt has visited."""

    def spend(self, work: int = 1) -> None:
        self.work += work
        if self.work > MAX_WORK and self.work > MAX_WORK + _WORK_PER_NODE * len(self.reached):
            raise TooLarge

    def learn(self, kind: set[Hashable], key: Hashable) -> bool:
        """Returns whether this was new."""
        is_new = key not in kind
        kind.add(key)
        self.count += is_new
        return is_new

    def restart_if_new(self, kind: set[Hashable], key: Hashable) -> None:
        if self.learn(kind, key):
            raise Restart

    def unroll_if_new(self, site: Hashable) -> None:
        if site not in self.unrolled and site not in self.rolled:
            self.unrolled.add(site)
            raise Unroll(site)

    def learn_stored(self, key: Hashable, type: Type) -> None:
        joined = join(self.stored.get(key, type), type)
        self.count += joined != self.stored.get(key)
        self.stored[key] = joined


@dataclass
class Profile:
    """The arguments of earlier plans. A size, int or string is a constant until another is seen."""

    _seen: dict[Hashable, object] = field(default_factory=dict)
    trusts_examples: bool = True
    """Whether the objects that are picked at run time may be assumed to keep their sizes."""
    calls_subroutines: bool = True

    def copy(self) -> Profile:
        return replace(self, _seen=dict(self._seen))

    def key(self) -> Hashable:
        return frozenset(self._seen.items()), self.trusts_examples, self.calls_subroutines

    def has_varied(self, path: Hashable, value: int | str) -> bool:
        if self._seen.setdefault(path, value) != value:
            self._seen[path] = None
        return self._seen[path] is None

    def is_among_few(self, path: Hashable, value: str) -> bool:
        """Whether this is one of the first few values here that have been asked about."""
        seen = cast(frozenset[str], self._seen.get(key := (path, "values"), frozenset()))
        if len(seen) < _FEW_VALUES:
            self._seen[key] = seen = seen | {value}
        return value in seen

    def generalise(self, path: Hashable, array: Array) -> Array:
        shape = tuple(
            None if size != 1 and self.has_varied((path, array.rank, axis), size or 0) else size
            for axis, size in enumerate(array.shape)
        )
        return replace(array, shape=shape)
