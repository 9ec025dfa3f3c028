"""Match the classes that an archive remade with the caller's own, by their full names."""

from __future__ import annotations

import dis
import enum
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import partial
from types import BuiltinMethodType, CellType, FunctionType
from typing import Any

import numpy as np

from recursive.annotations.declared import InstanceOf, Mismatch, Mismatches
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.shapes import NamedSizes
from recursive.core.analysis.mentions import with_module_members
from recursive.core.analysis.mutators import CHANGING_MEMBERS
from recursive.core.objects.directives import Scripted
from recursive.core.objects.instances import (
    SCALARS,
    attributes,
    look_up,
    slot_descriptors,
)
from recursive.core.objects.introspection import (
    code_objects,
    is_class,
    is_dunder,
    is_module,
    mentioned_names,
)
from recursive.core.objects.libraries import holds_user_code, is_library, user_functions_in
from recursive.core.objects.mro import class_member, class_members
from recursive.core.objects.parts import CODE, DATA, INSTANCE, layout_of
from recursive.core.sandbox.names import is_loaded
from recursive.core.support.errors import ArgumentError
from recursive.core.support.reachable import breadth_first
from recursive.state.views import PROXIES

_MAKERS = {"__init__", "__post_init__"}
_IMPLICIT = {"__call__", "__contains__", "__enter__", "__getitem__", "__iter__", "__next__"}
_STORES = {dis.opmap[f"STORE_{it}"] for it in ("ATTR", "DEREF", "GLOBAL", "SUBSCR")}
_MAX_REACH = 500
"""A callback that leads to more objects is taken to reach anything."""


def full_name(cls: type) -> tuple[str, str]:
    """A worker of `multiprocessing` runs the main script under another name."""
    return str(cls.__module__).replace("__mp_main__", "__main__"), cls.__qualname__


@dataclass(frozen=True)
class InstanceOfRemade(InstanceOf):
    """A remade class, as a declared type. An instance of the original passes too."""

    def mismatches(self, value: Any, sizes: NamedSizes) -> Mismatches:
        if full_name(self.cls) not in map(full_name, type(value).__mro__):
            yield Mismatch(self, value)


class ClassMap:
    """`spelled` has the names in the archive's code. A trusted archive may name any class."""

    def __init__(
        self,
        classes: Collection[type],
        spelled: set[str],
        is_trusted: bool,
        wrap: Callable[[Any], Any],
    ) -> None:
        """`wrap` gives a function that calls one of the caller's with the caller's classes."""
        self.remade, self.spelled, self._is_trusted = {*classes}, spelled, is_trusted
        # A name that several classes have, as those from one factory do, tells none apart.
        counts = Counter(map(full_name, classes))
        self._by_name = {full_name(cls): cls for cls in classes if counts[full_name(cls)] == 1}
        self.has_enums = any(issubclass(cls, enum.Enum) for cls in classes)
        self.has_values = self.has_enums or any(map(_is_mere_data, classes))
        """Whether it has classes whose instances the caller is likely to make and test."""
        self._wrap = wrap
        self._inner: dict[type, type | None] = {}
        self._outer: dict[type, type] = {}

    def inner_class(self, cls: type) -> type | None:
        """What stands for a class of the caller's in loaded code, if not the class itself."""
        if cls not in self._inner:
            self._inner[cls] = None if cls in self.remade or is_library(cls) else self._match(cls)
        if inner := self._inner[cls]:
            self._outer[inner] = cls
        return inner

    def outer_class(self, cls: type) -> type | None:
        """The original that the caller last passed, or else the one that its module has now."""
        if cls in self._outer:
            return self._outer[cls]
        if self._by_name.get(full_name(cls)) is not cls:
            return None
        found = look_up(*full_name(cls))
        is_users = is_class(found) and not is_library(found)
        if not (is_users and full_name(found) == full_name(cls) and _are_alike(found, cls)):
            return None
        # A stranger must not get to make an object whose methods would trust its attributes.
        is_safe = self._is_trusted or issubclass(cls, enum.Enum) or _is_mere_data(found)
        return found if is_safe else None

    def was_passed(self, remade: type) -> bool:
        return remade in self._outer

    def is_reached_by(self, callback: object) -> bool:
        """Whether a callback may give or test a class of the archive's, or give a masked array."""
        for count, value in enumerate(breadth_first([callback], _reach_of)):
            cls: Any = value if is_class(value) else type(value)
            is_masking = issubclass(cls, np.ma.MaskedArray) or value is np.ma
            may_keep = self.has_enums and _may_store(value)
            is_named = cls not in self.remade and any(
                full_name(base) in self._by_name for base in cls.__mro__
            )
            if is_masking or may_keep or is_named or count > _MAX_REACH:
                return True
        return False

    def _callbacks_of(self, cls: type) -> dict[str, Any]:
        """Wrappers for those methods of a class of the caller's that need its own classes."""
        names, found = (self.spelled | _IMPLICIT) - _MAKERS, dict[str, Any]()
        for name, member in class_members(cls).items():
            if name in names and holds_user_code(member) and self.is_reached_by(member):
                if type(member) is FunctionType:
                    found[name] = self._wrap(member)
                elif type(member) is property and member.fget:
                    found[name] = member.getter(self._wrap(member.fget))
                elif type(member) in (staticmethod, classmethod):
                    found[name] = staticmethod(self._wrap(getattr(cls, name)))
        return found

    def _match(self, cls: type) -> type | None:
        if (remade := self._by_name.get(full_name(cls))) is not None:
            return remade if _are_alike(cls, remade) else None
        bases = (self._by_name.get(full_name(base)) for base in cls.__mro__[1:])
        if issubclass(cls, (enum.Enum, type)):
            return None
        inherited, callbacks = [*filter(None, bases)][:1], self._callbacks_of(cls)
        if not (inherited or callbacks):
            return None
        try:  # the caller's own subclass keeps its methods, and passes `isinstance`
            namespace = {"__module__": cls.__module__, "__slots__": (), **callbacks}
            return type(cls)(cls.__name__, (_Unannounced, cls, *inherited), namespace)  # type: ignore[misc,no-any-return]
        except TypeError as error:
            if callbacks:
                raise refusal(cls, str(error)) from None
            return None


class _Unannounced:
    """A first base, which keeps the caller's `__init_subclass__` from running."""

    __slots__ = ()

    def __init_subclass__(cls) -> None:
        pass


def refusal(cls: type, reason: str) -> ArgumentError:
    return ArgumentError(
        f"a `{cls.__name__}` cannot be given the classes of the loaded code: {reason}\n"
        "hint: pass what the code needs of it in a dict or a plain dataclass"
    )


def _reach_of(value: Any) -> Iterator[Any]:
    """What code that holds this value can get at. Loaded code gives only what is the program's."""
    cls = type(value)
    if is_loaded(value) or issubclass(cls, (Scripted, *PROXIES, enum.Enum)):
        return
    if cls is FunctionType and not is_library(value):
        names = mentioned_names(value)
        held = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        held += [it for cell in value.__closure__ or () for it in CODE[CellType].parts(cell)]
        held += [value.__globals__[name] for name in names & value.__globals__.keys()]
        yield from with_module_members([*held, *[np.ma] * ("ma" in names)], names)
    elif cls is partial:
        yield from (value.func, *value.args, *value.keywords.values())
    elif is_class(value):
        members = () if is_library(value) else class_members(value).items()
        yield from (it for name, it in members if name in _IMPLICIT or not is_dunder(name))
    elif cls in (property, staticmethod, classmethod, FunctionType):
        yield from user_functions_in(value)
    elif not is_module(value):
        anatomy = (CODE | DATA).get(layout_of(cls), INSTANCE)
        parts = [cls, *anatomy.parts(value), *attributes(value).values()]
        yield from (it for it in parts if type(it) not in SCALARS)


def _may_store(callee: Any) -> bool:
    """Whether it may leave what it is given in the caller's state."""
    if type(callee) is FunctionType and not (is_library(callee) or is_loaded(callee)):
        operations = {it for code in code_objects(callee.__code__) for it in code.co_code[::2]}
        return bool(operations & _STORES or mentioned_names(callee) & CHANGING_MEMBERS)
    return type(callee) is BuiltinMethodType and callee.__name__ in CHANGING_MEMBERS


def same_member(member: enum.Enum, cls: Any) -> Any:
    """The member of `cls` that stands for this one, or else the member itself."""
    if not isinstance(member, enum.Flag):
        return cls.__members__.get(member._name_, member)
    try:
        return cls(member._value_)
    except ValueError:
        return member


def _are_alike(one: type, other: type) -> bool:
    def traits(cls: type) -> object:
        slots, fields = set(slot_descriptors(cls)), class_member(cls, "_fields")
        return layout_of(cls), issubclass(cls, enum.Enum), slots, bool(cls.__dictoffset__), fields

    return traits(one) == traits(other)


def _is_mere_data(cls: type) -> bool:
    return not any(
        holds_user_code(it) for name, it in class_members(cls).items() if name not in _MAKERS
    )
