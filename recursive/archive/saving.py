"""Write an archive."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from recursive.annotations.declared import describe
from recursive.archive import Permissions, container, kinds
from recursive.archive.buffers import write_buffers
from recursive.archive.chains import MAX_CHAIN, check_chains
from recursive.archive.container import File
from recursive.archive.needs import check_needs
from recursive.archive.packages import package_of
from recursive.archive.stubs import MAX_CODE_BYTES
from recursive.archive.survey import Item, Json, Survey, in_order, reached_from
from recursive.callables import ScriptCallable
from recursive.core.errors import ArchiveError, ArgumentError
from recursive.core.sandbox import Sandbox
from recursive.core.sandbox.standins import StandIn
from recursive.core.stored import stored_in
from recursive.handles import has_member
from recursive.objects import ABSENT, class_member
from recursive.scripting import script
from recursive.slots import Handle, Slots, attached_slots
from recursive.tracing.compiling import compiled_behind


def save(scripted: Any, file: File, extra_files: Mapping[str, str | bytes] | None) -> Permissions:
    """Returns what a copy may do without gaining on the original. The file does not say."""
    extras = _checked_extras({} if extra_files is None else extra_files)
    if not issubclass(type(scripted), Handle) and compiled_behind(scripted):
        scripted = script(scripted)  # which serves every signature, as no one trace does
    if issubclass(type(scripted), Handle):
        record = scripted.__record__
        session, target, label = record.session, record.target, str(record.place)
        entries = [name for name in session.entry_names if has_member(record, name)]
    elif isinstance(scripted, ScriptCallable):
        session, target, entries = scripted.session, scripted.original, []
        label = target.__qualname__
    else:
        raise ArgumentError(
            f"save: expected a scripted module or function, found {describe(scripted)}\n"
            "hint: save what `script` returns"
        )
    survey = Survey(session, kinds.describe)
    survey.packages.home.add(package_of(type(target)))
    root = survey.item(target, label)
    survey.finish()
    _make_callable(survey, root)
    check_needs(root, entries)
    if root.problem:
        raise ArchiveError(f"cannot save {label}: it is {root.problem.reason}")
    converted = _describe_converted(survey, root)
    items = in_order(root)
    manifest = {
        "format": container.FORMAT,
        "version": container.VERSION,
        "options": vars(session.options),
        "root": root,
        "entries": entries,
        "converted": converted,
    }
    members = {container.MANIFEST: _spell(manifest, items)}
    if len(items) > MAX_CHAIN:  # never write what could not be read
        check_chains(json.loads(members[container.MANIFEST])["objects"])
    for item in items:
        if item.record["kind"] == "code":
            members[item.record["file"]] = survey.code[item.record["file"]].encode()
    for name, data in members.items():
        if len(data) > (MAX_CODE_BYTES if name != container.MANIFEST else container.MAX_JSON_BYTES):
            raise ArchiveError(f"cannot save {label}: {name} is too large, at {len(data)} bytes")
    with container.writing(file) as writer:
        for name, data in {**members, **extras}.items():
            writer.write(name, data)
        write_buffers(writer, survey.buffers)
    return _permissions(session.executor.program.sandbox, items)


def _permissions(sandbox: Sandbox | None, items: list[Item]) -> Permissions:
    """An archive is loaded into one sandbox, so that allows only what those of all its parts do."""
    codes = (item.original for item in items if item.record["kind"] == "code")
    stored = filter(None, (stored_in(code.namespace) for code in codes))
    sandboxes = set(filter(None, [sandbox, *(it.sandbox for it in stored)]))
    if not sandboxes:  # a stand-in is saved by name, and must not come back as the real thing
        return () if any(issubclass(type(item.original), StandIn) for item in items) else None
    names = {name for it in sandboxes for name in it.allow}
    return tuple(sorted(name for name in names if all(it.allows(name) for it in sandboxes)))


def _checked_extras(extra_files: Mapping[str, str | bytes]) -> dict[str, bytes]:
    if not isinstance(extra_files, Mapping):
        raise ArgumentError(f"extra_files: expected a dict, found {describe(extra_files)}")
    for name, contents in extra_files.items():
        parts = name.split("/") if isinstance(name, str) and name.isprintable() else [""]
        if any(part in ("", ".", "..") or "\\" in part for part in parts):
            raise ArgumentError(f"extra_files: expected a relative file name, found {name!r}")
        if not isinstance(contents, (str, bytes, bytearray, memoryview)):
            found = describe(contents)
            raise ArgumentError(f"extra_files[{name!r}]: expected bytes or str, found {found}")
    return {
        container.EXTRA + name: contents.encode() if isinstance(contents, str) else bytes(contents)
        for name, contents in sorted(extra_files.items())
    }


def _make_callable(survey: Survey, root: Item) -> None:
    """A scripted module inside another is saved as its object, which must be as callable."""
    called = tuple(survey.called_through_handles)
    for item in reached_from(root) if called else ():
        if item.record["kind"] != "class" or not issubclass(cls := item.original, called):
            continue
        forward = class_member(cls, "forward")
        if class_member(cls, "__call__") is ABSENT and forward is not ABSENT:
            with survey.within(item):
                item.record["state"]["members"].update(survey.members({"__call__": forward}))
    survey.finish()


def _describe_converted(survey: Survey, root: Item) -> list[Json]:
    """What the session knows of its objects, beyond their attributes."""
    described = []
    for item in reached_from(root):
        record = survey.session.records.get(id(item.original))
        if (
            slots := record.slots if record else attached_slots(item.original)
        ) and not item.problem:
            training = record.training if record else True
            described.append({"object": item, "path": item.path, "training": training})
            if slots != Slots():
                with survey.within(item):
                    described[-1]["slots"] = survey.item(slots)
    survey.finish()
    return described


def _spell(manifest: Json, items: list[Item]) -> bytes:
    """JSON with one line for each object, in which a reference is `[index]`."""
    references = {item: [index] for index, item in enumerate(items)}
    encode = json.JSONEncoder(separators=(",", ":"), default=references.__getitem__).encode
    objects = ",\n".join(encode(item.record) for item in items)
    return f'{encode(manifest)[:-1]},"objects":[\n{objects}\n]}}\n'.encode()
