"""Joins and subtyping of inferred types."""

from __future__ import annotations

from dataclasses import replace

from recursive.annotations.layout import Layout
from recursive.annotations.types import DYNAMIC, Array, Type, Union

MAX_UNION_MEMBERS = 6
"""Code that uses a union is compiled once for each member."""


def members(type: Type) -> tuple[Type, ...]:
    return type.members if isinstance(type, Union) else (type,)


def join(first: Type, *others: Type) -> Type:
    """The least type that holds the values of them all. The members of `first` keep their tags."""
    joined = list(members(first))
    for new in (member for other in others for member in members(other)):
        for position, old in enumerate(joined):
            if merged := _merge(old, new):
                joined[position] = merged
                break
        else:
            joined.append(new)
        if len(joined) > MAX_UNION_MEMBERS:
            return DYNAMIC
    if DYNAMIC in joined:
        return DYNAMIC
    return joined[0] if len(joined) == 1 else Union(tuple(joined))


def is_subtype(narrow: Type, wide: Type) -> bool:
    return join(wide, narrow) == wide


def _merge(a: Type, b: Type) -> Type | None:
    """One type that is no union and holds both, if there is one."""
    if a == b:
        return a
    if not (isinstance(a, Array) and isinstance(b, Array)) or _form(a) != _form(b):
        return None
    shape = tuple(m if m == n else None for m, n in zip(a.shape, b.shape, strict=True))
    layout = Layout(a.layout.order, min(a.layout.packed, b.layout.packed))
    return replace(a, shape=shape, layout=layout)


def _form(array: Array) -> object:
    """What changes the meaning of code, and so is never forgotten. An axis of size 1 broadcasts."""
    return array.dtype, [size == 1 for size in array.shape], array.layout.order, array.writeable
