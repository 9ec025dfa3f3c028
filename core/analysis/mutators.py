"""What library calls do to their arguments. An unlisted library may do anything."""

from __future__ import annotations

import inspect
from collections import OrderedDict, deque
from collections.abc import Sequence

import numpy as np

from recursive.core.library.facts import Fact

_BUILTIN_DATA = (np.ndarray, list, tuple, dict, OrderedDict, set, deque, str)

MEMBERS = frozenset(name for cls in (*_BUILTIN_DATA, np.random.Generator) for name in dir(cls))
"""Of arrays, containers and random generators."""

CHANGING_MEMBERS, FRESH_MEMBERS = Fact.WRITES_OWNER.names(), Fact.FRESH_MEMBER.names()
_FRESH_FUNCTIONS = FRESH_MEMBERS | Fact.FRESH.names()
_WELL_BEHAVED = ("builtins", "copy", "itertools", "math", "numpy", "recursive", "typing")


def changed_by(callee: object, keywords: Sequence[str | None]) -> list[int]:
    """Which arguments of a call it may write to. Each has a keyword, or else None."""
    everything = list(range(len(keywords)))
    if isinstance(callee, np.ufunc):
        return [index for index in everything[callee.nin :] if keywords[index] in (None, "out")]
    if _package(callee) not in _WELL_BEHAVED or any(map(_overwrites, keywords)):
        return everything
    if Fact.WRITES_FIRST.holds_for(callee):
        return [index for index in everything if index == 0 or keywords[index]]
    out = _position_of_out(callee) if _package(callee) == "numpy" else None
    return [i for i, name in enumerate(keywords) if name == "out" or (not name and i == out)]


def changed_by_member(name: str, keywords: Sequence[str | None]) -> list[int]:
    """The same for a method in `MEMBERS`, not counting the object that it is called on."""
    method = getattr(np.random.Generator, name, None) or getattr(np, name, None)
    if hasattr(np.ndarray, name) and not isinstance(method, np.ufunc) and method:
        return [index - 1 for index in changed_by(method, [None, *keywords]) if index]
    writes_argument = name in Fact.WRITES_FIRST.names()
    return [i for i, keyword in enumerate(keywords) if keyword == "out" or writes_argument]


def gives_fresh(callee: object) -> bool:
    """Whether the result shares no memory with any argument that the call leaves unchanged."""
    if isinstance(callee, np.ufunc) or _package(callee) == "math":
        return True
    name = getattr(callee, "__name__", None)
    if _package(callee) == "builtins":
        return name in _FRESH_FUNCTIONS and name not in ("max", "min", "sum")
    return _package(callee) == "numpy" and name in _FRESH_FUNCTIONS


def _package(callee: object) -> str:
    owner = type(getattr(callee, "__self__", None))  # `np.add.at` does not say where it is from
    return str(getattr(callee, "__module__", None) or owner.__module__).partition(".")[0]


def _overwrites(keyword: str | None) -> bool:
    return keyword is not None and keyword.startswith("overwrite")


def _position_of_out(callee: object) -> int | None:
    try:
        parameters = inspect.signature(callee).parameters  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return 2  # where `dot` and `concatenate` have it, whose signatures old NumPy hides
    out = parameters.get("out")
    return list(parameters).index("out") if out and out.kind is not out.KEYWORD_ONLY else None
