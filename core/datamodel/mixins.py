"""The mixin methods of `collections.abc`, made to call the user's compiled special methods.

`Mapping.get` is library code, but all that it does is `self[key]`. So it is handed a delegate in
place of `self`. Only the methods that neither keep `self` nor compare it can be handed one.
"""

from __future__ import annotations

from collections import abc
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from recursive.core.datamodel.objects import Objects

VIEWS = (abc.KeysView, abc.ValuesView, abc.ItemsView)

_LENDERS: dict[object, type] = {
    vars(lender)[name]: lender
    for lender, names in [
        (abc.Mapping, "get __contains__"),
        (abc.MutableMapping, "pop popitem clear update setdefault"),
        (abc.Sequence, "__iter__ __contains__ __reversed__ index count"),
        (abc.MutableSequence, "append clear reverse pop remove"),
    ]
    for name in names.split()
}


def is_mixin(member: object) -> bool:
    return type(member) is FunctionType and member in _LENDERS


def delegating(mixin: FunctionType, objects: Objects) -> Callable[..., Any]:
    def call(owner: object, /, *args: Any, **kwargs: Any) -> Any:
        is_heir = _LENDERS[mixin] in type(owner).__mro__
        return mixin(_Delegate(objects, owner) if is_heir else owner, *args, **kwargs)

    return call


def iterate_view(view: Any, objects: Objects) -> Any:
    """For one of `VIEWS`. The view itself holds the real mapping, since it may be kept."""
    if abc.Mapping in type(view._mapping).__mro__:
        view = type(view)(_Delegate(objects, view._mapping))
    return iter(view)


def _forwarded(name: str) -> Callable[..., Any]:
    def forward(delegate: _Delegate, *args: object) -> Any:
        objects, owner = delegate._parts
        return objects.special(owner, name)(*args)

    return forward


class _Delegate:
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
