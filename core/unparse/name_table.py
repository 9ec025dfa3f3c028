"""Fresh names for printed source, and the imports and constants that some of them stand for."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator

from recursive.core.frontend.scopes import NameSupply
from recursive.core.ir import Graph, Node
from recursive.core.ops import python


class NameTable(NameSupply):
    """What a function and its closures share: one supply of names, and the objects they mention."""

    def __init__(self, graph: Graph, constants: dict[str, object]) -> None:
        super().__init__(*constants, *names_in(graph))
        self._constants = constants
        self._names: dict[int, str] = {}
        self._imports: dict[str, ast.stmt] = {}

    def name_for(self, value: object) -> str:
        """Even a builtin is imported, since the function's module may have its own `len`."""
        if id(value) not in self._names:
            module, name = getattr(value, "__module__", ""), getattr(value, "__name__", "")
            if isinstance(name, str) and getattr(sys.modules.get(module), name, None) is value:
                alias = self.fresh(name)
                imported = ast.alias(name, None if alias == name else alias)
                self._imports[alias] = ast.ImportFrom(module, [imported], 0)
            else:
                self._constants[alias := self.fresh("constant")] = value
            self._names[id(value)] = alias
        return self._names[id(value)]

    def for_import(self, node: Node) -> ast.stmt | ast.expr | None:
        """What to print in place of an `import`: its result, or a statement that raises."""
        return None

    def for_precondition(self, node: Node) -> ast.expr | None:
        """The function that checks it, unless the text is to mean the same in another process."""
        return None

    def imports_for(self, tree: ast.AST) -> list[ast.stmt]:
        used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        return [statement for name, statement in self._imports.items() if name in used]


def names_in(graph: Graph) -> Iterator[str]:
    yield from (*graph.free_variables, *graph.signature.parameters)
    for node in graph.body.walk():
        values = [*node.results, *(param for block in node.blocks for param in block.params)]
        yield from (value.variable for value in values if value.variable)
        if node.op is python.CLOSURE:
            yield from names_in(node.attrs["graph"])
        elif node.op not in (python.GETATTR, python.SETATTR):
            yield from (node.attrs[key] for key in ("name", "_variable") if node.attrs.get(key))
