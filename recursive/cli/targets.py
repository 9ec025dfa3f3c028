"""Find the model that a TARGET names, by importing its module or loading it, and script it."""

from __future__ import annotations

import importlib
import importlib.util
import itertools
import os
import re
import sys
from contextlib import nullcontext
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any

import click

from recursive import archive
from recursive.annotations.declared import describe
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.api.scripting import check_method, script
from recursive.binding.callables import ScriptCallable
from recursive.binding.disabling import is_disabled
from recursive.binding.methods import is_scriptable_function
from recursive.binding.script_module import ScriptModule, main_entry
from recursive.binding.session import exported_names
from recursive.checker.profiling import RunProfile
from recursive.cli import terminal
from recursive.cli.terminal import Failure, users_code
from recursive.cli.values import required_parameters
from recursive.core.declarations import declared_overloads
from recursive.core.objects.directives import Scripted, unscripted
from recursive.core.objects.instances import is_model_class
from recursive.core.objects.libraries import is_library
from recursive.core.objects.mro import ABSENT, class_member
from recursive.core.support.errors import ArchiveError, did_you_mean
from recursive.slots import Handle, unwrap

_FORMS = "a TARGET is file.py:Name, package.module:Name, or an .rsm file"
_MAIN = ("__call__", "forward")


@dataclass(frozen=True)
class Request:
    """A TARGET as it was typed, with the options that say how to script it."""

    text: str
    methods: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    check_types: bool = True

    @property
    def is_archive(self) -> bool:
        is_file = os.path.isfile(self.text) and not self.text.endswith(".py")
        return is_file or self.text.lower().endswith(".rsm")

    def find(self, profile: RunProfile | None = None) -> FoundTarget:
        """`profile` sees the module being imported, and the class being called."""
        if self.text.startswith("-"):
            raise click.NoSuchOption(self.text)
        with terminal.working(f"loading {self.text}"):
            if self.is_archive:
                return FoundTarget(self, self._load(), self.methods)
            place, _, name = self.text.rpartition(":")
            if not (place and name):
                raise Failure(f"`{self.text}` does not name a model", _FORMS)
            with profile.watching(installed_too=False) if profile else nullcontext():
                module = _import_module(place)
            found, methods = _look_up(module, place, name), self.methods
            path, _, last = name.rpartition(".")
            if type(found) is MethodType and is_model_class(type(found.__self__)):
                found, methods = found.__self__, (last, *methods)
            elif path and _needs_instance(holder := _look_up(module, place, path), last):
                found, methods = holder, (last, *methods)
            if isinstance(found, type):
                with profile.watching() if profile else nullcontext():
                    found = _instance(found, place)
        if not (
            _is_scripted(found) or is_scriptable_function(found) or is_model_class(type(found))
        ):
            expected = "an instance, a function or a class of your own"
            raise Failure(f"`{name}` in {place}: expected {expected}, found {describe(found)}")
        return FoundTarget(self, found, methods)

    def _load(self) -> Any:
        try:
            return archive.load(self.text, allow=self.allow)
        except ArchiveError as error:
            raise Failure(f"{self.text}: {error}") from error


@dataclass(frozen=True)
class FoundTarget:
    request: Request
    found: Any
    """An instance or a function, which may already be scripted."""
    methods: tuple[str, ...]

    @property
    def plain(self) -> Any:
        """The instance or function that is behind any scripting."""
        found = unscripted(self.found)
        return found.__self__ if type(found) is MethodType else unwrap(found)

    @property
    def is_function(self) -> bool:
        return type(self.plain) is FunctionType

    @property
    def entries(self) -> list[str]:
        """The first is the one that INPUT goes to."""
        if type(plain := self.plain) is FunctionType:
            return []
        known = [*dir(plain), *declared_overloads(type(plain))]
        names = [*self.methods, *(name for name in _MAIN if name in known)]
        if issubclass(type(self.found), Handle):
            names += self.found.__record__.session.entry_names
        elif issubclass(type(self.found), ScriptCallable):
            names.insert(0, self.found.__name__)
        return [*names, *exported_names(type(plain))]

    def eager_entry(self) -> Any:
        """What INPUT goes to, as plain Python."""
        if type(plain := self.plain) is FunctionType:
            return plain
        if not self.entries:
            raise Failure(f"{type(plain).__name__} has no `forward`", "name an entry with --method")
        if not callable(method := getattr(plain, name := self.entries[0], None)):
            raise Failure(f"{type(plain).__name__} has no method `{name}` for plain Python to run")
        return method

    def script(self) -> Any:
        if is_disabled():
            raise Failure("RECURSIVE_DISABLE is set, so nothing can be compiled")
        with terminal.working("scripting"), users_code(f"scripting {self.request.text}"):
            scripted = script(
                self.found, methods=self.methods or None, check_types=self.request.check_types
            )
        for name in self.methods:  # which `script` ignores for what is already scripted
            if not issubclass(type(scripted), Handle):
                raise Failure(f"--method is for an object, but {self.request.text} is a function")
            check_method(record := scripted.__record__, name, "--method")
            if name not in record.session.entry_names:
                record.session.enter(record.target, [*record.session.entry_names, name])
        return scripted

    def entry(self, scripted: Any) -> ScriptCallable:
        """What INPUT goes to."""
        found = getattr(scripted, self.methods[0]) if self.methods else scripted
        found = main_entry(found) if isinstance(found, ScriptModule) else found
        if not isinstance(found, ScriptCallable):
            raise Failure(f"`{self.methods[0]}` is not a method that can be compiled")
        is_our_choice = isinstance(scripted, ScriptModule) and not self.methods
        if is_our_choice and len(entries := {*self.entries}) > 1 and entries.isdisjoint(_MAIN):
            terminal.echo(f"using `{self.entries[0]}`; --method picks another entry", err=True)
        return found


def _is_scripted(found: object) -> bool:
    return issubclass(type(found), (Scripted, Handle))


def _needs_instance(holder: object, name: str) -> bool:
    """Whether this is a class, and `name` one of its methods other than a static one."""
    if not isinstance(holder, type):
        return False
    is_method = isinstance(unscripted(class_member(holder, name)), FunctionType | classmethod)
    return is_method or name in declared_overloads(holder)


def _look_up(module: ModuleType, place: str, name: str) -> Any:
    found: Any = module
    for step in name.split("."):
        with users_code(f"reading `{name}`"):
            holder, found = found, getattr(found, step, ABSENT)
        if found is ABSENT and _needs_instance(holder, step):  # only `__overloads__` has it
            return None
        if found is ABSENT:
            own = [key for key, value in vars(module).items() if _is_own(value, module, key)]
            hint = did_you_mean(step, dir(holder)) or f"it has {', '.join(own) or 'no model'}"
            raise Failure(f"{place} has no `{name}`", hint)
    return found


def _is_own(value: object, module: ModuleType, name: str) -> bool:
    if isinstance(value, type | FunctionType):
        return value.__module__ == module.__name__ and not name.startswith("_")
    return is_model_class(type(value)) or _is_scripted(value)


def _instance(cls: type, place: str) -> object:
    if is_library(cls):
        raise Failure(f"`{cls.__name__}` is a library's class, which is called as it is")
    if names := ", ".join(required_parameters(class_member(cls, "__init__"), bound=1)):
        hint = f"write `model = {cls.__name__}({names})` in a file, and name that: file.py:model"
        raise Failure(f"`{cls.__name__}` in {place} cannot be called without arguments", hint)
    with users_code(f"calling {cls.__name__}()"):
        return cls()


def _import_module(place: str) -> ModuleType:
    """`place` is a file, or the dotted name of a module, which may lie in the present folder."""
    is_file = place.endswith(".py") or not all(part.isidentifier() for part in place.split("."))
    if is_file and not os.path.isfile(place):
        raise Failure(f"{place}: {'is not a file' if os.path.exists(place) else 'no such file'}")
    arguments, sys.argv = sys.argv, [place]  # a script that reads them must not find ours
    try:
        with users_code(f"importing {place}"):
            return _import_file(Path(os.path.abspath(place))) if is_file else _import_dotted(place)
    finally:
        sys.argv = arguments


def _import_dotted(name: str) -> ModuleType:
    _search_first(Path.cwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
    raise Failure(f"there is no module `{name}`", "a file is named with its `.py`")


def _search_first(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()


def _import_file(file: Path) -> ModuleType:
    """Under the name that its neighbours know it by, unless another module has that."""
    packages = list(itertools.takewhile(lambda it: (it / "__init__.py").is_file(), file.parents))
    steps = [*(package.name for package in reversed(packages)), file.stem]
    top = packages[-1] if packages else file
    _search_first(top.parent)
    is_named = file.suffix == ".py" and all(step.isidentifier() for step in steps)
    if is_named and _origin(steps[0]) == (top / "__init__.py" if packages else file).resolve():
        return importlib.import_module(".".join(steps).removesuffix(".__init__"))
    _search_first(file.parent)
    stem = re.sub(r"\W", "_", file.stem)
    name = next(it for n in itertools.count(1) if (it := f"{stem}_{n}") not in sys.modules)
    spec = importlib.util.spec_from_loader(name, loader := SourceFileLoader(name, str(file)))
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _origin(name: str) -> Path | None:
    if name in sys.modules:
        origin = getattr(sys.modules[name], "__file__", None)
    else:
        origin = (spec := importlib.util.find_spec(name)) and spec.origin
    return Path(origin).resolve() if origin else None
