"""Find the constructors that no stored code can call.

What a class keeps out of its state is often spelled in a constructor, as a key or a password is.
So an archive that withholds a field has only the constructors that it may need. One that is called
after all, as by `type(other)()`, is a placeholder and raises.
"""

from __future__ import annotations

from collections.abc import Iterator
from types import FunctionType

from recursive.archive.kinds.callables import is_ours
from recursive.archive.kinds.functions import Code
from recursive.archive.survey import ASIDE, Item, reached_from
from recursive.core.objects.introspection import functions_in, mentioned_names
from recursive.core.objects.libraries import is_generated, is_library
from recursive.core.objects.mro import all_members
from recursive.core.support.reachable import reachable

_CONSTRUCTORS = ("__init__", "__post_init__")
_SELF_MAKING = frozenset(["__class__", "__init__", "replace", "type"])
"""The names by which a method may make another instance of its own class."""


def unused_constructors(root: Item) -> list[Item]:
    classes = {it.original: it for it in reached_from(root) if it.record["kind"] == "class"}
    constructors = {
        cls: [linked for name, linked in item.links if name in _CONSTRUCTORS]
        for cls, item in classes.items()
    }

    def successors(use: tuple[Item, bool]) -> Iterator[tuple[Item, bool]]:
        item, is_held = use
        yield from _links(item)
        if item.record["kind"] == "class" and (is_held or _makes_itself(item.original)):
            ancestry = item.original.__mro__
            yield from ((it, True) for cls in ancestry for it in constructors.get(cls, ()))

    seen = reachable([(root, True)], successors)
    return [it for each in constructors.values() for it in each if (it, True) not in seen]


def _links(item: Item) -> Iterator[tuple[Item, bool]]:
    """What code that has `item` can get at, and whether as a value that it could call."""
    record = item.record
    if isinstance(code := item.original, Code):  # its module has the globals of other code too
        yield from ((it, True) for it in code.globals.values() if isinstance(it, Item))
        return
    if record.get("state", {}).get("initialises"):
        yield record["object"].record["class"], True
    for name, linked in item.links:
        if record["kind"] == "class" and name in _CONSTRUCTORS:
            continue
        if name not in (ASIDE, "__class__"):  # the latter is the cell behind `super()`
            yield linked, linked not in (record.get("class"), *record.get("bases", ()))


def _makes_itself(cls: type) -> bool:
    return any(
        type(member) is classmethod or not _SELF_MAKING.isdisjoint(mentioned_names(fn))
        for name, member in all_members(cls)
        for fn in functions_in(member)
        if name not in _CONSTRUCTORS and type(fn) is FunctionType and _is_stored(fn)
    )


def _is_stored(fn: FunctionType) -> bool:
    return not (is_library(fn) or is_ours(fn) or is_generated(fn))
