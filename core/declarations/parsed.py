"""What only parsing a function tells. It is kept on disk, so that a warm process need not parse."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from types import FunctionType
from typing import TypeVar

from recursive.core.objects.introspection import captured_by
from recursive.core.objects.sources import Definition, digest_of
from recursive.core.objects.stored import stored_in
from recursive.core.support import disk, versions
from recursive.core.support.errors import CompileError

T = TypeVar("T")


def definition_of(fn: FunctionType) -> Definition | None:
    def parse() -> Definition | None:
        from recursive.core import frontend

        try:
            return frontend.definition_of(fn)
        except CompileError:
            return None

    return _remembered(parse, "definition", fn)


def forwards_to_wrapped(wrapper: FunctionType) -> bool:
    """As in `frontend/functions.py`."""

    def parse() -> bool:
        from recursive.core.frontend import functions

        return functions.forwards_to_wrapped(wrapper)

    if type(wrapped := vars(wrapper).get("__wrapped__")) is not FunctionType:
        return False
    names = [name for name, value in captured_by(wrapper).items() if value is wrapped]
    return _remembered(parse, f"forwards {names} {bool(wrapper.__defaults__)}", wrapper, wrapped)


def _remembered(parse: Callable[[], T], question: str, *functions: FunctionType) -> T:
    """None may be for want of the source, and so is not kept."""
    if any(stored_in(fn.__globals__) for fn in functions) or not disk.may_skip_compiler():
        return parse()
    try:
        key = ascii((versions.of_environment(), question, *map(digest_of, functions)))
    except OSError:
        return parse()
    answer: T = pickle.loads(entry) if (entry := disk.read(key)) else parse()
    if answer is not None and not entry:
        disk.write(key, pickle.dumps(answer))
    return answer
