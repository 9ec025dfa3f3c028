"""Speculation facts for one graph."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import field
from typing import TYPE_CHECKING

from recursive.annotations.join import join
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import Type
from recursive.core.ir import Node
from recursive.core.specialise.outcomes import Restart, TooLarge, Unroll

if TYPE_CHECKING:
    from recursive.core.specialise.findings import PythonCall, Visit

MAX_WORK = 150_000
"""Nodes visited and emitted in all the attempts at one graph, besides `_WORK_PER_NODE`."""
_WORK_PER_NODE = 8
"""For each generic node that is reached. Long code may take long, and only copying is rationed."""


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
    """Loops that unrolling makes too large, or does not make native. This overrides `unrolled`."""
    modes: set[Hashable] = field(default_factory=set)
    """The paths of strings that have varied, and must be constants from the start all the same."""
    makes_subclasses: set[Hashable] = field(default_factory=set)
    """Not empty if each array of a subclass is to be made where the code makes it."""
    stored: dict[Hashable, Type] = field(default_factory=dict)
    """What is put into the fields and lists that stay in memory."""
    consulted: set[Hashable] = field(default_factory=set)
    """The keys of `stored` that the attempt has relied on. News of any other corrects nothing."""
    python_calls: dict[tuple[Node, ...], PythonCall] = field(default_factory=dict)
    """By the site of the graph break that each replaces."""
    visits_past_traps: list[Visit] = field(default_factory=list)
    """Those of the attempts that had the graph breaks, and so went on where a trap ends a path."""
    volatile: set[object] = field(default_factory=set)
    """The attributes and keys that those calls change, which stay in memory."""
    count: int = 0
    """Of the corrections. An attempt during which it rises is of no use."""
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

    def stored_in(self, key: Hashable) -> Type | None:
        self.consulted.add(key)
        return self.stored.get(key)

    def learn_stored(self, key: Hashable, type: Type) -> None:
        joined = join(self.stored.get(key, type), type)
        self.count += key in self.consulted and joined != self.stored.get(key)
        self.stored[key] = joined
