"""Where in the user's code, and in which submodule, the traced run now is."""

from __future__ import annotations

import dis
import functools
import inspect
import linecache
import sys
import traceback
from collections.abc import Iterator, Mapping
from types import CodeType, FrameType, FunctionType
from typing import Any

from recursive.core.ir import Source, Span
from recursive.core.objects.libraries import is_foreign
from recursive.tracing.bytecode import caught_offsets

_STORES = {dis.opmap[name] for name in ("STORE_SUBSCR", "STORE_SLICE") if name in dis.opmap}


def is_ours(namespace: Mapping[str, object]) -> bool:
    """Whether these are the globals of our containers, which are traced as the user's code is."""
    return str(namespace.get("__name__")).startswith("recursive.")


class Locator:
    def __init__(self, traced: Any) -> None:
        self._scopes: dict[int, tuple[CodeType, str]] = {}
        """By the `id` of each frame of the user's: its code, and the path of its module."""
        self._source = functools.cache(lambda path: Source(path, linecache.getlines(path)))
        self._positions = functools.cache(lambda code: list(code.co_positions()))
        fn = inspect.unwrap(traced)
        is_users = type(fn) is FunctionType and not is_foreign(fn)
        self._start: CodeType | None = fn.__code__ if is_users else None
        """The user's code that is traced, as far as that is known."""

    def enter(self, frame: FrameType, scope: str | None) -> None:
        """A frame with no scope of its own has that of its caller."""
        code = frame.f_code
        inherited = next((scope for _, scope in self._frames(frame.f_back)), "")
        self._scopes[id(frame)] = code, scope or inherited
        if self._start is None and not is_ours(frame.f_globals):
            self._start = code

    @property
    def start(self) -> Span:
        code = self._start
        path, line = (code.co_filename, code.co_firstlineno) if code else ("<trace>", 1)
        return Span(self._source(path), line, 0, line, 0)

    def innermost(self) -> Span:
        """The location in the innermost frame of the user's, for messages."""
        return next((self._span(*pair) for pair in self._frames(sys._getframe(1))), self.start)

    def for_node(self) -> Span:
        """A graph lies in one file, so code in another one goes by the line that called it."""
        start, innermost = self.start, None
        for frame, scope in self._frames(sys._getframe(1)):
            innermost = scope if innermost is None else innermost
            if frame.f_code.co_filename == start.source.path:
                return self._span(frame, innermost)
        return Span(start.source, start.line, 0, start.line, 0, innermost or "")

    def of_error(self, error: BaseException) -> Span:
        lines = traceback.walk_tb(error.__traceback__)
        known = {code for code, _ in self._scopes.values()}
        for frame, line in reversed(list(lines)):
            if frame.f_code in known:
                return Span(self._source(frame.f_code.co_filename), line, 0, line, 0)
        return self.start

    def is_storing(self) -> bool:
        """Whether the user's code is in the middle of an assignment to an item."""
        frame = next((frame for frame, _ in self._frames(sys._getframe(1))), None)
        return frame is not None and frame.f_code.co_code[frame.f_lasti] in _STORES

    def is_catching(self) -> bool:
        """Whether the user's code would handle an error that was raised now."""
        frames = (frame for frame, _ in self._frames(sys._getframe(1)))
        return any(
            frame.f_lasti in caught_offsets(frame.f_code) and not is_ours(frame.f_globals)
            for frame in frames
        )

    def packages_called(self, frame: FrameType | None) -> Iterator[str]:
        """The packages of the frames from this one out to the user's, and `importlib` if any."""
        is_below_users = True
        while frame and frame.f_code is not self._start:
            is_below_users &= self._scopes.get(id(frame), [None])[0] is not frame.f_code
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            if is_below_users or "importlib" in package:
                yield package
            frame = frame.f_back

    def _frames(self, frame: FrameType | None) -> Iterator[tuple[FrameType, str]]:
        while frame:
            code, scope = self._scopes.get(id(frame), (None, ""))
            if code is frame.f_code:
                yield frame, scope
            frame = frame.f_back

    def _span(self, frame: FrameType, scope: str) -> Span:
        source = self._source(frame.f_code.co_filename)
        line, end_line, column, end_column = self._positions(frame.f_code)[frame.f_lasti // 2]
        line = line or frame.f_code.co_firstlineno
        return Span(source, line, column or 0, end_line or line, end_column or 0, scope)
