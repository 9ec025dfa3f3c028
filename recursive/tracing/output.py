"""Input and output in traced code: `print` and logging are recorded, and the rest is refused."""

from __future__ import annotations

import contextlib
import functools
import io
import logging
import queue
import sys
import threading
from collections.abc import Iterator
from types import FrameType, ModuleType
from typing import Any

from recursive.core.base.preconditions import Slot
from recursive.core.ir import Span
from recursive.core.objects.instances import SCALARS, overriding
from recursive.tracing.preconditions import TracePreconditions
from recursive.tracing.recording import Recording
from recursive.tracing.tracers import Tracer

_SYSTEM = frozenset(("io", "_io", "posix", "nt", "_socket", "_posixsubprocess", "_sqlite3"))
_HARMLESS = frozenset(("fspath", "cpu_count", "getpid", "sched_getaffinity", "text_encoding"))
_STREAM_METHODS = ("read", "write", "seek", "truncate", "send", "recv", "execute", "put", "get")
_CLOCKS = ("time", "perf_counter", "monotonic", "process_time", "thread_time", "clock_gettime")
_BACKGROUND = ("importlib", "_frozen_importlib", "linecache", "logging", "recursive", "warnings")
"""Packages whose input and output are no part of the traced call."""
QUEUE_METHODS = frozenset(
    vars(queue.Queue)[name].__code__ for name in ("put", "get", "put_nowait", "get_nowait")
)


class Output:
    """Records the `print`s and log messages of one traced run."""

    def __init__(self, recording: Recording, preconditions: TracePreconditions) -> None:
        self._recording, self._preconditions = recording, preconditions
        self._loggers: set[logging.Logger] = set()
        self._prints = False
        self._first: tuple[Span, int] | None = None
        """Where the first output was made, and how many of the later guards came before it."""
        self.lasting_streams: set[int] = set()
        """The `id`s of the streams in globals. Any other stream in memory is local to the call."""

    def print(self, builtin: Any, /, *values: Any, file: Any = None, **options: Any) -> None:
        recording, speller = self._recording, self._recording.speller
        if not recording.is_listening:
            return print(*values, file=file, **options)
        named = {name: speller.spell(option) for name, option in options.items()}
        if file is sys.stderr:
            named["file"] = speller.attribute(speller.named(sys, "sys"), "stderr")
        elif file is not None and file is not sys.stdout:
            recording.refuse_effect("printing to a file")
        self._prints = True
        self._record(speller.named(print), values, named)

    def _record(self, callee: Any, values: tuple[Any, ...], named: dict[str, Any]) -> None:
        recording = self._recording
        shown = [recording.speller.spell(_showable(value)) for value in values]
        recording.speller.fixed_call(callee, *shown, **named)
        self._first = self._first or (recording.locator.innermost(), len(recording.guards.later))

    def check_is_last(self) -> None:
        """If a later guard failed, the output would be made again with the next trace."""
        if self._first and len(self._recording.guards.later) > self._first[1]:
            self._recording.refuse_effect("output that comes before a guard", self._first[0])

    @contextlib.contextmanager
    def hearing_loggers(self) -> Iterator[None]:
        recording, speller = self._recording, self._recording.speller
        is_enabled, emit = (vars(logging.Logger)[name] for name in ("isEnabledFor", "_log"))

        def ask(logger: logging.Logger, level: int) -> Any:
            answer = is_enabled(logger, level)
            is_recorded = answer and sys._getframe(1).f_globals is vars(logging)
            if recording.is_listening and not is_recorded:
                question = functools.partial(is_enabled, logger, level)
                slots = functools.partial(_level_slots, logger)
                what = f"the level of the logger `{logger.name}`"
                self._preconditions.assume((logger, level), question, answer, slots, what)
            return answer

        def log(logger: logging.Logger, level: int, text: Any, args: Any, **options: Any) -> Any:
            if not recording.is_listening:
                return emit(logger, level, text, args, **options)
            if options.get("exc_info"):
                recording.refuse_effect("logging an exception")
            self._loggers.add(logger)
            name = None if logger is logging.root else logger.name
            found = speller.call(logging.getLogger, speller.spell(name))
            named = {key: speller.spell(option) for key, option in options.items()}
            return self._record(speller.attribute(found, "log"), (level, text, *args), named)

        with (
            overriding(logging.Logger, "isEnabledFor", ask),
            overriding(logging.Logger, "_log", log),
        ):
            yield

    @contextlib.contextmanager
    def silenced(self) -> Iterator[None]:
        """Drop this thread's output, for the runs that only check the trace."""
        thread = threading.get_ident()

        def is_anothers(record: object = None) -> bool:
            return threading.get_ident() != thread

        with contextlib.ExitStack() as stack:
            for logger in self._loggers:
                logger.addFilter(is_anothers)
                stack.callback(logger.removeFilter, is_anothers)
            if self._prints:
                stack.enter_context(contextlib.redirect_stdout(_Filtered(sys.stdout, is_anothers)))
                stack.enter_context(contextlib.redirect_stderr(_Filtered(sys.stderr, is_anothers)))
            yield

    def hear_builtin(self, fn: Any, frame: FrameType, is_users: bool) -> None:
        """Refuse a call of a function in C that would reach out of the process."""
        owner, name = getattr(fn, "__self__", None), getattr(fn, "__name__", "")
        if type(owner) is ModuleType:
            is_effect = owner.__name__ in _SYSTEM and name not in _HARMLESS
            is_effect |= fn is print or (owner.__name__, name) == ("builtins", "input")
            is_effect |= is_users and owner.__name__ == "time" and name.startswith(_CLOCKS)
        elif name.startswith(_STREAM_METHODS):
            is_effect = _is_stream(owner) or id(owner) in self.lasting_streams
            is_effect |= is_users and type(owner) is queue.SimpleQueue
        else:
            is_effect = is_users and name in ("now", "utcnow", "today") and isinstance(owner, type)
        if is_effect and self._recording.is_listening and not self.is_background(frame):
            self._recording.refuse_effect(f"`{fn.__qualname__}`")

    def is_background(self, frame: FrameType) -> bool:
        packages = self._recording.locator.packages_called(frame)
        return any(package.startswith(_BACKGROUND) for package in packages)


class _Filtered:
    """A stream that drops what is written unless it is wanted at that moment."""

    def __init__(self, stream: Any, is_wanted: Any) -> None:
        self._stream, self._is_wanted = stream, is_wanted

    def write(self, text: str) -> Any:
        return self._stream.write(text) if self._is_wanted() else len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _is_stream(owner: object) -> bool:
    cls = type(owner)
    if issubclass(cls, (io.StringIO, io.BytesIO)):
        return owner is sys.stdout or owner is sys.stderr
    return any(base.__module__ in _SYSTEM or base.__module__ == "sqlite3" for base in cls.__mro__)


def _showable(value: Any) -> Any:
    """Any other object becomes text now, since the trace writes its attributes only at the end."""
    is_spelled = type(value) in (*SCALARS, list, tuple, dict) or issubclass(type(value), Tracer)
    return value if is_spelled else str(value)


def _level_slots(logger: logging.Logger) -> list[Slot]:
    slots = [Slot(vars(logger), "disabled"), Slot(vars(logger.manager), "_disable")]
    for each in (chain := [logger]):
        slots += [Slot(vars(each), "level"), Slot(vars(each), "parent")]
        chain += [each.parent] if each.parent else []
    return slots
