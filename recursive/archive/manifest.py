"""An archive's table as plain data, for looking at it without making any of its objects."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Iterator
from typing import Any

from recursive.archive.container import ArchiveReader
from recursive.archive.stubs import MAX_CODE_BYTES, take_apart
from recursive.archive.survey import Json
from recursive.core.support.errors import ArchiveError
from recursive.core.support.reachable import breadth_first, depth_first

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
"""The kinds that Python frees by recursion, unlike lists, dicts and instances, and their links."""


class Manifest:
    """A value is the archive's own spelling of one: a literal, or `[index]` for a record."""

    def __init__(self, reader: ArchiveReader) -> None:
        self._reader, self.fields = reader, reader.manifest()
        self.records: list[Json] = self.fields["objects"]

    def record(self, value: Any) -> Json:
        """The record behind a reference, with its state among its fields. A literal's is empty."""
        if type(value) is not list:
            return {}
        (index,) = value
        if type(index) is not int or not 0 <= index < len(self.records):
            raise ValueError("it refers to an object that does not exist")
        return {**self.records[index], **self.records[index].get("state", {})}

    def definition(self, code: Json) -> ast.FunctionDef:
        """The stored text of a function, parsed and never compiled."""
        text = self._reader.read(code["file"], MAX_CODE_BYTES)
        with warnings.catch_warnings(action="ignore"):
            return take_apart(ast.parse(text))[0]

    def of_kind(self, kind: str) -> list[Any]:
        return [[index] for index, record in enumerate(self.records) if record["kind"] == kind]

    def member(self, cls: Any, name: str) -> Any:
        """What a class or the nearest of its bases has under `name`."""
        ancestry = breadth_first([cls], lambda it: self.record(it).get("bases", ()), repr)
        tables = (self.record(it).get("members", {}) for it in ancestry)
        return next((table[name] for table in tables if name in table), None)


def check_chains(records: list[Json]) -> None:
    """Refuse a chain that would overflow the C stack when freed. Records may be malformed."""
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
