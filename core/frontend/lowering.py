"""The frontend's stages, from one function's syntax to its graph."""

from __future__ import annotations

from collections.abc import Container, Sequence

import libcst as cst

from recursive.core.frontend.bindings import lambda_draft, scoped_expression
from recursive.core.frontend.builder import DraftBuilder
from recursive.core.frontend.scopes import Scope, resolve_names
from recursive.core.frontend.ssa import convert_to_ssa
from recursive.core.frontend.statements import function_draft
from recursive.core.frontend.syntax import Syntax
from recursive.core.ir import Graph
from recursive.core.support.errors import CompileError


def lower(
    syntax: Syntax,
    qualified_name: str,
    free_names: Sequence[str],
    module_names: Container[str],
    frame_names: Sequence[str] | None = None,
) -> Graph:
    """`module_names` tells a module's own `eval` or `vars` from the builtin.

    `frame_names` are the function's variables in the order that `locals()` lists them, if known.
    """
    outside = Scope(owner=None)
    for name in free_names:
        outside.declare(name)
    builder = DraftBuilder(
        syntax, qualified_name, outside, module_names, frame_names, scoped_expression
    )
    if isinstance(node := syntax.function, cst.Lambda):
        root = lambda_draft(builder, node)
    elif node.asynchronous:
        raise CompileError(
            syntax.location.span,
            f"`{qualified_name}` is an `async def`, which cannot be compiled",
            hint="script the functions that it calls, or mark it `@ignore`",
        )
    else:
        root = function_draft(builder, node)
    root.free = list(outside.variables.values())
    resolve_names(root)
    for draft in root.walk():
        convert_to_ssa(draft)
    return root.graph
