"""The table of guards: checks that stand in front of functions that are safe only for some uses.

A guard takes the sandbox, the real function, and then the call's own arguments. The package
imports the modules that fill the table, so it is complete before any sandbox exists.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from numpy.typing import NDArray

from recursive.core.objects.introspection import is_class
from recursive.core.sandbox.names import listed_name
from recursive.core.sandbox.proxies import Guarded, GuardedClass, GuardedIndexer

if TYPE_CHECKING:
    from recursive.core.sandbox.sandbox import Sandbox

Check = Callable[..., Any]
CheckT = TypeVar("CheckT", bound=Check)

_functions: dict[str, Check] = {}


def function(*names: str) -> Callable[[CheckT], CheckT]:
    """Declare the guard of these entries of `SAFE`."""
    return functools.partial(_register, _functions, names)


class _MemberGuards:
    """Guards by name and by a class, or the module of some classes. Subclasses inherit them."""

    def __init__(self) -> None:
        self._checks: dict[tuple[type | str, str], Check] = {}

    def __call__(self, cls: type | str, *names: str) -> Callable[[CheckT], CheckT]:
        return functools.partial(_register, self._checks, [(cls, name) for name in names])

    def of(self, cls: type, name: str) -> Check | None:
        keys = ((owner, name) for base in cls.__mro__ for owner in (base, base.__module__))
        return next((self._checks[key] for key in keys if key in self._checks), None)


member = _MemberGuards()
"""Declares the guard of methods."""
setter = _MemberGuards()
"""Declares `check(sandbox, owner, value)`, which gives the value to assign."""


def _register(table: dict[Any, Check], keys: Any, check: CheckT) -> CheckT:
    table.update(dict.fromkeys(keys, check))
    return check


def has_guard(value: object) -> bool:
    return listed_name(value) in _functions


def guard(sandbox: Sandbox, value: object) -> Guarded | None:
    if not has_guard(value):
        return None
    check = functools.partial(_functions[str(listed_name(value))], sandbox, value)
    if is_class(value) or value is NDArray:  # which kind of alias that is depends on the version
        return GuardedClass(value, check)
    return Guarded(value, check) if callable(value) else GuardedIndexer(value, check)
