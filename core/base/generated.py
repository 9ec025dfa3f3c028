"""A graph that no source gave, as an ordinary function that plain Python can run too."""

from __future__ import annotations

import ast
import builtins
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from recursive.core.ir import Graph, Node
from recursive.core.objects.stored import STORED, ClassCache, Stored
from recursive.core.support.stack import deep_stack
from recursive.core.unparse.name_table import NameTable
from recursive.core.unparse.source import definition_for


class _InProcess(NameTable):
    """Names for code that stays in this process, and so can check its preconditions."""

    def for_precondition(self, node: Node) -> ast.expr:
        self._constants[name := "<precondition>"] = node.attrs["_conditions"].check
        return ast.Name(name, ast.Load())


def function_from(graph: Graph, names: dict[str, Any], module_name: str) -> FunctionType:
    """`names` are its globals. The graph must have no free variables."""
    namespace = vars(module := ModuleType(module_name))
    # C code imports through its caller's `__builtins__`, as NumPy does at the first `str(array)`.
    namespace.update(names, __builtins__=builtins)
    with deep_stack():
        tree = ast.Module([definition_for(graph, _InProcess(graph, namespace))], [])
        outer = compile(tree, graph.span.source.path, "exec", dont_inherit=True)
    code = next(it for it in outer.co_consts if isinstance(it, CodeType))
    code = code.replace(co_qualname=graph.qualified_name)
    generated = SimpleNamespace(graph=graph, code=code)  # kept, since its `id` is the key
    namespace[STORED] = Stored(module, None, frozenset(), ClassCache(), {id(code): generated})
    return FunctionType(code, namespace)
