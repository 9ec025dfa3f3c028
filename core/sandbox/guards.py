"""Guards: checks that stand in front of functions that are safe only for some uses.

A guard takes the sandbox, the real function, and then the call's own arguments.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from numpy.typing import NDArray

from recursive.core.objects.introspection import is_class
from recursive.core.sandbox.names import listed_name
from recursive.core.sandbox.proxies import Guarded, GuardedClass, GuardedIndexer

Check = Callable[..., Any]
CheckT = TypeVar("CheckT", bound=Check)


class _MemberGuards(dict[tuple[type | str, str], Check]):
    """Guards by name and by a class, or the module of some classes. Subclasses inherit them."""

    def __call__(self, cls: type | str, *names: str) -> Callable[[CheckT], CheckT]:
        return functools.partial(_declare, self, [(cls, name) for name in names])

    def of(self, cls: type, name: str) -> Check | None:
        keys = ((owner, name) for base in cls.__mro__ for owner in (base, base.__module__))
        return next((self[key] for key in keys if key in self), None)


class GuardRegistry:
    """Each file of guards declares a registry of its own, and a sandbox is handed their union."""

    def __init__(self, *parts: GuardRegistry) -> None:
        self._functions: dict[str, Check] = {}
        self.member = _MemberGuards()
        """Declares the guard of methods."""
        self.setter = _MemberGuards()
        """Declares `check(sandbox, owner, value)`, which gives the value to assign."""
        for part in parts:
            self._functions.update(part._functions)
            self.member.update(part.member)
            self.setter.update(part.setter)

    def function(self, *names: str) -> Callable[[CheckT], CheckT]:
        """Declare the guard of these entries of `SAFE`."""
        return functools.partial(_declare, self._functions, names)

    def has_guard(self, value: object) -> bool:
        return listed_name(value) in self._functions

    def guard(self, sandbox: object, value: object) -> Guarded | None:
        if not self.has_guard(value):
            return None
        check = functools.partial(self._functions[str(listed_name(value))], sandbox, value)
        if is_class(value) or value is NDArray:  # whose kind of alias depends on the version
            return GuardedClass(value, check)
        return Guarded(value, check) if callable(value) else GuardedIndexer(value, check)


def _declare(table: dict[Any, Check], keys: Iterable[object], check: CheckT) -> CheckT:
    table.update(dict.fromkeys(keys, check))
    return check
