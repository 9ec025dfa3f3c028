"""Makes a traceback read as plain Python's would: one entry for each of the user's calls."""

from __future__ import annotations

from collections.abc import Callable
from types import TracebackType
from typing import Any

from recursive.core.base.runtime import EMISSION

_STANDS_IN = "<stands in>"


def standing_in(code: Callable[..., Any]) -> Callable[..., Any]:
    """Mark generated code that carries on for the frame that calls it."""
    code.__globals__[_STANDS_IN] = True
    return code


def tidy(error: BaseException) -> None:
    """Drop the frames that only passed a call along. Those after the user's last one stay."""
    entries: list[TracebackType] = []
    entry = error.__traceback__
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    last = max((i for i, e in enumerate(entries) if _is_generated(e)), default=0)
    kept = [
        entry
        for position, entry in enumerate(entries)
        if position == 0 or position >= last or _shows(entry, entries[position + 1])
    ]
    for outer, inner in itertools.pairwise(kept):
        outer.tb_next = inner


def _shows(entry: TracebackType, following: TracebackType) -> bool:
    if not _is_generated(entry):
        return not _module_of(entry).startswith("recursive.")
    inner = following.tb_frame
    hands_on = inner.f_code.co_qualname in ("Unit._miss", "Resume.__call__")
    return not (hands_on or _STANDS_IN in inner.f_globals)


def _is_generated(entry: TracebackType) -> bool:
    return EMISSION in entry.tb_frame.f_globals


def _module_of(entry: TracebackType) -> str:
    return str(entry.tb_frame.f_globals.get("__name__"))
