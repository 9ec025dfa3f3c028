"""The ways in which an operation can reach code in the user's classes without naming it.

A hook says which classes it concerns. For an instance of one it gives a proxy: an object on
which the same operation calls the compiled method. Python itself then carries the operation out,
with its own checks and errors.
"""

from __future__ import annotations

import collections
import functools
from collections import abc
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.declarations import constants_of, declared_overloads
from recursive.core.objects.libraries import holds_user_code, is_library
from recursive.core.objects.mro import ABSENT, class_member, class_members
from recursive.core.support.errors import CompileError

if TYPE_CHECKING:
    from recursive.core.datamodel.objects import Objects

VIEWS = (abc.KeysView, abc.ValuesView, abc.ItemsView)
_USUAL_FACTORIES = frozenset(map(id, (list, set, dict, int, float)))

_MIXINS: dict[object, type] = {
    vars(base)[name]: base
    for base, names in [
        (abc.Mapping, "get __contains__"),
        (abc.MutableMapping, "pop popitem clear update setdefault"),
        (abc.Sequence, "__iter__ __contains__ __reversed__ index count"),
        (abc.MutableSequence, "append clear reverse pop remove"),
    ]
    for name in names.split()
}


def defines(cls: type, *names: str) -> bool:
    """Whether the class has user code under any of these names."""
    members = (class_member(cls, name) for name in names)
    return any(holds_user_code(member) or is_mixin(member) for member in members)


class Hook:
    """One such way: the classes that it concerns, and a proxy that leads to compiled code."""

    def concerns(self, cls: type) -> bool:
        raise NotImplementedError

    def proxy(self, objects: Objects, target: Any) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class Special(Hook):
    """Special methods, of which Python uses the first that is defined, or else all `together`."""

    names: tuple[str, ...]
    together: bool = False

    def concerns(self, cls: type) -> bool:
        return defines(cls, *self.names)

    def proxy(self, objects: Objects, target: Any) -> Any:
        methods = {}
        for name in self.names:
            member = class_member(type(target), name)
            if member is None:  # the class has opted out
                return target
            if member is not ABSENT and member is not _INHERITED.get(name):
                methods[name] = objects.bind(member, target)
                if not self.together:
                    break
        return with_methods(methods) if methods else target


class Iteration(Special):
    """Iteration in which the user's code never sees the iterator itself."""

    def proxy(self, objects: Objects, target: Any) -> Any:
        if type(target) in VIEWS:
            if abc.Mapping in type(target._mapping).__mro__:  # a new view, as this one may be kept
                target = type(target)(_Delegate(objects, target._mapping))
            return iter(target)
        iterator = iter(super().proxy(objects, target))
        advance = class_member(type(iterator), "__next__")
        if type(advance) is FunctionType:
            return _CompiledIterator(iterator, objects.bind(advance, iterator))
        return iterator


class Elements(Iteration):
    """The argument of `set`, which copies another set without calling its `__iter__`."""

    def concerns(self, cls: type) -> bool:
        return not issubclass(cls, (set, frozenset)) and super().concerns(cls)


class Pairs(Iteration):
    """The argument of `dict`: a mapping, which is whatever has `keys`, or else pairs."""

    def concerns(self, cls: type) -> bool:
        return (
            not issubclass(cls, dict) and super().concerns(cls) and not Read("keys").concerns(cls)
        )

    def proxy(self, objects: Objects, target: Any) -> Any:
        if (keys := getattr(target, "keys", ABSENT)) is ABSENT:
            return super().proxy(objects, target)
        if class_member(type(target), "__getitem__") is ABSENT:
            return target

        def list_keys() -> object:
            found = objects.resolve(keys)()
            is_hooked = type(found) in objects.concerned(ITERATION)
            return ITERATION.proxy(objects, found) if is_hooked else found

        item = objects.special(target, "__getitem__")
        return with_methods({"keys": list_keys, "__getitem__": item})


class Subscripting(Special):
    """Subscripting, which for a dict may go on to `__missing__` or to a default factory."""

    def concerns(self, cls: type) -> bool:
        if class_member(cls, "__getitem__") is dict.__getitem__:
            return cls is collections.defaultdict or defines(cls, "__missing__")
        return super().concerns(cls)

    def proxy(self, objects: Objects, target: Any) -> Any:
        if is_default := type(target) is collections.defaultdict:
            if id(factory := target.default_factory) in _USUAL_FACTORIES or is_library(factory):
                return target
        elif class_member(type(target), "__getitem__") is not dict.__getitem__:
            return super().proxy(objects, target)

        def item(key: object) -> object:
            if (found := dict.get(target, key, ABSENT)) is not ABSENT:
                return found
            if not is_default:
                return objects.special(target, "__missing__")(key)
            target[key] = made = objects.resolve(target.default_factory)()
            return made

        return with_methods({"__getitem__": item})


class ArrayConversion(Special):
    """Conversion by NumPy, for a class with no protocol that comes before `__array__`."""

    def concerns(self, cls: type) -> bool:
        preferred = ("__buffer__", "__array_struct__", "__array_interface__", "__getattr__")
        is_plain = not any(map(is_library, cls.__mro__[:-1]))
        has_other = any(class_member(cls, name) is not ABSENT for name in preferred)
        return is_plain and not has_other and super().concerns(cls)

    def proxy(self, objects: Objects, target: Any) -> Any:
        is_overridden = any(name.startswith("__array") for name in getattr(target, "__dict__", ()))
        return target if is_overridden else super().proxy(objects, target)


@dataclass(frozen=True)
class Read(Hook):
    """Reading the attribute `name`, or any if it is None."""

    name: str | None = None

    def concerns(self, cls: type) -> bool:
        if cls is super or issubclass(cls, type):
            return False
        if defines(cls, "__getattribute__"):
            return True
        overloaded = declared(declared_overloads, cls)
        for name in [self.name] if self.name else [*class_members(cls), *overloaded]:
            member = class_member(cls, name)
            if name in overloaded or _is_computed(member, "__get__"):
                return True
        may_be_absent = not self.name or type(class_member(cls, self.name)) is not FunctionType
        return may_be_absent and defines(cls, "__getattr__")

    def proxy(self, objects: Objects, target: Any) -> Any:
        return with_methods({"__getattribute__": functools.partial(objects.read, target)})


@dataclass(frozen=True)
class Property(Hook):
    """The usual case of `Read`: a property, with no `__getattribute__` or `__getattr__`."""

    name: str

    def concerns(self, cls: type) -> bool:
        return (
            type(class_member(cls, self.name)) is property
            and Read(self.name).concerns(cls)
            and class_member(type(cls), self.name) is ABSENT
            and class_member(cls, "__getattr__") is ABSENT
            and type(class_member(cls, "__getattribute__")) is not FunctionType
        )


@dataclass(frozen=True)
class Write(Hook):
    """Assigning or deleting the attribute `name`, or any if it is None."""

    name: str | None = None

    def concerns(self, cls: type) -> bool:
        constants = declared(constants_of, cls)
        return defines(cls, "__setattr__", "__delattr__") or any(
            name in constants or _is_computed(class_member(cls, name), "__set__", "__delete__")
            for name in ([self.name] if self.name else [*class_members(cls), *constants])
        )

    def proxy(self, objects: Objects, target: Any) -> Any:
        write = functools.partial(objects.write, target)
        delete = functools.partial(objects.delete, target)
        return with_methods({"__setattr__": write, "__delattr__": delete})


TRUTH = Special(("__bool__", "__len__"))
ITERATION = Iteration(("__iter__", "__getitem__"))
ELEMENTS, PAIRS = Elements(ITERATION.names), Pairs(ITERATION.names)
ITEM = Subscripting(("__getitem__",))
ARRAY = ArrayConversion(("__array__",))
MEMBERSHIP = Special(("__contains__", "__iter__", "__getitem__"))
CONTEXT = Special(("__enter__", "__exit__"), together=True)
ORDER = Special(("__lt__", "__gt__"))
REPR = Special(("__repr__",))
STR = Special(("__str__", "__repr__"))
FORMAT = Special(("__format__", "__str__", "__repr__"))

_INHERITED = {name: vars(object)[name] for name in FORMAT.names}
"""Defaults that defer to the next method in line, and so must be run on the proxy."""


def _is_computed(member: object, *methods: str) -> bool:
    if issubclass(type(member), (property, functools.cached_property)):
        return holds_user_code(member) or defines(type(member), *methods)
    return defines(type(member), *methods)


def declared(read: Callable[[type], Any], cls: type) -> Any:
    """Conversion reports a malformed declaration. On other classes it means nothing."""
    try:
        return read(cls)
    except CompileError:
        return ()


def with_methods(methods: dict[str, Any]) -> object:
    """An object with these special methods. They are slots, so calling one adds no frame."""
    cls, setters = _class_with(tuple(methods))
    instance = cls()
    for name in methods:
        setters[name](instance, methods[name])
    return instance


@functools.cache
def _class_with(names: tuple[str, ...]) -> tuple[type, dict[str, Callable[..., None]]]:
    cls = type("Proxy", (), {"__slots__": names})
    return cls, {name: vars(cls)[name].__set__ for name in names}


class _CompiledIterator:
    """An iterator whose `__next__` is the compiled one."""

    __slots__ = ("__next__", "_iterator")

    def __init__(self, iterator: Iterator[object], advance: Callable[[], object]) -> None:
        self._iterator, self.__next__ = iterator, advance

    def __iter__(self) -> _CompiledIterator:
        return self

    def __getattr__(self, name: str) -> object:
        return getattr(self._iterator, name)  # `yield from` may want send, throw and close


# The mixin methods of `collections.abc` are library code, but all that `Mapping.get` does is
# `self[key]`. So it is handed a delegate in place of `self`. Only the methods that neither keep
# `self` nor compare it can be handed one.


def is_mixin(member: object) -> bool:
    return type(member) is FunctionType and member in _MIXINS


def delegating(mixin: FunctionType, objects: Objects) -> Callable[..., Any]:
    def call(owner: object, /, *args: Any, **kwargs: Any) -> Any:
        inherits = _MIXINS[mixin] in type(owner).__mro__
        return mixin(_Delegate(objects, owner) if inherits else owner, *args, **kwargs)

    return call


def _forwarded(name: str) -> Callable[..., Any]:
    def forward(delegate: _Delegate, *args: object) -> Any:
        objects, owner = delegate._parts
        return objects.special(owner, name)(*args)

    return forward


class _Delegate:
    """Stands for an object, whose attributes it reads as compiled code does."""

    __slots__ = ("_parts",)

    def __init__(self, objects: Objects, owner: object) -> None:
        self._parts = objects, owner

    def __getattr__(self, name: str) -> object:
        objects, owner = self._parts
        found = objects.read(owner, name)
        return objects.resolve(found) if type(found) is MethodType else found

    __len__, __iter__ = _forwarded("__len__"), _forwarded("__iter__")
    __getitem__, __setitem__ = _forwarded("__getitem__"), _forwarded("__setitem__")
    __delitem__ = _forwarded("__delitem__")
