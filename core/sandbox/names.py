"""Library objects by name, as "module:qualname", or "module:" for the module itself."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np

from recursive.core.base.tracebacks import EMISSION
from recursive.core.library.facts import Fact
from recursive.core.objects.introspection import is_class, is_module
from recursive.core.objects.libraries import is_any_library
from recursive.core.objects.stored import STORED, unguarded
from recursive.core.sandbox.proxies import Inert

_PUBLIC_FACES = {
    **dict.fromkeys(["posix", "nt"], "os"),
    **dict.fromkeys(["posixpath", "ntpath", "genericpath"], "os.path"),
    "_collections_abc": "collections.abc",
}
_WITH_HOMELESS_MEMBERS = ("numpy", "scipy.special", "scipy.linalg.blas", "scipy.linalg.lapack")
_HIDDEN_CLASSES = ("types", "numpy.dtypes")

SAFE = Fact.SAFE.by_owner

_names: dict[int, tuple[str, object]] = {}
"""By identity, with the object to keep that unique."""
_unindexed = list(SAFE)


def referent(value: Any) -> Any:
    """The object behind a weak proxy, found by a method that loaded code cannot define or fake."""
    return value.__sizeof__.__self__ if type(value) in weakref.ProxyTypes else value


def is_within(module: str, package: str) -> bool:
    return module == package or module.startswith(f"{package}.")


def is_loaded(value: Any) -> bool:
    """Whether this is a function that always runs as generated code, even when Python calls it."""
    return type(value) is FunctionType and (
        EMISSION in value.__globals__ or STORED in value.__globals__
    )


def is_own(value: Any) -> bool:
    """Whether a class, function or module belongs to the program, and not to a library or to us."""
    if is_loaded(value):
        return True
    if is_module(value):  # the loader's modules are not imported, and the host's are not its to use
        return sys.modules.get(value.__name__) is not value and not is_any_library(value)
    return not is_any_library(value) and not is_within(str(value.__module__), "recursive")


def public_face(module: str) -> str:
    """The name that users know a module by: `os` for `posix`, and `socket` for `_socket`."""
    is_accelerator = module.startswith("_") and module[1:] in sys.stdlib_module_names
    return _PUBLIC_FACES.get(module, module[1:] if is_accelerator else module)


def home_of(value: Any) -> str | None:
    """The module that defines a module, class or function, or else the class of an instance."""
    if is_module(value):
        return public_face(value.__name__)
    if type(value) is MethodType:
        return home_of(value.__func__)
    if type(value) is BuiltinFunctionType and value.__module__ is None:
        return home_of(value.__self__)
    definer = value if is_class(value) else getattr(value, "__objclass__", value)
    home = getattr(definer, "__module__", None)
    if not isinstance(home, str):
        home = None if callable(value) else type(value).__module__
    return home and public_face(home)


def package_of(value: object) -> str:
    """What `allow=` has to name for this object."""
    return (home_of(value) or "builtins").partition(".")[0]


def name_of(value: Any) -> str | None:
    if type(value) is Inert:
        return value.name
    if is_module(value := unguarded(value)):
        return f"{public_face(value.__name__)}:"
    if type(value) in (BuiltinFunctionType, MethodType) and (method := _method_name(value)):
        return method
    if listed := listed_name(value):
        return listed
    qualname = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    for module in _candidate_modules(value):
        if isinstance(qualname, str) and _is_at(value, module, qualname):
            return f"{module}:{qualname}"
        for name, member in list(vars(sys.modules[module]).items()):
            if member is value and not name.startswith("_") and callable(value):
                return f"{module}:{name}"
    return None


def _method_name(method: Any) -> str | None:
    """For a method of a library object that has a name itself, as `np.add.reduce` is."""
    owner = method.__self__
    if owner is None or is_module(owner) or listed_name(method):
        return None
    path = name_of(owner)
    is_found = path and getattr(owner, method.__name__, None) == method
    return f"{path}.{method.__name__}" if is_found else None


def _candidate_modules(value: object) -> Iterator[str]:
    """The shortest path first, since private modules move between releases."""
    parts = (home_of(value) or "").split(".")
    modules = [".".join(parts[:count]) for count in range(1, len(parts) + 1)]
    if type(value) is np.ufunc or not parts[0]:
        modules += _WITH_HOMELESS_MEMBERS
    elif is_class(value):
        modules += _HIDDEN_CLASSES
    elif type(value) is BuiltinFunctionType:
        modules += [value.__module__, "builtins"]
    return (module for module in modules if module in sys.modules)


def _is_at(value: object, module: str, qualname: str) -> bool:
    found: Any = sys.modules[module]
    for part in qualname.split("."):
        found = vars(found).get(part) if is_module(found) else getattr(found, part, None)
    is_bound = type(value) in (BuiltinFunctionType, MethodType)  # made anew at each look-up
    return found is value or (is_bound and type(found) is type(value) and found == value)


def listed_name(value: object) -> str | None:
    """The name that `SAFE` lists an object under. Numbers and strings have no identity to go by."""
    if id(value) not in _names:
        for module in [module for module in _unindexed if module in sys.modules]:
            _index(module)
    return _names.get(id(value), (None,))[0]


def _index(module: str) -> None:
    members = vars(sys.modules[module])
    if module == "recursive":  # which imports each name at its first use
        members = {name: getattr(sys.modules[module], name) for name in SAFE[module]}
    present = [(name, members[name]) for name in sorted(SAFE[module]) if name in members]
    # An object's own name comes before its aliases, such as `np.intp`, which vary by platform.
    present.sort(key=lambda pair: getattr(pair[1], "__name__", None) != pair[0])
    for name, member in present:
        if member is not None and not isinstance(member, int | float | str):
            _names.setdefault(id(member), (f"{module}:{name}", member))
    if not getattr(members.get("__spec__"), "_initializing", False):
        _unindexed[:] = [other for other in _unindexed if other != module]
