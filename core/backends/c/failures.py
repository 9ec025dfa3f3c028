"""What a failed check means where there is no base tier to take over: a status and a message."""

from __future__ import annotations

import ast
import contextlib
import os

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.ir import Op, Span
from recursive.core.ops import checks, control, python
from recursive.core.specialise.findings import GraphBreak
from recursive.core.specialise.frames import InlinedFrame
from recursive.core.specialise.symbols import Known

UNFORESEEN = "Python would raise here, or meet a case that only NumPy handles"
_OF_CHECKS = {
    checks.POSITION: "IndexError: index out of range",
    checks.CHECKED: "OverflowError: an int needs more than 64 bits",
}
_OF_MODULES = {
    "math": "ValueError or OverflowError: math domain or range error",
    "numpy.linalg": "LinAlgError: a matrix is singular, not positive definite or not finite",
}
_DIVISIONS = ("/", "//", "%")


@dataclass(frozen=True)
class CheckFailure:
    """The `_failure` of a deopt state, whose inputs are the state that has changed so far."""

    reason: str
    phase: int | None = None
    """None if the state at this point cannot be kept."""
    cells: tuple[str, ...] = ()
    """Where each input goes."""
    handled: GraphBreak | None = None
    """Set if the user's code would catch the error."""


def message(span: Span, op: Op, reason: str) -> str:
    source = span.text.strip()
    place = f"{os.path.basename(span.source.path)}:{span.line}"
    return f"{place}: {_OF_CHECKS.get(op, reason)}" + f", in `{source}`" * bool(source)


def reason_at(frame: InlinedFrame) -> str:
    """The likeliest error of the node at which `frame` stands."""
    node = frame.node
    if node.op is control.RAISE:
        return _raised(node.span)
    if isinstance(node.op, python.Operator) and node.op.symbol.rstrip("=") in _DIVISIONS:
        return "ZeroDivisionError, or an int too large to divide exactly"
    if node.op in (python.GETITEM, python.SETITEM):
        return "IndexError or ValueError: an index, a size or a value does not fit"
    if node.op is python.CALL and isinstance(callee := frame.values[node.inputs[0]], Known):
        return _OF_MODULES.get(getattr(callee.value, "__module__", ""), UNFORESEEN)
    return UNFORESEEN


def _raised(span: Span) -> str:
    """From the statement's text, since no exception is ever made."""
    lines = [*span.source.lines[span.line - 1 : span.end_line]]
    with contextlib.suppress(SyntaxError, IndexError):
        lines[-1] = lines[-1][: span.end_column]
        lines[0] = lines[0][span.column :]
        match ast.parse("\n".join(line.rstrip("\n") for line in lines)).body[0]:
            case ast.Raise(exc=ast.Call(func=cls, args=[ast.Constant(value=str(text))])):
                return f"{ast.unparse(cls)}: {text}"
            case ast.Raise(exc=ast.Call(func=cls) | (ast.Name() as cls)):
                return ast.unparse(cls)
            case ast.Assert(msg=ast.Constant(value=str(text))):
                return f"AssertionError: {text}"
            case ast.Assert():
                return "AssertionError"
    return "Python would raise here"
