"""A type checker's checks in terms of declared types, which is how loaded code keeps them.

They differ from those of a call from Python. A NumPy scalar is no Python number, only the first
item of a container is tried, and a record goes by its class.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from inspect import Parameter
from itertools import islice
from types import FunctionType
from typing import Any, NamedTuple, cast

from recursive.annotations import declared as types
from recursive.annotations.declared import Declared, Mismatch
from recursive.annotations.hints import HintScope
from recursive.annotations.shapes import NamedSizes
from recursive.annotations.signatures import Signature, bind, read_signature
from recursive.core.objects.instances import SCALARS
from recursive.core.objects.stored import stored_in
from recursive.core.support.errors import ArgumentError

_TOWER: dict[type, tuple[type, ...]] = {float: (float, int), complex: (complex, float, int)}


class DeclaredChecks(NamedTuple):
    signature: Signature
    takes_ints: bool
    """Whether an `int` passes for `float`, and either for `complex`."""
    shares_axes: bool
    """Whether a named axis has one size in the whole call, or only within one array."""

    def classes_for(self, cls: type) -> tuple[type, ...]:
        return _TOWER.get(cls, (cls,)) if self.takes_ints else (cls,)

    def values_in(self, arguments: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        """Each value with its parameter's name. `*args` and `**kwargs` give their items."""
        for name, given in arguments.items():
            kind = self.signature.python.parameters[name].kind
            if kind is Parameter.VAR_KEYWORD:
                yield from ((name, item) for item in given.values())
            elif kind is Parameter.VAR_POSITIONAL:
                yield from ((name, item) for item in given)
            else:
                yield name, given

    def mismatch(self, declared: Declared, value: Any, sizes: NamedSizes) -> Mismatch | None:
        parts: Iterable[tuple[Declared, Any]] = ()
        match declared:
            case types.AnyOf(members):
                fits = any(self._takes(member, value, sizes) for member in members)
            case types.InstanceOf(cls) if cls in SCALARS:
                fits = isinstance(value, self.classes_for(cls))
            case types.OneOfValues(values):
                fits = any(isinstance(value, type(it)) and value == it for it in values)
            case types.TupleOf(items, cls):
                fits = isinstance(value, cls) and len(value) == len(items)
                parts = zip(items, value, strict=True) if fits and cls is tuple else ()
            case types.CollectionOf(cls, item):
                is_listed = isinstance(value, (list, tuple, set, frozenset, deque))
                fits = isinstance(value, cls)
                parts = zip([item], value, strict=False) if is_listed else ()
            case types.MappingOf(cls, key, item):
                fits = isinstance(value, cls)
                for pair in islice(dict.items(value), 1) if isinstance(value, dict) else ():
                    parts = zip((key, item), pair, strict=True)
            case types.HasKeys():
                fits = isinstance(value, Mapping)
            case _:
                return declared.mismatch(value, sizes if self.shares_axes else None)
        if fits and not any(self.mismatch(*part, sizes) for part in parts):
            return None
        return Mismatch(declared, value)

    def _takes(self, member: Declared, value: Any, sizes: NamedSizes) -> bool:
        if fits := not self.mismatch(member, value, trial := sizes.copy()):
            sizes.update(trial)
        return fits


def check_declared(
    fn: FunctionType,
    takes_ints: bool,
    shares_axes: bool,
    results: tuple[Any, ...],
    /,
    *args: Any,
    **kwargs: Any,
) -> None:
    """What loaded code calls before `fn`, and again with its one result."""
    signature, sizes = stored_signature(fn), NamedSizes()
    checks, parameters = (
        DeclaredChecks(signature, takes_ints, shares_axes),
        signature.python.parameters,
    )
    bound = bind(signature.python, args, kwargs)  # or else the call itself raises
    values = [
        (f"argument {name}", name, signature.declared[name], value)
        for name, value in checks.values_in(bound.arguments if bound else {})
        if not _is_default(value, parameters[name].default) and (shares_axes or not results)
    ]
    values += [("result", "", signature.result, it) for it in results if it is not NotImplemented]
    for label, sizes.argument, declared, value in values:
        if mismatch := checks.mismatch(declared, value, sizes):
            raise ArgumentError(mismatch.describe(f"{signature.name}(): {label}"))


def stored_signature(fn: FunctionType) -> Signature:
    """Confined code may pass any object, so this takes no annotation that it would evaluate."""
    if type(fn) is not FunctionType or not (stored := stored_in(fn.__globals__)):
        raise TypeError("only a loaded function has stored types")
    if (key := (stored_signature, fn)) not in stored.facts:
        bare = FunctionType(fn.__code__, {}, fn.__name__, fn.__defaults__, fn.__closure__)
        hints = fn.__annotations__.items()
        bare.__annotations__ = {name: it for name, it in hints if issubclass(type(it), Declared)}
        bare.__kwdefaults__ = fn.__kwdefaults__
        stored.facts[key] = read_signature(bare, HintScope())
    return cast(Signature, stored.facts[key])


def _is_default(value: object, default: object) -> bool:
    """Each function of an archive has its own copy of a number or a string."""
    return value is default or (type(value) is type(default) in SCALARS and value == default)
