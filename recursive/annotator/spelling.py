"""Word a hint so that it means the right classes at one place in the user's module."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from types import ModuleType, NoneType

from recursive.checker import hints
from recursive.checker.hints import Form, Hint
from recursive.core.objects.libraries import is_library
from recursive.core.objects.mro import ABSENT

_MAX_MEMBERS = 4


@dataclass(frozen=True)
class Annotation:
    text: str
    names: frozenset[str] = frozenset()
    """The globals that it needs."""
    imports: frozenset[str] = frozenset()
    """The statements to add for those that the module lacks."""


class Speller:
    """`hidden` are the names that a class body gives other meanings; `words`, all in the file."""

    def __init__(self, module: ModuleType, hidden: Collection[str], words: Collection[str]) -> None:
        self._module, self._hidden, self._words = module, hidden, words

    def spell(self, hint: Hint) -> Annotation | None:
        """None if a member is unknown, or has no name here."""
        numbers = [cls for cls in hints.NUMBERS if Form(cls) in hint]
        forms = hint - {Form(cls) for cls in numbers[:-1]}  # the widest stands for the others
        if not hints.is_known(hint) or len(forms) > _MAX_MEMBERS:
            return None
        members = list(filter(None, map(self._form, forms)))
        members.sort(key=lambda member: (member.text == "None", member.text))
        return _combine(" | ", members) if len(members) == len(forms) else None

    def _form(self, form: Form) -> Annotation | None:
        if form.cls is NoneType:
            return Annotation("None")
        name = next(self._names(form.cls), None)
        parts = [self.spell(part) for part in form.parts if part != hints.NONE]
        if not (name and parts and all(parts) and len(parts) == len(form.parts)):
            return name
        inner = _combine(", ", list(filter(None, parts)))
        rest = ", ..." * (form.cls is tuple and not form.is_fixed)
        text = f"{name.text}[{inner.text}{rest}]"
        return Annotation(text, name.names | inner.names, name.imports | inner.imports)

    def _names(self, cls: type) -> Iterator[Annotation]:
        namespace = vars(self._module)
        visible = {name: it for name, it in namespace.items() if name not in self._hidden}
        is_builtin = vars(builtins).get(name := cls.__name__) is cls
        if is_builtin and name not in self._hidden and namespace.get(name, cls) is cls:
            yield Annotation(name)
        if visible.get(name) is cls:
            yield Annotation(name, frozenset({name}))
        paths = list(_paths(cls))
        for path in paths:
            for length in range(len(path) - 1, 0, -1):
                holder = _follow(path[:length])
                for name in (name for name, it in visible.items() if it is holder):
                    yield Annotation(".".join([name, *path[length:]]), frozenset({name}))
        for path in paths if is_library(cls) else ():  # the user's own could make a cycle
            yield from self._imported(path)

    def _imported(self, path: list[str]) -> Iterator[Annotation]:
        options = [(path, f"import {path[0]}")]
        if path[0] == "numpy":
            options.insert(0, (["np", *path[1:]], "import numpy as np"))
        elif path[0] != "builtins":
            options.insert(0, (path[-1:], f"from {'.'.join(path[:-1])} import {path[-1]}"))
        for steps, statement in options:
            if not any(steps[0] in taken for taken in (self._words, vars(self._module))):
                yield Annotation(".".join(steps), frozenset(steps[:1]), frozenset({statement}))


def _combine(separator: str, parts: list[Annotation]) -> Annotation:
    return Annotation(
        separator.join(part.text for part in parts),
        frozenset(name for part in parts for name in part.names),
        frozenset(statement for part in parts for statement in part.imports),
    )


def _paths(cls: type) -> Iterator[list[str]]:
    """The dotted names of a class, shortest first, and none through a library's private module."""
    packages = cls.__module__.split(".")
    for length in range(1, len(packages) + 1):
        path = [*packages[:length], *cls.__qualname__.split(".")]
        is_private = is_library(cls) and any(step.startswith("_") for step in path)
        if not is_private and _follow(path) is cls:
            yield path


def _follow(path: list[str]) -> object:
    found: object = sys.modules.get(path[0], ABSENT)
    for step in path[1:]:
        found = getattr(found, "__dict__", {}).get(step, ABSENT)
    return found
