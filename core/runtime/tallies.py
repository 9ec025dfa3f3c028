"""The calls that have no plan, counted by the kinds of their arguments.

Each kind gets a gate: a link in the unit's chain that sends such calls straight to the base tier,
until it is time to try specialising again.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from recursive.core.base.tracebacks import takes_over

if TYPE_CHECKING:
    from recursive.core.runtime.glue import Glue

_RETRY_GROWTH = 64
_LAST_RETRY = 1 << 60
_MODES = frozenset({bool, str})
"""Arguments that pick branches, so that one value may be native where another is not."""
_TESTS = {
    "class": "type(a{0}) is k{0}",
    "mode": "type(a{0}) in modes and a{0} == k{0}",
    "array": "type(a{0}) is ndarray and (a{0}.dtype, a{0}.ndim) == k{0}",
}

Signature = tuple[object, ...]


def signature_of(arguments: Sequence[Any]) -> Signature:
    return tuple(
        [
            (a.dtype, a.ndim) if (cls := type(a)) is np.ndarray else a if cls in _MODES else cls
            for a in arguments
        ]
    )


class Tally:
    """Runs out after 1 call, after 64, after 4,096 and so on.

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

    def restart(self) -> None:
        self.ticks = itertools.repeat(True, self.limit)


def gate(
    signature: Signature, tally: Tally, glue: Glue, following: Callable[..., Any]
) -> Callable[..., Any]:
    tests = tuple(
        "array" if type(kind) is tuple else "mode" if type(kind) in _MODES else "class"
        for kind in signature
    )
    return takes_over(_gate_maker(tests)(tally, glue, following, *signature))


@functools.lru_cache(maxsize=1024)
def _gate_maker(tests: tuple[str, ...]) -> Callable[..., Callable[..., Any]]:
    arguments, kinds = (", ".join(f"{x}{i}" for i in range(len(tests))) for x in "ak")
    conditions = [_TESTS[test].format(i) for i, test in enumerate(tests)]
    lines = [
        f"def make(tally, glue, following, {kinds}):",
        f"    def gate({arguments}):",
        f"        if {' and '.join([*conditions, 'next(tally.ticks, False)'])}:",
        "            run = glue.run",  # Python looks up an attribute faster than it does a method
        f"            return run({arguments})",
        f"        return following({arguments})",
        "    return gate",
    ]
    scope: dict[str, Any] = {"__name__": __name__, "modes": _MODES, "ndarray": np.ndarray}
    exec(compile("\n".join(lines), "<gate>", "exec"), scope)
    make: Callable[..., Callable[..., Any]] = scope["make"]
    return make
