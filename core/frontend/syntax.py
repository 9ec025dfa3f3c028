"""Parse one function with libcst, and map its nodes back to their places in the file."""

from __future__ import annotations

import ast
import bisect
import copy
import inspect
import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import cache, cached_property
from types import CodeType
from typing import Any

import libcst as cst
from libcst.metadata import CodeRange, MetadataWrapper, PositionProvider

from recursive.core.frontend.chains import Flattened, Position, operands_of
from recursive.core.frontend.source import Location, source_from_text, span_of
from recursive.core.ir import Op, Span
from recursive.core.objects.introspection import code_objects
from recursive.core.ops import python
from recursive.core.support.errors import CompileError
from recursive.core.support.stack import MAX_SYNTAX_DEPTH


class _Wrapper(MetadataWrapper):
    """A `MetadataWrapper` that skips one needless visit of the tree."""

    def visit_batched(self, visitors: Iterable[Any], *hooks: Any, **named: Any) -> cst.CSTNode:
        """Resolving ends with a visit of the whole tree, even if it has no visitors for that."""
        visitors = list(visitors)
        return super().visit_batched(visitors, *hooks, **named) if visitors else self.module


class Syntax:
    """The tree of one `def` or `lambda`, without its decorators."""

    def __init__(self, location: Location, code: CodeType | None = None) -> None:
        """`code` is what Python has compiled it to, if that is running."""
        self.location, self.code = location, code
        self._span = location.span
        self._respelling: _Respelling | None = None
        excerpt = self._excerpt()
        self._flattened = Flattened(location, excerpt, self._span.line - 1)
        _check_syntax_depth(location, self._flattened.chains.values(), self._flattened.depths)
        try:
            self._module = cst.parse_module(self._flattened.text)
        except Exception:  # not only its own errors: `return(lambda: 1)()` gives a `TypeError`
            self._module = self._parse_respelled(excerpt)

    def _parse_respelled(self, excerpt: str) -> cst.Module:
        _check_syntax_depth(self.location, (), {})
        reason = "its type comments would be lost"
        try:
            self._respelling = _Respelling(self.location)
            if not re.search(r"#\s*type:(?!\s*ignore\b)", excerpt):
                return cst.parse_module(self._respelling.text)
        except Exception as error:
            reason = str(error).partition("\n")[0]
        raise CompileError(
            self._span,
            f"libcst cannot parse this function as it is spelled: {reason}",
            hint="run a formatter on the code, or leave it to Python with `@ignore`",
        ) from None

    def _excerpt(self) -> str:
        """One line of our own, then the function at its own columns.

        Nothing is dedented, so strings and comments that start left of the `def` stay as they are.
        """
        span = self._span
        lines = list(span.source.lines[span.line - 1 : span.end_line])
        if isinstance(self.location.node, ast.Lambda):
            lines[-1] = lines[-1][: span.end_column]
            lines[0] = " " * span.column + lines[0][span.column :]
            return "".join(["(\n", *lines, ")\n"])
        is_indented = lines[0][: span.column].rpartition("\f")[2]
        return "".join(["if 1:\n" if is_indented else "\n", *lines])

    @cached_property
    def function(self) -> cst.FunctionDef | cst.Lambda:
        match self._module.body[0]:
            case (cst.FunctionDef() as function) | cst.If(
                body=cst.IndentedBlock(body=[cst.FunctionDef() as function])
            ):
                return function
            case cst.SimpleStatementLine(body=[cst.Expr(value=cst.Lambda() as expression)]):
                return expression
        raise AssertionError(f"no function at {self._span}")

    @cached_property
    def _positions(self) -> Mapping[cst.CSTNode, CodeRange]:
        return _Wrapper(self._module, unsafe_skip_copy=True).resolve(PositionProvider)

    def span(self, node: cst.CSTNode) -> Span:
        place, shift = self._positions[node], self._span.line - 2
        start, end = place.start, place.end
        if self._respelling:
            return self._respelling.original((start.line, start.column), (end.line, end.column))
        first, last = (start.line + shift, start.column), (end.line + shift, end.column)
        if self._flattened.has_insertions:
            first, last = self._flattened.original(*first), self._flattened.original(*last)
        return Span(self._span.source, *first, *last)

    def chain(self, call: cst.Call) -> list[tuple[Op, Span]]:
        """The operations between the items of the callee, if this stands for a long chain."""
        if self._respelling or not isinstance(call.func, cst.Tuple):
            return []
        span = self.span(call)
        links = self._flattened.chains.get((span.line, span.column), [])
        is_whole = len(links) == len(call.func.elements) - 1
        return [(_op_of_link(it), span_of(it, span.source)) for it in links] if is_whole else []

    def is_joint(self, node: cst.If | cst.BaseBooleanOp) -> bool:
        """Whether it only goes on with a long chain of `elif`, `and` or `or`."""
        if self._respelling or not self._flattened.joints:
            return False
        span = self.span(node)
        return (span.line, span.column) in self._flattened.joints

    def text(self, node: cst.CSTNode) -> str:
        return self._module.code_for_node(node)

    @cached_property
    def variable_names(self) -> set[str]:
        """All that the running code has, in any of its scopes."""
        codes = code_objects(self.code) if self.code else ()
        return {name for it in codes for name in it.co_varnames + it.co_cellvars + it.co_freevars}

    def mangle(self, name: str) -> str:
        """`__x` in class `C` means `_C__x`."""
        owner = (self.location.class_name or "").lstrip("_")
        is_private = name.startswith("__") and not name.endswith("__") and "." not in name
        return f"_{owner}{name}" if owner and is_private else name

    def identifier(self, name: cst.Name) -> str:
        """The name of a variable or an attribute, as the running code spells it."""
        return self.mangle(spelling(name))


class _Respelling:
    """A second spelling of a function, for the valid Python that libcst cannot parse.

        return(lambda: 1)()     becomes     return (lambda: 1)()

    Python prints its own tree, and the places in that text are mapped back to the user's.
    """

    def __init__(self, location: Location) -> None:
        self._source, node = location.source, copy.deepcopy(location.node)
        if not isinstance(node, ast.Lambda):
            node.decorator_list = []
        for part in ast.walk(node):
            if isinstance(part, ast.AnnAssign) and part.value:
                part.simple = 1  # or `(x): int = 1` would keep its brackets
        self.text = ast.unparse(node) + "\n"
        printed = source_from_text(self.text, "")
        statement = ast.parse(self.text).body[0]
        self._starts: dict[Position, Position] = {}
        self._ends: dict[Position, Position] = {}
        root = statement.value if isinstance(statement, ast.Expr) else statement
        pairs: list[tuple[ast.AST, ast.AST]] = [(root, node)]
        for new, old in pairs:
            if isinstance(new, ast.stmt | ast.expr) and isinstance(old, ast.stmt | ast.expr):
                here, there = span_of(new, printed), span_of(old, self._source)
                self._starts[here.line, here.column] = there.line, there.column
                self._ends[here.end_line, here.end_column] = there.end_line, there.end_column
            if not isinstance(new, ast.JoinedStr):  # whose parts have no true places before 3.12
                pairs += zip(ast.iter_child_nodes(new), ast.iter_child_nodes(old), strict=False)
        self._sorted_starts, self._sorted_ends = sorted(self._starts), sorted(self._ends)

    def original(self, start: Position, end: Position) -> Span:
        """The nearest expression or statement that holds this part of `text`."""
        starts, ends = self._sorted_starts, self._sorted_ends
        first = self._starts[starts[max(bisect.bisect_right(starts, start) - 1, 0)]]
        last = self._ends[ends[min(bisect.bisect_left(ends, end), len(ends) - 1)]]
        return Span(self._source, *first, *max(first, last))


def spelling(name: cst.BaseExpression) -> str:
    """A name or a dotted name, normalised as Python does: the micro sign is the letter mu."""
    if isinstance(name, cst.Attribute):
        return f"{spelling(name.value)}.{spelling(name.attr)}"
    assert isinstance(name, cst.Name)
    return unicodedata.normalize("NFKC", name.value)


def parameters_of(parameters: cst.Parameters) -> list[tuple[cst.Param, inspect._ParameterKind]]:
    groups = [
        (parameters.posonly_params, inspect.Parameter.POSITIONAL_ONLY),
        (parameters.params, inspect.Parameter.POSITIONAL_OR_KEYWORD),
        ([parameters.star_arg], inspect.Parameter.VAR_POSITIONAL),
        (parameters.kwonly_params, inspect.Parameter.KEYWORD_ONLY),
        ([parameters.star_kwarg], inspect.Parameter.VAR_KEYWORD),
    ]
    return [(one, kind) for group, kind in groups for one in group if isinstance(one, cst.Param)]


@cache
def op_of(operator: type[cst.CSTNode]) -> Op:
    symbol = cst.Module([]).code_for_node(operator()).strip()
    if issubclass(operator, cst.BaseUnaryOp):
        return python.UNARY.get(symbol, python.NOT)
    return {**python.BINARY, **python.AUGMENTED, **python.COMPARISONS, **python.TESTS}[symbol]


def _op_of_link(link: ast.BinOp) -> Op:
    return python.BINARY[ast.unparse(ast.BinOp(ast.Name(""), link.op, ast.Name(""))).strip()]


def _check_syntax_depth(
    location: Location, chains: Iterable[list[ast.BinOp]], depths: Mapping[ast.AST, int]
) -> None:
    """Refuse before libcst sees the text, because its parser recurses on the C stack."""
    flat: dict[ast.AST, list[ast.expr]] = {links[-1]: operands_of(links) for links in chains}
    pending: list[tuple[ast.AST, int]] = [(location.node, 0)]
    while pending:
        node, depth = pending.pop()
        # A `BoolOp` is flat here, but a chain in libcst.
        depth += depths.get(node, len(node.values) if isinstance(node, ast.BoolOp) else 0)
        if depth > MAX_SYNTAX_DEPTH and isinstance(node, ast.stmt | ast.expr):
            raise CompileError(
                span_of(node, location.source),
                f"this code is nested more than {MAX_SYNTAX_DEPTH} levels deep, which is the limit",
                hint="split it into several statements",
            )
        pending += [(child, depth + 1) for child in flat.get(node) or ast.iter_child_nodes(node)]
