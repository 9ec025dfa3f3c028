"""Inline caches for methods and properties, which skip a loaded function's stub.

    x.f(y)      becomes      run(x, y) if (run := find(x)) else checked(x.f)(y)

At each use `find` makes sure that Python's own look-up would give what it gave before. So a member
that anyone has replaced or hidden is checked. That takes machine code: see `inline_cache_code.py`.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

from recursive.core.backends.cpython.entry_points.storage import load_or_emit
from recursive.core.backends.llvm.linker import Linked
from recursive.core.base.assumptions import definition_parts

MAX_ENTRIES = 16


class CacheEntry(NamedTuple):
    """What one name means on the instances of one class."""

    cls: type
    member: object
    run: Callable[..., Any] | None
    """What to call with an instance first, if the member needs no check."""
    function: FunctionType | None = None
    """The function that `run` stands for, which must still have the following parts."""
    code: object = None
    defaults: object = None
    keyword_defaults: object = None


def finder(name: str, judge: Callable[[type, Any], Any]) -> Callable[[object], Any]:
    """A function from an instance to its entry's `run`, which `judge` gives for a member."""
    entries: list[CacheEntry] = []

    def learn(cls: type) -> None:
        member: Any = next((vars(it)[name] for it in cls.__mro__ if name in vars(it)), None)
        function = member.fget if type(member) is property else member
        watched = (function, *definition_parts(function)) if type(function) is FunctionType else ()
        entry = CacheEntry(cls, member, judge(cls, member), *watched)
        entries[:] = [*(it for it in entries if it.cls is not cls), entry]

    find = _code().builtin("find", entries, sys.intern(name), learn, takes_keywords=False)
    _code().keep_builtin_up_to_date(find)
    return find


@functools.cache
def _code() -> Linked:
    def emit() -> list[Linked]:
        from recursive.core.sandbox import inline_cache_code

        return [inline_cache_code.emit()]

    return load_or_emit("inline cache", emit)[0]
