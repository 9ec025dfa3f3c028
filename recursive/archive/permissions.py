"""Say from an archive's text what its code would need in `allow=`.

The sandbox itself is asked about each name, so only the safe modules are imported. This is a
forecast: what code finds by `getattr`, or on a value that it computes, shows only when it runs.
"""

from __future__ import annotations

import ast
import builtins
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.archive.manifest import Manifest
from recursive.archive.survey import Json
from recursive.core.objects.introspection import CONSTRUCTORS, is_dunder
from recursive.core.sandbox import new_sandbox
from recursive.core.sandbox.proxies import Inert
from recursive.core.support.errors import ArchiveError
from recursive.core.support.reachable import Worklist

_ONE = (
    *("argument", "class", "code", "contents", "factory", "function", "inner", "maker"),
    *("metaclass", "owner", "self", "setstate"),
)
_MANY = ("arguments", "bases", "cells", "defaults", "functions", "items", "keys", "values")
_NAMED = ("attributes", "keyword_defaults", "keywords", "members")
"""The fields of a record that lead to others."""


@dataclass
class Permission:
    module: str
    uses: list[str]
    is_for_entries: bool
    """If not, only other methods, or constructors that no entry calls, need it."""


def permissions_of(manifest: Manifest) -> list[Permission]:
    root, entries = manifest.fields["root"], manifest.fields["entries"]
    needed = _PermissionSearch(manifest, entries).needs([root, *manifest.of_kind("recipe")])
    others = _PermissionSearch(manifest, ()).needs(manifest.of_kind("function"))
    return [
        *(Permission(module, _longest(needed[module]), True) for module in sorted(needed)),
        *(Permission(it, _longest(others[it]), False) for it in sorted(others.keys() - needed)),
    ]


def _longest(uses: set[str]) -> list[str]:
    """`json.dumps` says all that `json` does."""
    return sorted(uses - {use.rpartition(".")[0] for use in uses})


class _PermissionSearch:
    """A member counts as used once any code that is reached spells its name."""

    def __init__(self, manifest: Manifest, names: Iterable[str]) -> None:
        self._manifest, self._sandbox = manifest, new_sandbox()
        self._pending: Worklist[Any] = Worklist(
            key=lambda it: it[0] if manifest.record(it) else None
        )
        self._pending.mention(names)
        self._needs: dict[str, set[str]] = defaultdict(set)

    def needs(self, roots: list[Any]) -> dict[str, set[str]]:
        self._pending.add(*roots)
        for record in filter(None, map(self._manifest.record, self._pending)):
            self._visit(record)
        return self._needs

    def _visit(self, record: Json) -> None:
        if record["kind"] == "library":
            self._ask(record["name"])
        elif record["kind"] == "code":
            self._read(record)
        elif record.get("initialises"):
            cls = self._manifest.record(record["object"]).get("class")
            self._pending.add(self._manifest.member(cls, "__init__"))
        self._pending.add(*(record[key] for key in _ONE if key in record))
        self._pending.add(*(value for key in _MANY for value in record.get(key, ())))
        is_selective = record["kind"] in ("class", "instance", "module")
        for name, value in (pair for key in _NAMED for pair in record.get(key, {}).items()):
            if not is_selective or (is_dunder(name) and name not in CONSTRUCTORS):
                self._pending.add(value)
            else:
                self._pending.add_when_named(name, value)

    def _read(self, code: Json) -> None:
        manifest, definition = self._manifest, self._manifest.definition(code)
        namespace = manifest.record(code["module"]).get("members", {})
        meanings = _meanings(definition)
        for first, *steps in _chains(definition):
            self._pending.mention(steps)
            first = meanings.get(first, first)
            record = manifest.record(namespace.get(first))
            if record.get("kind") == "library":
                self._ask(record["name"], *steps)
            elif first in namespace:
                self._pending.add(namespace[first])
                if record.get("kind") == "class":
                    self._pending.add(
                        *(manifest.member(namespace[first], it) for it in CONSTRUCTORS)
                    )
            elif first in vars(builtins):
                self._ask("io:open" if first == "open" else f"builtins:{first}", *steps)

    def _ask(self, name: str, *steps: str) -> None:
        module, _, path = name.partition(":")
        path = ".".join(filter(None, [path, *steps]))
        with suppress(ArchiveError):  # it does not exist, which no permission mends
            if type(found := self._sandbox.resolve(f"{module}:{path}")) is Inert:
                spelled = f"{module}.{path}".strip(".").removeprefix("builtins.")
                self._needs[found.needs].add(spelled)


def _meanings(definition: ast.FunctionDef) -> dict[str, str]:
    """The global that each local stands for, as after an `import`, or else an empty name."""
    nodes = list(ast.walk(definition))
    meanings = {node.arg: "" for node in nodes if isinstance(node, ast.arg)}
    stored = (node for node in nodes if isinstance(node, ast.Name) and type(node.ctx) is ast.Store)
    meanings |= {node.id: "" for node in stored}
    for node in nodes:
        match node:
            case ast.Assign(targets=[ast.Name(id=local)], value=ast.Name(id=other)):
                meanings[local] = meanings.get(other, other)
    return meanings


def _chains(definition: ast.FunctionDef) -> Iterator[list[str]]:
    """Each longest run such as `np.linalg.norm`. One that starts at no name starts with ""."""
    inner = {node.value for node in ast.walk(definition) if isinstance(node, ast.Attribute)}
    for node in ast.walk(definition):
        if isinstance(node, ast.Attribute | ast.Name) and node not in inner:
            steps: list[str] = []
            start: ast.expr = node
            while isinstance(start, ast.Attribute):
                steps.append(start.attr)
                start = start.value
            yield [start.id if isinstance(start, ast.Name) else "", *reversed(steps)]
