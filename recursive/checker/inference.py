"""The hint of every slot of a model: what it is declared or seen to hold, and what flows into it.

Functions are read again until no hint grows. Hints only grow, and their depth is bounded.
"""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

from recursive.annotations.declared import ANYTHING, Declared, optional
from recursive.annotations.signatures import Signature
from recursive.checker import hints
from recursive.checker.hints import NOTHING, UNKNOWN, Hint
from recursive.checker.reading import Reading
from recursive.checker.witness import RESULT, Slot, Witness, is_installed
from recursive.core.declarations.hints import declared_attributes, signature_of
from recursive.core.objects.instances import is_model_class
from recursive.core.objects.introspection import functions_in
from recursive.core.objects.libraries import is_generated, is_library
from recursive.core.objects.mro import ABSENT, class_member
from recursive.core.support.reachable import breadth_first
from recursive.state import tree


class Inference:
    """`root` is an instance or a function. All the methods of its classes are read."""

    def __init__(self, root: Any, witness: Witness) -> None:
        self.witness = witness
        self.instances: list[Any] = []
        self.classes: list[type] = []
        """The user's own, with their bases and subclasses."""
        self.readings: dict[CodeType, Reading] = {}
        self._signatures: dict[CodeType, Signature] = {}
        self._flowing: dict[Slot, Hint] = defaultdict(frozenset)
        self._is_growing, self._is_outside = True, False
        self._add_root(root)
        self.present = set(map(type, self.instances))
        self._settle()

    def hear(self, others: Iterable[Any]) -> None:
        """Add what instances, classes and functions outside the model are known to do to it."""
        self._is_outside = True
        for other in others:
            if isinstance(other, type):
                self.add_class(other)
            else:
                self._add_root(other)
        self._settle()

    def family(self, cls: type) -> list[type]:
        """The class, and those that derive from it."""
        return [other for other in self.classes if cls in other.__mro__] or [cls]

    def signature(self, code: CodeType) -> Signature:
        return self._signatures[code]

    def declared(self, slot: Slot) -> Declared:
        if isinstance(slot.owner, CodeType):
            signature = self._signatures[slot.owner]
            return signature.result if slot.name == RESULT else signature.declared[slot.name]
        declared = declared_attributes(slot.owner).get(slot.name, ANYTHING)
        return optional(declared) if class_member(slot.owner, slot.name) is None else declared

    def evidence(self, slot: Slot) -> Hint:
        """All that was seen in the slot, or may flow into it."""
        owner, found = slot.owner, [self.witness.seen[slot], self._flowing[slot]]
        if not isinstance(owner, CodeType):
            shared = class_member(owner, slot.name)
            if shared is not ABSENT and not inspect.ismemberdescriptor(shared):
                is_computed = hasattr(type(shared), "__get__")
                found.append(UNKNOWN if is_computed else hints.of_value(shared))
        elif slot.name != RESULT:
            default = self._signatures[owner].python.parameters[slot.name].default
            found.append(NOTHING if default is inspect.Parameter.empty else hints.of_value(default))
            found.append(NOTHING if self.witness.seen[slot] else UNKNOWN)  # anyone may call it
        return hints.join(*found)

    def is_assigned(self, slot: Slot) -> bool:
        return bool(self.witness.seen[slot] or self._flowing[slot])

    def held(self, slot: Slot) -> Hint:
        """What reading the slot gives."""
        if hints.is_known(stated := hints.of_declared(self.declared(slot))):
            return stated
        if slot.name == RESULT:
            return self.evidence(slot)
        # What has only been seen to be None is there to be set later.
        is_seen = bool(self.witness.seen[slot] - hints.NONE)
        return self.evidence(slot) if is_seen else hints.join(self.evidence(slot), UNKNOWN)

    def flow(self, slot: Slot, hint: Hint) -> None:
        self.grow(self._flowing, slot, hint)

    def grow(self, table: dict[Any, Hint], key: object, hint: Hint) -> None:
        if (joined := hints.join(known := table.get(key, NOTHING), hint)) != known:
            table[key], self._is_growing = joined, True

    def add_function(self, fn: object, owner: type | None = None) -> FunctionType | None:
        """Have the user's function read. Gives it, if a call of `fn` is simply a call of that."""
        if type(fn) is not FunctionType:
            return None
        if (wrapped := vars(fn).get("__wrapped__")) is not None and wrapped is not fn:
            self.add_function(wrapped, owner)
        if is_library(fn) or is_generated(fn):
            return None
        if fn.__code__ not in self.readings:
            self._signatures[fn.__code__] = signature_of(fn, owner)
            receiver = owner if wrapped is None else None
            self.readings[fn.__code__] = Reading(self, fn, receiver, self._is_outside)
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
        """An installed package is read only if the model is made of it: there may be no end."""
        if not is_installed(fn.__code__.co_filename):
            return True
        packages = {cls.__module__.partition(".")[0] for cls in self.classes}
        return str(fn.__module__).partition(".")[0] in packages

    def _settle(self) -> None:
        self._is_growing = True
        while self._is_growing:
            self._is_growing = False
            for reading in list(self.readings.values()):
                reading.read()

    def _add_root(self, root: Any) -> None:
        self.add_function(root)
        for instance in tree.modules(root) if is_model_class(type(root)) else ():
            self.instances.append(instance)
            self.witness.see_whole(instance)
            for cls in _with_subclasses(type(instance)):
                self.add_class(cls)
            for leaf in tree.leaves(instance):
                if type(leaf.value) is FunctionType and self.may_follow(leaf.value):
                    self.add_function(leaf.value)


def is_foreign(cls: type) -> bool:
    return is_library(cls) or cls.__module__.startswith("recursive.")


def _with_subclasses(cls: type) -> Iterator[type]:
    """An annotation on any of its bases is also a promise about all that derive from that."""
    bases = [base for base in cls.__mro__ if not is_foreign(base)]
    return breadth_first(bases, type.__subclasses__)
