"""Give one object more methods, by way of a subclass that only it and its copies have."""

from __future__ import annotations

from abc import ABCMeta
from types import FrameType
from typing import Any
from weakref import WeakSet

from recursive.core.objects.directives import export
from recursive.core.objects.instances import attributes, is_housekeeping, overriding
from recursive.core.objects.mro import class_members
from recursive.slots import RECORDS

_private: WeakSet[type] = WeakSet()
_set_class = vars(object)["__class__"].__set__


def add_methods(target: object, methods: dict[str, Any]) -> None:
    """Compile them now, if the object is a converted one. On an error it is left as it was."""
    before = type(target)
    _set_class(target, _subclass(before, methods))
    if (record := RECORDS.get(id(target))) is None:
        return
    try:
        record.session.extend(record, methods)
    except BaseException:
        _set_class(target, before)
        raise


def define_methods(target: object, source: str, caller: FrameType) -> None:
    from recursive.binding.source_text import Text, scope_of  # late: it brings in the frontend

    members = class_members(type(target)).items()
    taken = {*attributes(target), *(name for name, it in members if not is_housekeeping(it))}
    methods = Text(source, scope_of(caller)).define(taken, are_global=False)
    add_methods(target, {name: export(method) for name, method in methods.items()})


def _subclass(cls: type, methods: dict[str, Any]) -> type:
    if cls in _private:  # or each `define` would add an ancestor
        cls, methods = cls.__bases__[0], {**vars(cls), **methods}
    identity = {name: getattr(cls, name) for name in ("__module__", "__qualname__", "__doc__")}
    namespace = {**identity, "__slots__": (), **methods}
    maker: Any = ABCMeta if isinstance(cls, ABCMeta) else type
    # The user's hooks may keep a registry of subclasses, which this one must stay out of.
    with overriding(cls, "__init_subclass__", classmethod(lambda _: None)):
        made: type = maker.__new__(type(cls), cls.__name__, (cls,), namespace)
    _private.add(made)
    return made
