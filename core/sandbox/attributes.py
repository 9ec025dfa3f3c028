"""Which attributes confined code may read and write. It depends on the class that defines each.

Members of the program's own classes are free to use. Those of a library's class have to be listed,
even on an instance of a subclass. A special name always has to be listed, because Python and NumPy
give it a meaning of their own.
"""

from __future__ import annotations

import collections
import functools
import types
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from recursive.core.base.unsaved import Unsaved, refuse
from recursive.core.datamodel.hooks import with_methods
from recursive.core.objects.introspection import functions_in, is_class, is_module
from recursive.core.objects.libraries import is_generated, is_large_library
from recursive.core.objects.mro import ABSENT, class_member, definers
from recursive.core.objects.stored import unguarded
from recursive.core.sandbox import classes, members
from recursive.core.sandbox.arrays import VIEW
from recursive.core.sandbox.members import is_special
from recursive.core.sandbox.names import home_of, is_own, referent
from recursive.core.sandbox.proxies import Guarded, GuardedMethod, Inert, Namespace, Proxy, exact

if TYPE_CHECKING:
    from recursive.core.sandbox.sandbox import Sandbox

_JUDGED_SINGLY: tuple[Any, ...] = (
    *(type, super, Proxy, *weakref.ProxyTypes),
    *(types.FunctionType, types.MethodType, types.ModuleType),
)
"""Classes for which the check depends on the instance, and so cannot be cached by class."""
_OF_FUNCTIONS = ("__defaults__", "__func__", "__kwdefaults__", "__self__", "__wrapped__")
_OF_WRAPPERS = members.LABELS | {"__annotations__", "__wrapped__"}
"""What `functools.update_wrapper` gives to an instance."""
_MARKS = "_recursive_"


class AttributePolicy:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox, self._guards = sandbox, sandbox.guards
        self.readable: dict[str, set[type]] = collections.defaultdict(set)
        """By name, the classes whose instances are known to need no check. The sets grow."""
        self.writable: dict[str, set[type]] = collections.defaultdict(set)
        self.restoring: dict[int, list[tuple[Any, list[Any]]]] = {}
        """For each object whose `__setstate__` is running, the dicts that it took as its own."""
        self._guarded: dict[tuple[type, str], Guarded] = {}
        self._free_on_classes: set[tuple[type, str]] = set()

    # Reading

    def is_free(self, cls: type, name: str) -> bool:
        """Whether Python's own look-up is safe on every instance of `cls`."""
        if cls in self.readable[name]:
            return True
        if is_free := not issubclass(cls, _JUDGED_SINGLY) and self._is_free_member(cls, name):
            self.readable[name].add(cls)
        return is_free

    def is_known_free(self, owner: object, name: object) -> bool:
        """A quick test for the usual case of `is_free_on`."""
        return type(name) is str and type(owner) in self.readable.get(name, ())

    def is_free_on(self, owner: Any, name: str) -> bool:
        if (kind := type(owner)) in self.readable[name]:
            return True
        if kind is super:
            return self.is_free(owner.__self_class__, name) and not is_class(owner.__self__)
        if is_class(owner):
            if name in members.LABELS or (owner, name) in self._free_on_classes:
                return True
            is_inherited = _library_definer(owner, name) or class_member(kind, name) is not ABSENT
            if is_free := is_own(owner) and not is_inherited and _may_be_own(name):
                self._free_on_classes.add((owner, name))
            return is_free
        if kind is types.FunctionType and is_own(owner) and not is_special(name):
            return not name.startswith(_MARKS)
        return self.is_free(kind, name)

    def _is_free_member(self, cls: type, name: str) -> bool:
        if (definer := _library_definer(cls, name)) is None:
            return (_holds_anything(cls) and _may_be_own(name)) or members.is_readable(cls, name)
        if name == "__init__":
            return is_own(cls)
        is_checked = (
            self._guards.member.of(cls, name) or (definer, name) in members.MAY_HOLD_ANYTHING
        )
        return name in members.LABELS or (members.is_readable(cls, name) and not is_checked)

    def read(self, owner: Any, name: str) -> Any:
        kind, name = type(owner), exact(name)
        if self.is_free_on(owner, name):
            return getattr(owner, name)
        if kind is Inert:
            raise owner.refusal(name)
        if kind is Unsaved:
            refuse(owner)
        if kind in weakref.ProxyTypes:
            return self.read(referent(owner), name)
        if name == "__class__":
            return self._sandbox.admit(type(unguarded(owner)))
        if is_module(owner):
            return self._sandbox.member(owner, name)
        if name in members.LABELS:
            return getattr(unguarded(owner), name)
        if name == "__dict__":
            return self.namespace(owner)
        if is_class(unguarded(owner)):
            return self._of_class(owner, name)
        if kind is super:
            return self._of_super(owner, name)
        return self._of_instance(owner, name)

    def for_reading(self, owner: object, name: str) -> Any:
        """An object on which Python's own look-up of `name`, which is not special, is safe."""
        if self.is_free_on(owner, name):
            return owner
        return types.SimpleNamespace(**{name: self.read(owner, name)})

    def is_reserved(self, hook: str, name: object) -> bool:
        """Whether one of `ATTRIBUTE_HOOKS` must leave this name to `read_reserved`."""
        if type(name) is not str:  # it can come only from confined code
            return False
        self._sandbox.masking.note_names([name])
        if not is_special(name) or name == "__array_struct__":
            return False
        is_member = hook == "__getattribute__" and name in members.OWN_SPECIALS | members.LABELS
        return not (is_member or name in members.PROTOCOLS)

    def read_reserved(self, owner: object, name: str) -> object:
        if name in ("__class__", "__dict__"):
            return self.read(owner, name)
        raise AttributeError(f"{type(owner).__name__!r} object has no attribute {name!r}")

    def namespace(self, owner: Any) -> Any:
        """What `vars(owner)` gives to confined code."""
        if is_class(owner) and is_own(owner):
            names = [name for name in vars(owner) if self.is_free_on(owner, name)]
            return types.MappingProxyType({name: vars(owner)[name] for name in names})
        if is_class(cls := unguarded(owner)) and not self._sandbox.allows("builtins"):
            check = functools.partial(self.check_write, owner)
            return Namespace(dict.fromkeys(vars(cls)), check, lambda it, _: self.read(owner, it))
        if not _holds_anything(type(owner)):
            self._require("builtins", "read", owner, "__dict__")
            return vars(owner)
        state = object.__getattribute__(owner, "__dict__")
        return Namespace(state, functools.partial(self.check_write, owner))

    def _of_instance(self, owner: Any, name: str) -> Any:
        cls = type(owner)
        function = owner.__func__ if cls is types.MethodType else owner
        if type(function) is types.FunctionType and is_own(function):
            is_part = name in _OF_FUNCTIONS and not is_generated(function)
            if is_part or self.is_free_on(function, name):
                return getattr(owner, name)
        if self._guards.member.of(cls, name) and _library_definer(cls, name):
            first = next(definers(cls, name))
            if _is_programs(first, name):
                return getattr(owner, name)
            return self._bound(first, name, owner)
        if not issubclass(cls, Proxy) and members.is_readable(cls, name):
            return self._sandbox.admit(getattr(owner, name))
        if _is_absent(unguarded(owner), name):
            raise AttributeError(f"{cls.__name__!r} object has no attribute {name!r}")
        return self._unlisted(owner, _library_definer(cls, name) or cls, name)

    def _of_super(self, proxy: Any, name: str) -> Any:
        owner = proxy.__self__
        definer = next(definers(proxy.__self_class__, name, proxy.__thisclass__), None)
        if _is_programs(definer, name) if definer else not is_special(name):
            return getattr(proxy, name)
        if definer and self._guards.member.of(definer, name):
            return self._bound(definer, name, None if is_class(owner) else owner)
        if definer and (members.is_readable(definer, name) or _is_constructor(definer, name)):
            return self._sandbox.admit(getattr(proxy, name))
        if definer is None and _may_be_own(name):
            raise AttributeError(f"'super' object has no attribute {name!r}")
        return self._unlisted(proxy, definer or super, name)

    def _of_class(self, held: Any, name: str) -> Any:
        cls = unguarded(held)
        if name in ("__bases__", "__mro__"):
            return tuple(map(self._sandbox.admit, getattr(cls, name)))
        definer = next(definers(cls, name), None)
        if definer is None:
            is_open = held is cls and self._is_free_member(type(cls), name) and name != "__init__"
            if is_open or class_member(type(cls), name) is ABSENT:
                return getattr(cls, name)
            return self._unlisted(cls, type(cls), name)
        if _is_programs(definer, name):
            return getattr(cls, name)
        if self._guards.member.of(definer, name):
            return self._bound(definer, name, None)
        member = vars(definer)[name]
        is_listed = members.is_readable(cls, name) or _is_constructor(definer, name)
        if not is_listed or hasattr(type(member), "__set__"):  # whose setter would be unchecked
            return self._unlisted(cls, definer, name)
        if type(member) is types.FunctionType:  # which, unlike a method in C, takes any `self`
            return self._method(definer, name, functools.partial(_on_instance, definer))
        return getattr(cls, name)

    def _bound(self, definer: type, name: str, owner: object) -> Any:
        check = self._guards.member.of(definer, name)
        assert check
        method = self._method(definer, name, functools.partial(check, self._sandbox))
        return method if owner is None or name == "__new__" else types.MethodType(method, owner)

    def _method(self, definer: type, name: str, check: Callable[..., Any]) -> Guarded:
        if (definer, name) not in self._guarded:
            original, kind = getattr(definer, name), Guarded if name == "__new__" else GuardedMethod
            self._guarded[definer, name] = kind(original, functools.partial(check, original))
        return self._guarded[definer, name]

    def _unlisted(self, owner: object, definer: type, name: str) -> Any:
        is_reserved = is_special(name) and not name.startswith("__array")
        is_internal = is_own(definer) or (
            is_reserved and not _is_large_library_method(definer, name)
        )
        subject = definer if type(owner) is super else owner
        self._require("builtins" if is_internal else home_of(definer), "read", subject, name)
        return self._sandbox.admit(getattr(unguarded(owner), name))

    # Writing

    def is_freely_written(self, cls: type, name: str) -> bool:
        if cls in self.writable[name]:
            return True
        if issubclass(cls, _JUDGED_SINGLY) or self._guards.setter.of(cls, name):
            return False
        is_free = members.is_writable(cls, name) or (_holds_anything(cls) and _may_hide(cls, name))
        if is_free and name != VIEW:  # which has to come to `check_write`
            self.writable[name].add(cls)
        return is_free

    def check_write(self, owner: Any, name: str) -> None:
        """Raise unless any value may be assigned to this attribute, and it may be deleted."""
        self.check_name(owner, name)
        self._sandbox.masking.note_names([name])

    def check_name(self, owner: Any, name: str) -> None:
        """As `check_write`, for a caller that reports the value to `Masking` itself."""
        cls = type(owner)
        if self.is_freely_written(cls, name):
            return
        if cls is Inert:
            raise owner.refusal(name)
        if cls in weakref.ProxyTypes:
            return self.check_name(referent(owner), name)
        needs: str | None = "builtins"
        if is_class(owner) and is_own(owner) and classes.would_mislead_numpy(owner, name):
            needs = "numpy"
        elif is_class(owner) or is_module(owner) or cls is types.FunctionType:
            is_label = name in members.LABELS and name != "__module__" and not is_module(owner)
            is_plain = is_label or _may_hide(owner if is_class(owner) else cls, name)
            if is_own(owner) and is_plain and name.isidentifier() and not name.startswith(_MARKS):
                return
        elif name in _OF_WRAPPERS and is_own(cls):
            return
        elif not is_special(name) and not issubclass(cls, Proxy):
            if not (_library_definer(cls, name) or cls.__dictoffset__):
                return  # Python has its own error for this
            needs = home_of(_library_definer(cls, name) or cls)
        elif name.startswith("__array"):
            needs = "numpy"
        self._require(needs, "assign", owner, name)

    def write(self, owner: object, name: str, value: object) -> None:
        if check := self._guards.setter.of(type(owner), name := exact(name)):
            value = check(self._sandbox, owner, value)
        else:
            self.check_write(owner, name)
        setattr(owner, name, value)

    def for_writing(self, owner: object, name: str) -> Any:
        """An object on which Python's own assignment or deletion of `name` is safe."""
        if self._guards.setter.of(type(owner), name):
            return with_methods({"__setattr__": functools.partial(self.write, owner)})
        self.check_write(owner, name)
        return owner

    def _require(self, module: str | None, verb: str, owner: Any, name: str) -> None:
        subject = unguarded(owner)
        label = subject if is_class(subject) or is_module(subject) else type(subject)
        self._sandbox.require(module or "builtins", f"{verb} `{label.__name__}.{name}`")


def _library_definer(cls: type, name: str) -> type | None:
    """The first library class with this member, even one that an override now hides."""
    return next((base for base in definers(cls, name) if not is_own(base)), None)


def _is_large_library_method(definer: type, name: str) -> bool:
    """Whether the member is a method that a large library wrote, as its `__init__` is."""
    fn, *_ = functions_in(vars(definer).get(name)) or [None]
    return type(fn) is types.FunctionType and is_large_library(fn)


def _is_programs(definer: type, name: str) -> bool:
    """Whether the member is the program's own. A method that `dataclass` wrote is not confined."""
    member = vars(definer)[name]
    is_foreign = type(member) is types.FunctionType and (is_generated(member) or not is_own(member))
    return is_own(definer) and _may_be_own(name) and not is_foreign


def _holds_anything(cls: type) -> bool:
    return is_own(cls) or members.is_record(cls)


def _may_be_own(name: str) -> bool:
    return not is_special(name) or name in members.PROTOCOLS or name in members.OWN_SPECIALS


def _may_hide(cls: type, name: str) -> bool:
    """Whether setting this name on an instance, or on `cls`, hides nothing that a library uses."""
    if is_special(name):
        return False
    definer = _library_definer(cls, name)
    if definer and issubclass(cls, np.ndarray):  # NumPy believes what its own members say
        return False
    return not (definer and hasattr(type(vars(definer)[name]), "__set__"))


def _is_constructor(definer: type, name: str) -> bool:
    return name in ("__init__", "__new__") and (is_own(definer) or members.is_safe_base(definer))


def _is_absent(owner: object, name: str) -> bool:
    cls = type(owner)
    if class_member(cls, name) is not ABSENT or cls in (types.GenericAlias, types.MethodType):
        return False
    if class_member(cls, "__getattr__") is not ABSENT and not is_own(cls):
        return False
    return not (cls.__dictoffset__ and name in object.__getattribute__(owner, "__dict__"))


def _on_instance(cls: type, method: Any, owner: object, /, *args: Any, **kwargs: Any) -> Any:
    if not issubclass(type(owner), cls):
        raise TypeError(f"`{method.__qualname__}` needs a {cls.__name__} to act on")
    return method(owner, *args, **kwargs)
