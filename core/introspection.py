"""What CPython's own records say of a class, a function or a name. Nothing here runs user code."""

from __future__ import annotations

from collections.abc import Iterator
from types import CellType, CodeType, FunctionType

_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9


def is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def is_python_class(cls: type) -> bool:
    """Whether it is like those that `class` makes. A few that are written in C are too."""
    return cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE


def cells_of(fn: FunctionType) -> dict[str, CellType]:
    """By the names of its free variables, in the order of its closure."""
    return dict(zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True))


def code_objects(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of every function defined inside it."""
    pending = [code]
    while pending:
        yield (code := pending.pop())
        pending.extend(inner for inner in code.co_consts if isinstance(inner, CodeType))


def mentioned_names(fn: FunctionType) -> set[str]:
    """The globals, attributes and imports that `fn` and its closures spell out."""
    return {name for code in code_objects(fn.__code__) for name in code.co_names}
