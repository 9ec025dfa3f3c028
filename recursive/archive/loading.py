"""Read an archive."""

from __future__ import annotations

import io
from collections.abc import Iterable, MutableMapping
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from recursive.annotations.declared import describe
from recursive.archive import container, kinds  # noqa: F401 (the makers)
from recursive.archive.container import ArchiveReader, Permissions, blaming, read_buffers
from recursive.archive.manifest import check_chains
from recursive.archive.marshalling import ArchiveMarshaller
from recursive.archive.table import Fields, Table
from recursive.binding.callables import ScriptCallable
from recursive.binding.handles import has_member
from recursive.binding.session import Options, Session
from recursive.core.base.unsaved import Unsaved, complaint
from recursive.core.objects.arrays import Array
from recursive.core.objects.instances import is_model_class
from recursive.core.objects.libraries import module_in_large_library
from recursive.core.objects.stored import stored_in
from recursive.core.sandbox import Forbidden, Sandbox, new_sandbox
from recursive.core.sandbox.proxies import Inert
from recursive.core.support.errors import ArchiveError, ArgumentError, CompileError
from recursive.core.support.files import File
from recursive.slots import ModuleRecord, Place, Slots
from recursive.state.checks import checked_names


def load(
    file: File,
    extra_files: MutableMapping[str, Any] | None,
    allow: Iterable[str],
    buffers: list[Array] | None = None,
) -> Any:
    """`buffers` is the memory for the arrays, if the caller has read it already."""
    if not isinstance(extra_files, MutableMapping | None):
        raise ArgumentError(f"extra_files: expected a dict, found {describe(extra_files)}")
    if allow is not Sandbox.EVERYTHING:
        allow = checked_names(allow, "allow", "the names of modules")
    sandbox = new_sandbox(allow)
    with container.reading(file) as reader:
        manifest = reader.manifest()
        extras = {name: _extra_file(reader, name) for name in extra_files or ()}
        table = Table(reader, buffers or read_buffers(reader), sandbox)
        with blaming(container.MANIFEST):
            scripted = _remake(Fields(manifest, table))
    if extra_files is not None:
        extra_files.update(extras)
    return scripted


def try_loading(
    members: dict[str, bytes], buffers: list[Array], allow: Permissions
) -> tuple[int | None, ArchiveError] | None:
    """Why `load` would refuse an archive, with the object at fault if there is one."""
    container.write(stream := io.BytesIO(), members, [])
    reader = ArchiveReader(stream)
    sandbox = new_sandbox(Sandbox.EVERYTHING if allow is None else allow)
    table = Table(reader, [it.view() for it in buffers], sandbox, is_trial=True)
    try:
        with blaming(container.MANIFEST):
            _remake(Fields(reader.manifest(), table))
    except Forbidden:
        return None  # whoever loads it may allow more
    except ArchiveError as error:
        return table.current, error
    return None


def _extra_file(reader: ArchiveReader, name: str) -> bytes:
    if (member := f"{container.EXTRA}{name}") not in reader.sizes:
        held = ", ".join(map(repr, reader.sizes_in(container.EXTRA))) or "none"
        raise ArchiveError(f"the archive has no extra file {name!r}; it has {held}")
    return reader.read(member)


def _remake(manifest: Fields) -> Any:
    table, saved = manifest.table, manifest.group("options")
    options = Options(**{name: saved.plain(name, bool) for name in vars(Options())})
    sandbox = None if table.sandbox.is_open else table.sandbox
    session = table.session = Session(options, sandbox=sandbox)
    check_chains(objects := manifest.plains("objects", dict))
    table.remake(objects, manifest.plains("order", int))
    if table.is_trial and table.order:
        return None  # the entries are checked against state that is not restored
    classes = [made for made in table.objects if table.kinds[id(made)] == "class"]
    marshaller = ArchiveMarshaller(classes, table.spelled, table.sandbox)
    marshaller.adopt(session.executor.program)
    session.marshaller = table.facts.marshaller = marshaller
    root = manifest.value("root")
    if type(root) is Inert:
        raise root.refusal()
    if type(root) is Unsaved:
        raise ArchiveError(complaint(root))
    records = [_record(fields, session) for fields in manifest.groups("converted")]
    session.expect_replacements()
    arrays = [made for made in table.objects if issubclass(type(made), np.ndarray)]
    try:
        session.adopt([record for record in records if record], arrays)
        return _scripted(session, root, manifest.plains("entries", str))
    except CompileError as error:
        raise ArchiveError(f"the archive's code cannot be compiled: {error}") from error


def _record(fields: Fields, session: Session) -> ModuleRecord[Session] | None:
    if not is_model_class(type(target := fields.value("object"))):
        return None  # its class is not permitted
    slots = fields.value("slots", Slots | None) or Slots()
    return ModuleRecord(target, slots, Place(fields.text("path")), session, fields.flag("training"))


def _scripted(session: Session, root: Any, entries: list[str]) -> Any:
    if type(root) in (FunctionType, MethodType):
        fn = getattr(root, "__func__", root)
        if type(fn) is not FunctionType or not (
            stored_in(fn.__globals__) or module_in_large_library(fn)
        ):
            raise ValueError("its root is not a stored function")
        methods = session.methods
        scripted = methods.function(fn) if fn is root else methods.bind(root, root.__self__)
        assert isinstance(scripted, ScriptCallable)
        scripted.compile()
        return scripted
    if not is_model_class(type(root)):
        raise ValueError("its root is neither a module nor a function")
    for name in entries:
        if not has_member(root, name):
            raise ValueError(f"its root has no entry {name!r}")
    return session.enter(root, entries)
