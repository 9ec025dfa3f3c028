"""Run-time helpers for the few steps of Python that have no op and no builtin."""

from __future__ import annotations

from typing import Any

from recursive.core.objects import instances

# The bits of `type.__flags__` that `match` itself consults.
_SEQUENCE = 1 << 5
_MAPPING = 1 << 6
_MATCHES_ITSELF = 1 << 22

_MISSING = object()


def merge_mapping(target: dict[Any, Any], mapping: Any) -> None:
    """`{..., **mapping}`, which unlike `dict.update` refuses a list of pairs."""
    target.update({**mapping})


def catches(exception: BaseException, classes: Any) -> bool:
    """`except classes:`, which unlike `isinstance` ignores virtual subclasses."""
    options = classes if isinstance(classes, tuple) else (classes,)
    if not all(isinstance(one, type) and issubclass(one, BaseException) for one in options):
        raise TypeError("catching classes that do not inherit from BaseException is not allowed")
    return any(type.__subclasscheck__(one, type(exception)) for one in options)


def is_hidden(instance: object, name: str) -> bool:
    """Whether the instance's own `__dict__` has this name, and so hides what its class gives."""
    return name in instances.instance_dict(instance)


def is_sequence(subject: object) -> bool:
    return bool(type(subject).__flags__ & _SEQUENCE)


def is_mapping(subject: object) -> bool:
    return bool(type(subject).__flags__ & _MAPPING)


def match_keys(subject: Any, keys: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """The values of `keys`, or None if one is missing."""
    found = {}
    for key in keys:
        if key in found:
            raise ValueError(f"mapping pattern checks duplicate key ({key!r})")
        found[key] = subject.get(key, _MISSING)
        if found[key] is _MISSING:
            return None
    return tuple(found.values())


def without_keys(subject: Any, keys: tuple[Any, ...]) -> dict[Any, Any]:
    rest = {**subject}
    for key in keys:
        del rest[key]
    return rest


def match_class(
    subject: object, cls: Any, positional: int, keywords: tuple[str, ...], read: Any = getattr
) -> tuple[Any, ...] | None:
    """The values for the sub-patterns of `cls(...)`, or None if `subject` does not fit."""
    if not isinstance(cls, type):
        raise TypeError("called match pattern must be a class")
    if not isinstance(subject, cls):
        return None
    found: dict[str | None, object] = {}
    for name in (*_positional_attributes(cls, positional), *keywords):
        if name in found:
            raise TypeError(f"{cls.__name__}() got multiple sub-patterns for attribute {name!r}")
        found[name] = subject if name is None else read(subject, name, _MISSING)
        if found[name] is _MISSING:
            return None
    return tuple(found.values())


def _positional_attributes(cls: type, count: int) -> tuple[str | None, ...]:
    """None stands for the subject itself, as in `case int(n)`."""
    if count == 0:
        return ()
    names = getattr(cls, "__match_args__", (None,) if cls.__flags__ & _MATCHES_ITSELF else ())
    if type(names) is not tuple:
        found = type(names).__name__
        raise TypeError(f"{cls.__name__}.__match_args__ must be a tuple (got {found})")
    if count > len(names):
        accepted = f"{len(names)} positional sub-pattern{'' if len(names) == 1 else 's'}"
        raise TypeError(f"{cls.__name__}() accepts {accepted} ({count} given)")
    return names[:count]
