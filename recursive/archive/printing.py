"""A function as an archive stores it: text that imports nothing, and the lines that it came from.

    def closure(scale):            # only if there are free variables, which it lists
        def forward(self, x):
            return _helper(x) * scale

What `code_of` would import is a global here, so loading never has to import the original package.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from recursive.core.frontend.limits import deep_stack
from recursive.core.frontend.source import source_from_text, span_of
from recursive.core.ir import Graph, Node
from recursive.core.unparse import syntax
from recursive.core.unparse.source import CellVariable, SourceWriter, identifier
from recursive.core.unparse.vocabulary import Vocabulary


@dataclass
class Listing:
    text: str
    path: str
    lines: list[int]
    """The original line of each line of the text."""
    spans: list[int] = field(default_factory=list)
    """In fours: an expression's line and columns, and its original line, where that differs."""


class _Globals(Vocabulary):
    def __init__(
        self, graph: Graph, name_for: Callable[[object], str], imported: Callable[[Node], object]
    ) -> None:
        super().__init__(graph, {})
        self._name_for, self._imported = name_for, imported

    def name_for(self, value: object) -> str:
        self._taken.add(name := self._name_for(value))
        return name

    def for_precondition(self, node: Node) -> None:
        node.attrs["_conditions"].check()  # an outdated trace must not come back without them

    def for_import(self, node: Node) -> ast.stmt | ast.expr:
        if isinstance(found := self._imported(node), ImportError):
            failure = ModuleNotFoundError if isinstance(found, ModuleNotFoundError) else ImportError
            return ast.Raise(
                syntax.call(syntax.load(self.name_for(failure)), ast.Constant(str(found)))
            )
        return syntax.load(self.name_for(found))


def listing_of(
    graph: Graph, name_for: Callable[[object], str], imported: Callable[[Node], object]
) -> Listing:
    """`name_for` makes a global of an object. `imported` gives an import's result or its error."""
    with deep_stack():
        cells = [CellVariable(name) for name in graph.free_variables]
        writer = SourceWriter(
            _Globals(graph, name_for, imported), graph, cells, {*graph.free_variables}
        )
        name = identifier(graph.name)
        if cells or name == "closure":  # its own name must not hide a global from it
            name = writer.vocabulary.fresh(name if cells else "closure_")
        tree = writer.definition(name)
        if cells:
            tree = syntax.function("closure", syntax.positional(graph.free_variables), [tree])
        tree.lineno = graph.span.line
        text = ast.unparse(ast.fix_missing_locations(tree)) + "\n"
        return _map_lines(text, tree, graph)


def _map_lines(text: str, tree: ast.AST, graph: Graph) -> Listing:
    source = source_from_text(text, "")
    listing = Listing(text, graph.span.source.path, [0] * len(source.lines))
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
