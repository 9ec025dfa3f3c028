"""What stored code may need, so that `save` can refuse to leave it out.

The search goes by names: a member of an object counts as used once any code that is reached spells
its name. An attribute, or a function marked `@ignore`, stops the save if an entry may use it. A
global stops it only if it is used on no branch, since a logger or a plot so often lies on one.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from dataclasses import field, replace
from types import FunctionType, ModuleType

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.archive.kinds.callables import is_ours
from recursive.archive.kinds.code import SavedCode
from recursive.archive.survey import ASIDE, Saved, reached_from
from recursive.core.analysis.reachability import compiled_nodes
from recursive.core.ir import Span, Value
from recursive.core.objects.directives import is_scripting
from recursive.core.objects.introspection import functions_in, mentioned_names
from recursive.core.objects.libraries import is_generated, is_library
from recursive.core.objects.mro import all_members
from recursive.core.objects.stored import unguarded
from recursive.core.ops import python
from recursive.core.support.errors import ArchiveError
from recursive.core.support.reachable import Worklist, reachable
from recursive.tracing.calls import TRACE_MARK

_CONSTRUCTORS = ("__init__", "__post_init__")
_SELF_MAKING = frozenset(["__class__", "__init__", "replace", "type"])
"""The names by which a method may make another instance of its own class."""


@dataclass(frozen=True)
class _Use:
    """How an item is reached. It is visited once for each way, wherever that lies."""

    span: Span | None = field(compare=False)
    is_sure: bool
    is_state: bool = False
    is_traced: bool = False
    """It lies in a traced model, whose trace has taken the place of its methods."""


def check_needs(root: Saved, entries: Iterable[str], restorers: Iterable[Saved]) -> None:
    _NeedSearch([*entries, "__call__"]).run(root, restorers)


class _NeedSearch:
    def __init__(self, entries: list[str]) -> None:
        self._pending: Worklist[tuple[Saved, _Use]] = Worklist(key=lambda pair: pair)
        self._mentions = dict.fromkeys(entries, _Use(None, is_sure=True))
        self._members: dict[str, list[tuple[Saved, _Use]]] = {}
        """By name: what the objects reached so far hold, and how each of those was reached."""

    def run(self, root: Saved, restorers: Iterable[Saved]) -> None:
        self._pending.add((root, _Use(None, is_sure=True, is_state=True)))
        self._pending.add(*((code, _Use(None, is_sure=True)) for code in restorers))
        for item, use in self._pending:
            self._visit(item, use)

    def _mention(self, name: str, use: _Use) -> None:
        if name not in self._mentions or use.is_sure > self._mentions[name].is_sure:
            self._mentions[name] = use
            for member, holder in self._members.get(name, ()):
                self._follow(member, holder, use)

    def _follow(self, member: Saved, holder: _Use, use: _Use) -> None:
        joined = replace(
            holder, span=use.span or holder.span, is_sure=use.is_sure and holder.is_sure
        )
        self._pending.add((member, joined))

    def _visit(self, item: Saved, use: _Use) -> None:
        if use.is_traced and issubclass(type(item.original), (type, FunctionType)):
            return
        if traces := _traces_of(item):
            self._pending.add(*((trace, _Use(use.span, use.is_sure)) for trace in traces))
            use = replace(use, is_traced=True)
        if problem := item.problem:
            if (use.is_sure or use.is_state) if problem.blocks is None else problem.blocks:
                raise _refusal(item, use)
        elif item.record["kind"] == "function":
            self._visit_function(item, use)
        else:
            if issubclass(type(item.original), (type, ModuleType)):
                use = _Use(use.span, use.is_sure)
            self._visit_links(item.links, use)

    def _visit_links(self, links: Iterable[tuple[str | None, Saved]], use: _Use) -> None:
        for name, linked in links:
            if name is None:
                self._pending.add((linked, use))
            elif name != ASIDE:
                self._members.setdefault(name, []).append((linked, use))
                if name in self._mentions:
                    self._follow(linked, use, self._mentions[name])

    def _visit_function(self, item: Saved, use: _Use) -> None:
        code: SavedCode = item.record["code"].original
        cells = {name: linked for name, linked in item.links if linked in item.record["cells"]}
        others = [
            link for link in item.links if link[1] not in (item.record["code"], *cells.values())
        ]
        self._visit_links(others, _Use(use.span, is_sure=False))
        is_trace = TRACE_MARK in vars(item.original)
        is_test = functools.partial(_means_is_scripting, code)
        for node, is_sure in compiled_nodes(code.graph.body, is_test, use.is_sure):
            name, here = node.attrs.get("name"), _Use(node.span, is_sure)
            if node.op is python.GETATTR:
                self._mention(node.attrs["name"], here)
            elif node.op is python.CELL_GET and name in cells:
                self._pending.add((cells[name], here))
            elif node.op is python.GLOBAL:
                found = code.globals.get(node.attrs["name"])
                is_called = isinstance(found, Saved) and type(found.original) is FunctionType
                self._use_global(found, replace(here, is_traced=is_trace and not is_called))
            elif node.op is python.IMPORT:
                self._use_global(code.globals.get(code.imports.get(node, "")), here)

    def _use_global(self, found: object, use: _Use) -> None:
        if isinstance(found, Saved):
            self._pending.add((found, use))


def _traces_of(instance: Saved) -> list[Saved]:
    cls = instance.record.get("class") if not instance.problem else None
    members = (member for _, member in cls.links) if isinstance(cls, Saved) else ()
    return [
        it
        for it in members
        if type(it.original) is FunctionType and TRACE_MARK in vars(it.original)
    ]


def _means_is_scripting(code: SavedCode, callee: Value) -> bool:
    if not (node := callee.node):
        return False
    if node.op is python.GLOBAL:
        return unguarded(code.namespace.get(node.attrs["name"])) is is_scripting
    return node.op is python.GETATTR and node.attrs["name"] == "is_scripting"


def _refusal(item: Saved, use: _Use) -> ArchiveError:
    assert item.problem
    lines = [f"cannot save {item.path}: it is {item.problem.reason}, and an entry needs it"]
    if use.span:
        lines = [f"{use.span}: {lines[0]}", *filter(None, [use.span.text])]
    hint = item.problem.hint or (
        "mark it @unused instead" if item.problem.blocks else "keep it out of what the entries use"
    )
    return ArchiveError(
        "\n".join([*lines, f"hint: {hint}, or use it under `if not is_scripting()`"])
    )


def unused_constructors(root: Saved) -> list[Saved]:
    """Those that no stored code can call, which may spell out what a class keeps out of its state.

    One that is called after all, as by `type(other)()`, is a placeholder and raises.
    """
    classes = {it.original: it for it in reached_from(root) if it.record["kind"] == "class"}
    constructors = {
        cls: [linked for name, linked in item.links if name in _CONSTRUCTORS]
        for cls, item in classes.items()
    }

    def successors(use: tuple[Saved, bool]) -> Iterator[tuple[Saved, bool]]:
        item, is_held = use
        yield from _links(item)
        if item.record["kind"] == "class" and (is_held or _makes_itself(item.original)):
            ancestry = item.original.__mro__
            yield from ((it, True) for cls in ancestry for it in constructors.get(cls, ()))

    seen = reachable([(root, True)], successors)
    return [it for each in constructors.values() for it in each if (it, True) not in seen]


def _links(item: Saved) -> Iterator[tuple[Saved, bool]]:
    """What code that has `item` can get at, and whether as a value that it could call."""
    record = item.record
    if isinstance(code := item.original, SavedCode):  # its module has the globals of other code too
        yield from ((it, True) for it in code.globals.values() if isinstance(it, Saved))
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
