"""The hint of every site of a model: what it is declared or seen to hold, and what flows into it.

Functions are read again until no hint grows. Hints only grow, and their depth is bounded.
"""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

from recursive.annotations.declared import ANYTHING, Declared, optional
from recursive.checker import hints
from recursive.checker.functions import FunctionHints
from recursive.checker.hints import NOTHING, UNKNOWN, Hint
from recursive.checker.profiling import RESULT, RunProfile, Site, is_installed
from recursive.core.declarations import declared_attributes
from recursive.core.objects.checkers import behind_checkers
from recursive.core.objects.instances import is_model_class
from recursive.core.objects.introspection import functions_in
from recursive.core.objects.libraries import is_foreign, is_generated, is_library
from recursive.core.objects.mro import ABSENT, class_member
from recursive.core.support.reachable import breadth_first
from recursive.state import tree


class Inference:
    """Type inference for `root`, an instance or a function, over every method of its classes."""

    def __init__(self, root: Any, profile: RunProfile) -> None:
        self.profile = profile
        self.instances: list[Any] = []
        self.classes: list[type] = []
        """The user's classes, with their bases and subclasses."""
        self.functions: dict[CodeType, FunctionHints] = {}
        self._flowing: dict[Site, Hint] = defaultdict(frozenset)
        self._is_growing, self.is_outside = True, False
        self._add_root(root)
        self.present = set(map(type, self.instances))
        self._settle()

    def add_outside_code(self, others: Iterable[Any]) -> None:
        """Add the stores that code outside the model is known to make into it."""
        self.is_outside = True
        for other in others:
            if isinstance(other, type):
                self.add_class(other)
            else:
                self._add_root(other)
        self._settle()

    def family(self, cls: type) -> list[type]:
        """The class, and those that derive from it."""
        return [other for other in self.classes if cls in other.__mro__] or [cls]

    def declared(self, site: Site) -> Declared:
        if isinstance(site.owner, CodeType):
            signature = self.functions[site.owner].signature
            return signature.result if site.name == RESULT else signature.declared[site.name]
        declared = declared_attributes(site.owner).get(site.name, ANYTHING)
        return optional(declared) if class_member(site.owner, site.name) is None else declared

    def evidence(self, site: Site) -> Hint:
        """All that was seen in the site, or may flow into it."""
        owner, found = site.owner, [self.profile.seen[site], self._flowing[site]]
        if not isinstance(owner, CodeType):
            shared = class_member(owner, site.name)
            if shared is not ABSENT and not inspect.ismemberdescriptor(shared):
                is_computed = hasattr(type(shared), "__get__")
                found.append(UNKNOWN if is_computed else hints.of_value(shared))
        elif site.name != RESULT:
            default = self.functions[owner].signature.python.parameters[site.name].default
            found.append(NOTHING if default is inspect.Parameter.empty else hints.of_value(default))
            found.append(NOTHING if self.profile.seen[site] else UNKNOWN)  # anyone may call it
        return hints.join(*found)

    def is_assigned(self, site: Site) -> bool:
        return bool(self.profile.seen[site] or self._flowing[site])

    def held(self, site: Site) -> Hint:
        """The hint of a read of the site."""
        if hints.is_known(stated := hints.of_declared(self.declared(site))):
            return stated
        if site.name == RESULT:
            return self.evidence(site)
        # What has only been seen to be None is there to be set later.
        is_seen = bool(self.profile.seen[site] - hints.NONE)
        return self.evidence(site) if is_seen else hints.join(self.evidence(site), UNKNOWN)

    def flow(self, site: Site, hint: Hint) -> None:
        self.grow(self._flowing, site, hint)

    def grow(self, table: dict[Any, Hint], key: object, hint: Hint) -> None:
        if (joined := hints.join(known := table.get(key, NOTHING), hint)) != known:
            table[key], self._is_growing = joined, True

    def add_function(self, fn: object, owner: type | None = None) -> FunctionType | None:
        """Queue the user's function. Gives it, if a call of `fn` is simply a call of that."""
        if type(fn := behind_checkers(fn)) is not FunctionType:
            return None
        if (wrapped := vars(fn).get("__wrapped__")) is not None and wrapped is not fn:
            self.add_function(wrapped, owner)
        if is_library(fn) or is_generated(fn):
            return None
        if fn.__code__ not in self.functions:
            self.functions[fn.__code__] = FunctionHints(self, fn, owner)
            self._is_growing = True
        return fn if wrapped is None else None

    def add_class(self, cls: type) -> None:
        for base in cls.__mro__:
            if base not in self.classes and not is_foreign(base):
                self.classes.append(base)
                for member in vars(base).values():
                    takes_instance = not isinstance(member, staticmethod | classmethod)
                    for fn in functions_in(member):
                        self.add_function(fn, base if takes_instance else None)

    def may_follow(self, fn: FunctionType) -> bool:
        """An installed package may be huge, so it is followed only if the model has its classes."""
        if not is_installed(fn.__code__.co_filename):
            return True
        packages = {cls.__module__.partition(".")[0] for cls in self.classes}
        return str(fn.__module__).partition(".")[0] in packages

    def _settle(self) -> None:
        self._is_growing = True
        while self._is_growing:
            self._is_growing = False
            for function in list(self.functions.values()):
                function.read()

    def _add_root(self, root: Any) -> None:
        self.add_function(root)
        for instance in tree.modules(root) if is_model_class(type(root)) else ():
            self.instances.append(instance)
            self.profile.see_whole(instance)
            for cls in _with_subclasses(type(instance)):
                self.add_class(cls)
            for leaf in tree.leaves(instance):
                if type(leaf.value) is FunctionType and self.may_follow(leaf.value):
                    self.add_function(leaf.value)


def _with_subclasses(cls: type) -> Iterator[type]:
    """An annotation on any of its bases is also a promise about all that derive from that."""
    bases = [base for base in cls.__mro__ if not is_foreign(base)]
    return breadth_first(bases, type.__subclasses__)
