"""The line between library code, which is called as it is, and code that we compile.

Library code is NumPy, SciPy, the standard library, extension modules and our own internals. A name
alone never decides: a user's `queue.py` is the user's, because of where its file lies.

A **large library** is called too, and `packages.py` says which those are. But we know nothing of
what its code does, so it is not `is_library`: its names are live, and it may write to anything.
"""

from __future__ import annotations

import functools
import importlib.util
import math
import os
import sys
from collections.abc import Callable, Iterable
from importlib.machinery import EXTENSION_SUFFIXES
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from recursive.core.objects.checkers import is_checker
from recursive.core.objects.directives import is_ignored
from recursive.core.objects.introspection import clear_weak_caches, functions_in, is_python_class
from recursive.core.objects.mro import InPlace
from recursive.core.objects.packages import lies_in_large_library
from recursive.core.objects.stored import ClassCache

CACHE_WRAPPER = type(functools.cache(len))

HOLDERS = (property, functools.cached_property, staticmethod, classmethod, MethodType, InPlace)
_PACKAGES = frozenset({"numpy", "scipy", "typing_extensions", "recursive"})
COMPILED_LIKE_USER_CODE = frozenset({"recursive.containers", "recursive.module"})
_adopted: set[str] = set()
"""The modules of large libraries that are compiled all the same."""


def is_library(subject: object) -> bool:
    """Whether a module, class or function is library code. Anything else goes by its class."""
    kind = type(subject)
    if kind is FunctionType:
        return is_library_namespace(subject.__globals__)  # type: ignore[attr-defined]
    if kind is MethodType:
        return is_library(subject.__func__)  # type: ignore[attr-defined]
    if issubclass(kind, ModuleType):
        return is_library_namespace(vars(subject))
    return _is_library_class(subject if issubclass(kind, type) else kind)  # type: ignore[arg-type]


def is_large_library(subject: object) -> bool:
    """Whether this is Python code of a large library's, or an instance of a class of one."""
    module = module_in_large_library(subject)
    return module is not None and module not in _adopted and not is_library(subject)


def is_any_library(subject: object) -> bool:
    """Whether it is called as it is, and saved by name."""
    return is_library(subject) or is_large_library(subject)


def module_in_large_library(subject: Any) -> str | None:
    """The name of the module that defines it, also if that is an extension or has been adopted."""
    kind = type(subject)
    if kind is MethodType:
        return module_in_large_library(subject.__func__)
    if kind is FunctionType:
        namespace = subject.__globals__
    elif issubclass(kind, ModuleType):
        namespace = vars(subject)
    elif ClassCache.about(cls := subject if issubclass(kind, type) else kind) is not None:
        return None  # a loaded class keeps the name of its module
    else:
        namespace = getattr(sys.modules.get(str(getattr(cls, "__module__", ""))), "__dict__", {})
    name, file = namespace.get("__name__"), namespace.get("__file__")
    is_known = type(name) is not str or type(file) is not str or name.partition(".")[0] in _PACKAGES
    return name if not is_known and lies_in_large_library(name, file) else None


def adopt(subjects: Iterable[object]) -> None:
    """From now on, compile the modules of large libraries that define these."""
    if modules := {module_in_large_library(it) or "" for it in subjects if is_large_library(it)}:
        _adopted.update(modules)
        clear_weak_caches()


def is_foreign(subject: type | FunctionType) -> bool:
    """As `is_library`, with `Module` and the containers, which are compiled like user code."""
    return is_library(subject) or str(subject.__module__).startswith("recursive.")


def is_library_code(value: object) -> bool:
    """Whether this is a library's function, class or module."""
    is_bound = type(value) in (MethodType, functools.partial)  # it could hold the user's data
    return (callable(value) or type(value) is ModuleType) and not is_bound and is_library(value)


def is_library_member(owner: object, name: str) -> bool:
    """Whether this is a library's function, class, module or number, unlike `sys.stdout`."""
    if type(owner) is not ModuleType or name not in vars(owner) or not is_library(owner):
        return False
    member = vars(owner)[name]
    return callable(member) or type(member) is ModuleType or owner in (np, math)


def user_bases(cls: type) -> list[type]:
    """The classes of its MRO that are not library code."""
    return [base for base in cls.__mro__ if not is_library(base)]


def is_generated(function: FunctionType) -> bool:
    """Whether `dataclass` or `namedtuple` wrote this method, which so has no source."""
    code = function.__code__
    return code.co_filename == "<string>" and (
        code.co_qualname.startswith("__create_fn__.")
        or str(function.__globals__.get("__name__")).startswith("namedtuple_")
    )


def user_functions_in(
    member: object, is_skipped: Callable[[object], bool] = is_any_library
) -> list[FunctionType]:
    """The user's functions behind a descriptor or a library's decorator, less the ignored ones."""
    found: list[FunctionType] = []
    pending: list[Any] = [member]
    while pending:
        kind = type(item := pending.pop())
        if issubclass(kind, HOLDERS):
            pending += functions_in(item)
        elif kind in (FunctionType, CACHE_WRAPPER) and not is_ignored(item):
            if is_skipped(item) or is_checker(item):
                pending.append(vars(item).get("__wrapped__"))
            elif not is_generated(item):
                found.append(item)
    return found


def holds_user_code(member: object) -> bool:
    return bool(user_functions_in(member))


def _is_library_class(cls: type) -> bool:
    if not is_python_class(cls):
        return True
    module = sys.modules.get(getattr(cls, "__module__", ""))
    if module is None or not is_library_namespace(vars(module)):
        return False
    # `make_dataclass` and `types.new_class` stamp their own module on the user's classes.
    return module.__name__ not in ("types", "abc") or vars(module).get(cls.__name__) is cls


def is_library_namespace(namespace: dict[str, object]) -> bool:
    name, file = namespace.get("__name__"), namespace.get("__file__")
    if not isinstance(name, str):
        return False
    if isinstance(file, str):
        return _is_library_file(name, file)
    origin = getattr(namespace.get("__spec__"), "origin", None)
    if origin in ("built-in", "frozen") or name in sys.builtin_module_names:
        return True
    # Extension modules make submodules that have no file of their own.
    parent = sys.modules.get(name.rpartition(".")[0])
    return parent is not None and is_library_namespace(vars(parent))


@functools.cache
def _is_library_file(module: str, file: str) -> bool:
    if file.endswith(tuple(EXTENSION_SUFFIXES)):
        return True
    if module == "__main__":  # a prompt's namespace has the file of the prompt's own code
        return False
    package = module.partition(".")[0]
    if package in _PACKAGES:
        return module not in COMPILED_LIKE_USER_CODE and _is_installed(package)
    home, path = _standard_library(), os.path.realpath(file)
    top = path.removeprefix(home).partition(os.sep)[0].removesuffix(".py")
    return path.startswith(home) and top in sys.stdlib_module_names


@functools.cache
def _standard_library() -> str:
    """Its folder, which `sysconfig` takes milliseconds to find."""
    return os.path.dirname(os.path.realpath(functools.__file__)) + os.sep


def _is_installed(package: str) -> bool:
    """Whether the name means the real package, and not a lone file of the user's."""
    module = sys.modules.get(package)
    spec = module.__spec__ if module else importlib.util.find_spec(package)
    is_package = spec is not None and spec.submodule_search_locations is not None
    return is_package or package == "typing_extensions"
