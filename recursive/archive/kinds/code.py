"""A function as an archive stores it: text that imports nothing, and the lines that it came from.

    def closure(scale):            # only if there are free variables, which it lists
        def forward(self, x):
            return _helper(x) * scale

What `code_of` would import is a global here, so loading never has to import the original package.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import field
from types import FunctionType
from typing import Any

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.archive.container import CODE
from recursive.archive.kinds import modules
from recursive.archive.kinds.modules import Namespaces
from recursive.archive.stubs import MAX_CODE_BYTES, StoredCode, StoredText
from recursive.archive.survey import Json, Survey, Unsavable
from recursive.archive.table import Fields, remakes
from recursive.core.analysis.mentions import mentions_of
from recursive.core.analysis.reachability import all_nodes
from recursive.core.base.bindings import Bindings
from recursive.core.base.tracebacks import EMISSION
from recursive.core.frontend import graph_of
from recursive.core.frontend.source import source_from_text, span_of
from recursive.core.ir import Graph, Node
from recursive.core.objects.introspection import is_dunder, spelled_in
from recursive.core.objects.stored import stored_in
from recursive.core.ops import control, python
from recursive.core.support.errors import CompileError
from recursive.core.support.stack import deep_stack
from recursive.core.unparse import syntax
from recursive.core.unparse.name_table import NameTable
from recursive.core.unparse.source import CellVariable, SourceWriter, identifier


@dataclass(eq=False)
class SavedCode:
    """What the closures of one `def` have in common."""

    example: FunctionType
    namespace: dict[str, Any]
    generated: Graph | None
    globals: dict[str, object] = field(default_factory=dict)
    """What stands in the manifest for each global that it names."""
    imports: dict[Node, str] = field(default_factory=dict)
    """The global that has taken the place of each `import`."""

    @property
    def graph(self) -> Graph:
        return self.generated or graph_of(self.example)


class Codes:
    """The `SavedCode` of each function in one survey."""

    def __init__(self, survey: Survey) -> None:
        self._codes: dict[tuple[int, int], SavedCode] = {}

    def of(self, fn: FunctionType) -> SavedCode:
        if emission := fn.__globals__.get(EMISSION):
            made = emission.function
            code = SavedCode(fn, made.namespace, made.graph)
        else:
            code = SavedCode(fn, fn.__globals__, None)
        return self._codes.setdefault((id(code.generated or fn.__code__), id(code.namespace)), code)


def describe(survey: Survey, code: SavedCode) -> Json:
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
    code.globals = {name: module.members.get(name) for name in bound}
    label = re.sub(r"[^\w.]+", "", bytecode.co_qualname.replace("<locals>.", ""), flags=re.ASCII)
    survey.code[file := f"{CODE}{len(survey.code)}.{label[:100]}.py"] = listing.text
    return {
        "kind": "code",
        "module": module.item,
        "file": file,
        "name": bytecode.co_name,
        "qualname": bytecode.co_qualname,
        "path": listing.path,
        "lines": listing.lines,
        "spans": listing.spans,
    }


def _print(survey: Survey, code: SavedCode) -> tuple[StoredText, dict[str, object], set[str]]:
    """The text, the globals that it needs, and which of those are live."""
    namespaces, namespace, graph = survey.helper(Namespaces), code.namespace, code.graph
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
    listing = _listing(graph, name_table := _Globals(survey, code))
    spelled = set(re.findall(r"\w+", listing.text))
    bound = {name: namespace[name] for name in names & namespace.keys()}
    bound |= {name: it for name, it in name_table.added.items() if name in spelled}
    return listing, dict(sorted(bound.items())), Bindings(graph, namespace).assigned & names


class _Globals(NameTable):
    """Makes a global of each object that the text has to name."""

    def __init__(self, survey: Survey, code: SavedCode) -> None:
        super().__init__(code.graph, {})
        self._survey, self._code, self._variables = survey, code, {*self._taken}
        self.added: dict[str, object] = {}

    def name_for(self, value: object) -> str:
        namespaces = self._survey.helper(Namespaces)
        self._taken.add(name := namespaces.constant(self._code.namespace, value, self._variables))
        self.added[name] = value
        return name

    def for_precondition(self, node: Node) -> None:
        node.attrs["_conditions"].check()  # an outdated trace must not come back without them

    def for_import(self, node: Node) -> ast.stmt | ast.expr:
        found = modules.imported(self._survey, self._code.namespace, node)
        if not isinstance(found, ImportError):
            self._code.imports[node] = name = self.name_for(found)
            return syntax.load(name)
        failure = ModuleNotFoundError if isinstance(found, ModuleNotFoundError) else ImportError
        return ast.Raise(syntax.call(syntax.load(self.name_for(failure)), ast.Constant(str(found))))


def _listing(graph: Graph, name_table: NameTable) -> StoredText:
    with deep_stack():
        cells = [CellVariable(name) for name in graph.free_variables]
        writer = SourceWriter(name_table, graph, cells, {*graph.free_variables})
        name = identifier(graph.name)
        if cells or name == "closure":  # its own name must not hide a global from it
            name = writer.name_table.fresh(name if cells else "closure_")
        tree = writer.definition(name)
        if cells:
            tree = syntax.function("closure", syntax.positional(graph.free_variables), [tree])
        tree.lineno = graph.span.line
        text = ast.unparse(ast.fix_missing_locations(tree)) + "\n"
        return _map_lines(text, tree, graph)


def _map_lines(text: str, tree: ast.AST, graph: Graph) -> StoredText:
    source = source_from_text(text, "")
    listing = StoredText(text, graph.span.source.path, [0] * len(source.lines))
    pairs = list(_corresponding(ast.parse(text).body[0], tree))
    for printed, line in pairs:
        if not isinstance(printed, ast.expr):
            listing.lines[printed.lineno - 1] = line
    for index, line in enumerate(listing.lines):  # as for `else:`
        listing.lines[index] = line or listing.lines[index - 1]
    for printed, line in pairs:
        if isinstance(printed, _MAY_RAISE) and line != listing.lines[printed.lineno - 1]:
            span = span_of(printed, source)
            listing.spans += [span.line, span.column, span.end_column, line]
    return listing


_MAY_RAISE = (ast.Attribute, ast.BinOp, ast.Call, ast.Compare, ast.Subscript, ast.UnaryOp)
_Located = ast.stmt | ast.expr | ast.ExceptHandler


def _corresponding(parsed: ast.AST, made: ast.AST) -> Iterator[tuple[_Located, int]]:
    """Each node of the parsed text, with the line of the node that it was printed from."""
    for one, other in (pending := [(parsed, made)]):
        if type(one) is type(other) and not isinstance(one, ast.JoinedStr):
            if isinstance(one, _Located) and isinstance(other, _Located):
                yield one, other.lineno
            pending += zip(ast.iter_child_nodes(one), ast.iter_child_nodes(other), strict=False)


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
    listing = StoredText(table.reader.read(file, MAX_CODE_BYTES).decode(), path, lines, spans)
    names = fields.text("name"), fields.text("qualname")
    code = StoredCode(listing, *names, vars(module), table.session.executor.program)
    table.note_names(code.spelled, may_change_settings=code.yields_in_with)
    return code
