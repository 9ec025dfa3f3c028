"""Python functions: their code, globals, cells, defaults, declared types and marks."""

from __future__ import annotations

import dataclasses
import re
from types import CellType, FunctionType
from typing import Any

from recursive.annotations.declared import ANYTHING, Declared
from recursive.archive.container import CODE
from recursive.archive.kinds import modules
from recursive.archive.kinds.modules import Namespaces
from recursive.archive.packages import package_of
from recursive.archive.printing import Listing, listing_of
from recursive.archive.stubs import MAX_CODE_BYTES, StoredCode
from recursive.archive.survey import Item, Json, Survey, Unsavable
from recursive.archive.table import Fields, Making, remakes
from recursive.core.analysis.mentions import mentions_of
from recursive.core.analysis.reachability import all_nodes
from recursive.core.base.bindings import Bindings
from recursive.core.base.runtime import EMISSION
from recursive.core.declarations.hints import signature_of
from recursive.core.declarations.overloads import overload_stubs
from recursive.core.frontend import graph_of
from recursive.core.ir import Graph, Node
from recursive.core.objects.directives import is_ignored, is_unused
from recursive.core.objects.gradients import follow_defaults
from recursive.core.objects.introspection import cells_of, is_dunder, spelled_in
from recursive.core.objects.stored import OVERLOADS, stored_in
from recursive.core.ops import control, python
from recursive.core.sandbox.members import is_special
from recursive.core.support.errors import CompileError
from recursive.core.unparse.vocabulary import names_in

_SAVED_DUNDERS = ("__isabstractmethod__", "__wrapped__")


@dataclasses.dataclass(eq=False)
class Code:
    """What the closures of one `def` have in common."""

    example: FunctionType
    namespace: dict[str, Any]
    generated: Graph | None
    globals: dict[str, object] = dataclasses.field(default_factory=dict)
    """What stands in the manifest for each global that it names."""
    imports: dict[Node, str] = dataclasses.field(default_factory=dict)
    """The global that has taken the place of each `import`."""

    @property
    def graph(self) -> Graph:
        return self.generated or graph_of(self.example)


class _Codes:
    def __init__(self, survey: Survey) -> None:
        self._codes: dict[tuple[int, int], Code] = {}

    def of(self, fn: FunctionType) -> Code:
        if emission := fn.__globals__.get(EMISSION):
            made = emission.function
            code = Code(fn, made.namespace, made.graph)
        else:
            code = Code(fn, fn.__globals__, None)
        return self._codes.setdefault((id(code.generated or fn.__code__), id(code.namespace)), code)


def describe(survey: Survey, fn: FunctionType) -> Json:
    if is_unused(fn):
        raise Unsavable(f"`{fn.__qualname__}`, which is marked @unused", blocks=False)
    if is_ignored(fn):
        raise Unsavable(f"`{fn.__qualname__}`, which is marked @ignore", blocks=True)
    check_size(survey, fn)
    follow_defaults(fn)
    code = survey.essential(survey.helper(_Codes).of(fn))
    cells = sorted(cells_of(fn).items())
    signature = signature_of(fn, _owner_of(survey.current))
    declared = {**signature.declared, "return": signature.result}
    marks = {name: it for name, it in vars(fn).items() if _is_attribute_name(name)}
    with survey.aside():
        stubs = survey.values(overload_stubs(fn))
    state = {
        "defaults": survey.values(fn.__defaults__ or ()),
        "keyword_defaults": survey.named(fn.__kwdefaults__ or {}),
        "declared": {name: survey.item(it) for name, it in declared.items() if it is not ANYTHING},
        "overloads": stubs,
        "attributes": survey.members(marks),
    }
    return {
        "kind": "function",
        "code": code,
        "name": fn.__name__,
        "qualname": fn.__qualname__,
        "doc": fn.__doc__ if type(fn.__doc__) is str else None,
        "cells": [survey.item(cell, name, name) for name, cell in cells],
        "state": {key: value for key, value in state.items() if value},
    }


def check_size(survey: Survey, subject: FunctionType | type) -> None:
    if survey.packages.is_too_large(subject):
        raise Unsavable(f"a part of `{package_of(subject)}`, which is too large to be stored")


def _owner_of(item: Item | None) -> type | None:
    """The class that a function was found in, which its hints may name."""
    for _ in range(3):  # it may be behind a descriptor
        if (item := item and item.holder) and isinstance(item.original, type):
            return item.original
    return None


def _is_attribute_name(name: object) -> bool:
    if type(name) is not str or name == OVERLOADS:
        return False
    return name in _SAVED_DUNDERS or not (is_dunder(name) and is_special(name))


@remakes("function")
def _function(fields: Fields) -> Making:
    fn = fields.value("code", StoredCode).function(fields.values("cells", CellType))
    fn.__name__, fn.__qualname__ = fields.text("name"), fields.text("qualname")
    fn.__doc__ = fields.value("doc", str | None)
    yield fn
    state = fields.state
    fn.__defaults__ = tuple(state.values("defaults")) or None
    fn.__kwdefaults__ = state.members("keyword_defaults") or None
    fn.__annotations__ = state.members("declared", Declared)
    attributes, stubs = state.members("attributes"), state.values("overloads", FunctionType)
    if len(fn.__defaults__ or ()) > fn.__code__.co_argcount:
        raise ValueError("it has more defaults than parameters")
    if not all(map(_is_attribute_name, attributes)):
        raise ValueError("it has an attribute that a function may not be given")
    vars(fn).update(attributes, **{OVERLOADS: tuple(stubs)} if stubs else {})


def describe_code(survey: Survey, code: Code) -> Json:
    namespaces, bytecode = survey.helper(Namespaces), code.example.__code__
    stored = stored_in(code.namespace)
    if stored and isinstance(loaded := stored.code.get(id(bytecode)), StoredCode):
        listing, live = loaded.listing, set(stored.live)
        used = sorted(mentions_of(bytecode).globals.keys() & code.namespace.keys())
        bound = {name: code.namespace[name] for name in used}
        namespaces.mentioned.update(spelled_in(bytecode))
    else:
        try:
            listing, bound, live = _print(survey, code)
        except CompileError as error:
            raise Unsavable(
                f"code that cannot be compiled: {error.span}: {error.message}"
            ) from None
    module = namespaces.place(code.namespace, bound, live)
    code.globals = {name: namespaces.member(module, name) for name in bound}
    label = re.sub(r"[^\w.]+", "", bytecode.co_qualname.replace("<locals>.", ""), flags=re.ASCII)
    survey.code[file := f"{CODE}{len(survey.code)}.{label[:100]}.py"] = listing.text
    return {
        "kind": "code",
        "module": module,
        "file": file,
        "name": bytecode.co_name,
        "qualname": bytecode.co_qualname,
        "path": listing.path,
        "lines": listing.lines,
        "spans": listing.spans,
    }


def _print(survey: Survey, code: Code) -> tuple[Listing, dict[str, object], set[str]]:
    """The text, the globals that it needs, and which of those are live."""
    namespaces, namespace, graph = survey.helper(Namespaces), code.namespace, code.graph
    constants, taken = {}, {*names_in(graph)}
    names: set[str] = set()
    for node in all_nodes(graph):
        if node.op in (python.GLOBAL, python.SET_GLOBAL, python.DEL_GLOBAL):
            names.add(node.attrs["name"])
        elif node.op is python.GLOBALS:
            names.update(name for name in namespace if type(name) is str and not is_dunder(name))
        elif node.op is python.GETATTR:
            namespaces.mentioned.add(node.attrs["name"])
        elif node.op is control.CONSTANT and type(node.attrs["value"]) is str:
            namespaces.mentioned.add(node.attrs["value"])

    def name_for(value: object) -> str:
        constants[name := namespaces.constant(namespace, value, taken)] = value
        return name

    def imported(node: Node) -> object:
        if not isinstance(found := modules.imported(survey, namespace, node), ImportError):
            code.imports[node] = name_for(found)
        return found

    listing = listing_of(graph, name_for, imported)
    spelled = set(re.findall(r"\w+", listing.text))
    bound = {
        **{name: namespace[name] for name in names & namespace.keys()},
        **{name: constants[name] for name in spelled & constants.keys()},
    }
    return listing, dict(sorted(bound.items())), Bindings(graph, namespace).assigned & names


@remakes("code")
def _code(fields: Fields) -> StoredCode:
    table, module = fields.table, fields.value("module")
    if table.kinds.get(id(module)) != "module":
        raise ValueError("its globals are not a stored module")
    if not (file := fields.text("file")).startswith(CODE) or not table.claim(file):
        raise ValueError("its file is not a member of its own under code/")
    lines, spans = fields.plains("lines", int), fields.plains("spans", int)
    if not all(0 <= number < 1 << 30 for number in lines + spans):
        raise ValueError("its line map is out of range")
    # A traceback shows lines of the file that it names, which so must not be just any file.
    path = fields.text("path")
    if not (path.endswith(".py") or (path.startswith("<") and path.endswith(">"))):
        path = f"<{path}>"
    listing = Listing(table.reader.read(file, MAX_CODE_BYTES).decode(), path, lines, spans)
    names = fields.text("name"), fields.text("qualname")
    code = StoredCode(listing, *names, vars(module), table.session.executor.program)
    table.note_names(code.spelled, may_change_settings=code.yields_in_with)
    return code
