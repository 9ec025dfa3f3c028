"""Describe an archive without loading it: no object is made, and no stored code is compiled."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from inspect import Signature
from typing import Any

import numpy as np

from recursive.annotations.signatures import Verbatim
from recursive.archive import container
from recursive.archive.container import blaming
from recursive.archive.manifest import Manifest
from recursive.archive.permissions import Permission, permissions_of
from recursive.archive.stubs import bare_signature
from recursive.archive.survey import Json
from recursive.core.support.files import File

_MAX_TEXT = 200
"""Declared types share their parts, so the text of one could be of any length."""
_PLAIN_DTYPE = re.compile(r"[<>|=][biufcmMSU]\d+(\[\w+\])?")


@dataclass
class Part:
    """A submodule or an array, under the name that its module gives it."""

    depth: int
    name: str
    kind: str
    """`module`, `parameter` or `buffer`."""
    type: str
    bytes: int = 0


@dataclass
class Summary:
    version: int
    sizes: dict[str, int]
    tree: list[Part]
    schemas: list[str]
    permissions: list[Permission]
    extra_files: dict[str, int]


def summarise(file: File) -> Summary:
    with container.reading(file) as reader, blaming(container.MANIFEST):
        manifest = Manifest(reader)
        tree, schemas = list(_tree(manifest)), list(_Schemas(manifest).of_entries())
        permissions = permissions_of(manifest)
    arrays = reader.sizes.get(container.ARRAYS, 0)
    code, extras = sum(reader.sizes_in(container.CODE).values()), reader.sizes_in(container.EXTRA)
    sizes = {"total": sum(reader.sizes.values()), "arrays": arrays, "code": code}
    return Summary(manifest.fields["version"], sizes, tree, schemas, permissions, extras)


def _tree(manifest: Manifest) -> Iterator[Part]:
    """Each object once, under its first name."""
    kinds = {
        (it["object"][0], *map(str, slot["keys"])): slot["is"]
        for it in manifest.fields["converted"]
        for slot in manifest.record(it.get("slots")).get("kinds", ())
    }
    root = manifest.fields["root"]
    root = manifest.record(root).get("self", root)
    if (record := manifest.record(root))["kind"] == "function":
        yield Part(0, "", "module", f"function {record['qualname']}")
        return
    modules = {root[0], *(it["object"][0] for it in manifest.fields["converted"])}
    pending: list[tuple[int, int, tuple[str, ...], Any]] = [(0, root[0], (), root)]
    seen, restored = set(), _restored(manifest)
    while pending:
        depth, owner, keys, value = pending.pop()
        if not (record := manifest.record(value)) or value[0] in seen:
            continue
        seen.add(value[0])
        name = ".".join(keys[keys[:1] == ("_items",) :])  # as in `Sequential`
        if record["kind"] == "array":
            kind = str(kinds.get((owner, *keys), "buffer"))
            yield Part(depth, name, kind, *_describe_array(manifest, record))
            continue
        if value[0] in modules:
            yield Part(depth, name, "module", _name(manifest.record(record.get("class"))))
            depth, owner, keys = depth + 1, value[0], ()
        held = [*_held(record), *restored.get(value[0], ())]
        pending += reversed([(depth, owner, (*keys, str(key)), it) for key, it in held])


def _held(record: Json) -> Iterator[tuple[object, Any]]:
    if record.get("kind") in ("list", "tuple", "deque"):
        yield from enumerate(record.get("items", ()))
    elif record.get("kind") == "dict":
        yield from zip(record.get("keys", ()), record.get("values", ()), strict=True)
    yield from record.get("attributes", {}).items()


def _restored(manifest: Manifest) -> dict[int, list[tuple[object, Any]]]:
    """What the recipes give to their objects."""
    return {
        it["object"][0]: [*_held(it), *_held(manifest.record(it.get("argument")))]
        for it in map(manifest.record, manifest.of_kind("recipe"))
    }


def _describe_array(manifest: Manifest, record: Json) -> tuple[str, int]:
    shape, dtype = [int(n) for n in record["shape"]], manifest.record(record["dtype"])
    name, itemsize = "object" if "code" in dtype else "record", int(dtype.get("itemsize", 8))
    if _PLAIN_DTYPE.fullmatch(code := dtype.get("code", "")):
        name, itemsize = np.dtype(code).name, np.dtype(code).itemsize
    if len(shape) > 64 or not 0 <= (size := math.prod(shape) * itemsize) < 1 << 63:
        raise ValueError("an array has an impossible shape")
    return f"{name}[{','.join(map(str, shape))}]", size


def _name(record: Json) -> str:
    """That of a class."""
    module, _, name = str(record.get("name", "Any")).rpartition(":")
    return f"np.{name}" if module == "numpy" else name


class _Schemas:
    """Spells the entries' signatures from the manifest."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._declared: dict[int, str] = {}
        for (index,) in manifest.of_kind("declared"):  # its parts come before it
            self._declared[index] = self._spell(manifest.records[index])[:_MAX_TEXT]

    def of_entries(self) -> Iterator[str]:
        manifest, root = self._manifest, self._manifest.record(self._manifest.fields["root"])
        if root["kind"] in ("function", "method"):
            yield from self._of_function(root.get("function", manifest.fields["root"]), "")
        for name in dict.fromkeys(manifest.fields["entries"]):
            table = manifest.record(manifest.member(root.get("class"), "__overloads__"))
            listed = manifest.record(dict(_held(table)).get(name) if table else None)
            for meant in listed.get("items", [name]):
                own = root.get("attributes", {}).get(meant)
                yield from self._of_function(own or manifest.member(root.get("class"), meant), name)

    def _of_function(self, value: Any, name: str) -> Iterator[str]:
        record = self._manifest.record(value)
        inner = record.get("inner") or record.get("attributes", {}).get("__wrapped__")
        record = self._manifest.record(inner) or record
        if record.get("kind") != "function":
            yield f"{name}(...)"
            return
        for function in [*map(self._manifest.record, record.get("overloads", ()))] or [record]:
            yield self._signature(function, name or function["name"])

    def _signature(self, function: Json, name: str) -> str:
        bare = bare_signature(self._manifest.definition(self._manifest.record(function["code"])))
        positional = [key for key, it in bare.parameters.items() if it.kind < it.VAR_POSITIONAL]
        defaults = dict(zip(positional[::-1], function.get("defaults", [])[::-1], strict=False))
        defaults |= function.get("keyword_defaults", {})
        shown = {key: _shown(it) for key, it in defaults.items()}
        declared = function.get("declared", {})
        hints = {key: Verbatim(self._declared[index]) for key, (index,) in declared.items()}
        parameters = [
            it.replace(default=shown.get(key, it.empty), annotation=hints.get(key, it.empty))
            for key, it in bare.parameters.items()
        ]
        result = hints.get("return", Signature.empty)
        return f"{name}{Signature(parameters, return_annotation=result)}"

    def _spell(self, record: Json) -> str:
        parts = [self._declared[index] for (index,) in record.get("parts", ())]
        classes = [_name(self._manifest.record(cls)) for cls in record.get("classes", ())]
        match record["form"], classes:
            case "none", _:
                return "None"
            case "union", _:
                return " | ".join(parts)
            case "array", _:
                return f"NDArray[{' | '.join(classes)}]"
            case "literal", _:
                return f"Literal[{', '.join(repr(_shown(v)) for v in record['values'])}]"
            case "collection", ["tuple"]:
                return f"tuple[{parts[0]}, ...]"
            case ("collection" | "mapping", [cls]) | ("tuple", ["tuple" as cls]):
                return f"{cls}[{', '.join(parts) or '()'}]"
        return classes[0] if classes else str(record.get("name", "Any"))


def _shown(value: Any) -> object:
    return Verbatim("...") if type(value) is list else value
