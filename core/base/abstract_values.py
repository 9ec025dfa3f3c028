"""What `entry_checks.py` knows about values. It never runs the user's code to find out."""

from __future__ import annotations

import inspect
import itertools
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from types import FunctionType, MemberDescriptorType
from typing import Any

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.declarations import declared_overloads
from recursive.core.objects.libraries import is_library
from recursive.core.objects.mro import ABSENT, class_member, super_member

REARRANGING = (enumerate, iter, reversed, tuple, zip)
_SEQUENCES = (list, tuple)
_MAPPINGS = (dict, OrderedDict)


@dataclass(frozen=True, eq=False)
class Found:
    """A real object, found by taking `step` (such as `.blocks` or `[2]`) from `parent`."""

    value: Any
    step: str = ""
    parent: Found | None = None

    @property
    def path(self) -> str:
        steps: list[str] = []
        link: Found | None = self
        while link:
            steps.append(link.step)
            link = link.parent
        return "".join(reversed(steps))


Fact = Found | tuple["Fact", ...] | None
"""A real object; something that gives exactly these items; or nothing known."""


def identity(fact: Fact) -> object:
    """A key that is equal for facts about the same objects."""
    if isinstance(fact, tuple):
        return tuple(map(identity, fact))
    return fact and id(fact.value)


def items_of(fact: Fact) -> tuple[Fact, ...] | None:
    """What iterating over a built-in container gives."""
    if not isinstance(fact, Found):
        return fact
    if type(fact.value) in _SEQUENCES:
        return tuple(Found(item, f"[{index}]", fact) for index, item in enumerate(fact.value))
    return view_of(fact, "keys")


def view_of(fact: Found, method: str) -> tuple[Fact, ...] | None:
    """What a dict's `keys()`, `values()` or `items()` gives."""
    if type(fact.value) not in _MAPPINGS or not all(type(k) in (str, int) for k in fact.value):
        return None
    keys = tuple(map(Found, fact.value))
    values = tuple(item_of(fact, key) for key in keys)
    pairs = tuple(zip(keys, values, strict=True))
    views: dict[str, tuple[Fact, ...]] = {"keys": keys, "values": values, "items": pairs}
    return views.get(method)


def item_of(container: Fact, key: Fact) -> Fact:
    if not (isinstance(container, Found) and isinstance(key, Found)):
        return None
    if type(container.value) not in _SEQUENCES + _MAPPINGS or type(key.value) not in (str, int):
        return None
    try:
        return Found(container.value[key.value], f"[{key.value!r}]", container)
    except (LookupError, TypeError):
        return None


def rearranged(builtin: object, sources: Sequence[tuple[Fact, ...]]) -> Fact:
    """What one of `REARRANGING` gives for iterables with these items."""
    if builtin is zip:
        return tuple(zip(*sources, strict=False))
    if len(sources) != 1:
        return None
    if builtin is enumerate:
        return tuple(zip(map(Found, itertools.count()), sources[0], strict=False))
    return sources[0][::-1] if builtin is reversed else sources[0]


def receiver_of(method: Found) -> Found:
    """The `self` of a bound method, by the shortest path."""
    owner = method.parent
    if owner and type(owner.value) is super:
        owner = owner.parent
    if owner and owner.value is method.value.__self__:
        return owner
    return Found(method.value.__self__, ".__self__", method)


def peek(target: Any, name: str) -> Any:
    """An attribute that takes no code to read, a property still to be run, or `ABSENT`."""
    cls = type(target)
    if cls is super:
        member = super_member(target.__self_class__, name, target.__thisclass__)
        return getattr(target, name) if type(member) is FunctionType else ABSENT
    if issubclass(cls, type):
        is_method = type(class_member(target, name)) in (FunctionType, staticmethod, classmethod)
        return getattr(target, name) if is_method and cls is type else ABSENT
    if type(class_member(cls, "__getattribute__")) is FunctionType or name in declared_overloads(
        cls
    ):
        return ABSENT
    member = class_member(cls, name)
    if type(member) is property:
        return member
    is_simple = type(member) in (FunctionType, staticmethod, classmethod, MemberDescriptorType)
    if is_simple or cls in (list, dict) or class_member(type(member), "__get__") is ABSENT:
        with suppress(AttributeError):
            return object.__getattribute__(target, name)
    return ABSENT


def lacks(target: object, name: str) -> bool:
    """Whether an instance of the user's has no such attribute, nor any means of supplying one."""
    cls = type(target)
    return not (
        class_member(cls, name) is not ABSENT
        or is_library(cls)
        or issubclass(cls, type)
        or class_member(cls, "__getattr__") is not ABSENT
        or class_member(cls, "__getattribute__") is not object.__getattribute__
        or name in getattr(target, "__dict__", ())
        or name in declared_overloads(cls)
        or any(name in inspect.get_annotations(base) for base in cls.__mro__)
        or any(map(_may_assign_anything, cls.__mro__[:-1]))
    )


def _may_assign_anything(base: type) -> bool:
    """A library's `__init__` is not analysed, so it may assign any attribute, unless it is ours."""
    is_ours = base.__module__.startswith("recursive.")
    return is_library(base) and "__init__" in vars(base) and not is_ours
