"""Which objects confined code may hold, and the ways in which it gets them by name."""

from __future__ import annotations

import builtins
import functools
import importlib
import importlib.util
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Iterable
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any, Final, NoReturn

import numpy as np

from recursive.core.base.function import Emission
from recursive.core.ir import Graph, Node
from recursive.core.objects.instances import PLAIN
from recursive.core.objects.introspection import is_class, is_dunder, is_module, is_python_class
from recursive.core.objects.mro import ABSENT
from recursive.core.ops import python
from recursive.core.sandbox import classes, members, names
from recursive.core.sandbox.arrays import Masking
from recursive.core.sandbox.attributes import AttributePolicy
from recursive.core.sandbox.emitter import ConfinedEmitter
from recursive.core.sandbox.guards import GuardRegistry
from recursive.core.sandbox.members import is_special
from recursive.core.sandbox.names import SAFE, home_of, is_loaded, is_own, is_within, listed_name
from recursive.core.sandbox.proxies import Forbidden, GuardedClass, Inert, Proxy, Stream
from recursive.core.sandbox.settings import Settings
from recursive.core.support.errors import ArchiveError

if TYPE_CHECKING:
    from recursive.core.sandbox.native import NativeRules

_FUNCTIONS = (FunctionType, BuiltinFunctionType, type(np.sum), type(np.random.default_rng))
_CYTHON_FUNCTIONS = ("cython_function_or_method", "fused_cython_function")
_SAFE_PACKAGES = {module.partition(".")[0] for module in SAFE} - {"io", "threading"}
"""The packages whose instances may all be held. The two left out have files and threads."""
_CONTAINERS = (defaultdict, deque, dict, frozenset, list, set, tuple)
_HARMLESS_GLOBALS = ("__debug__", "__doc__", "__file__", "__name__")
_DATA = (bool, bytes, complex, float, int, str, type(None), np.generic, np.ndarray, np.dtype)


class Sandbox:
    """The policy for loaded code. `allow` names the modules it may use besides the safe ones."""

    EVERYTHING: Final = ("*",)
    name_of = staticmethod(names.name_of)
    check_class, check_member_names = classes.check, classes.check_names
    check_dataclass, metaclass_with_hook = classes.check_dataclass, classes.metaclass_with_hook

    def __init__(self, guards: GuardRegistry, allow: Iterable[str]) -> None:
        self.guards, self.is_open = guards, allow is self.EVERYTHING
        self.allow = frozenset([allow] if isinstance(allow, str) else allow)
        self.attributes, self.masking = AttributePolicy(self), Masking(self)
        self.settings = Settings(threading.Event())
        self._admitted: dict[int, tuple[object, object]] = {}
        """By the identity of a class or a library's object: what is held for it, and itself."""
        self.plain_classes: set[type] = {*PLAIN, *_CONTAINERS}
        """Those whose instances are known to be admitted as they are. The set grows."""

    def allows(self, module: str) -> bool:
        return self.is_open or any(is_within(module, package) for package in self.allow)

    def require(self, module: str, action: str) -> None:
        if not self.allows(module):
            raise Forbidden(action, module.partition(".")[0])

    # For the loader

    def resolve(self, name: str) -> Any:
        """The object for a global or for state. It may be a proxy, even for a safe class."""
        module, _, path = name.partition(":")
        try:
            found = self.import_module(module)
            for part in filter(None, path.split(".")):
                if part == "__class__":  # which would name classes that are not listed
                    self.require("builtins", f"use `{name}`")
                found = self.read(found, part)
        except Forbidden as refusal:
            return Inert(name, refusal.needs)
        except (ImportError, AttributeError, TypeError, ValueError) as error:
            raise ArchiveError(f"the archive needs `{name}`: {error}") from None
        return found

    def check_attribute(self, owner: object, name: str) -> None:
        """Call before restoring an attribute of an instance, a class or a function."""
        if not self.is_open:
            self.attributes.check_name(owner, name)

    def read(self, owner: object, name: str) -> Any:
        """`getattr` as confined code does it: the way to restore a bound method."""
        return getattr(owner, name) if self.is_open else self.attributes.read(owner, name)

    # For the compiler: see `Policy`

    def confines(self, namespace: dict[str, Any]) -> bool:
        """All but the globals of a permitted module."""
        name = namespace.get("__name__")
        module = sys.modules.get(name) if isinstance(name, str) else None
        is_real = module is not None and vars(module) is namespace
        is_trusted = is_real and (self.allows(str(name)) or is_within(str(name), "recursive"))
        return not (self.is_open or is_trusted)

    def admit_global(self, name: str, value: object) -> Any:
        if (
            is_dunder(name) and is_special(name) and name not in _HARMLESS_GLOBALS
        ) or not name.isidentifier():
            return Inert(f"builtins:{name}", "builtins")
        if name in vars(builtins) and value is vars(builtins)[name] and not is_dunder(name):
            return self.resolve(f"builtins:{name}" if name != "open" else "io:open")
        return self.admit(value)

    def check_global(self, name: str) -> None:
        """Call before confined code assigns or deletes a global."""
        if is_special(name) or not name.isidentifier():
            self.require("builtins", f"assign the global `{name}`")
        self.masking.note_names([name])

    def foresee(self, node: Node, subject: object) -> object:
        try:
            if node.op is python.IMPORT and not node.attrs["level"]:
                return self.import_name({}, *python.imported_by(node))
            if node.op in (python.CALL, python.GETITEM) and type(subject) is Inert:
                raise subject.refusal()
            if node.op in (python.SETATTR, python.DELATTR) and is_module(subject):
                self.attributes.check_write(subject, node.attrs["name"])
            if subject is ABSENT or node.op is not python.GETATTR:
                return ABSENT
            if self.attributes.is_free_on(subject, name := node.attrs["name"]):
                return ABSENT
            found = self.read(subject, name)
            return found if callable(found) or is_module(found) else ABSENT
        except Forbidden as refusal:
            raise refusal.at(node.span) from None
        except (AttributeError, ImportError):
            return ABSENT

    def emitter(self, emission: Emission, graph: Graph) -> ConfinedEmitter:
        return ConfinedEmitter(emission, graph, self)

    @functools.cached_property
    def native(self) -> NativeRules:
        from recursive.core.sandbox.native import NativeRules  # late, as the specialiser is

        return NativeRules(self)

    # Values

    def admit(self, value: Any) -> Any:
        if (kind := type(value)) in self.plain_classes or kind is MethodType or is_loaded(value):
            return value
        if known := self._admitted.get(id(value)):
            return known[0]
        self.masking.note_class(kind)
        if issubclass(kind, (Proxy, *_DATA)):
            return value
        is_named = kind in _FUNCTIONS or _is_of_cython(kind) or is_class(value) or is_module(value)
        if is_own(value if is_named else kind):
            if is_class(value):
                self._admitted[id(value)] = value, value
            elif not is_named:
                self.plain_classes.add(kind)
            return value
        if _is_product(value, self.guards):
            return value
        held = self._of_library(value) if is_named else self._of_instance(value)
        if is_named or held is not value:
            held = self._admitted.setdefault(id(value), (held, value))[0]
        return held

    def _of_library(self, value: Any) -> Any:
        if is_module(value):
            return value if self._may_hold(home_of(value) or "") else _inert(value)
        if guarded := self.guards.guard(self, value):
            return guarded
        if listed_name(value) or self.allows(home_of(value) or "builtins"):
            return value
        if not is_class(value):
            return _inert(value)
        if issubclass(value, Exception | np.generic):
            return value
        return GuardedClass(value, functools.partial(_refuse_call, value))  # as `type(x)` may give

    def _of_instance(self, value: object) -> Any:
        home = home_of(type(value)) or ""
        is_safe = home.partition(".")[0] in _SAFE_PACKAGES and type(value) is not memoryview
        is_kept = is_safe or type(value) in members.LISTED_CLASSES
        kept = value if is_kept or self.allows(home) else _inert(type(value))
        return self.guards.guard(self, value) or kept

    # Modules

    def import_module(self, name: str) -> ModuleType:
        if not self.is_open and (
            not self._may_hold(name) or any(map(is_dunder, name.split(".")))  # `__main__` runs
        ):
            raise Forbidden(f"import `{name}`", name.partition(".")[0])
        return importlib.import_module(name)

    def import_name(self, namespace: dict[str, Any], module: Any, level: Any, name: Any) -> object:
        """An `import` statement."""
        module = importlib.util.resolve_name("." * level + module, namespace.get("__package__"))
        source = self.import_module(module)
        if name is None:
            return source
        try:
            return self.member(source, name)
        except AttributeError:
            if not (hasattr(source, "__path__") and importlib.util.find_spec(f"{module}.{name}")):
                raise ImportError(f"cannot import name {name!r} from {module!r}") from None
        return self.import_module(f"{module}.{name}")

    def member(self, module: ModuleType, name: str) -> Any:
        """An attribute of a module."""
        home = home_of(module) or ""
        if home == "sys" and name in ("stderr", "stdout") and not self.allows(home):
            return Stream(name)
        if name in SAFE.get(home, ()) or name in ("__name__", "__version__"):
            return self._admit_member(getattr(module, name))
        action, needs = f"use `{home}.{name}`", home.partition(".")[0]
        if is_dunder(name) and (is_special(name) or not is_own(module)):
            self.require("builtins", action)
            return getattr(module, name)
        if is_own(module) and name.isidentifier():
            return self.admit(getattr(module, name))
        if name in vars(module) or self._may_hold(f"{home}.{name}"):
            value = getattr(module, name)
            if self._is_open_member(home, value):
                return self._admit_member(value)
            if self.allows(home) or is_module(value):
                needs = names.package_of(value)
        elif name not in dir(module):  # which also lists what would be imported on demand
            raise AttributeError(f"module {home!r} has no attribute {name!r}")
        raise Forbidden(action, needs)

    def _admit_member(self, value: object) -> Any:
        self.masking.note_member(value)
        return self.admit(value)

    def _is_open_member(self, home: str, value: Any) -> bool:
        if is_module(value):
            return self._may_hold(home_of(value) or "")
        if listed_name(value) or not self.allows(home):
            return listed_name(value) is not None
        if type(value) in (dict, frozenset, list, set, tuple):  # it may be a table of imports
            items = [*value, *value.values()] if type(value) is dict else value
            return home == "sys" or all(self._is_open_member(home, item) for item in items)
        return isinstance(value, (*_DATA, np.ufunc)) or self.allows(home_of(value) or home)

    def _may_hold(self, module: str) -> bool:
        """Whether this is a permitted module, or a package on the way to one."""
        wanted = (*SAFE, *self.allow)
        return self.allows(module) or any(is_within(inner, module) for inner in wanted)


def _is_of_cython(cls: type) -> bool:
    """Each release of Cython has its own class of functions, in a module that no one can allow."""
    return not is_python_class(cls) and cls.__name__ in _CYTHON_FUNCTIONS


def _is_product(value: Any, guards: GuardRegistry) -> bool:
    """Whether a callable is a closure or a bound method, and so came from a permitted object."""
    if type(value) is FunctionType:
        return "<locals>" in value.__code__.co_qualname and not listed_name(value)
    return (
        type(value) is BuiltinFunctionType
        and not is_module(value.__self__)
        and not guards.has_guard(value)
    )


def _inert(value: Any) -> Inert:
    name = names.name_of(value) or f"{home_of(value)}:{value.__qualname__}"
    return Inert(name, names.package_of(value))


def _refuse_call(cls: type, /, *args: object, **kwargs: object) -> NoReturn:
    raise _inert(cls).refusal()
