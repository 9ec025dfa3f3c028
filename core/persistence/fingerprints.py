"""A digest of the code that some objects lead to, which gives a number to each object on the way.

Two processes that get the same digest have met the same code in the same order, so a number means
to one what it means to the other. That names local classes and closures as well as any others.

The walk from the roots takes code whole, and data only in outline: classes, attribute names, dtypes
and shapes. That is enough, because a plan guards all the data that it reads. What the compiler has
folded is then *required*, which takes it exactly, values and all. Another process repeats those
steps, and compares the digest again. None of the user's code runs.
"""

from __future__ import annotations

import builtins
import copy
import enum
import functools
import hashlib
import types
import typing
from collections import OrderedDict, deque
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from recursive.annotations.identity import Unique, is_singleton
from recursive.core.analysis.mentions import imported_by, mentions_of
from recursive.core.objects.directives import Scripted, ScriptedObject
from recursive.core.objects.instances import SCALARS, attributes
from recursive.core.objects.introspection import (
    functions_in,
    is_dunder,
    is_python_class,
)
from recursive.core.objects.libraries import (
    CACHE_WRAPPER,
    is_any_library,
    is_large_library,
    is_library,
)
from recursive.core.objects.sources import digest_of, kept_text, spell
from recursive.core.objects.stored import stored_in
from recursive.core.objects.unbound import UNBOUND
from recursive.core.persistence import names
from recursive.core.support import versions
from recursive.core.support.reachable import Worklist

MAX_OBJECTS = 50_000
"""After so many, the walk opens no more data. What lies beyond has no number."""

Step = int | tuple[int, str] | names.Name
"""An object by its number, a name in the namespace that has a number, or a library's own name."""

_DESCRIPTORS = (property, functools.cached_property, staticmethod, classmethod)
_BUILTIN_MEMBERS = (types.MemberDescriptorType, types.GetSetDescriptorType)
_SEQUENCES = (tuple, list, deque, set, frozenset)
_IGNORED_MEMBERS = (
    "__slotnames__",
    "__annotations__",
    "__doc__",
    "__static_attributes__",
    "_abc_impl",
)
"""Python fills them in at any time, in any order, or with addresses."""


class Unnameable(Exception):
    """Another process could not find this object, or could not be sure that it is the same."""


class _Depth(enum.Enum):
    """How much of an object goes into the digest."""

    OUTLINE, EXACT, GLOBALS = range(3)
    """The last is for a function: the outlines of the globals that it names."""


class Fingerprint:
    """The walk so far. It keeps what it has met alive, so drop it before the user's code runs."""

    def __init__(self, function: types.FunctionType | None = None, *data: object) -> None:
        self.objects: list[Any] = []
        self.numbers: dict[int, int] = {}
        """By identity."""
        self.steps: list[Step] = []
        self.is_complete = True
        self._hash, self._sizes = hashlib.sha256(), list[object]()
        self._pending: Worklist[tuple[Any, _Depth]] = Worklist()
        self._seen: set[tuple[int, _Depth]] = set()
        self._pending.mention([function.__name__] if function else ())
        self._namespace(vars(builtins))
        self._walk((function, *data), _Depth.OUTLINE)

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()

    @property
    def sizes(self) -> bytes:
        """A digest of what an outline leaves out, and a first plan is likely to be made for."""
        return hashlib.sha256(ascii(self._sizes).encode()).digest()

    def is_in_source(self, texts: Collection[str | bytes]) -> bool:
        """Whether the files of the code spell all of these, so that a copy gives nothing away."""
        files = {kept_text(it) for it in self.objects if type(it) is types.CodeType}
        return all(any(it in file for it in _spellings(text) for file in files) for text in texts)

    def copy(self) -> Fingerprint:
        """One that can take further steps without changing this."""
        fork = copy.copy(self)
        fork.objects, fork.numbers, fork.steps = [*self.objects], {**self.numbers}, [*self.steps]
        fork._hash, fork._seen, fork._sizes = self._hash.copy(), {*self._seen}, [*self._sizes]
        fork._pending = Worklist()
        return fork

    def require(self, value: object) -> int:
        """The number of an object, which another process is to have just as it is here."""
        if id(value) not in self.numbers:
            if not (is_any_library(value) and (name := names.name_of(value))):
                raise Unnameable(type(value))
            self.take(name)
        elif (self.numbers[id(value)], _Depth.EXACT) not in self._seen:
            self.take(self.numbers[id(value)])
        return self.numbers[id(value)]

    def require_names(self, namespaces: Iterable[tuple[dict[str, Any], Iterable[str]]]) -> None:
        """What these names mean now. One namespace may be reached only through another's."""
        pending = list(namespaces)
        while pending:
            namespace, wanted = pair = min(pending, key=lambda it: id(it[0]) not in self.numbers)
            pending = [it for it in pending if it is not pair]
            if id(namespace) not in self.numbers:
                self.require(names.find((namespace["__name__"], "")))
            if id(namespace) not in self.numbers:
                raise Unnameable(dict)
            for name in wanted:
                self.take((self.numbers[id(namespace)], name))

    def take(self, step: Step) -> None:
        self.steps.append(step)
        match step:
            case (int(namespace), name):
                value = self.objects[namespace].get(name, UNBOUND)
            case (str(module), name):
                value = names.find((module, name))
            case int(number):
                value = self.objects[number]
        self._walk([self._with_identity(value)], _Depth.EXACT)

    # The walk

    def _walk(self, roots: Iterable[object], depth: _Depth) -> None:
        facts: list[object] = [self._refer_to_all(roots, depth)]
        facts += [self._describe(value, depth) for value, depth in self._pending]
        self._hash.update(ascii(facts).encode())

    def _number(self, value: object) -> int:
        if id(value) not in self.numbers:
            self._with_identity(value, always=True)
        return self.numbers[id(value)]

    def _namespace(self, namespace: dict[str, Any]) -> int:
        """It is never opened as a whole. Only the names that code uses count."""
        self._seen.update((self._number(namespace), depth) for depth in _Depth)
        return self._number(namespace)

    def _with_identity(self, value: object, always: bool = False) -> object:
        """Give a number even to a scalar, since a profile may go by its identity.

        Each use gets its own, as whether two equal scalars are one object is a matter of chance.
        """
        if always or type(value) in SCALARS:
            self.numbers.setdefault(id(value), len(self.objects))
            self.objects.append(value)
        return value

    def _refer(self, value: Any, depth: _Depth = _Depth.OUTLINE) -> object:
        """What stands for the value in the description of its holder."""
        if (kind := type(value)) in SCALARS:
            if depth is _Depth.EXACT or kind is bool:
                return spell(value)
            if kind is int or kind is str:
                self._sizes.append(spell(value))
            return kind.__name__
        if (key := (self._number(value), depth)) not in self._seen:
            self._seen.add(key)
            self._pending.add((value, depth))
        return key[0]

    def _refer_to_all(self, values: Iterable[object], depth: _Depth = _Depth.OUTLINE) -> object:
        return [self._refer(value, depth) for value in values]

    def _refer_by_name(self, members: dict[Any, Any], depth: _Depth = _Depth.OUTLINE) -> object:
        pairs = list(members.items())
        return [(k if type(k) is str else self._refer(k), self._refer(v, depth)) for k, v in pairs]

    def _has_room(self, count: int) -> bool:
        has_room = len(self.objects) + count <= MAX_OBJECTS
        self.is_complete &= has_room
        return has_room

    def _describe(self, value: Any, depth: _Depth) -> object:
        if (kind := type(value)) is np.ndarray:
            return self._array(value)
        if kind is types.FunctionType:
            return self._globals(value) if depth is _Depth.GLOBALS else self._function(value, depth)
        if issubclass(kind, type):
            if depth is _Depth.EXACT:  # which adds to its outline
                self._refer(value)
            return self._class(value, depth)
        if issubclass(kind, types.ModuleType):
            return self._module(value)
        # An enum member may be an int or a tuple too.
        own = self._member(value, depth) if issubclass(kind, enum.Enum) else None
        return self._refer(kind, depth if own else _Depth.OUTLINE), own or self._parts(value, depth)

    # Code

    def _function(self, fn: types.FunctionType, depth: _Depth) -> object:
        code, is_exact = fn.__code__, depth is _Depth.EXACT
        if is_library(fn):
            origin = versions.of_module(fn.__globals__["__name__"]), code.co_qualname
            is_closure = "<locals>" in code.co_qualname
            return origin, code.co_firstlineno, is_closure and self._attachments(fn)
        if not is_exact and is_large_library(fn):
            return versions.of_module(fn.__globals__["__name__"]), code.co_qualname
        overloads = len(typing.get_overloads(fn))
        if is_exact and (overloads or stored_in(fn.__globals__)):
            raise Unnameable(fn)  # what it does rests on type hints, or on a stored graph
        self.is_complete &= not stored_in(fn.__globals__)
        if not is_exact:
            owner, _, name = code.co_qualname.rpartition(".")
            if owner and not (owner.endswith("<locals>") or is_dunder(name)):
                self._pending.add_when_named(fn.__name__, (fn, _Depth.GLOBALS))
            else:
                self._pending.add((fn, _Depth.GLOBALS))
        defaults = map(self._with_identity, (fn.__defaults__, fn.__kwdefaults__))
        return (
            (self._number(code), digest_of(fn), self._namespace(fn.__globals__), overloads),
            self._refer_to_all(defaults, depth),
            self._refer_by_name(fn.__kwdefaults__ or {}, depth),  # a dataclass's are folded
            self._attachments(fn),
        )

    def _attachments(self, fn: types.FunctionType) -> object:
        return self._refer_to_all(fn.__closure__ or ()), self._refer_by_name(vars(fn))

    def _globals(self, fn: types.FunctionType) -> object:
        mentions, namespace = mentions_of(fn.__code__), fn.__globals__
        if not self._has_room(len(mentions.globals)):
            return None
        self._pending.mention(spelled := sorted(mentions.names))
        found = [(name, namespace[name]) for name in mentions.globals if name in namespace]
        found += [("import", module) for module in imported_by(fn) if module]
        opened = set()
        for _, module in found:  # which grows
            if type(module) is types.ModuleType and module not in opened:
                opened.add(module)
                members = [(name, vars(module)[name]) for name in spelled if name in vars(module)]
                found += filter(_is_fixed, members) if is_any_library(module) else members
        return [(name, self._refer(self._with_identity(value))) for name, value in found]

    def _class(self, cls: type, depth: _Depth) -> object:
        is_large = is_large_library(cls)
        if is_library(cls) or (is_large and depth is not _Depth.EXACT):
            return self._library_class(cls, depth)
        members = {name: it for name, it in vars(cls).items() if name not in _IGNORED_MEMBERS}
        if depth is _Depth.EXACT and "__overloads__" in members:
            raise Unnameable(cls)
        folded = {name: it for name, it in members.items() if not _is_data(name, it)}
        if is_large:  # any of its many methods that is inlined is required by itself
            folded = {k: self._refer(it) if callable(it) else it for k, it in folded.items()}
        folded.update(members.get("_member_map_", {}) if isinstance(cls, enum.EnumType) else {})
        return (
            (cls.__name__, cls.__qualname__),
            self._refer_to_all((type(cls), *cls.__mro__[1:]), depth),
            self._refer_by_name(folded if depth is _Depth.EXACT else members, depth),
            self._refer_by_name(vars(cls).get("__annotations__", {}), depth),
        )

    def _library_class(self, cls: type, depth: _Depth) -> object:
        origin = versions.of_module(str(cls.__module__)), cls.__qualname__
        if depth is not _Depth.EXACT or not is_python_class(cls):
            return origin
        if not names.name_of(cls):
            raise Unnameable(cls)
        # No assumption is made of a library's class, yet the user may have patched it.
        return origin, [
            (name, it.__code__.co_filename if type(it) is types.FunctionType else it)
            for base in filter(is_python_class, cls.__mro__)
            for name, member in list(vars(base).items())
            for it in functions_in(member)
            if type(it) in (float, types.NoneType, types.FunctionType)
        ]

    def _module(self, module: types.ModuleType) -> object:
        name = str(vars(module).get("__name__"))
        origin = versions.of_module(name) if is_any_library(module) else name
        return origin, self._refer(type(module)), self._namespace(vars(module))

    def _member(self, member: enum.Enum, depth: _Depth) -> object:
        return "member", self._refer_by_name(attributes(member), depth)

    # Data

    def _array(self, array: Any) -> object:
        self._sizes.append((array.strides, array.flags.writeable))
        return array.dtype.str, array.shape

    def _parts(self, value: Any, depth: _Depth) -> object:
        if is_large_library(kind := type(value)):
            return self._items(value, depth)
        if not is_library(kind):
            items, held = self._items(value, depth), attributes(value)
            return items, self._has_room(len(held)) and self._refer_by_name(held)
        if issubclass(kind, (*_SEQUENCES, dict, np.ndarray)) and not is_singleton(value):
            return self._items(value, depth)
        if issubclass(kind, _DESCRIPTORS):
            return self._refer_to_all(functions_in(value), depth)
        if kind in _BUILTIN_MEMBERS:
            return value.__name__, self._refer(value.__objclass__)
        if kind in (types.MethodType, functools.partial, types.CellType, slice):
            return self._refer_to_all(_held_by(value), depth if kind is slice else _Depth.OUTLINE)
        if kind in (types.SimpleNamespace, CACHE_WRAPPER):
            return self._refer_by_name(vars(value))
        if issubclass(kind, Scripted):
            return self._refer(value.original)
        if issubclass(kind, ScriptedObject):
            return self._refer(value.__target__)
        if kind in (types.GenericAlias, types.UnionType) or kind.__module__ == "typing":
            parts = typing.get_origin(value), *typing.get_args(value)
            return getattr(value, "__name__", None), self._refer_to_all(parts, depth)
        return self._library_object(value, depth)

    def _items(self, container: Any, depth: _Depth) -> object:
        """By the methods of its builtin base, which run nothing of the user's."""
        if issubclass(kind := type(container), np.ndarray):
            return self._array(np.ndarray.view(container, np.ndarray))
        if issubclass(kind, dict):
            base: Any = OrderedDict if issubclass(kind, OrderedDict) else dict
            keys, values = list(base.keys(container)), list(base.values(container))
            return self._outline(keys), self._outline(values)
        if not (base := next((it for it in _SEQUENCES if issubclass(kind, it)), None)):
            return None
        items = list(base.__iter__(container))
        if depth is _Depth.EXACT and base is tuple:
            return self._refer_to_all(items, depth)
        if base in (set, frozenset):  # whose order is a matter of chance
            is_spelled = depth is _Depth.EXACT and base is frozenset
            scalars = (spell(it) for it in items if is_spelled and type(it) in SCALARS)
            return sorted({type(item).__name__ for item in items}), sorted(map(ascii, scalars))
        return self._outline(items)

    def _outline(self, items: Collection[object]) -> object:
        kinds = dict.fromkeys(map(type, items))
        if SCALARS.issuperset(kinds) or not self._has_room(len(items)):
            self._sizes.append(len(items))
            return "any number of", self._refer_to_all(kinds)
        return self._refer_to_all(items)

    def _library_object(self, value: Any, depth: _Depth) -> object:
        if (kind := type(value)) is types.BuiltinMethodType and not is_singleton(value):
            return value.__name__, self._refer(value.__self__)
        is_exact = depth is _Depth.EXACT
        if issubclass(kind, np.dtype) and value.metadata is None:
            return repr(value), value.char
        if issubclass(kind, int | float | complex | str | bytes | range):
            return is_exact and repr(value)
        if value is ... or value is NotImplemented:
            return None
        if is_singleton(value) or kind is types.WrapperDescriptorType:
            if not issubclass(kind, Unique) and (name := names.name_of(value)):
                return versions.of_module(name[0]), name[1]
            if is_exact:
                raise Unnameable(kind)
        if is_exact and issubclass(kind, np.dtype | np.generic):
            raise Unnameable(kind)
        return None  # a plan can only guard its class, and pass it on


def _spellings(text: str | bytes) -> tuple[bytes, bytes]:
    """The ways in which source may have it: as it is, and with escapes."""
    if isinstance(text, bytes):
        return text, text.decode("latin-1").encode("unicode_escape")
    return text.encode(errors="surrogatepass"), text.encode("unicode_escape")


def _is_data(name: str, member: object) -> bool:
    """Whether a class's member is data, which a plan reads as it runs."""
    return not (hasattr(type(member), "__get__") or is_dunder(str(name)) or name == "_fields")


def _is_fixed(member: tuple[str, object]) -> bool:
    """Whether a library's member is one that programs do not change, unlike `sys.modules`."""
    return callable(member[1]) or type(member[1]) in (float, int, types.ModuleType)


def _held_by(value: Any) -> tuple[object, ...]:
    if type(value) is types.MethodType:
        return value.__func__, value.__self__
    if type(value) is functools.partial:
        return value.func, value.args, value.keywords
    if type(value) is slice:
        return value.start, value.stop, value.step
    try:
        return (value.cell_contents,)
    except ValueError:
        return ()
