"""Remembers the kinds of call that got no plan, so that they skip the compiler for a while."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from recursive.core.base.call_slot import CallSlot
from recursive.core.base.tracebacks import takes_over
from recursive.core.objects.kinds import Kinds, kinds_of

_MAX_KINDS = 256
_MAX_LINKS = 8
_RETRY_GROWTH = 64
_LAST_RETRY = 1 << 60
_MAX_MODES = 4
"""A parameter that has failed with more strings than this is taken to hold text."""
_TESTS = {
    1: "type(a{0}) is k{0}",
    2: "type(a{0}) is k{0}[0] and a{0} == k{0}[1]",
    3: "type(a{0}) is k{0}[0] and a{0}.dtype == k{0}[1] and a{0}.ndim == k{0}[2]",
}
"""By the number of parts of the kind."""

Link = Callable[[CallSlot, Kinds, "BackOff", Callable[..., Any]], Callable[..., Any]]
"""Makes code that sends one kind of call to a slot while a counter lasts, and others onward."""


class BackOff:
    """A back-off counter, which expires after 1 call, after 64, after 4,096 and so on.

    The state may have changed by then, as when the first call made the weights.
    """

    __slots__ = ("ticks", "until")
    """Native code reads the first, straight after the object's header."""

    def __init__(self) -> None:
        self.until, self.ticks = 0, itertools.repeat(True, 0)

    @property
    def calls(self) -> int:
        return self.until - operator.length_hint(self.ticks)

    def extend(self, at_least: int) -> None:
        calls = self.calls
        self.until = min(max(self.until * _RETRY_GROWTH, at_least, 1), _LAST_RETRY)
        self.ticks = itertools.repeat(True, self.until - calls)


class NegativeCache:
    def __init__(self) -> None:
        self._counters: dict[Kinds, BackOff] = {}
        self._dropped_calls = 0
        self._texts: set[int] = set()

    def __contains__(self, kinds: Kinds) -> bool:
        return kinds in self._counters

    @property
    def is_empty(self) -> bool:
        return not self._counters

    @property
    def calls(self) -> int:
        return self._dropped_calls + sum(counter.calls for counter in [*self._counters.values()])

    def kinds_of(self, arguments: Sequence[object]) -> Kinds:
        return kinds_of(arguments, self._texts)

    def without_texts(self, arguments: Sequence[object]) -> list[object]:
        return [it for i, it in enumerate(arguments) if i not in self._texts or type(it) is not str]

    def limit(self, kinds: Kinds) -> int:
        return counter.until if (counter := self._counters.get(kinds)) else 0

    def skips(self, kinds: Kinds) -> bool:
        """Count a call, unless it is time to try compiling again."""
        return (counter := self._counters.get(kinds)) is not None and next(counter.ticks, False)

    def would_skip(self, kinds: Kinds) -> bool:
        return (counter := self._counters.get(kinds)) is not None and counter.calls < counter.until

    def add(self, kinds: Kinds, wait: int = 0) -> None:
        """Count a call that got no plan, and wait longer before the next attempt."""
        if kinds not in self and len(self._counters) >= _MAX_KINDS:
            self.discard(next(reversed(self._counters)))
        self._counters.setdefault(kinds, BackOff()).extend(wait)
        self.skips(kinds)
        for position, kind in enumerate(kinds):
            if type(kind) is tuple and kind[0] is str:
                tried = {known[position] for known in self._counters}
                if len(tried) > _MAX_MODES:
                    self._texts.add(position)

    def discard(self, kinds: Kinds) -> None:
        if counter := self._counters.pop(kinds, None):
            self._dropped_calls += counter.calls

    def restart(self) -> None:
        for counter in self._counters.values():
            counter.ticks = itertools.repeat(True, counter.until)

    def chain(
        self, link: Link, fallback: CallSlot, following: Callable[..., Any]
    ) -> Callable[..., Any]:
        """`following`, behind links for the first few kinds."""
        for kinds, counter in itertools.islice(self._counters.items(), _MAX_LINKS):
            following = link(fallback, kinds, counter, following)
        return following


def link_in_python(
    fallback: CallSlot, kinds: Kinds, counter: BackOff, following: Callable[..., Any]
) -> Callable[..., Any]:
    """A recursion that passes through this takes none of the C stack."""
    lengths = tuple(len(kind) if type(kind) is tuple else 1 for kind in kinds)
    return takes_over(_link_maker(lengths)(counter, fallback, following, *kinds))


@functools.lru_cache(maxsize=1024)
def _link_maker(lengths: tuple[int, ...]) -> Callable[..., Callable[..., Any]]:
    arguments, kinds = (", ".join(f"{x}{i}" for i in range(len(lengths))) for x in "ak")
    conditions = [_TESTS[length].format(i) for i, length in enumerate(lengths)]
    lines = [
        f"def make(counter, fallback, following, {kinds}):",
        f"    def link({arguments}):",
        f"        if {' and '.join([*conditions, 'next(counter.ticks, False)'])}:",
        "            run = fallback.run",  # Python looks up an attribute faster than a method
        f"            return run({arguments})",
        f"        return following({arguments})",
        "    return link",
    ]
    scope: dict[str, Any] = {"__name__": __name__}
    exec(compile("\n".join(lines), "<negative cache>", "exec"), scope)
    make: Callable[..., Callable[..., Any]] = scope["make"]
    return make
