"""Makes a traceback read as plain Python's would: one entry for each of the user's calls."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from types import CodeType, TracebackType
from typing import Any, TypeVar

from recursive.core.base.runtime import EMISSION

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

_STANDS_IN = "<stands in>"
_take_over: set[CodeType] = set()


def takes_over(function: FunctionT) -> FunctionT:
    """Mark a function of ours that runs the rest of its caller in another frame."""
    _take_over.add(function.__code__)
    return function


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
        if position >= last or _shows(entry, entries[position + 1])
    ]
    for outer, inner in itertools.pairwise(kept):
        outer.tb_next = inner
    BaseException.with_traceback(error, kept[0] if kept else None)


def _shows(entry: TracebackType, following: TracebackType) -> bool:
    if not _is_generated(entry):
        return not str(entry.tb_frame.f_globals.get("__name__")).startswith("recursive.")
    inner = following.tb_frame
    return not (inner.f_code in _take_over or _STANDS_IN in inner.f_globals)


def _is_generated(entry: TracebackType) -> bool:
    return EMISSION in entry.tb_frame.f_globals
