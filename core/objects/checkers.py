"""The wrappers that the run-time type checkers `beartype` and `jaxtyping` put round a function."""

from __future__ import annotations

from types import FunctionType
from typing import Any

from recursive.core.objects.directives import is_ignored, is_unused
from recursive.core.objects.introspection import mentioned_names
from recursive.core.objects.stored import stored_in
from recursive.core.support.spans import Span

STAND_IN = "<checked>"
"""The name of the module of each function that is compiled in place of such a wrapper."""
STAND_IN_PATH = "<type checks"
"""How the name of such a function's file starts."""


def is_checker(fn: object) -> bool:
    """It goes by the code, since `functools.wraps` hands a checker's marks to other wrappers."""
    if type(fn) is not FunctionType or type(vars(fn).get("__wrapped__")) is not FunctionType:
        return False
    if is_ignored(fn) or is_unused(fn) or stored_in(fn.__globals__):
        return False
    if fn.__globals__.get("__name__") == "jaxtyping._decorator":
        return fn.__code__.co_name == "wrapped_fn" and not _tests_shapes(fn)
    return is_beartypes(fn)


def is_beartypes(fn: FunctionType) -> bool:
    return fn.__code__.co_filename.startswith("<@beartype")


def behind_checkers(fn: Any) -> Any:
    """The function that checkers, or their stand-in, call. Anything else is given back."""
    while is_checker(fn) or _is_stand_in(fn):
        fn = fn.__wrapped__
    return fn


def wrapper_behind(fn: FunctionType) -> FunctionType | None:
    """The checker's own wrapper, if all that a stand-in does as Python is to call that."""
    checker = fn.__globals__.get("_checker") if _is_stand_in(fn) else None
    original = checker.original if checker and not stored_in(fn.__globals__) else None
    return original if type(original) is FunctionType else None


def is_in_stand_in(span: Span) -> bool:
    return span.source.path.startswith(STAND_IN_PATH)


def is_checkers_own(attribute: str) -> bool:
    return attribute == "__wrapped__" or attribute.startswith("__beartype")


def _is_stand_in(fn: object) -> bool:
    is_made_here = type(fn) is FunctionType and fn.__globals__.get("__name__") == STAND_IN
    return is_made_here and "__wrapped__" in vars(fn)


def _tests_shapes(wrapper: Any) -> bool:
    """Whether the body may use `isinstance` with the named axes that the wrapper keeps for it."""
    fn = behind_checkers(wrapper.__wrapped__)
    names = mentioned_names(fn)
    kinds = (type(fn.__globals__.get(name)) for name in names)
    has_hint = "jaxtyping" in names or any(it.__module__.startswith("jaxtyping.") for it in kinds)
    return has_hint and "isinstance" in names
