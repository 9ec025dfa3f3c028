"""What users write to steer the compiler: marks, constants, signatures and overloads.

None of it changes how the code behaves in plain Python.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from typing_extensions import get_overloads

from recursive.annotations.declared import describe
from recursive.annotations.hints import Scope, is_final
from recursive.annotations.signatures import Signature, read_signature
from recursive.core.errors import ArgumentError, CompileError

T = TypeVar("T")


def export(target: T) -> T:
    """Make a method an entry, compiled by `script` along with `forward`."""
    return _mark(target, "_recursive_export")


def ignore(target: T) -> T:
    """Leave a function uncompiled: compiled code calls it as plain Python."""
    return _mark(target, "_recursive_ignore")


def unused(target: T) -> T:
    """Leave a function uncompiled: compiled code that calls it raises."""
    return _mark(target, "_recursive_unused")


def is_exported(fn: object) -> bool:
    return _has_mark(fn, "_recursive_export")


def is_ignored(fn: object) -> bool:
    return _has_mark(fn, "_recursive_ignore")


def is_unused(fn: object) -> bool:
    return _has_mark(fn, "_recursive_unused")


def is_scripting() -> bool:
    """True in compiled code, where the branch for plain Python is not compiled."""
    return False


def annotate(type: object, value: T) -> T:
    """State the type of a value, as in `annotate(list[int], [])`. Gives the value itself."""
    return value


def functions_in(member: object) -> list[Any]:
    """The functions behind a member of a class, which may be a descriptor or a bound method."""
    if isinstance(member, property):
        return [fn for fn in (member.fget, member.fset, member.fdel) if fn is not None]
    if isinstance(member, functools.cached_property):
        return [member.func]
    if isinstance(member, (staticmethod, classmethod)) or inspect.ismethod(member):
        return [member.__func__]
    return [member]


def _mark(target: T, mark: str) -> T:
    functions = functions_in(target)
    if isinstance(target, type):
        members = (fn for member in vars(target).values() for fn in functions_in(member))
        functions = [fn for fn in members if isinstance(fn, FunctionType)]
    for fn in functions:
        if not (callable(fn) and isinstance(getattr(fn, "__dict__", None), dict)):
            name = mark.rpartition("_")[2]
            raise ArgumentError(f"@{name} takes a Python function, found {describe(fn)}")
        vars(fn)[mark] = True
    return target


def _has_mark(member: object, mark: str) -> bool:
    functions = functions_in(member)
    return bool(functions) and mark in getattr(functions[0], "__dict__", ())


def _per_class(compute: Callable[[type], T]) -> Callable[[type], T]:
    cache: WeakKeyDictionary[type, T] = WeakKeyDictionary()

    @functools.wraps(compute)
    def cached(cls: type) -> T:
        if cls not in cache:
            cache[cls] = compute(cls)
        return cache[cls]

    return cached


@_per_class
def constants_of(cls: type) -> frozenset[str]:
    """The attributes that `Final` or `__constants__` names, anywhere in the MRO."""
    names: set[str] = set()
    for base in cls.__mro__:
        listed = vars(base).get("__constants__", ())
        if not _lists_names(listed):
            raise CompileError(None, f"{base.__name__}.__constants__ must be a list of names")
        names.update(listed)
        if hints := inspect.get_annotations(base):
            scope = Scope.of_class(base)
            names.update(name for name, hint in hints.items() if is_final(hint, scope))
    return frozenset(names)


def _lists_names(value: object) -> bool:
    if not isinstance(value, (list, tuple, set, frozenset)):
        return False
    return all(isinstance(name, str) for name in value)


def signature_of(fn: FunctionType, owner: type | None = None) -> Signature:
    """What `fn` declares. `owner` is the class that it was found on, which hints may name."""
    scope = Scope.of_function(fn, owner)
    if "type:" not in source_text(fn):  # parsing is slow, and type comments are rare
        return read_signature(fn, scope)
    from recursive.core.frontend import definition_of

    try:
        definition = definition_of(fn)
    except CompileError:
        return read_signature(fn, scope)
    return read_signature(fn, scope, definition.type_comment, definition.parameter_comments)


def source_text(fn: FunctionType) -> str:
    """The unparsed source of `fn`, or nothing if there is none."""
    try:
        return inspect.getsource(fn.__code__)
    except Exception:  # also a tokenizer's errors, if the file has changed
        return ""


@dataclass(frozen=True, eq=False)
class Overloads:
    """The signatures that one name stands for, each with the function to run."""

    name: str
    candidates: tuple[tuple[Signature, FunctionType], ...]
    implementation: FunctionType | None

    @property
    def functions(self) -> list[FunctionType]:
        return list(dict.fromkeys(fn for _, fn in self.candidates))

    def select(self, args: Sequence[Any], kwargs: Mapping[str, Any], strict: bool) -> FunctionType:
        """The function for the first signature that fits. For a method, `args` start with self."""
        for signature, fn in self.candidates:
            if signature.fits(args, kwargs):
                return fn
        if not strict:
            if self.implementation:
                return self.implementation
            for signature, fn in self.candidates:
                if signature.binds(args, kwargs):
                    return fn
        found = [*map(describe, args), *(f"{k}={describe(v)}" for k, v in kwargs.items())]
        lines = [f"no overload of {self.name} takes ({', '.join(found)}); the candidates are"]
        lines += [f"  {signature}" for signature, _ in self.candidates]
        if strict:
            lines.append("hint: if the annotations are untrue, script with check_types=False")
        raise ArgumentError("\n".join(lines))


def overloads_of(fn: object) -> Overloads | None:
    """The `typing.overload` signatures that `fn` implements."""
    if not isinstance(fn, FunctionType):
        return None
    code = getattr(inspect.unwrap(fn), "__code__", fn.__code__)
    # The registry goes by name, so it also remembers earlier definitions, as from other cells.
    stubs = [
        stub
        for member in get_overloads(fn)
        for stub in functions_in(member)
        if isinstance(stub, FunctionType)
        and stub.__code__.co_filename == code.co_filename
        and stub.__code__.co_firstlineno < code.co_firstlineno
    ]
    if not stubs:
        return None
    return Overloads(fn.__qualname__, tuple((signature_of(stub), fn) for stub in stubs), fn)


@_per_class
def declared_overloads(cls: type) -> dict[str, Overloads]:
    """What `__overloads__` declares over the MRO. A subclass's own `def` replaces an entry."""
    table: dict[str, Sequence[str]] = {}
    for base in reversed(cls.__mro__):
        table = {name: names for name, names in table.items() if name not in vars(base)}
        listed = vars(base).get("__overloads__", {})
        if not isinstance(listed, Mapping) or not all(map(_lists_names, listed.values())):
            message = f"{base.__name__}.__overloads__ must map each name to a list of method names"
            raise CompileError(None, message)
        table.update(listed)
    return {name: _overloads_named(cls, name, names) for name, names in table.items()}


def _overloads_named(cls: type, name: str, methods: Sequence[str]) -> Overloads:
    candidates = []
    for method in methods:
        fn = inspect.getattr_static(cls, method, None)
        if not isinstance(fn, FunctionType):
            where = f"{cls.__name__}.__overloads__[{name!r}]"
            raise CompileError(None, f"{where} names `{method}`, which is not a method")
        candidates.append((signature_of(fn, cls), fn))
    own = inspect.getattr_static(cls, name, None)
    implementation = own if isinstance(own, FunctionType) else None
    return Overloads(f"{cls.__name__}.{name}", tuple(candidates), implementation)
