"""What a large library holds in its globals and classes, such as a table of open figures.

Its code is not searched, so all of this counts as within the reach of code that uses the library.
"""

from __future__ import annotations

import gc
import itertools
import sys
import weakref
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from recursive.convert.anatomy import is_dead_end
from recursive.core.objects.instances import SCALARS, instance_dict
from recursive.core.objects.introspection import is_module
from recursive.core.objects.libraries import is_any_library, is_large_library

_CODE = (type, CodeType, FrameType, FunctionType, ModuleType)


def held_by_library(package: str) -> tuple[list[Any], list[Any]]:
    """Its data, and the user's objects and functions in that, which are not looked into.

    It goes level by level, which leaves the work on each object to C.
    """
    modules = {name: it for name, it in sys.modules.copy().items() if is_module(it)}
    own = [instance_dict(it) for name, it in modules.items() if name.partition(".")[0] == package]
    seen = {id(sys.modules), id(sys.stdout), id(sys.stderr), *map(id, own)}
    seen.update(id(instance_dict(it)) for it in modules.values())
    level = gc.get_referents(*own)
    level += _class_data(level)
    data: list[Any] = []
    users: list[Any] = []
    while level:
        kinds = {*map(type, level)} - SCALARS
        new = {id(it): it for it in _of_kinds(level, kinds) if id(it) not in seen}
        seen.update(new)
        found = [*new.values()]
        users += [it for it in _of_kinds(found, {FunctionType}) if not is_any_library(it)]
        kinds = {it for it in kinds if not (issubclass(it, _CODE) or is_dead_end(it))}
        users += _of_kinds(found, theirs := {it for it in kinds if not is_any_library(it)})
        data += (opened := [*_of_kinds(found, kinds - theirs)])
        weak = _of_kinds(opened, {it for it in kinds if issubclass(it, weakref.ref)})
        level = [*gc.get_referents(*opened), *map(weakref.ref.__call__, weak)]
    return data, users


def _of_kinds(values: list[Any], kinds: set[type]) -> Iterator[Any]:
    return itertools.compress(values, map(kinds.__contains__, map(type, values)))


def _class_data(members: list[Any]) -> list[Any]:
    metaclasses = {it for it in {*map(type, members)} if issubclass(it, type)}
    distinct = {id(cls): cls for cls in _of_kinds(members, metaclasses)}.values()
    return [it for cls in filter(is_large_library, distinct) for it in [*vars(cls).values()]]
