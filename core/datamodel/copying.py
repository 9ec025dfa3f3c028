"""`copy.copy` and `copy.deepcopy`, calling the compiled versions of the user's hooks.

We walk lists, tuples, dicts and the user's plain objects. The rest goes to `copy` itself, with the
same memo, so that what was shared stays shared.
"""

from __future__ import annotations

import copy
import copyreg
from typing import TYPE_CHECKING, Any

from recursive.core.datamodel.hooks import Special
from recursive.core.objects.libraries import is_library
from recursive.core.objects.mro import ABSENT, class_member

if TYPE_CHECKING:
    from recursive.core.datamodel.objects import Objects

COPYING = Special(("__copy__", "__deepcopy__", "__getstate__", "__setstate__"))
_UNUSUAL = (
    *("__new__", "__reduce_ex__", "__reduce__", "__getnewargs__", "__getnewargs_ex__"),
    *("__getattribute__", "__getattr__", "__class__"),
)


def shallow(objects: Objects, x: Any) -> Any:
    cls = type(x)
    if not _is_plain(cls):
        return copy.copy(x)
    if hook := getattr(cls, "__copy__", None):
        return objects.resolve(hook)(x)
    state = objects.resolve(x.__getstate__)()
    return _restore(objects, object.__new__(cls), state)


def deep(objects: Objects, x: Any, memo: dict[int, Any] | None = None) -> Any:
    memo = {} if memo is None else memo
    cls = type(x)
    if id(x) in memo or not (cls in (list, tuple, dict) or _is_plain(cls)):
        return copy.deepcopy(x, memo)
    made: Any
    if cls is list:
        made = memo[id(x)] = []
        for item in x:
            made.append(deep(objects, item, memo))
    elif cls is dict:
        made = memo[id(x)] = {}
        for key, item in x.items():
            made[deep(objects, key, memo)] = deep(objects, item, memo)
    elif cls is tuple:
        items = [deep(objects, item, memo) for item in x]
        is_same = all(new is old for new, old in zip(items, x, strict=True))
        made = memo.get(id(x), x if is_same else tuple(items))  # a cycle may have copied it
    elif hook := getattr(x, "__deepcopy__", None):
        made = objects.resolve(hook)(memo)
    else:
        state = objects.resolve(x.__getstate__)()
        made = memo[id(x)] = object.__new__(cls)
        _restore(objects, made, deep(objects, state, memo))
    if made is not x:
        memo[id(x)] = made
        memo.setdefault(id(memo), []).append(x)  # or its id could come to mean another object
    return made


def _is_plain(cls: type) -> bool:
    """Whether `copy` would make an empty instance and give it a state, unless a hook steps in."""
    return (
        not is_library(cls)
        and cls not in copyreg.dispatch_table
        and all(class_member(cls, name) is class_member(object, name) for name in _UNUSUAL)
        and all(base.__module__ in ("abc", "typing") for base in _library_bases(cls))
    )


def _library_bases(cls: type) -> list[type]:
    return [base for base in cls.__mro__[:-1] if is_library(base)]


def _restore(objects: Objects, made: Any, state: Any) -> Any:
    if state is None:
        return made
    if (hook := getattr(made, "__setstate__", ABSENT)) is not ABSENT:
        objects.resolve(hook)(state)
        return made
    is_pair = isinstance(state, tuple) and len(state) == 2
    namespace, slots = state if is_pair else (state, None)
    if namespace is not None:
        made.__dict__.update(namespace)
    for name, value in (slots or {}).items():
        setattr(made, name, value)
    return made
