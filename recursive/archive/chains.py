"""Refuse chains of objects that Python would overflow the C stack to free.

Lists, dicts and instances are freed iteratively, so they may nest without limit. The kinds below
are not, and a manifest is checked for them before any of its objects is made.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from recursive.archive.survey import Json
from recursive.core.support.errors import ArchiveError
from recursive.core.support.reachable import depth_first

MAX_CHAIN = 2000

_LINKS = {
    "array": ("memory",),
    "cell": ("contents",),
    "cells": ("items",),
    "cycle": ("source",),
    "deque": ("items",),
    "dict": ("factory",),
    "exception": ("arguments",),
    "function": ("cells",),
    "iterator": ("sequence",),
    "member": ("owner",),
    "method": ("function", "self"),
    "partial": ("function",),
    "property": ("functions",),
    "value": ("parts",),
    "wrapper": ("inner",),
}


def check_chains(records: list[Json]) -> None:
    """Raise if a chain is too long. The records may be malformed in any way."""
    linked = {
        index: list(_references(record))
        for index, record in enumerate(records)
        if str(record.get("kind")) in _LINKS
    }
    lengths: dict[int, int] = {}
    for index in depth_first(linked, lambda it: linked.get(it, ()), int, is_post_order=True):
        if index in linked:  # a cycle counts once round
            lengths[index] = 1 + max((lengths.get(it, 0) for it in linked[index]), default=0)
            if lengths[index] > MAX_CHAIN:
                kind = records[index]["kind"]
                raise ArchiveError(f"a {kind} is nested past the limit of {MAX_CHAIN} levels")


def _references(record: Json) -> Iterator[int]:
    state = record.get("state")
    for group in (record, state) if type(state) is dict else (record,):
        for key in _LINKS[record["kind"]]:
            field: Any = group.get(key)
            for value in [field, *field] if type(field) is list else ():
                if type(value) is list and len(value) == 1 and type(value[0]) is int:
                    yield value[0]
