"""The errors in the values that a model holds, each at the place of its declaration."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType
from typing import Any

from recursive.binding.session import Options, Session
from recursive.checker.profiling import RESULT
from recursive.core.declarations import declared_attributes
from recursive.core.frontend.source import source_from_text
from recursive.core.ir import Span
from recursive.core.objects.instances import is_model_class
from recursive.core.objects.mro import ABSENT, class_member
from recursive.core.support.errors import CompileError
from recursive.slots import RECORDS, ModuleRecord, Place, slots_of
from recursive.state import tree
from recursive.state.checks import UNTRUE, Violation, first_violations


def state_errors(root: Any, check_types: bool) -> Iterator[CompileError]:
    """Of all the instances that break one declaration, only the first is named."""
    if not (check_types and is_model_class(type(root))):
        return
    session, reported = Session(Options(optimize=False)), set()
    for path, module in tree.named_modules(root):
        known = RECORDS.get(id(module))
        place = known.place if known else Place(f"{type(root).__name__}.{path}".rstrip("."))
        record = ModuleRecord(module, slots_of(module).copy(), place, session)
        found = [*first_violations(record), *_class_violations(type(module))]
        for violation in found:
            if (key := (violation.owner, violation.name)) not in reported:
                reported.add(key)
                yield CompileError(_declaration(*key), str(violation), UNTRUE)


def _class_violations(cls: type) -> Iterator[Violation]:
    """`script` does not look at the values that the class itself holds."""
    for name, declared in declared_attributes(cls).items():
        value = class_member(cls, name)
        is_data = value is not ABSENT and value is not None and not hasattr(type(value), "__get__")
        if is_data and (mismatch := declared.mismatch(value)):
            yield Violation(mismatch, f"{cls.__name__}.{name}", cls, name)


def span_of_definition(subject: Any) -> Span | None:
    """The whole of a class or a function, if its text is to be had."""
    with suppress(OSError, TypeError, SyntaxError):
        lines, first = inspect.getsourcelines(subject)
        text = "".join(inspect.findsource(subject)[0])
        path = subject.__code__.co_filename if type(subject) is FunctionType else None
        source = source_from_text(text, path or inspect.getfile(subject))
        indent = len(lines[0]) - len(lines[0].lstrip())
        return Span(source, first, indent, first + len(lines) - 1, len(lines[-1]))
    return None


def span_of_site(function: Span, name: str) -> Span:
    """Where a parameter or the result is annotated."""
    return (
        _search(function, "->" if name == RESULT else rf"\b{re.escape(name)}(?=\s*:)") or function
    )


def _declaration(cls: type, name: str) -> Span | None:
    spans = [span for base in cls.__mro__ if (span := span_of_definition(base))]
    word = re.escape(re.sub(r"^_[^_]\w*?(?=__)", "", name))  # as it is written, if it is private
    patterns = rf"(?:^\s*|\.)({word})\s*:", rf"\.({word})\s*=", rf"\b({word})\b"
    found = (_search(span, pattern) for pattern in patterns for span in spans)
    return next(filter(None, found), spans[0] if spans else None)


def _search(within: Span, pattern: str) -> Span | None:
    lines = within.source.lines[within.line - 1 : within.end_line]
    for number, line in enumerate(lines, within.line):
        if match := re.search(pattern, line):
            start, end = match.span(match.lastindex or 0)
            return Span(within.source, number, start, number, end)
    return None
