"""Read type comments and attribute annotations from a function's syntax."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

import libcst as cst

from recursive.core.frontend.source import Location
from recursive.core.frontend.syntax import Syntax, parameters_of
from recursive.core.objects.sources import Definition

_TYPE_COMMENT = re.compile(r"#\s*type:\s*(?!\s|ignore\b)([^#]*[^#\s])")


def read_definition(location: Location) -> Definition:
    syntax = Syntax(location)
    if isinstance(function := syntax.function, cst.Lambda):
        return Definition()
    parameters = [parameter for parameter, _ in parameters_of(function.params)]
    parameter_comments = {
        syntax.identifier(parameter.name): comment
        for parameter in parameters
        if (comment := _parameter_comment(parameter))
    }
    attributes: dict[str, str] = {}
    for target, annotation in _annotated_targets(syntax, function.body):
        match target:
            case cst.Attribute(value=cst.Name(value=owner), attr=name) if (
                parameters and owner == parameters[0].name.value
            ):
                attributes.setdefault(syntax.identifier(name), annotation)
    return Definition(_signature_comment(function.body), parameter_comments, attributes)


def _first_type(comments: Iterable[cst.Comment | None]) -> str | None:
    matches = (_TYPE_COMMENT.match(comment.value) for comment in comments if comment)
    return next((match[1] for match in matches if match), None)


def _signature_comment(body: cst.BaseSuite) -> str | None:
    if isinstance(body, cst.IndentedBlock):
        above: Iterable[cst.EmptyLine] = getattr(body.body[0], "leading_lines", ())
        comment = _first_type([body.header.comment, *(line.comment for line in above)])
    else:
        comment = _first_type(
            [cst.ensure_type(body, cst.SimpleStatementSuite).trailing_whitespace.comment]
        )
    return comment if comment and comment.startswith("(") and "->" in comment else None


def _parameter_comment(parameter: cst.Param) -> str | None:
    spaces = [parameter.whitespace_after_param]
    if isinstance(parameter.comma, cst.Comma):
        spaces.append(parameter.comma.whitespace_after)
    return _first_type(
        space.first_line.comment
        for space in spaces
        if isinstance(space, cst.ParenthesizedWhitespace)
    )


def _annotated_targets(syntax: Syntax, node: cst.CSTNode) -> Iterator[tuple[cst.CSTNode, str]]:
    if isinstance(node, cst.SimpleStatementLine | cst.SimpleStatementSuite):
        for statement in node.body:
            if isinstance(statement, cst.AnnAssign):
                yield statement.target, syntax.text(statement.annotation.annotation)
        last, comment = node.body[-1], _first_type([node.trailing_whitespace.comment])
        if comment and isinstance(last, cst.Assign):
            yield from ((target.target, comment) for target in last.targets)
    elif not isinstance(node, cst.FunctionDef | cst.ClassDef | cst.BaseExpression):
        for child in node.children:
            yield from _annotated_targets(syntax, child)
