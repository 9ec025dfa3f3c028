"""Turn hints into declared types, in every spelling: objects, strings and forward references.

A hint that cannot be resolved, or that asks for something no test can see, admits everything.
"""

from __future__ import annotations

import inspect
import re
import sys
import types
import typing
from collections import ChainMap, abc
from collections.abc import Mapping
from dataclasses import field, replace
from typing import Any

import numpy as np

from recursive.annotations.declared import (
    ANYTHING,
    NONE,
    ArrayOf,
    CollectionOf,
    Declared,
    HasKeys,
    HasMembers,
    InstanceOf,
    MappingOf,
    OneOfValues,
    TupleOf,
    any_of,
    optional,
)
from recursive.annotations.lazy_dataclasses import dataclass


def _spellings(*names: str) -> tuple[Any, ...]:
    """No hint can come from `typing_extensions` unless that has been imported."""
    modules = (typing, sys.modules.get("typing_extensions"))
    return tuple(getattr(m, name) for m in modules for name in names if hasattr(m, name))


_QUALIFIERS = "Annotated", "ClassVar", "Final", "NotRequired", "ReadOnly", "Required"
_FINAL_TEXT = re.compile(r"""['"\s]*((\w+\.)*(Annotated|ClassVar)\[\s*)*(\w+\.)*Final\b""")

# Type comments and strings often use these without importing them.
_USUAL_NAMES = {**{name: getattr(typing, name) for name in typing.__all__}, "np": np}


@dataclass(frozen=True)
class HintScope:
    """Where the names in a hint are looked up."""

    names: Mapping[str, Any] = field(default_factory=dict)
    expanding: tuple[object, ...] = ()
    """The hints being expanded, so that a recursive one ends."""

    @staticmethod
    def of_class(cls: type) -> HintScope:
        module = getattr(sys.modules.get(cls.__module__), "__dict__", {})
        nested = {name: value for name, value in vars(cls).items() if isinstance(value, type)}
        return HintScope(ChainMap(nested, {cls.__name__: cls}, module))

    def evaluate(self, text: str) -> Any:
        """The hint that `text` spells, as `typing.get_type_hints` finds it, or else `Any`."""
        try:
            return eval(f"({text}\n)", dict(_USUAL_NAMES), self.names)
        except Exception:
            return Any

    def within(self, hint: object) -> HintScope:
        return replace(self, expanding=(*self.expanding, hint))


def is_final(hint: Any, scope: HintScope) -> bool:
    if isinstance(hint, str):
        # The text decides first, since `Final[Unresolved]` is still final.
        if _FINAL_TEXT.match(hint):
            return True
        hint = scope.evaluate(hint)
    origin = typing.get_origin(hint)
    if _among(hint, _spellings("Final")) or _among(origin, _spellings("Final")):
        return True
    return _among(origin, _spellings(*_QUALIFIERS)) and is_final(typing.get_args(hint)[0], scope)


def declare(hint: Any, scope: HintScope) -> Declared:
    if isinstance(hint, Declared):  # as the hints of loaded code are
        return hint
    if isinstance(hint, typing.ForwardRef):
        hint = hint.__forward_arg__
    if hint is None:
        return NONE
    if isinstance(hint, str):
        if hint in scope.expanding:
            return ANYTHING
        return declare(scope.evaluate(hint), scope.within(hint))
    if isinstance(hint, typing.NewType):
        return declare(hint.__supertype__, scope)
    if isinstance(hint, typing.TypeVar):
        limits = hint.__constraints__ or (hint.__bound__ or Any,)
        return any_of(declare(limit, scope) for limit in limits)
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if isinstance(origin, _spellings("TypeAliasType")):
        return _declare_alias(origin, arguments, scope)
    if _among(origin, _spellings(*_QUALIFIERS)):
        return declare(arguments[0], scope) if arguments else ANYTHING
    if _among(origin, _spellings("Literal")) and arguments:
        return OneOfValues(arguments)
    if _among(origin, (typing.Union, types.UnionType)) and arguments:
        return any_of(declare(argument, scope) for argument in arguments)
    if isinstance(origin, type) and not _among(origin, (object, *_spellings("Any"))):
        return _declare_class(origin, arguments, scope)
    return ANYTHING


def _declare_alias(alias: Any, arguments: tuple[Any, ...], scope: HintScope) -> Declared:
    if _among(alias, scope.expanding):
        return ANYTHING
    try:
        value = alias.__value__[arguments] if arguments else alias.__value__
    except Exception:  # the value is evaluated lazily, and may name something undefined
        return ANYTHING
    return declare(value, scope.within(alias))


def _declare_class(cls: type, arguments: tuple[Any, ...], scope: HintScope) -> Declared:
    if cls is np.ndarray and len(arguments) == 2:
        return _declare_array(arguments[1], scope)
    if getattr(cls, "_is_protocol", False) or "__required_keys__" in vars(cls):
        import typing_extensions  # late: it is slow to import

        if typing_extensions.is_protocol(cls):
            return HasMembers(cls.__name__, typing_extensions.get_protocol_members(cls))
        if typing_extensions.is_typeddict(cls):
            fields = _declare_fields(cls, scope)
            return HasKeys(cls.__name__, tuple(fields.items()), vars(cls)["__required_keys__"])
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        fields, defaults = _declare_fields(cls, scope), getattr(cls, "_field_defaults", {})
        for name in fields.keys() & {name for name in defaults if defaults[name] is None}:
            fields[name] = optional(fields[name])
        return TupleOf(tuple(fields.get(name, ANYTHING) for name in cls._fields), cls)
    if cls.__module__ == "typing":  # `IO` and the like, which nothing is an instance of
        return ANYTHING
    # Only for the standard containers do we know what the arguments stand for.
    if arguments and cls.__module__ in ("builtins", "collections", "collections.abc"):
        items = tuple(declare(argument, scope) for argument in arguments)
        if cls is tuple and arguments[-1] is not ...:
            return TupleOf(items)
        if issubclass(cls, abc.Mapping):
            return MappingOf(cls, items[0], items[1] if len(items) > 1 else ANYTHING)
        if issubclass(cls, abc.Iterable):
            return CollectionOf(cls, items[0])
    return InstanceOf(cls)


def _declare_fields(cls: type, scope: HintScope) -> dict[str, Declared]:
    if _among(cls, scope.expanding):
        return {}
    inner = replace(HintScope.of_class(cls), expanding=(*scope.expanding, cls))
    return {name: declare(hint, inner) for name, hint in inspect.get_annotations(cls).items()}


def _declare_array(dtype: Any, scope: HintScope) -> Declared:
    element = declare(next(iter(typing.get_args(dtype)), Any), scope)
    scalars = element.sure_classes
    if isinstance(element, InstanceOf) and element.cls is float:
        scalars = (np.floating,)
    if not any(issubclass(scalar, np.generic) for scalar in scalars):
        return InstanceOf(np.ndarray)
    return ArrayOf(tuple(scalar for scalar in scalars if issubclass(scalar, np.generic)))


def _among(hint: object, candidates: tuple[object, ...]) -> bool:
    """By identity, since an annotation can be any object, with any `==`."""
    return any(hint is candidate for candidate in candidates)
