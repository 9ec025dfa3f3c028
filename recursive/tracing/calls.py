"""A call to trace, and whether one is being traced. Threads take turns, since each patches code."""

from __future__ import annotations

import contextlib
import functools
import gc
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from types import MethodType
from typing import Any, NamedTuple, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

from recursive.binding.in_place import uncompiled
from recursive.core.support.errors import CompileError, ScriptError

P = ParamSpec("P")
T = TypeVar("T")

TRACE_MARK = "_recursive_trace"
"""The attribute of a function that is a trace."""

TRACED_FROM: WeakKeyDictionary[Callable[..., Any], Callable[..., Any]] = WeakKeyDictionary()
"""For each trace, the function that was traced."""

TRACING = threading.RLock()
_thread: list[int] = []


class EffectError(CompileError):
    """The code does what a trace cannot repeat. Tracing has left no effect of it."""


class TracedCall(NamedTuple):
    fn: Callable[..., Any]
    args: tuple[Any, ...]
    keywords: tuple[str, ...] = ()
    """The names of the arguments that are passed by keyword, which come last in `args`."""
    is_method: bool = False
    """Whether the first argument is the model."""

    def run(self, fn: Callable[..., Any], args: Sequence[Any]) -> Any:
        count = len(args) - len(self.keywords)
        return fn(*args[:count], **dict(zip(self.keywords, args[count:], strict=True)))


class RecordedWhole:
    """A compiled callable that a trace calls as one operation, and does not follow into."""


@functools.cache
def calling(name: str) -> Callable[..., Any]:
    """A function of the model that calls its member `name`, whatever that is at the time."""
    return lambda self, /, *args, **kwargs: getattr(self, name)(*args, **kwargs)


def is_tracing() -> bool:
    return bool(_thread) and threading.get_ident() in _thread


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    if is_tracing():
        raise ScriptError("`trace` was called by code that is being traced; trace that part first")
    with TRACING, uncompiled():
        was_collecting = gc.isenabled()
        gc.disable()  # its callbacks, and old garbage's finalisers, would pass for part of the call
        _thread.append(threading.get_ident())
        try:
            yield
        finally:
            _thread.pop()
            if was_collecting:
                gc.enable()


def unprofiled(fn: Callable[P, T]) -> Callable[P, T]:
    """Spare our own code the hook that follows the user's, which would triple its time."""
    if sys.version_info >= (3, 12):  # where changing the hook costs more than it saves
        return fn

    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        if type(hook := sys.getprofile()) is not MethodType:  # a profiler in C cannot be put back
            return fn(*args, **kwargs)
        sys.setprofile(None)
        try:
            return fn(*args, **kwargs)
        finally:
            sys.setprofile(hook)

    return run
