"""Look inside objects and classes without running any of their code."""

from __future__ import annotations

import enum
import inspect
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from types import CodeType, FunctionType, MemberDescriptorType, NoneType, SimpleNamespace
from typing import Any

import numpy as np

from recursive.core.objects.introspection import (
    code_objects,
    functions_in,
    spelled_in,
    weakly_cached,
)
from recursive.core.objects.libraries import COMPILED_LIKE_USER_CODE, is_large_library, is_library
from recursive.core.objects.mro import ABSENT, all_members

SCALARS: frozenset[type] = frozenset({NoneType, *np.ScalarType} - {memoryview, np.void})
PLAIN = SCALARS | {np.ndarray}
"""Classes that cross between Python and compiled code as they are."""

CONTAINERS = (list, tuple, dict, deque, SimpleNamespace)
"""What the names of state can lead through."""

_NOT_MODULES = (*CONTAINERS, set, frozenset, np.ndarray, enum.Enum, type, str, bytes, BaseException)


class Addition:
    """A member that we have put on a class of the user's, which a handle's own members hide."""


@weakly_cached
def is_module_class(cls: type) -> bool:
    """Whether instances are submodules: objects of the user's, made only of their attributes."""
    return has_only_attributes(cls) and not is_large_library(cls)


@weakly_cached
def has_only_attributes(cls: type) -> bool:
    """As `is_module_class`, with the classes of large libraries."""
    if is_library(cls) or issubclass(cls, _NOT_MODULES):
        return False
    solid = next(base for base in cls.__mro__ if inspect.isbuiltin(vars(base).get("__new__")))
    return solid is object


def is_model_class(cls: type) -> bool:
    """Whether an instance can be scripted. Inside another, a subclass of `list` is a container."""
    return has_only_attributes(cls) or (issubclass(cls, CONTAINERS) and not is_library(cls))


def is_housekeeping(member: object) -> bool:
    """Whether this is one of the methods that `Module` and the containers come with."""
    if not isinstance(member, FunctionType):
        return False
    return member.__module__ in COMPILED_LIKE_USER_CODE and member.__name__ != "forward"


def look_up(module: str, qualified_name: str) -> Any:
    """What a module that is already imported has under a dotted name, or None."""
    found: Any = sys.modules.get(module)
    for name in filter(None, qualified_name.split(".")):
        found = getattr(found, "__dict__", {}).get(name)
    return found


def derives_from(cls: type, *paths: str) -> bool:
    """`issubclass` for classes such as `"queue.Queue"`, whose modules it does not import."""
    bases = (look_up(*path.rsplit(".", 1)) for path in paths)
    return issubclass(cls, tuple(base for base in bases if isinstance(base, type)))


@contextmanager
def overriding(cls: type, name: str, member: object) -> Iterator[None]:
    """Give a class another member for a while."""
    own = vars(cls).get(name, ABSENT)
    type.__setattr__(cls, name, member)
    try:
        yield
    finally:
        if own is ABSENT:
            type.__delattr__(cls, name)
        else:
            type.__setattr__(cls, name, own)


def instance_dict(obj: object) -> dict[str, Any]:
    """The object's own `__dict__`, or an empty one if it has none."""
    return object.__getattribute__(obj, "__dict__") if type(obj).__dictoffset__ else {}


def attributes(obj: object) -> dict[str, Any]:
    """What is stored in `__slots__` and `__dict__`."""
    found = {}
    for name, descriptor in slot_descriptors(type(obj)).items():
        with suppress(AttributeError):
            found[name] = descriptor.__get__(obj)
    return {**found, **instance_dict(obj)}


def contents(model: object) -> dict[Any, Any]:
    """A model's attributes, after its items if it is also a container."""
    if not issubclass(type(model), CONTAINERS):
        return attributes(model)
    fields = getattr(type(model), "_fields", None)
    return {
        **{fields[key] if fields else key: it for key, it in entries(model)},
        **attributes(model),
    }


def store(obj: object, values: dict[str, Any]) -> None:
    """Set attributes, past any property or `__setattr__`."""
    descriptors, namespace = slot_descriptors(type(obj)), instance_dict(obj)
    for name, value in values.items():
        if name in descriptors:
            descriptors[name].__set__(obj, value)
        else:
            namespace[name] = value


def replace_attributes(obj: object, values: dict[str, Any]) -> None:
    """As `store`, and delete the others."""
    for name in attributes(obj).keys() - values.keys():
        if name in (namespace := instance_dict(obj)):
            del namespace[name]
        else:
            object.__delattr__(obj, name)
    store(obj, values)


def slot_descriptors(cls: type) -> dict[str, MemberDescriptorType]:
    return {
        name: member
        for base in cls.__mro__
        if vars(base).get("__slots__")
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType)
    }


def entries(container: Any) -> Iterable[tuple[Any, Any]]:
    """The keys and items of one of `CONTAINERS`."""
    if isinstance(container, dict):
        return dict.items(container)
    if isinstance(container, SimpleNamespace):
        return vars(container).items()
    return enumerate(container)


def items_in(container: Any) -> Any:
    if isinstance(container, dict):
        return dict.values(container)
    return vars(container).values() if isinstance(container, SimpleNamespace) else container


def nested_items(container: Any) -> Iterator[Any]:
    """All that is not plain in nested containers, cyclic or not, and the inner containers too."""
    pending, seen = [container], {id(container)}
    while pending:
        items = items_in(pending.pop())
        if PLAIN.issuperset(map(type, items)):
            continue
        for item in items:
            if type(item) not in PLAIN and id(item) not in seen:
                seen.add(id(item))
                yield item
                if issubclass(type(item), CONTAINERS):
                    pending.append(item)


def with_nested(value: Any) -> Iterator[Any]:
    """The value itself and, if it is a container, its `nested_items`."""
    yield value
    yield from nested_items(value) if issubclass(type(value), CONTAINERS) else ()


def containers_in(value: Any) -> Iterator[Any]:
    return (part for part in with_nested(value) if issubclass(type(part), CONTAINERS))


@weakly_cached
def names_used_by(cls: type) -> frozenset[str]:
    """Every global, attribute and string that the methods of a class spell out."""
    return frozenset(word for code in code_in(cls) for word in spelled_in(code))


def code_in(cls: type) -> Iterator[CodeType]:
    """That of each method, and of each function that a method defines."""
    members = (member for _, member in all_members(cls))
    functions = [fn for it in members for fn in functions_in(it) if type(fn) is FunctionType]
    functions += [inspect.unwrap(fn) for fn in functions if hasattr(fn, "__wrapped__")]
    for fn in functions:
        if type(fn) is FunctionType and not is_library(fn):
            yield from code_objects(fn.__code__)
