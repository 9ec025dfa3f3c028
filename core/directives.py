"""What users write to steer the compiler: marks, constants, signatures and overloads.

None of it changes how the code behaves in plain Python.
"""

from __future__ import annotations

import functools
import inspect
import linecache
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import TYPE_CHECKING, Any, TypeVar, cast, get_overloads
from weakref import WeakKeyDictionary

from recursive.annotations.declared import ANYTHING, Declared, describe
from recursive.annotations.hints import Scope, declare, is_final
from recursive.annotations.signatures import Signature, read_signature
from recursive.core.errors import ArgumentError, CompileError
from recursive.core.stored import OVERLOADS, Facts, stored_in

if TYPE_CHECKING:
    from recursive.core.frontend import Definition

T = TypeVar("T")

_TYPE_COMMENT = re.compile(r"#\s*type:(?!\s*ignore)")
_ATTRIBUTE_HINT = re.compile(rf"(^|[;:])\s*\w+\.\w+\s*:|{_TYPE_COMMENT.pattern}", re.MULTILINE)


def per_class(compute: Callable[[type], T]) -> Callable[[type], T]:
    """Cache a fact about a class."""
    cache: WeakKeyDictionary[type, T] = WeakKeyDictionary()

    @functools.wraps(compute)
    def cached(cls: type) -> T:
        try:
            return cache[cls]
        except KeyError:
            pass
        if (facts := Facts.about(cls)) is None:
            return cache.setdefault(cls, compute(cls))
        if (compute, cls) not in facts:
            facts[compute, cls] = compute(cls)
        return cast(T, facts[compute, cls])

    return cached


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


class Scripted:
    """A scripted function or method. Compiled code may call `original` in its place."""

    original: Callable[..., Any]
    highest_order: int | None = None
    """Of the derivatives that may be asked of it, if that is limited."""


class Marked:
    """A subclass of `ndarray` that only says what kind of slot it is for."""

    __slots__ = ()


class ScriptedObject:
    """Python's handle on an object. Compiled code may use `__record__.target` in its place."""

    __slots__ = ()
    __record__: Any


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


@per_class
def constants_of(cls: type) -> frozenset[str]:
    """The attributes that `Final` or `__constants__` names, anywhere in the MRO."""
    names: set[str] = set()
    for base in cls.__mro__:
        listed = vars(base).get("__constants__", ())
        if not _lists_names(listed):
            raise CompileError(None, f"{base.__name__}.__constants__ must be a list of names")
        names.update(listed)
        names.update(name for name, hint, scope in _own_hints(base) if is_final(hint, scope))
    return frozenset(names)


@per_class
def declared_attributes(cls: type) -> dict[str, Declared]:
    """The types that annotations give to attributes, in class bodies and in `__init__`."""
    own = (pair for base in reversed(cls.__mro__) for pair in own_declarations(base).items())
    return {name: stated for name, stated in dict(own).items() if stated is not ANYTHING}


@per_class
def own_declarations(cls: type) -> dict[str, Declared]:
    return {name: declare(hint, scope) for name, hint, scope in _own_hints(cls)}


def _own_hints(cls: type) -> list[tuple[str, object, Scope]]:
    """Not cached, since a scope would keep the class alive."""
    hints: list[tuple[str, object, Scope]] = []
    if written := _hints_in_init(cls):
        scope = Scope.of_function(inspect.unwrap(vars(cls)["__init__"]), cls)
        hints += [(name, text, scope) for name, text in written.items()]
    scope = Scope.of_class(cls)
    return hints + [(name, hint, scope) for name, hint in inspect.get_annotations(cls).items()]


@per_class
def _hints_in_init(cls: type) -> dict[str, str]:
    init = inspect.unwrap(vars(cls).get("__init__", object))
    definition = isinstance(init, FunctionType) and _parsed_if(_ATTRIBUTE_HINT, init)
    return definition.attribute_annotations if definition else {}


def _lists_names(value: object) -> bool:
    if not isinstance(value, (list, tuple, set, frozenset)):
        return False
    return all(isinstance(name, str) for name in value)


def signature_of(fn: FunctionType, owner: type | None = None) -> Signature:
    """What `fn` declares. `owner` is the class that it was found on, which hints may name."""
    scope = Scope.of_function(fn, owner)
    if definition := _parsed_if(_TYPE_COMMENT, fn):
        return read_signature(fn, scope, definition.type_comment, definition.parameter_comments)
    return read_signature(fn, scope)


def signature_for_callers(fn: FunctionType, owner: type | None = None) -> Signature:
    """As `signature_of`, but it looks behind the wrappers that only pass their arguments on."""
    seen = set()
    while hasattr(fn, "__wrapped__") and fn not in seen:
        from recursive.core.frontend.forwarding import forwards_to_wrapped

        if not forwards_to_wrapped(fn):
            break
        seen.add(fn)
        fn = fn.__wrapped__
    return signature_of(fn, owner)


def _parsed_if(pattern: re.Pattern[str], fn: FunctionType) -> Definition | None:
    """The definition of `fn`, unless its text shows that parsing, which is slow, is no use."""
    if stored_in(fn.__globals__):
        return None
    try:
        if not pattern.search(_text_of(fn)):
            return None
    except Exception:  # no source, or a tokenizer's error in a file that has since changed
        return None
    from recursive.core.frontend import definition_of

    try:
        return definition_of(fn)
    except CompileError:
        return None


def _text_of(fn: FunctionType) -> str:
    """As `inspect.getsource`, which first goes through every module that is loaded."""
    code = fn.__code__
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename, fn.__globals__)
    return "".join(inspect.getblock(lines[code.co_firstlineno - 1 :]))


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
    if not (stubs := overload_stubs(fn)):
        return None
    return Overloads(fn.__qualname__, tuple((signature_of(stub), fn) for stub in stubs), fn)


def overload_stubs(fn: FunctionType) -> list[FunctionType]:
    if stored_in(fn.__globals__):
        return list(vars(fn).get(OVERLOADS, ()))
    code = getattr(inspect.unwrap(fn), "__code__", fn.__code__)
    # The registry goes by name, so it also remembers earlier definitions, as from other cells.
    return [
        stub
        for member in get_overloads(fn)
        for stub in functions_in(member)
        if isinstance(stub, FunctionType)
        and stub.__code__.co_filename == code.co_filename
        and stub.__code__.co_firstlineno < code.co_firstlineno
    ]


@per_class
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
        candidates.append((signature_for_callers(fn, cls), fn))
    own = inspect.getattr_static(cls, name, None)
    implementation = own if isinstance(own, FunctionType) else None
    return Overloads(f"{cls.__name__}.{name}", tuple(candidates), implementation)
