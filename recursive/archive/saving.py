"""Write an archive, once a trial has shown that `load` opens it."""

from __future__ import annotations

import hashlib
import json
import re
from collections import deque
from collections.abc import Mapping
from typing import Any

from recursive.annotations.declared import describe
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.archive import container, kinds
from recursive.archive.class_map import full_name
from recursive.archive.container import Permissions
from recursive.archive.kinds.modules import Packages
from recursive.archive.loading import try_loading
from recursive.archive.needs import check_needs, unused_constructors
from recursive.archive.stubs import MAX_CODE_BYTES
from recursive.archive.survey import (
    Json,
    Saved,
    Survey,
    Unsavable,
    in_order,
    parts_first,
    reached_from,
)
from recursive.binding.callables import ScriptCallable
from recursive.binding.handles import has_member
from recursive.binding.session import Session
from recursive.core.objects.arrays import Array
from recursive.core.objects.mro import ABSENT, class_member
from recursive.core.objects.stored import ClassCache, Policy, stored_in
from recursive.core.sandbox.proxies import Proxy
from recursive.core.support.errors import ArchiveError, ArgumentError
from recursive.core.support.files import File
from recursive.slots import Handle, Slots, attached_slots

_MAX_ATTEMPTS = 16
_loadable: deque[bytes] = deque(maxlen=64)
"""The digests of drafts that have loaded, so that a module which is sent often is tried once."""


def save(
    scripted: Any, file: File, extra_files: Mapping[str, str | bytes] | None
) -> _UnwrittenArchive:
    """Write an archive. Its draft has a copy's permissions, which the file omits."""
    extras = _checked_extras({} if extra_files is None else extra_files)
    draft = draft_of(scripted)
    container.write(file, {**draft.members, **extras}, draft.buffers)
    return draft


def draft_of(scripted: Any) -> _UnwrittenArchive:
    if issubclass(type(scripted), Handle):
        record = scripted.__record__
        session, target, label = record.session, record.target, str(record.place)
        entries = [name for name in session.entry_names if has_member(record.target, name)]
    elif isinstance(scripted, ScriptCallable):
        session, target, entries = scripted.session, scripted.original, []
        label = target.__qualname__
    else:
        raise ArgumentError(
            f"save: expected a scripted module or function, found {describe(scripted)}\n"
            "hint: save what `script` returns"
        )
    if session.marshaller:
        session.marshaller.flush()
    return _loadable_draft(session, target, label, entries)


@dataclass
class _UnwrittenArchive:
    """The contents of an archive, before they are written."""

    root: Saved
    items: list[Saved]
    members: dict[str, bytes]
    buffers: list[Array]
    permissions: Permissions

    @property
    def digest(self) -> bytes:
        """A hash of all that decides whether it loads, which the numbers in its arrays do not."""
        digests = (hashlib.sha256(data).digest() for data in self.members.values())
        return hashlib.sha256(b"".join(digests) + repr(self.permissions).encode()).digest()


def _loadable_draft(
    session: Session, target: Any, label: str, entries: list[str]
) -> _UnwrittenArchive:
    """An object that `load` could not make becomes a placeholder, if the entries can do without."""
    draft = _draft(survey := Survey(session, kinds.describe, None), target, label, entries)
    if survey.withholds_state and (constructors := unused_constructors(draft.root)):
        for item in constructors:
            reason = "a constructor, which may spell out what a class keeps out of its state"
            survey.leave_out(item, Unsavable(reason, blocks=False))
        draft = _draft(Survey(session, kinds.describe, survey), target, label, entries)
    for attempts_left in reversed(range(_MAX_ATTEMPTS)):
        if (digest := draft.digest) in _loadable:
            return draft
        if not (fault := try_loading(draft.members, draft.buffers, draft.permissions)):
            _loadable.append(digest)
            return draft
        index, error = fault
        reason = re.sub(r"^the archive is corrupted: (object \d+ \(\w+\): )?", "", str(error))
        if index is None or not attempts_left:
            break
        survey.leave_out(draft.items[index], Unsavable(f"something that would not load ({reason})"))
        draft = _draft(Survey(session, kinds.describe, survey), target, label, entries)
    path = label if index is None else draft.items[index].path
    raise ArchiveError(f"cannot save {path}, since it would not load: {reason}") from error


def _draft(survey: Survey, target: Any, label: str, entries: list[str]) -> _UnwrittenArchive:
    session = survey.session
    survey.helper(Packages).add_home(target)
    root = survey.item(target, label)
    survey.finish()
    _make_callable(survey, root)
    check_needs(root, entries, survey.restorers)
    if root.problem:
        raise ArchiveError(f"cannot save {label}: it is {root.problem.reason}")
    converted = _describe_converted(survey, root)
    _check_enums(items := in_order(root))
    manifest = {
        "format": container.FORMAT,
        "version": container.VERSION,
        "options": vars(session.options),
        "root": root,
        "entries": entries,
        "converted": converted,
    }
    if any(item.record["kind"] in ("recipe", "reduced") for item in items):
        manifest["order"] = _order_of_restoring(root, items)
    members = {container.MANIFEST: _spell(manifest, items)}
    for item in items:
        if item.record["kind"] == "code":
            members[item.record["file"]] = survey.code[item.record["file"]].encode()
    for name, data in members.items():
        if len(data) > (MAX_CODE_BYTES if name != container.MANIFEST else container.MAX_JSON_BYTES):
            raise ArchiveError(f"cannot save {label}: {name} is too large, at {len(data)} bytes")
    permissions = _permissions(session.executor.program.sandbox, items)
    return _UnwrittenArchive(root, items, members, survey.buffers, permissions)


def _check_enums(items: list[Saved]) -> None:
    """In one archive, nothing would translate between an enum and a loaded module's copy of it."""
    homes: dict[object, ClassCache | None] = {}
    for item in (it for it in items if "enum" in it.record):
        home = ClassCache.about(cls := item.original)
        if homes.setdefault(full_name(cls), home) is not home:
            raise ArchiveError(
                f"cannot save {item.path}: the model has `{cls.__name__}` and a loaded copy of it\n"
                "hint: save the loaded module by itself, or build the model from its source"
            )


def _order_of_restoring(root: Saved, items: list[Saved]) -> list[int]:
    """As in `pickle`, an object is restored, or a key hashed, after all that it holds."""
    indices = {item: index for index, item in enumerate(items)}
    late = ("dict", "recipe", "reduced", "set", "wrapper")
    return [indices[item] for item in parts_first(root) if item.record["kind"] in late]


def _permissions(sandbox: Policy | None, items: list[Saved]) -> Permissions:
    """An archive is loaded into one sandbox, so that allows only what those of all its parts do."""
    codes = (item.original for item in items if item.record["kind"] == "code")
    stored = filter(None, (stored_in(code.namespace) for code in codes))
    sandboxes = set(filter(None, [sandbox, *(it.sandbox for it in stored)]))
    if not sandboxes:  # a proxy is saved by name, and must not come back as the real thing
        return () if any(issubclass(type(item.original), Proxy) for item in items) else None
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


def _make_callable(survey: Survey, root: Saved) -> None:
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


def _describe_converted(survey: Survey, root: Saved) -> list[Json]:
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


def _spell(manifest: Json, items: list[Saved]) -> bytes:
    """JSON with one line for each object, in which a reference is `[index]`."""
    references = {item: [index] for index, item in enumerate(items)}
    encode = json.JSONEncoder(separators=(",", ":"), default=references.__getitem__).encode
    objects = ",\n".join(encode(item.record) for item in items)
    return f'{encode(manifest)[:-1]},"objects":[\n{objects}\n]}}\n'.encode()
