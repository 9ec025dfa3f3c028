"""Which attributes a program's code could assign. It errs towards yes, and parses nothing."""

from __future__ import annotations

from collections.abc import Iterable
from types import FunctionType

from recursive.core.analysis.mentions import mentions_of
from recursive.core.objects.introspection import code_objects

_REFLECTION = ("setattr", "vars", "__dict__", "__setattr__")


class Assignments:
    def __init__(self, functions: Iterable[FunctionType]) -> None:
        self._naming: dict[str, list[FunctionType]] = {}
        self._quoted: set[str] = set()
        self._assigners: dict[str, list[FunctionType]] = {}
        for fn in functions:
            if str(fn.__module__).startswith("recursive."):
                continue  # `Module` assigns by reflection, but only names that its callers quote
            for code in code_objects(fn.__code__):
                for name in code.co_names:
                    self._naming.setdefault(name, []).append(fn)
                self._quoted.update(text for text in code.co_consts if isinstance(text, str))
        reflective = (fn for name in _REFLECTION for fn in self._naming.get(name, ()))
        self._assigns_anything = any(map(_runs_later, reflective))

    def may_create(self, name: str) -> bool:
        """Whether an object that lacks this attribute could come to have it."""
        return self._assigns_anything or name in self._quoted or bool(self._assigning(name))

    def may_change(self, name: str) -> bool:
        """Whether the attribute of an object that has been constructed could be rebound."""
        return self._assigns_anything or any(map(_runs_later, self._assigning(name)))

    def _assigning(self, name: str) -> list[FunctionType]:
        if name not in self._assigners:
            naming = self._naming.get(name, ())
            self._assigners[name] = [
                fn for fn in naming if name in mentions_of(fn.__code__).assigned
            ]
        return self._assigners[name]


def _runs_later(fn: FunctionType) -> bool:
    return fn.__name__ not in ("__init__", "__post_init__", "__setstate__")
