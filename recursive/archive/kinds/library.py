"""Library objects, which are saved by name, and the placeholders of what was not saved."""

from __future__ import annotations

import inspect
import logging
import sys
from contextlib import suppress
from types import FunctionType, MethodType, ModuleType
from typing import Any

from recursive.archive.kinds.modules import LIBRARIES, Packages, Unimported
from recursive.archive.survey import Json, Survey
from recursive.archive.table import Absent, Fields, remakes
from recursive.binding.script_module import Authored
from recursive.containers import ModuleDict, ModuleList, Sequential
from recursive.convert.generators import global_generators
from recursive.core.base.unsaved import Unsaved
from recursive.core.declarations.declared_checks import check_declared
from recursive.core.frontend import support
from recursive.core.objects.instances import CONTAINERS, PLAIN
from recursive.core.objects.introspection import is_class, is_module
from recursive.core.objects.libraries import is_library, module_in_large_library
from recursive.core.objects.stored import unguarded
from recursive.core.sandbox import Sandbox
from recursive.core.sandbox.proxies import Inert, Proxy
from recursive.core.support.errors import ArchiveError
from recursive.module import Module

OUR_CLASSES = {cls.__name__: cls for cls in (Module, ModuleDict, ModuleList, Sequential)}
"""They are compiled as the user's are, but every release has them."""

STEPS = {
    "catches": support.catches,
    "check_declared": check_declared,
    "is_hidden": support.is_hidden,
    "is_mapping": support.is_mapping,
    "is_sequence": support.is_sequence,
    "match_class": support.match_class,
    "match_keys": support.match_keys,
    "merge_mapping": support.merge_mapping,
    "without_keys": support.without_keys,
}
"""What printed code calls, by names that belong to the format, wherever the functions move."""

_GENERATORS = dict(zip(("numpy", "numpy bits", "python"), global_generators(), strict=True))
_OWN: dict[str, dict[str, Any]] = {"base": OUR_CLASSES, "shared_generator": _GENERATORS}
"""By kind and name: the objects of which each process has its own."""
_OWN_NAMES = {id(it): (kind, name) for kind in _OWN for name, it in _OWN[kind].items()}


def describe(survey: Survey, value: Any) -> Json | None:
    cls = type(value)
    if cls in PLAIN or cls in CONTAINERS:
        return None
    # All that `Authored` adds is over once `__init__` has returned.
    if own := _OWN_NAMES.get(id(Module if value is Authored else value)):
        return {"kind": own[0], "name": own[1]}
    if step := next((name for name, fn in STEPS.items() if fn is unguarded(value)), None):
        return {"kind": "step", "name": step}
    if issubclass(cls, logging.Logger):
        return {"kind": "logger", "name": "" if value is logging.root else value.name}
    is_proxy, packages = issubclass(cls, Proxy), survey.helper(Packages)
    if not is_proxy and packages.is_named(value):
        name = _name_in_large_library(value)
        return {"kind": "library", "name": name} if name else None
    if not (is_proxy or is_library(value)):
        return None
    name = Sandbox.name_of(value) or _name_of_instance(value) or _name_of_distribution(value)
    # A library's decorator gives its wrapper the name of the user's function.
    if name and (is_proxy or is_library(sys.modules.get(name.partition(":")[0]))):
        return {"kind": "library", "name": name}
    return None


def describe_unimported(survey: Survey, it: Unimported) -> Json:
    return {"kind": "library", "name": it.name}


def _name_in_large_library(value: Any) -> str | None:
    """Never that of a user's function, which the library's decorator gives to its wrapper."""
    if is_class(value) or is_module(value) or inspect.isroutine(value):
        name = Sandbox.name_of(value)
    else:  # even a private one, which the library may test with `is`
        members = vars(sys.modules[home := type(value).__module__]).copy()
        private = (f"{home}:{name}" for name, member in members.items() if member is value)
        name = _name_of_instance(value) or next(private, None)
    module = sys.modules.get(name.partition(":")[0]) if name else None
    return name if module and module_in_large_library(module) else None


def _name_of_instance(value: object) -> str | None:
    """For such as `typing.Any` or `sys.stdin`, of which a library has just the one."""
    if issubclass(type(value), (type, FunctionType, MethodType, ModuleType)):
        return None
    parts = str(type(value).__module__).split(".")
    homes = [".".join(parts[:count]) for count in range(1, len(parts) + 1)]
    for home in ["sys"] if parts[0] in ("_io", "io") else homes:
        for name, member in list(getattr(sys.modules.get(home), "__dict__", {}).items()):
            if member is value and not name.startswith("_"):
                return f"{home}:{name}"
    return None


def _name_of_distribution(value: Any) -> str | None:
    """`script` copies such as `scipy.stats.norm`, whose methods SciPy makes by running text."""
    stats = sys.modules.get("scipy.stats")
    if not (stats and isinstance(value, (stats.rv_continuous, stats.rv_discrete))):
        return None
    named = vars(stats).get(value.name)
    is_alike = type(named) is type(value) and all(
        getattr(named, part) == getattr(value, part) for part in ("a", "b", "random_state")
    )
    return f"scipy.stats:{value.name}" if is_alike else None


@remakes("library")
def _library(fields: Fields) -> object:
    name = fields.text("name")
    fields.table.note_names({name.rpartition(":")[2]})
    module, _, path = name.partition(":")
    if (package := module.partition(".")[0]) in LIBRARIES:
        return fields.table.resolve(name)
    if fields.table.is_trial and module not in sys.modules:
        raise Absent(Inert(name, package))
    try:
        return fields.table.resolve(name)
    except ArchiveError as error:
        with suppress(ArchiveError):  # as in `from package import module`
            return fields.table.resolve(f"{module}.{path}:")
        reason = f"a part of `{package}` that this process lacks ({error})"
        raise Absent(Unsaved(name, reason)) from None  # it may never be used


@remakes(*_OWN)
def _own(fields: Fields) -> object:
    return fields.choice("name", fields.choice("kind", _OWN))


@remakes("step")
def _step(fields: Fields) -> object:
    fn = fields.choice("name", STEPS)
    return fields.table.sandbox.resolve(f"{fn.__module__}:{fn.__name__}")


@remakes("logger")
def _logger(fields: Fields) -> object:
    return fields.table.resolve("logging:getLogger")(fields.text("name"))


@remakes("missing")
def _missing(fields: Fields) -> Unsaved:
    return Unsaved(fields.text("path"), fields.text("reason"))
