"""Which Python code is worth storing.

The packages that the program has been compiled from are stored as far as they are reached. Any
other is first sized up from its bytecode, so that one call of a plotting library, in a method
that never runs, does not bring in the whole of it.
"""

from __future__ import annotations

from types import FunctionType, ModuleType
from typing import Any

from recursive.core.analysis.mentions import with_module_members
from recursive.core.base.program import Program
from recursive.core.objects.introspection import mentioned_names
from recursive.core.objects.libraries import is_library, user_functions_in
from recursive.core.objects.stored import stored_in

MAX_FOREIGN_FUNCTIONS = 500
"""The most that one function or class of another package may bring along."""


def package_of(subject: FunctionType | type) -> str:
    name = subject.__module__ if isinstance(subject, type) else subject.__globals__.get("__name__")
    return str(name).partition(".")[0]


class Packages:
    def __init__(self, program: Program) -> None:
        names = (function.namespace.get("__name__") for function in program.functions)
        self.home = {str(name).partition(".")[0] for name in names}
        self._small: set[int] = set()
        self._large: set[str] = set()

    def is_too_large(self, subject: FunctionType | type) -> bool:
        if self._is_settled(subject):
            return False
        if package_of(subject) not in self._large:
            if (found := self._footprint(subject)) is None:
                self._large.add(package_of(subject))
            self._small.update(found or ())
        return package_of(subject) in self._large

    def _is_settled(self, subject: FunctionType | type) -> bool:
        if isinstance(subject, FunctionType) and stored_in(subject.__globals__):
            return True
        return id(subject) in self._small or package_of(subject) in self.home or is_library(subject)

    def _footprint(self, subject: FunctionType | type) -> set[int] | None:
        """The functions and classes that `subject` brings along, unless they are too many."""
        found: set[int] = set()
        functions = 0
        for value in (pending := list[Any]([subject])):
            kind = type(value)
            if not issubclass(kind, (type, FunctionType)):
                pending += [kind, *user_functions_in(value)]
            elif id(value) not in found and not self._is_settled(value):
                found.add(id(value))
                functions += kind is FunctionType
                if functions > MAX_FOREIGN_FUNCTIONS:
                    return None
                if kind is FunctionType:
                    pending += named_by(value)
                else:
                    pending += [*value.__bases__, *vars(value).values()]
        return found


def named_by(fn: FunctionType) -> list[object]:
    """The globals that a function names, also by way of the user's modules."""
    names = mentioned_names(fn)
    named = (fn.__globals__[name] for name in names if name in fn.__globals__)
    found = (it for it in with_module_members(named, names) if type(it) is not ModuleType)
    return [vars(fn).get("__wrapped__"), *found]
