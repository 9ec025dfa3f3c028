"""An archive's table as plain data, for looking at it without making any of its objects."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Iterator
from typing import Any

from recursive.archive.container import ArchiveReader
from recursive.archive.stubs import MAX_CODE_BYTES, take_apart
from recursive.archive.survey import Json
from recursive.core.support.reachable import breadth_first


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

    def ancestry(self, cls: Any) -> Iterator[Json]:
        """A class, then its bases, each once."""
        classes = breadth_first([cls], lambda it: self.record(it).get("bases", ()), repr)
        return map(self.record, classes)

    def member(self, cls: Any, name: str) -> Any:
        tables = (record.get("members", {}) for record in self.ancestry(cls))
        return next((table[name] for table in tables if name in table), None)
