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
    AnyOf,
    ArrayLike,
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
from recursive.annotations.installed import is_installed_class
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.shapes import Shape


def _spellings(*names: str) -> tuple[Any, ...]:
    """No hint can come from `typing_extensions` unless that has been imported."""
    modules = (typing, sys.modules.get("typing_extensions"))
    return tuple(getattr(m, name) for m in modules for name in names if hasattr(m, name))


_QUALIFIERS = "Annotated", "ClassVar", "Final", "NotRequired", "ReadOnly", "Required"
_FINAL_TEXT = re.compile(r"""['"\s]*((\w+\.)*(Annotated|ClassVar)\[\s*)*(\w+\.)*Final\b""")

_DIRECTIVES = "recursive.core.objects.directives"
"""The module with the bases of marks, handles and scripted functions. Values arrive unwrapped."""

_SUBSCRIPTED = re.compile(r"(\w+)\s*\[")


@dataclass(frozen=True)
class HintScope:
    """Where the names in a hint are looked up."""

    names: Mapping[str, Any] = field(default_factory=dict)
    expanding: tuple[object, ...] = ()
    """The hints being expanded, so that a recursive one ends."""

    @staticmethod
    def of_class(cls: type) -> HintScope:
        module = getattr(sys.modules.get(cls.__module__), "__dict__", {})
        return HintScope(ChainMap({cls.__name__: cls}, module)).inside(cls)

    def inside(self, cls: type) -> HintScope:
        """With the classes and aliases that the body of `cls` defines."""
        members = vars(cls).items()
        nested = {name: it for name, it in members if isinstance(it, type) or typing.get_origin(it)}
        return replace(self, names=ChainMap(nested, typing.cast(Any, self.names)))

    def evaluate(self, text: str) -> Any:
        """The hint that `text` spells, as `typing.get_type_hints` finds it, or else `Any`.

        Type comments often use `List[...]` and the like without an import. A bare `Generator`
        that is not defined is more likely another package's, imported under `TYPE_CHECKING`.
        """
        usual = {"Any", *_SUBSCRIPTED.findall(text)}.intersection(typing.__all__)
        fallback = {"np": np, **{name: getattr(typing, name) for name in usual}}
        try:
            return eval(f"({text}\n)", fallback, self.names)
        except Exception:
            return Any

    def within(self, hint: object) -> HintScope:
        return replace(self, expanding=(*self.expanding, hint))


def is_final(hint: Any, scope: HintScope) -> bool:
    # The text decides first, since `Final[Unresolved]` is still final.
    is_spelled = isinstance(hint, str) and _FINAL_TEXT.match(hint)
    return bool(is_spelled) or _is_qualified(hint, "Final", scope)


def _is_qualified(hint: Any, qualifier: str, scope: HintScope) -> bool:
    if isinstance(hint, typing.ForwardRef):
        hint = hint.__forward_arg__
    if isinstance(hint, str):
        if hint in scope.expanding:
            return False
        is_spelled = re.match(rf"\s*(\w+\.)*{qualifier}\[", hint)
        return bool(is_spelled) or _is_qualified(
            scope.evaluate(hint), qualifier, scope.within(hint)
        )
    origin = typing.get_origin(hint)
    if _among(origin or hint, _spellings(qualifier)):
        return True
    is_wrapped = _among(origin, _spellings(*_QUALIFIERS))
    return is_wrapped and _is_qualified(typing.get_args(hint)[0], qualifier, scope)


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
    if _is_unpacked(hint):
        return ANYTHING
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if isinstance(origin, _spellings("TypeAliasType")):
        return _declare_alias(origin, arguments, scope)
    if _among(origin, _spellings(*_QUALIFIERS)):
        return declare(arguments[0], scope) if arguments else ANYTHING
    if _among(origin, _spellings("Literal")) and arguments:
        return OneOfValues(arguments)
    if _among(origin, (typing.Union, types.UnionType)) and arguments:
        return _declare_union([declare(argument, scope) for argument in arguments])
    if isinstance(origin, type) and not _among(origin, (object, *_spellings("Any"))):
        return _declare_class(origin, arguments, scope)
    return ANYTHING


def _is_unpacked(hint: Any) -> bool:
    """Whether it stands for any number of items, as `*Ts` and `*tuple[int, ...]` do."""
    is_starred = type(hint) is types.GenericAlias and hint.__unpacked__
    return is_starred or _among(typing.get_origin(hint), _spellings("Unpack"))


def _declare_union(members: list[Declared]) -> Declared:
    """NumPy spells `ArrayLike` as a union, which a larger one takes apart."""
    if ArrayLike() in members:
        covered = ArrayLike().sure_classes
        members = [it for it in members if not _is_part_of_array_like(it, covered)]
    return any_of(members)


def _is_part_of_array_like(member: Declared, covered: tuple[type, ...]) -> bool:
    if isinstance(member, HasMembers):
        return member.members in ({"__array__"}, {"__buffer__"})
    if isinstance(member, InstanceOf):
        return issubclass(member.cls, covered) or member.cls.__name__ == "Buffer"
    return False


def _declare_alias(alias: Any, arguments: tuple[Any, ...], scope: HintScope) -> Declared:
    if _among(alias, scope.expanding):
        return ANYTHING
    try:
        value = alias.__value__[arguments] if arguments else alias.__value__
    except Exception:  # the value is evaluated lazily, and may name something undefined
        return ANYTHING
    return declare(value, scope.within(alias))


def _declare_class(cls: type, arguments: tuple[Any, ...], scope: HintScope) -> Declared:
    if cls is np.ndarray and arguments:
        return _declare_array(arguments[0], arguments[1] if len(arguments) > 1 else Any, scope)
    if cls.__name__ == "_NestedSequence" and cls.__module__.startswith("numpy."):
        return ArrayLike()
    if type(cls).__module__.startswith("jaxtyping."):
        return _declare_jaxtyping(cls)
    if any(base.__module__ == _DIRECTIVES for base in cls.__mro__):
        return InstanceOf(np.ndarray) if issubclass(cls, np.ndarray) else ANYTHING
    if getattr(cls, "_is_protocol", False) or "__required_keys__" in vars(cls):
        import typing_extensions  # late: it is slow to import

        if typing_extensions.is_protocol(cls):
            return HasMembers(cls.__name__, typing_extensions.get_protocol_members(cls))
        if typing_extensions.is_typeddict(cls):
            fields = _declare_fields(cls, scope)
            return HasKeys(cls.__name__, tuple(fields.items()), _required_keys(cls))
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        fields, defaults = _declare_fields(cls, scope), getattr(cls, "_field_defaults", {})
        for name in fields.keys() & {name for name in defaults if defaults[name] is None}:
            fields[name] = optional(fields[name])
        return TupleOf(tuple(fields.get(name, ANYTHING) for name in cls._fields), cls)
    if cls.__module__ in ("typing", "typing_extensions", "dataclasses"):
        return ANYTHING  # `IO`, `Buffer` and `InitVar` are not the classes of what they stand for
    # Only for the standard containers do we know what the arguments stand for.
    if arguments and cls.__module__ in ("builtins", "collections", "collections.abc"):
        items = tuple(declare(argument, scope) for argument in arguments)
        if any(map(_is_unpacked, arguments)):
            return InstanceOf(cls)
        if cls is tuple and arguments[-1] is not ...:
            return TupleOf(items)
        if issubclass(cls, abc.Mapping):
            return MappingOf(cls, items[0], items[1] if len(items) > 1 else ANYTHING)
        if issubclass(cls, abc.Iterable):
            return CollectionOf(cls, items[0])
    return InstanceOf(cls)


def _required_keys(cls: type) -> frozenset[str]:
    """The class itself does not see a `NotRequired` that is in a string."""
    hints, scope = inspect.get_annotations(cls), HintScope.of_class(cls)
    required = vars(cls)["__required_keys__"]
    return frozenset(
        key
        for key, hint in hints.items()
        if (key in required or _is_qualified(hint, "Required", scope))
        and not _is_qualified(hint, "NotRequired", scope)
    )


def _declare_fields(cls: type, scope: HintScope) -> dict[str, Declared]:
    if _among(cls, scope.expanding) or is_installed_class(cls):
        return {}
    inner = replace(HintScope.of_class(cls), expanding=(*scope.expanding, cls))
    return {name: declare(hint, inner) for name, hint in inspect.get_annotations(cls).items()}


def _declare_array(shape: Any, dtype: Any, scope: HintScope) -> Declared:
    element = declare(next(iter(typing.get_args(dtype)), Any), scope)
    scalars = tuple(it for it in element.sure_classes if issubclass(it, np.generic))
    members = element.members if isinstance(element, AnyOf) else [element]
    if element == InstanceOf(float):
        scalars = (np.floating,)
    elif not all(any(issubclass(it, np.generic) for it in each.sure_classes) for each in members):
        scalars = ()  # as `str` does, one of them names no dtype
    return any_of(
        ArrayOf(scalars, it) if scalars or it else InstanceOf(np.ndarray)
        for it in _declare_shapes(shape, scope)
    )


def _declare_shapes(hint: Any, scope: HintScope) -> list[Shape | None]:
    """One for each member of a union. None allows any shape."""
    if typing.get_origin(hint) is tuple and hint is not typing.Tuple:  # noqa: UP006
        items = typing.get_args(hint)
        words = ["..." if _is_unpacked(it) else _spell_size(declare(it, scope)) for it in items]
        is_open = _among(..., items) or words == ["..."] or words.count("...") > 1
        return [None if is_open else Shape(" ".join(words))]
    declared = declare(hint, scope)
    return [
        Shape(" ".join(map(_spell_size, it.items))) if isinstance(it, TupleOf) else None
        for it in (declared.members if isinstance(declared, AnyOf) else [declared])
    ]


def _spell_size(declared: Declared) -> str:
    """A `TypeVar` names no axis: it may stand for `int` itself, and so for several sizes."""
    if isinstance(declared, AnyOf):
        choices = [*map(_spell_size, declared.members)]
        return "_" if "_" in choices else "|".join(choices)
    sizes = declared.values if isinstance(declared, OneOfValues) else ()
    are_sizes = sizes and all(type(size) is int and size >= 0 for size in sizes)
    return "|".join(map(str, sizes)) if are_sizes else "_"


def _declare_jaxtyping(hint: Any) -> Declared:
    """`Float[np.ndarray, "rows 3"]` is a class that holds its arguments."""
    if not hasattr(hint, "dim_str"):  # a bare `Float`, or a tree of arrays
        return ANYTHING
    array = hint.array_type
    is_loose = array is Any or not isinstance(array, type) or getattr(array, "_is_protocol", False)
    if not (is_loose or issubclass(array, np.ndarray)):
        return InstanceOf(array)
    names = hint.dtypes if isinstance(hint.dtypes, tuple) else ()
    are_plain = all(type(name) is str and name.isidentifier() for name in names)
    shape = None if hint.dim_str == "..." else Shape(hint.dim_str)
    return ArrayOf((), shape, frozenset(names if are_plain else ()), is_loose, hint.__name__)


def _among(hint: object, candidates: tuple[object, ...]) -> bool:
    """By identity, since an annotation can be any object, with any `==`."""
    return any(hint is candidate for candidate in candidates)
