"""The library's own errors and warnings."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.support.remedies import Remedy
from recursive.core.support.spans import Span


class ScriptError(Exception):
    """The base of every error that the library raises on its own account."""


class CompilerWarning(RuntimeWarning):
    """The compiler itself failed on some code, which runs through NumPy instead."""


class ArgumentError(ScriptError, TypeError):
    """A value passed or assigned from Python does not fit its declaration."""


class TraceMismatch(ArgumentError):
    """A trace was called with inputs or state unlike those that it took for granted."""

    def __str__(self) -> str:
        hint = "trace again with such inputs and state, or use `compile`, which does so by itself"
        return f"{super().__str__()}\nhint: {hint}"


class TracerWarning(UserWarning):
    """A trace holds only for some data, or `compile` runs some code as plain Python."""


class ArchiveError(ScriptError):
    """An archive cannot be written or read, or its code needs a permission that it lacks."""


@dataclass(frozen=True)
class CallSite:
    """One link in a chain of calls: `callee` was called at `span`, or is the entry."""

    callee: str
    span: Span | None = None

    def __str__(self) -> str:
        return f"in {self.callee}" + (f", called from {self.span}" if self.span else "")


class CompileError(ScriptError):
    """Code that cannot be compiled. `chain` lists the calls that reach it, innermost first."""

    remedy = Remedy.REWRITE
    """What `explain` advises, if this keeps a call from being native."""

    def __init__(
        self,
        span: Span | None,
        message: str,
        hint: str | None = None,
        chain: Sequence[CallSite] = (),
    ) -> None:
        super().__init__(span, message, hint, tuple(chain))
        self.span, self.message, self.hint, self.chain = span, message, hint, tuple(chain)

    def reached_by(self, *calls: CallSite) -> CompileError:
        """A copy with more of the chain, so that a cached error is never changed."""
        return type(self)(self.span, self.message, self.hint, (*self.chain, *calls))

    def __str__(self) -> str:
        lines = [self.message]
        if span := self.span:
            lines = [f"{span}:{span.column + 1}: {self.message}", *_excerpt(span)]
        lines += map(str, self.chain)
        if self.hint:
            lines.append(f"hint: {self.hint}")
        return "\n".join(lines)


class ExportError(ScriptError):
    """A model cannot be exported. `places` has every place in its code that is in the way."""

    def __init__(self, message: str, places: Iterable[CompileError] = ()) -> None:
        def position(place: CompileError) -> tuple[str, int]:
            return (place.span.source.path, place.span.line) if place.span else ("", 0)

        by_line = {(str(it.span), it.message): it for it in sorted(places, key=position)}
        self.message, self.places = message, tuple(by_line.values())
        super().__init__(message, self.places)

    def __str__(self) -> str:
        return "\n\n".join([self.message, *map(str, self.places)])


class VerifyError(ScriptError):
    """Compiled code does not agree with its original, or cannot be compared with it."""


class GradientError(CompileError):
    """A gradient that does not exist, or cannot be made."""


def did_you_mean(name: str, known: Iterable[str]) -> str | None:
    """The hint for a misspelt name."""
    import difflib  # late: only errors need it

    close = difflib.get_close_matches(name, known, n=1)
    return f"did you mean `{close[0]}`?" if close else None


def _excerpt(span: Span) -> list[str]:
    if not (text := span.text):
        return []
    end = span.end_column if span.end_line == span.line else len(text)
    margin = "".join(c if c == "\t" else " " for c in text[: span.column])
    return [text, margin + "^" * max(1, end - span.column)]
