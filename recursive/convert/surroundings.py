"""The objects that a model's code can reach other than through the model.

    FAST = Preset()
    self.mode = FAST              a copy of `mode` would not be the `FAST` that `forward` names
    if self.mode is FAST: ...

The search starts from every method of the model's classes but the constructors, and follows
globals, imports, defaults and captured variables. A member of a module, class or instance is
followed once some function that was reached spells its name. It runs none of the user's code.
A large library's code is not followed. All its data is taken to be reached instead.
"""

from __future__ import annotations

import dataclasses
import enum
import gc
import inspect
from collections.abc import Collection, Iterable, Mapping
from contextvars import ContextVar
from types import FunctionType, ModuleType
from typing import Any

from recursive.convert.anatomy import OPAQUE, anatomy_of, referents
from recursive.convert.library_state import held_by_library
from recursive.core.analysis.mentions import Mentions, imported_by, mentions_of
from recursive.core.objects.checkers import behind_checkers
from recursive.core.objects.instances import SCALARS, attributes, derives_from, instance_dict
from recursive.core.objects.introspection import (
    CONSTRUCTORS,
    captured_by,
    is_class,
    is_dunder,
    weakly_cached,
)
from recursive.core.objects.libraries import (
    CACHE_WRAPPER,
    is_any_library,
    is_foreign,
    is_generated,
    is_large_library,
    is_library,
    module_in_large_library,
)
from recursive.core.objects.mro import definers, own_members
from recursive.core.support.reachable import Worklist
from recursive.slots import SLOTS_ATTRIBUTE, Handle
from recursive.state.views import ContainerView, behind

_BEFORE_SCRIPTING = (*CONSTRUCTORS, "__init_subclass__", "__prepare_scriptable__", "__set_name__")
_ANY_NAME = "<any>"
"""What code mentions if, by `vars` or `getattr`, it may find data that it does not name."""


class Surroundings:
    """`code` has the model's own classes and functions, and `objects` are known to lie outside it.

    `boundary` is an object that the search does not enter.
    """

    def __init__(self, code: Collection[Any], objects: Iterable[Any], boundary: object) -> None:
        self.objects: dict[int, Any] = {}
        self.namespaces: dict[int, object] = {}
        """The `id` of each object's `__dict__`, which one of the model's may have too."""
        self.takes_addresses = False
        """Whether the code calls `id` or `hash`."""
        self._parts: list[Iterable[Any]] = []
        self._pending: Worklist[Any] = Worklist()
        self._pending.mention(["forward"])
        self.mentions = Mentions(names={"forward"})
        """The names in all the functions that were reached."""
        self.functions: set[FunctionType] = set()
        self.classes: set[type] = set()
        self._libraries: set[str] = set()
        self._boundary = boundary
        for cls in filter(is_class, code):
            self._open_class(cls, is_models=True)
        for fn in filter(inspect.isfunction, code):
            self._read(fn)
        self._pending.add(*objects)
        for value in self._pending:
            if type(value) is int:
                self._parts.append([value])
            is_new = type(value) not in SCALARS and id(value) not in self.objects
            if is_new and value is not boundary:
                self.objects[id(value)] = value
                self._open(value)

    def integers(self) -> set[int]:
        """Those that the code can reach, any of which may be the `id` of an object."""
        return {it for parts in self._parts for it in parts if type(it) is int}

    def _open(self, value: Any) -> None:
        cls = type(value)
        if (checked := behind_checkers(value)) is not value:
            self._pending.add(checked)
        elif cls is FunctionType and is_generated(value):
            if value.__name__ == "__init__":  # a dataclass's, with its defaults and their factories
                cells = captured_by(value).values()
                self._pending.add(value.__defaults__, value.__kwdefaults__, *cells)
        elif cls is FunctionType:
            self._read(value)
            self._pending.add(value.__defaults__, value.__kwdefaults__, vars(value))
            self.objects.update((id(cell), cell) for cell in value.__closure__ or ())
            for name, captured in captured_by(value).items():
                self._follow(name, captured, mentions_of(value.__code__))
        elif issubclass(cls, type):
            self._open_class(value)
            self._pending.add(*_members(value, CONSTRUCTORS))
        elif issubclass(cls, ModuleType):
            if not (is_library(value) or self._opens_library(value)):
                self._await_names(vars(value))
        elif cls is ContextVar:  # its context holds the value
            self._pending.add(value.get(None), *gc.get_referents(value))
        elif issubclass(cls, (Handle, ContainerView)):
            self._pending.add(behind(value))
        elif not derives_from(cls, "logging.Filterer"):
            self._open_instance(value)

    def _open_instance(self, value: Any) -> None:
        cls = type(value)
        self._open_class(cls)
        anatomy = anatomy_of(cls)
        if anatomy is OPAQUE or cls is CACHE_WRAPPER:  # which holds the results too
            self._pending.add(*referents(value))
            return
        parts = list(anatomy.parts(value)) if anatomy else []
        self._parts.append(parts)
        if not SCALARS.issuperset(map(type, parts)):
            self._pending.add(*parts)
        if (anatomy and anatomy.has_attributes) or issubclass(cls, enum.Enum):
            held = attributes(value)
            if cls.__dictoffset__:
                self.namespaces[id(instance_dict(value))] = instance_dict(value)
            self._parts.append(held.values())
            if _is_read_by_name(cls) and SLOTS_ATTRIBUTE not in held:
                self._await_names(held)
                self._pending.add_when_named(_ANY_NAME, *held.values())
            else:
                self._pending.add(*held.values())

    def _open_class(self, cls: type, is_models: bool = False) -> None:
        """Python may call any method of the model, but only its code calls those of the rest."""
        if cls in self.classes:
            return
        self.classes.add(cls)
        for base in cls.__mro__:
            is_models |= self._opens_library(base)  # whose code may call any method too
        for base in (base for base in cls.__mro__ if not _is_foreign(base)):
            written = own_members(base).items()
            members = {name: it for name, it in written if name not in _BEFORE_SCRIPTING}
            self._await_names(members)
            for name, member in members.items():
                if type(member) is classmethod:  # which may well call `cls(...)`
                    self._await_names({name: _members(cls, CONSTRUCTORS)})
                if not hasattr(type(member), "__get__"):
                    self._pending.add_when_named(_ANY_NAME, *(() if is_dunder(name) else [member]))
                elif is_models or is_dunder(name):
                    self._pending.add(member)
                    if _may_construct_own_class(member):
                        self._pending.add(*_members(cls, CONSTRUCTORS))
        if not _is_foreign(cls):
            self._pending.add_when_named("__subclasses__", *type.__subclasses__(cls))
        if isinstance(cls, enum.EnumType) and not _is_foreign(cls):
            self._pending.add(*cls.__members__.values())
        if not _is_foreign(type(cls)):
            self._open_class(type(cls))

    def _opens_library(self, subject: object) -> bool:
        """Whether this is a large library's. If so, reach what that library holds."""
        if not is_large_library(subject):
            return False
        package = str(module_in_large_library(subject)).partition(".")[0]
        if package not in self._libraries:
            self._libraries.add(package)
            data, users = held_by_library(package)
            self.objects.update((id(it), it) for it in data if it is not self._boundary)
            self._pending.add(*users)
        return True

    def _read(self, fn: FunctionType) -> None:
        if fn in self.functions or is_library(fn) or self._opens_library(fn):
            return
        self.functions.add(fn)
        found, namespace = mentions_of(fn.__code__), fn.__globals__
        reads_any = not found.globals.keys().isdisjoint(("eval", "exec", "globals"))
        for name in list(namespace) if reads_any else found.globals.keys() & namespace.keys():
            if not is_dunder(name):
                self._follow(name, namespace[name], found)
        if not found.names.isdisjoint(("import_module", "modules")):  # it may find its own module
            self._await_names(namespace)
        self._pending.add(*imported_by(fn))
        self.takes_addresses |= not found.globals.keys().isdisjoint(("id", "hash"))
        self._note(found)

    def _follow(self, name: str, value: Any, user: Mentions) -> None:
        """Reach what a function calls `name`. A class's constructors count only if they may run."""
        if issubclass(type(value), type) and name not in user.passed:
            self._open_class(value)
        else:
            self._pending.add(value)
        if type(value) is not ModuleType:
            return
        if is_any_library(value):  # `os.environ` is one object too, but holds none of the user's
            members = (vars(value)[key] for key in user.names & vars(value).keys())
            self.objects.update((id(it), it) for it in members if not callable(it))
        elif user.is_reflective:
            self._pending.add(*(it for key, it in vars(value).items() if not is_dunder(key)))

    def _note(self, found: Mentions) -> None:
        known = self.mentions
        known.names |= found.names
        known.quoted |= found.quoted
        known.changed |= found.changed
        known.is_reflective |= found.is_reflective
        self._pending.mention(found.names | found.quoted)
        self._pending.mention([_ANY_NAME] if found.is_reflective else ())

    def _await_names(self, members: Mapping[str, Any]) -> None:
        for name, member in list(members.items()):
            if type(member) is int or type(member) not in SCALARS:
                self._pending.add_when_named(name, member)


@weakly_cached
def _is_foreign(cls: type) -> bool:
    return is_foreign(cls) or is_large_library(cls)


def _members(cls: type, names: Iterable[str]) -> list[Any]:
    return [vars(it)[name] for name in names for it in definers(cls, name) if not _is_foreign(it)]


def _may_construct_own_class(method: object) -> bool:
    """By `type(self)(...)` or the like. One that asks for the class's name is taken for a label."""
    if type(method) is not FunctionType or is_generated(method):
        return False
    names = mentions_of(method.__code__).names
    return not names.isdisjoint(("type", "__class__")) and "__name__" not in names


@weakly_cached
def _is_read_by_name(cls: type) -> bool:
    """False where a library's code or generated code, which is not searched, reads attributes."""
    helpers = [base.__module__ for base in cls.__mro__[:-1] if _is_foreign(base)]
    return not dataclasses.is_dataclass(cls) and {"abc", "typing"}.issuperset(helpers)
