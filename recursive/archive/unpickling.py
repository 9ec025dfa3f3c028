"""Compile once in each worker, though every task brings the same pickle again.

The first load of an archive is kept as a template, which is never run. Each unpickling gets a copy
of its state, and shares its classes and plans. That shares globals, class attributes and captured
variables too, so a program that may change those is loaded afresh each time.
"""

from __future__ import annotations

import hashlib
import io
from collections import OrderedDict
from typing import Any, NamedTuple

from recursive.archive.container import ArchiveReader, Permissions
from recursive.archive.loading import load
from recursive.binding.callables import ScriptCallable
from recursive.binding.session import Session
from recursive.convert.inventory import Inventory
from recursive.convert.object_graph import Share, shares_state
from recursive.convert.writes import Writes
from recursive.core.sandbox import Sandbox
from recursive.core.support.locking import COMPILER
from recursive.slots import Kind, unwrap
from recursive.state import tree

MAX_TEMPLATES = 16
MAX_TEMPLATE_BYTES = 1 << 30
"""The limit on all templates together. The latest is kept, whatever its size."""

_Key = tuple[bytes, Permissions]


class _Template(NamedTuple):
    scripted: Any
    """None for a program whose copies would not be independent."""
    size: int


_templates: OrderedDict[_Key, _Template] = OrderedDict()


def unpickle(archive: bytes, allow: Permissions) -> Any:
    key = hashlib.sha256(archive).digest(), allow
    with COMPILER:  # a worker's threads often start on the same pickle together
        if key not in _templates:
            scripted = _load(archive, allow)
            if _has_recipes(archive) or not _is_reusable(scripted):
                _keep(key, _Template(None, 0))
                return scripted
            _keep(key, _Template(scripted, len(archive)))
        _templates.move_to_end(key)
        template = _templates[key].scripted
    return _load(archive, allow) if template is None else _copy(template)


def _load(archive: bytes, allow: Permissions) -> Any:
    """What was not confined is allowed everything, since a pickle can run anything anyway."""
    return load(io.BytesIO(archive), None, Sandbox.EVERYTHING if allow is None else allow)


def _keep(key: _Key, template: _Template) -> None:
    while _templates and (
        len(_templates) >= MAX_TEMPLATES
        or sum(kept.size for kept in _templates.values()) + template.size > MAX_TEMPLATE_BYTES
    ):
        _templates.popitem(last=False)
    _templates[key] = template


def _parts(scripted: Any) -> tuple[Session, Any]:
    """The session, and the object or function that was scripted."""
    if not isinstance(scripted, ScriptCallable):
        return scripted.__record__.session, unwrap(scripted)
    return scripted.session, getattr(scripted.original, "__self__", scripted.original)


def _has_recipes(archive: bytes) -> bool:
    """Whether objects restore themselves, which each copy must then do for itself."""
    return "order" in ArchiveReader(io.BytesIO(archive)).manifest()


def _is_reusable(scripted: Any) -> bool:
    session, root = _parts(scripted)
    inventory = Inventory(root)
    is_passive = inventory.has_passive_surroundings(session.records)
    is_passive &= not shares_state(root)
    return is_passive and not Writes(inventory).may_change_surroundings()


def _copy(template: Any) -> Any:
    session, root = _parts(template)
    is_callable = isinstance(template, ScriptCallable)
    if is_callable and root is template.original:
        return template  # a function has no state
    session = session.fork(share_code=True)
    # Sharing spares a copy of what is read-only, but would tie the parameters as well.
    has_parameters = any(tree.named_arrays(root, Kind.PARAMETER))
    root = session.convert(root, Share.NOTHING if has_parameters else Share.PARAMETERS)
    if is_callable:
        return session.methods.method(template.original.__func__, root)
    return session.handle_on(root)
