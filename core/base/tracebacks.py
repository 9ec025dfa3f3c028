"""Reads generated code's frames, so that an error shows one entry for each of the user's calls."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FrameType, TracebackType
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar
from weakref import WeakValueDictionary

from recursive.core.support.errors import CallSite, CompileError
from recursive.core.support.spans import Span

if TYPE_CHECKING:
    from recursive.core.base.function import Function

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

EMISSION = "<emission>"
"""The key under which the globals of generated code hold the `Emission` that made it."""
_CONTINUES = "<continues>"
_take_over: set[CodeType] = set()
_passing_on: WeakValueDictionary[int, CodeType] = WeakValueDictionary()


class StackOverflowError(RecursionError):
    """Calls from Python into compiled code are nested too deeply for the thread's C stack."""


def compiled_frames() -> Iterator[tuple[Function, FrameType]]:
    """The generated code that is running in this thread, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if emission := frame.f_globals.get(EMISSION):
            yield emission.function, frame
        frame = frame.f_back


def refuse(error: CompileError, callee: str | None = None) -> NoReturn:
    """Raise `error` with the chain of running calls. It arose in `callee`, or else in the last."""
    stack: list[tuple[str, Span]] = []
    # A function's regions, or its recursion, are one link.
    for _, group in itertools.groupby(compiled_frames(), lambda pair: pair[0].graph):
        functions, frames = zip(*group, strict=True)
        stack.append((_label(functions[0], frames), _line_of(functions[0], frames[0])))
    names, spans = [name for name, _ in stack], [span for _, span in stack]
    if error.span is None and stack:
        error, callee = type(error)(spans[0], error.message, error.hint, error.chain), None
    callers: list[Span | None] = [*spans, None]
    links = zip([callee, *names], callers, strict=True)
    raise error.reached_by(*(CallSite(name, span) for name, span in links if name)) from None


def _label(function: Function, frames: Sequence[FrameType]) -> str:
    """A method goes by the path of its object in the model, if that is known."""
    receiver = next(iter(function.graph.signature.parameters), "")
    is_method = function.name.rpartition(".")[0].rpartition(".")[2].isidentifier()
    paths = (function.program.path_of(frame.f_locals.get(receiver)) for frame in frames)
    path = next(filter(None, paths), None) if is_method else None
    return f"{path}.{function.graph.name}" if path else function.name


def _line_of(function: Function, frame: FrameType) -> Span:
    line = frame.f_lineno or function.graph.span.line
    text = Span(function.graph.span.source, line, 0, line, 0).text
    return Span(function.graph.span.source, line, len(text) - len(text.lstrip()), line, len(text))


def takes_over(function: FunctionT) -> FunctionT:
    """Mark a function of ours that runs the rest of its caller in another frame."""
    _take_over.add(function.__code__)
    return function


def only_passes_on(code: CodeType) -> None:
    """Mark code that has the user's file and line, but is ours."""
    _passing_on[id(code)] = code


def as_continuation(code: Callable[..., Any]) -> Callable[..., Any]:
    """Mark generated code that carries on for the frame that calls it."""
    code.__globals__[_CONTINUES] = True
    return code


def tidy(error: BaseException) -> None:
    """Drop the frames that only passed a call along. Those after the user's last one stay."""
    if type(error) is StackOverflowError:  # thousands of calls would each walk all the frames
        return
    entries: list[TracebackType] = []
    entry = error.__traceback__
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    last = max((i for i, e in enumerate(entries) if not _is_ours(e)), default=0)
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
        return not _is_ours(entry)
    inner = following.tb_frame
    return not (inner.f_code in _take_over or _CONTINUES in inner.f_globals)


def _is_ours(entry: TracebackType) -> bool:
    name = str(entry.tb_frame.f_globals.get("__name__"))
    is_stub = id(entry.tb_frame.f_code) in _passing_on
    return is_stub or (name.startswith("recursive.") and not _is_generated(entry))


def _is_generated(entry: TracebackType) -> bool:
    return EMISSION in entry.tb_frame.f_globals
