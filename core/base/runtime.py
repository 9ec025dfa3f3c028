"""Small routines that generated code calls, and the way back from that code to its function."""

from __future__ import annotations

import importlib
import itertools
import sys
from collections.abc import Iterator, Sequence
from types import CellType, FrameType, ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

from recursive.core.ir import Span
from recursive.core.support.errors import CallSite, CompileError

if TYPE_CHECKING:
    from recursive.core.base.function import Function

EMISSION = "<emission>"
"""The key under which the globals of generated code hold the `Emission` that made it."""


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


def unbound_variable(name: str, is_free: bool = False) -> NameError:
    """Python's own error for reading a variable that has no value."""
    problem = f"variable {name!r} where it is not associated with a value"
    if is_free:
        return NameError(f"cannot access free {problem} in enclosing scope", name=name)
    return UnboundLocalError(f"cannot access local {problem}")


def read_cell(cell: CellType, name: str, is_free: bool) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        raise unbound_variable(name, is_free) from None


def import_name(namespace: dict[str, Any], module: str, level: int, name: str | None) -> object:
    """`from module import name`, or the module itself if there is no name."""
    if name is None:
        return importlib.import_module(module)
    source: ModuleType = __import__(module, namespace, None, (name,), level)
    try:
        return getattr(source, name)
    except AttributeError:
        if submodule := sys.modules.get(f"{source.__name__}.{name}"):  # still being imported
            return submodule
    message = f"cannot import name {name!r} from {source.__name__!r}"
    raise ImportError(message, name=source.__name__, path=getattr(source, "__file__", None))
