"""The guards that a dispatcher has learnt from calls which fitted their annotations."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from recursive.annotations.guards import Unguardable, guard_for, same_as
from recursive.annotations.shapes import NamedSizes
from recursive.annotations.signatures import Signature
from recursive.core.backends.cpython.entry_points.storage import load_or_emit
from recursive.core.backends.cpython.guards.table import GuardTable
from recursive.core.backends.llvm.linker import Linked


class ArgumentGuards:
    """`fits` takes the value of each parameter. A trampoline uses `addresses` instead."""

    def __init__(self, signature: Signature, guarded: Sequence[str]) -> None:
        self._signature, self._guarded = signature, guarded
        self._table = GuardTable([*map(list(signature.declared).index, guarded)])
        builtin, match = _matcher()
        self.addresses = match.address, self._table.address
        self.fits = builtin.builtin(
            "fits", (self._table.address, self._table), takes_keywords=False
        )

    def learn(self, arguments: Mapping[str, Any], sizes: NamedSizes) -> None:
        for index, name in enumerate(self._guarded):
            if (value := arguments[name]) is self._signature.python.parameters[name].default:
                self._table.add(index, same_as(value))
                continue
            with suppress(Unguardable):
                self._table.add(index, guard_for(self._signature.of_argument(name), value, sizes))


@functools.cache
def _matcher() -> Sequence[Linked]:
    def emit() -> list[Linked]:
        from recursive.core.backends.cpython.guards import matcher

        return matcher.emit()

    return load_or_emit("matcher", emit)
