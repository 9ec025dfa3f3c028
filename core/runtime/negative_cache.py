"""Remembers the kinds of call that got no plan, so that they skip the compiler for a while."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from recursive.core.base.function import CallSlot
from recursive.core.base.tracebacks import takes_over

_MAX_KINDS = 256
_MAX_LINKS = 6
_RETRY_GROWTH = 64
_LAST_RETRY = 1 << 60
_MODES = frozenset({bool, str})
"""Arguments that pick branches, so that one value may be native where another is not."""
_TESTS = {
    "class": "type(a{0}) is k{0}",
    "mode": "type(a{0}) in modes and a{0} == k{0}",
    "array": "type(a{0}) is ndarray and (a{0}.dtype, a{0}.ndim) == k{0}",
}

Kinds = tuple[object, ...]


def kinds_of(arguments: Sequence[Any]) -> Kinds:
    return tuple(
        [
            (a.dtype, a.ndim) if (cls := type(a)) is np.ndarray else a if cls in _MODES else cls
            for a in arguments
        ]
    )


class _BackOff:
    """A back-off counter, which expires after 1 call, after 64, after 4,096 and so on.

    The state may have changed by then, as when the first call made the weights.
    """

    def __init__(self) -> None:
        self.limit, self.ticks = 0, itertools.repeat(True, 0)

    @property
    def calls(self) -> int:
        return self.limit - operator.length_hint(self.ticks)

    def extend(self) -> None:
        calls, self.limit = self.calls, min(max(self.limit * _RETRY_GROWTH, 1), _LAST_RETRY)
        self.ticks = itertools.repeat(True, self.limit - calls)


class NegativeCache:
    def __init__(self) -> None:
        self._counters: dict[Kinds, _BackOff] = {}
        self._dropped_calls = 0

    def __contains__(self, kinds: Kinds) -> bool:
        return kinds in self._counters

    @property
    def calls(self) -> int:
        return self._dropped_calls + sum(counter.calls for counter in [*self._counters.values()])

    def limit(self, kinds: Kinds) -> int:
        return counter.limit if (counter := self._counters.get(kinds)) else 0

    def skips(self, kinds: Kinds) -> bool:
        """Count a call, unless it is time to try compiling again."""
        return (counter := self._counters.get(kinds)) is not None and next(counter.ticks, False)

    def add(self, kinds: Kinds) -> None:
        """Count a call that got no plan, and wait longer before the next attempt."""
        if kinds not in self and len(self._counters) >= _MAX_KINDS:
            self.discard(next(reversed(self._counters)))
        self._counters.setdefault(kinds, _BackOff()).extend()
        self.skips(kinds)

    def discard(self, kinds: Kinds) -> None:
        if counter := self._counters.pop(kinds, None):
            self._dropped_calls += counter.calls

    def restart(self) -> None:
        for counter in self._counters.values():
            counter.ticks = itertools.repeat(True, counter.limit)

    def chain(self, fallback: CallSlot, following: Callable[..., Any]) -> Callable[..., Any]:
        """`following`, behind generated tests that send the first few kinds to `fallback`."""
        for kinds, counter in itertools.islice(self._counters.items(), _MAX_LINKS):
            tests = tuple(
                "array" if type(kind) is tuple else "mode" if type(kind) in _MODES else "class"
                for kind in kinds
            )
            following = takes_over(_link_maker(tests)(counter, fallback, following, *kinds))
        return following


@functools.lru_cache(maxsize=1024)
def _link_maker(tests: tuple[str, ...]) -> Callable[..., Callable[..., Any]]:
    arguments, kinds = (", ".join(f"{x}{i}" for i in range(len(tests))) for x in "ak")
    conditions = [_TESTS[test].format(i) for i, test in enumerate(tests)]
    lines = [
        f"def make(counter, fallback, following, {kinds}):",
        f"    def link({arguments}):",
        f"        if {' and '.join([*conditions, 'next(counter.ticks, False)'])}:",
        "            run = fallback.run",  # Python looks up an attribute faster than a method
        f"            return run({arguments})",
        f"        return following({arguments})",
        "    return link",
    ]
    scope: dict[str, Any] = {"__name__": __name__, "modes": _MODES, "ndarray": np.ndarray}
    exec(compile("\n".join(lines), "<negative cache>", "exec"), scope)
    make: Callable[..., Callable[..., Any]] = scope["make"]
    return make
