"""The globals of stored functions, and which packages are worth storing.

A module is saved with only the members that code names.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections import ChainMap
from dataclasses import field
from types import FunctionType, MethodType, ModuleType
from typing import Any

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.archive.survey import Json, Saved, Survey, Unsavable
from recursive.archive.table import Fields, Making, is_name, remakes
from recursive.core.analysis.footprints import footprint
from recursive.core.analysis.mentions import with_module_members
from recursive.core.base.bindings import import_name
from recursive.core.ir import Node
from recursive.core.objects.introspection import is_class, is_dunder, is_module, mentioned_names
from recursive.core.objects.libraries import is_any_library, is_library, module_in_large_library
from recursive.core.objects.packages import lies_in_large_library
from recursive.core.objects.stored import STORED, Stored, stored_in
from recursive.core.ops import python
from recursive.core.sandbox.members import is_special

LIBRARIES = {*sys.stdlib_module_names, "numpy", "scipy", "typing_extensions", "recursive"}
_FILE = "<archive>"


@dataclass(eq=False)
class Fork:
    """Globals that are no module's, or that differ from what their module holds by now."""

    namespace: dict[str, Any]


@dataclass(eq=False)
class Unimported:
    """What an `import` inside a function would take from a large library, which `save` spares."""

    name: str


@dataclass(eq=False)
class _SavedGlobals:
    """The globals that are being saved for one module or fork."""

    item: Saved
    values: dict[str, Any] = field(default_factory=dict)
    members: Json = field(default_factory=dict)


class Namespaces:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._by_item: dict[Saved, _SavedGlobals] = {}
        self._by_globals: dict[int, list[_SavedGlobals]] = {}
        self._constants: dict[int, dict[str, object]] = {}
        self.mentioned: set[str] = set()
        """The attributes and the strings in all the code so far."""
        survey.chores.append(self._add_mentioned)

    def place(
        self, namespace: dict[str, Any], bound: dict[str, Any], live: set[str]
    ) -> _SavedGlobals:
        """The module for a function that needs these globals."""
        options = self._by_globals.setdefault(id(namespace), [])
        if not options:
            module = _module_with(namespace)  # a large library's may have a closure to store
            is_own = module and not self._survey.helper(Packages).is_named(module)
            options.append(self._of(module if module and is_own else Fork(namespace)))
        for index, option in enumerate(options):
            known = ChainMap(option.values, namespace if index == 0 else {})
            if all(known.get(name, value) is value for name, value in bound.items()):
                break
        else:
            options.append(option := self._of(Fork(namespace)))
        if option is not options[0] and live:
            raise Unsavable("code whose module has both shared and rebound globals")
        option.item.record["live"] = sorted(live.union(option.item.record.get("live", ())))
        self._survey.link(option.item)
        for name, value in bound.items():
            self._add(option, name, value)
        return option

    def constant(self, namespace: dict[str, Any], value: object, taken: set[str]) -> str:
        """A global for an object that printed code has to name."""
        constants = self._constants.setdefault(id(namespace), {})
        title = vars(value).get("__name__") if type(value) is ModuleType else None
        title = title or (getattr(value, "__name__", None) if callable(value) else None)
        stem = str(title).rpartition(".")[2].strip("_") if title else "constant"
        name = stem = f"_{stem if stem.isidentifier() else 'constant'}"
        count = 1
        while name in taken or name in namespace or constants.get(name, value) is not value:
            name = f"{stem}_{(count := count + 1)}"
        constants[name] = value
        return name

    def record(self, item: Saved) -> Json:
        found = self._by_item.setdefault(item, _SavedGlobals(item))
        name = _globals_of(item.original).get("__name__")
        return {"kind": "module", "name": str(name), "state": {"members": found.members}}

    def _of(self, module: ModuleType | Fork) -> _SavedGlobals:
        return self._by_item[self._survey.described(module)]

    def _add(self, namespace: _SavedGlobals, name: str, value: object) -> None:
        if name not in namespace.values and _is_member_name(name):
            with self._survey.within(namespace.item):
                namespace.values[name] = value
                namespace.members[name] = self._survey.value(value, name, name)

    def _add_mentioned(self) -> None:
        """Code that holds a module may get at any member whose name it spells."""
        for namespace in list(self._by_item.values()):
            if namespace.item.is_held:
                held = _globals_of(namespace.item.original)
                for name in sorted(self.mentioned & held.keys()):
                    self._add(namespace, name, held[name])


def _globals_of(module: ModuleType | Fork) -> dict[str, Any]:
    return module.namespace if isinstance(module, Fork) else vars(module)


def _module_with(namespace: dict[str, Any]) -> ModuleType | None:
    stored = stored_in(namespace)
    module = stored.module if stored else sys.modules.get(str(namespace.get("__name__")))
    return module if getattr(module, "__dict__", None) is namespace else None


def _is_member_name(name: str) -> bool:
    return is_name(name) and (not (is_dunder(name) and is_special(name)) or name == "__doc__")


def describe(survey: Survey, module: ModuleType | Fork) -> Json:
    return survey.helper(Namespaces).record(survey.current)


def imported(survey: Survey, namespace: dict[str, Any], node: Node) -> object:
    """What an `import` inside a function gives, or its `ImportError`."""
    module, level, name = python.imported_by(node)
    package = module.partition(".")[0]
    if stored_in(namespace):
        raise Unsavable("loaded code with an `import` in it")
    is_near = level or package in LIBRARIES or package in survey.helper(Packages).home
    try:
        if not (is_near or module in sys.modules) and (spec := importlib.util.find_spec(package)):
            if spec.origin and lies_in_large_library(package, spec.origin):
                return Unimported(f"{module}:{name or ''}")
            return Unsavable(f"a part of `{package}`, which had not been imported")
        return import_name(namespace, module, level, name)
    except ImportError as error:
        return error
    except Exception as error:
        return Unsavable(f"a module whose import raised {type(error).__name__}")


def own_name(module: str) -> str:
    """The name of a remade module, which must never let its code pass for a library's."""
    package = module.partition(".")[0]
    loaded = [sys.modules[name] for name in (module, package) if name in sys.modules]
    is_taken = package in LIBRARIES or any(map(is_library, loaded))
    return f"{_FILE}.{module}" if is_taken else module


@remakes("module")
def _module(fields: Fields) -> Making:
    sandbox, module = fields.table.sandbox, ModuleType(own_name(fields.text("name")))
    live = frozenset(fields.plains("live", str))
    stored = Stored(module, None if sandbox.is_open else sandbox, live, fields.table.facts)
    vars(module).update({"__file__": _FILE, STORED: stored})
    yield module
    members = fields.state.members("members")
    if not all(map(_is_member_name, members)):
        raise ValueError("a member has a name that no global can have")
    vars(module).update(members)


def package_of(subject: FunctionType | type) -> str:
    name = subject.__module__ if isinstance(subject, type) else subject.__globals__.get("__name__")
    return str(name).partition(".")[0]


class Packages:
    """Which packages to store: those that the program was compiled from, as far as reached.

    A large library is named instead. Any other is first sized up from its bytecode, so that one
    call of it, in a method that never runs, does not bring in the whole of it.
    """

    def __init__(self, survey: Survey) -> None:
        self.home = set(survey.session.executor.program.packages)
        self._of_root: set[str] = set()
        self._small: set[int] = set()
        self._large: set[str] = set()

    def add_home(self, root: Any) -> None:
        root = root.__self__ if type(root) is MethodType else root
        subjects = [root] if type(root) is FunctionType else type(root).__mro__
        self._of_root = set(map(package_of, subjects))
        self.home.add(package_of(subjects[0]))

    def is_named(self, subject: object) -> bool:
        """Whether it is a large library's. What was adopted for another root's sake still is."""
        if (module := module_in_large_library(subject)) is None:
            return False
        return is_any_library(subject) or module.partition(".")[0] not in self._of_root

    def check_size(self, subject: FunctionType | type) -> None:
        if not self._is_unsettled(subject):
            return
        package = package_of(subject)
        if package in self._large or not (found := footprint([subject], self._is_unsettled)):
            self._large.add(package)
            raise Unsavable(f"a part of `{package}`, which is too large to be stored")
        self._small.update(id(it) for it in found if type(it) is FunctionType or is_class(it))

    def _is_unsettled(self, subject: Any) -> bool:
        if type(subject) is FunctionType and stored_in(subject.__globals__):
            return False
        if id(subject) in self._small or is_library(subject) or self.is_named(subject):
            return False
        return is_module(subject) or package_of(subject) not in self.home


def named_by(fn: FunctionType) -> list[object]:
    """The globals that a function names, also by way of the user's modules."""
    names = mentioned_names(fn)
    named = (fn.__globals__[name] for name in names if name in fn.__globals__)
    found = (it for it in with_module_members(named, names) if type(it) is not ModuleType)
    return [vars(fn).get("__wrapped__"), *found]
