"""Shorthand for building Python's `ast`."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterable
from typing import Any, TypeVar

from recursive.core.ir import Span
from recursive.core.ops import python

Tree = TypeVar("Tree", bound=ast.AST)


def _parse(text: str) -> Any:
    return ast.parse(text, mode="eval").body


UNARY: dict[str, ast.unaryop] = {it: _parse(f"{it} a").op for it in python.UNARY}
BINARY: dict[str, ast.operator] = {it: _parse(f"a {it} b").op for it in python.BINARY}
COMPARISONS: dict[str, ast.cmpop] = {
    it: _parse(f"a {it} b").ops[0] for it in (*python.COMPARISONS, *python.TESTS)
}
_LITERALS = (type(None), type(...), bool, int, float, complex, str, bytes)


def is_literal(value: object) -> bool:
    if type(value) is tuple:
        return all(map(is_literal, value))
    return type(value) in _LITERALS


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def store(name: str) -> ast.Name:
    return ast.Name(name, ast.Store())


def assign(name: str, value: ast.expr) -> ast.Assign:
    return ast.Assign([store(name)], value)


def attribute(owner: ast.expr, name: str) -> ast.Attribute:
    return ast.Attribute(owner, name, ast.Load())


def call(callee: ast.expr, *arguments: ast.expr) -> ast.Call:
    return ast.Call(callee, list(arguments), [])


def compare(left: ast.expr, symbol: str, right: ast.expr) -> ast.Compare:
    return ast.Compare(left, [COMPARISONS[symbol]], [right])


def tuple_of(items: Iterable[ast.expr]) -> ast.Tuple:
    return ast.Tuple(list(items), ast.Load())


def is_name(expression: ast.expr, name: str) -> bool:
    return isinstance(expression, ast.Name) and expression.id == name


def parameters(signature: inspect.Signature) -> ast.arguments:
    """The parameter list of `signature`, without defaults or annotations."""
    groups: list[list[ast.arg]] = [[] for _ in inspect._ParameterKind]
    for name, parameter in signature.parameters.items():
        groups[parameter.kind].append(ast.arg(name))
    positional_only, usual, rest, keyword_only, more = groups
    vararg, kwarg = next(iter(rest), None), next(iter(more), None)
    defaults: list[ast.expr | None] = [None] * len(keyword_only)
    return ast.arguments(positional_only, usual, vararg, keyword_only, defaults, kwarg, [])


def positional(names: Iterable[str]) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def function(name: str, arguments: ast.arguments, body: list[ast.stmt]) -> ast.FunctionDef:
    lists: dict[str, Any] = {"decorator_list": [], "type_params": []}  # the second is new in 3.12
    return ast.FunctionDef(name=name, args=arguments, body=body or [ast.Pass()], **lists)


def usually(test: ast.expr, value: ast.expr, otherwise: ast.expr) -> ast.expr:
    """`value if test else otherwise`, laid out so that `value` needs no jump after it."""
    return ast.IfExp(ast.UnaryOp(ast.Not(), test), otherwise, value)


def locate(tree: Tree, span: Span) -> Tree:
    """Give `span` to all of `tree` that has no position yet."""
    position = {
        "lineno": span.line,
        "col_offset": _byte_offset(span, span.line, span.column),
        "end_lineno": span.end_line,
        "end_col_offset": _byte_offset(span, span.end_line, span.end_column),
    }
    pending: list[object] = [tree]
    for part in pending:  # not `ast.walk`, which is slow and would enter what is already located
        if type(part) is list:
            pending += part
        elif isinstance(part, ast.AST) and "lineno" not in (fields := part.__dict__):
            pending += fields.values()
            if part._attributes:
                fields.update(position)
    return tree


def _byte_offset(span: Span, line: int, column: int) -> int:
    text = span.source.line(line)
    return column if text.isascii() else len(text[:column].encode(errors="replace"))
