"""The names by which another process can find a library's functions, classes and modules."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType

from recursive.core.objects.instances import look_up

Name = tuple[str, str]
"""A module, and a dotted name in it, which is empty for the module itself."""

_USUAL_HOMES = ("builtins", "types", "sys", "numpy", "scipy.special")
"""Of ufuncs, and of the builtins that do not say where they are to be found."""


def name_of(value: object) -> Name | None:
    """`value` must be a library's."""
    if issubclass(type(value), ModuleType):
        module = vars(value).get("__name__")
        return (module, "") if module and sys.modules.get(module) is value else None
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    declared = getattr(getattr(value, "__objclass__", value), "__module__", None)
    for module in (declared, *_USUAL_HOMES) if type(name) is str else ():
        if type(module) is str and name and look_up(module, name) is value:
            return module, name
    for module in filter(sys.modules.__contains__, _USUAL_HOMES):
        for name, member in list(vars(sys.modules[module]).items()):
            if member is value and not name.startswith("_"):
                return module, name
    return None


def find(name: Name) -> object:
    """None if its module has no such thing."""
    if name[0] not in sys.modules:
        importlib.import_module(name[0])
    return look_up(*name)
