"""Indexing with arrays of positions and with masks."""

from __future__ import annotations

from collections.abc import Sequence

from recursive.core.ir import Value
from recursive.core.specialise.context import Context
from recursive.core.specialise.outcomes import Unsupported
from recursive.core.specialise.symbols import Symbol


def gather(cx: Context, array: Value, parts: Sequence[Symbol]) -> Symbol:
    raise Unsupported("indexing with an array has no native form")


def scatter(cx: Context, array: Value, parts: Sequence[Symbol], value: Symbol) -> None:
    raise Unsupported("indexing with an array has no native form")
