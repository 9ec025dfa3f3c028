"""Names that stand for several signatures, by `typing.overload` or `__overloads__`."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any, get_overloads

from recursive.annotations.declared import describe
from recursive.annotations.signatures import Signature
from recursive.core.declarations.hints import lists_names, signature_for_callers, signature_of
from recursive.core.objects.introspection import functions_in, weakly_cached
from recursive.core.objects.mro import class_member
from recursive.core.objects.stored import OVERLOADS, stored_in
from recursive.core.support.errors import ArgumentError, CompileError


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
                if signature.fits(args, kwargs, by_type=False):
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


def declared_overloads(cls: type) -> dict[str, Overloads]:
    """What `__overloads__` declares, with the methods that the class has now."""
    if not (table := _overloaded_names(cls)):
        return {}
    known = _known_overloads(cls)
    for name, methods in table.items():
        members = [getattr(cls, method, None) for method in (name, *methods)]
        if name not in known or known[name][0] != members:
            known[name] = members, _overloads_named(cls, name, methods)
    return {name: overloads for name, (_, overloads) in known.items()}


@weakly_cached
def _known_overloads(cls: type) -> dict[str, tuple[list[object], Overloads]]:
    return {}


@weakly_cached
def _overloaded_names(cls: type) -> dict[str, Sequence[str]]:
    """Over the MRO. A subclass's own `def` replaces an entry."""
    table: dict[str, Sequence[str]] = {}
    for base in reversed(cls.__mro__):
        table = {name: names for name, names in table.items() if name not in vars(base)}
        listed = vars(base).get("__overloads__", {})
        if not isinstance(listed, Mapping) or not all(map(lists_names, listed.values())):
            message = f"{base.__name__}.__overloads__ must map each name to a list of method names"
            raise CompileError(None, message)
        table.update(listed)
    return table


def _overloads_named(cls: type, name: str, methods: Sequence[str]) -> Overloads:
    candidates = []
    for method in methods:
        fn = class_member(cls, method)
        if not isinstance(fn, FunctionType):
            where = f"{cls.__name__}.__overloads__[{name!r}]"
            raise CompileError(None, f"{where} names `{method}`, which is not a method")
        candidates.append((signature_for_callers(fn, cls), fn))
    own = class_member(cls, name)
    implementation = own if isinstance(own, FunctionType) else None
    return Overloads(f"{cls.__name__}.{name}", tuple(candidates), implementation)
