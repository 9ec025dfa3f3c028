"""Restore in printed source the syntactic sugar that lowering removed.

    while True:                               while n:
        if n: pass              becomes           self.total += n
        else: break
        _1 = self.total
        _1 += n
        self.total = _1

Each rewrite keeps the order of evaluation, and how often truth is tested.
"""

from __future__ import annotations

import ast
from collections import Counter

from recursive.core.unparse import syntax


def restore(body: list[ast.stmt]) -> list[ast.stmt]:
    """Rewrite the body of one function."""
    match body:
        case [*_, ast.Return(value=ast.Constant(value=None))]:
            body = body[:-1]
    module = ast.Module(body, [])
    mentions = Counter(node.id for node in ast.walk(module) if isinstance(node, ast.Name))
    for node in reversed(list(ast.walk(module))):  # inner ones first
        for field in ("body", "orelse", "finalbody"):
            if isinstance(statements := getattr(node, field, None), list):
                statements[:] = _join_statements(statements, mentions)
        _shorten(node, mentions)
    return module.body


def _shorten(node: ast.AST, mentions: Counter[str]) -> None:
    if isinstance(node, ast.If | ast.IfExp | ast.Assert):
        node.test = _condition(node.test)
    match node:
        case ast.If(body=[ast.Pass()], orelse=[ast.If()]):
            pass  # an `elif` chain, which would otherwise be indented ever further
        case ast.If(body=[ast.Pass()], orelse=[_, *_]):
            node.test, node.body, node.orelse = _negated(node.test), node.orelse, []
        case ast.While(
            test=ast.Constant(value=True),
            body=[ast.If(test=test, body=[ast.Break()], orelse=[]), *rest],
        ):
            node.test, node.body = _negated(test), rest or [ast.Pass()]
        case ast.For(
            target=ast.Name(id=item),
            body=[ast.Assign(targets=[ast.Tuple() as parts], value=ast.Name(id=unpacked)), *rest],
        ) if item == unpacked and mentions[item] == 2 and _is_temporary(item):
            node.target, node.body = parts, rest or [ast.Pass()]


def _negated(test: ast.expr) -> ast.expr:
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return test.operand
    return ast.UnaryOp(ast.Not(), test)


def _condition(test: ast.expr) -> ast.expr:
    """Where only truth matters, `b if a else False` is `a and b`."""
    match test:
        case ast.IfExp(test=first, body=second, orelse=ast.Constant(value=False)):
            return _chain(ast.And(), first, second)
        case ast.IfExp(test=first, body=ast.Constant(value=True), orelse=second):
            return _chain(ast.Or(), first, second)
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return ast.UnaryOp(ast.Not(), _condition(operand))
    return test


def _chain(op: ast.boolop, first: ast.expr, second: ast.expr) -> ast.expr:
    second = _condition(second)
    if isinstance(second, ast.BoolOp) and type(second.op) is type(op):
        return ast.BoolOp(op, [_condition(first), *second.values])
    return ast.BoolOp(op, [_condition(first), second])


def _join_statements(statements: list[ast.stmt], mentions: Counter[str]) -> list[ast.stmt]:
    joined: list[ast.stmt] = []
    for statement in statements:
        joined.append(statement)
        match joined[-3:]:
            case [
                ast.Assign(targets=[ast.Name(id=name)], value=read),
                ast.AugAssign(target=ast.Name(id=updated), op=op, value=change),
                ast.Assign(
                    targets=[ast.Attribute() | ast.Subscript() as place], value=ast.Name(id=stored)
                ),
            ] if (
                name == updated == stored
                and _is_temporary(name)
                and mentions[name] == 3
                and _is_same_place(read, place)
            ):
                joined[-3:] = [ast.AugAssign(place, op, change)]
            case [
                *_,
                ast.Expr(value=ast.Name(id=checked)),
                ast.Delete(targets=[ast.Name(id=deleted)]),
            ] if checked == deleted:
                del joined[-2]
    return joined


def _is_same_place(read: ast.expr, written: ast.Attribute | ast.Subscript) -> bool:
    """Whether both are one attribute or item, which takes no computing to name."""
    inert = (ast.Name, ast.Constant, ast.Tuple, ast.Slice, ast.expr_context)
    parts = list(ast.walk(written))[1:]
    return all(isinstance(p, inert) for p in parts) and ast.unparse(read) == ast.unparse(written)


def _is_temporary(name: str) -> bool:
    return name.startswith("_") and name[1:].isdigit()


def bound_names(body: list[ast.stmt]) -> set[str]:
    """The names that these statements make local."""
    names: set[str] = set()
    pending: list[ast.AST] = list(body)
    while pending:
        match node := pending.pop():
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.FunctionDef(name=name):
                names.add(name)
            case ast.alias():
                names.add(node.asname or node.name)
            case ast.Lambda() | ast.GeneratorExp():
                pass
            case _:
                pending.extend(ast.iter_child_nodes(node))
    return names


def as_expression(function: ast.FunctionDef) -> ast.expr | None:
    """The lambda or the generator expression that `function` was, if it still needs no statements.

    A generator expression iterates over the function's parameter, for the caller to replace.
    """
    match function.name, function.body:
        case "<lambda>", [ast.Return(value=ast.expr() as value)]:
            return ast.Lambda(function.args, value)
        case "<genexpr>", body:
            return _generator(body, [])
    return None


def _generator(body: list[ast.stmt], loops: list[ast.comprehension]) -> ast.expr | None:
    match body:
        case [ast.For(orelse=[]) as loop]:
            return _generator(loop.body, [*loops, ast.comprehension(loop.target, loop.iter, [], 0)])
        case [ast.If(orelse=[]) as branch] if loops:
            loops[-1].ifs.append(branch.test)
            return _generator(branch.body, loops)
        case [ast.Expr(value=ast.Yield(value=ast.expr() as item))] if loops:
            return ast.GeneratorExp(item, loops)
    return None


def as_assert(statement: ast.stmt, failure: str) -> ast.stmt:
    """`failure` is our own name for `AssertionError`, which only a lowered `assert` mentions."""
    match statement:
        case ast.If(
            test=test,
            body=[ast.Pass()],
            orelse=[ast.Raise(exc=ast.Call(func=ast.Name(id=name), args=message))],
        ) if name == failure:
            return ast.Assert(test, *message)
    return statement


def clauses(handler: ast.ExceptHandler, catches: str) -> list[ast.ExceptHandler]:
    """Split a handler that takes everything, and tests it by calling the function `catches`."""
    found: list[ast.ExceptHandler] = []
    rest = handler.body
    while True:
        match rest:
            case [ast.Raise(exc=None)]:
                return found or [handler]
            case [ast.If(test=ast.Call(func=ast.Name(id=name), args=[_, classes])) as branch] if (
                name == catches
            ):
                found.append(_clause(classes, handler.name, branch.body))
                rest = branch.orelse
            case _:
                last = _clause(handler.type, handler.name, rest or [ast.Pass()])
                return [*found, last if last.name else ast.ExceptHandler(None, None, last.body)]


def _clause(
    classes: ast.expr | None, caught: str | None, body: list[ast.stmt]
) -> ast.ExceptHandler:
    match body:
        case [
            ast.Assign(targets=[ast.Name(id=name)], value=value),
            ast.Try(
                handlers=[], finalbody=[_, ast.Delete(targets=[ast.Name(id=deleted)])]
            ) as inner,
        ] if caught and syntax.is_name(value, caught) and name == deleted:
            return ast.ExceptHandler(classes, name, inner.body)
    mentioned = {n.id for top in body for n in ast.walk(top) if isinstance(n, ast.Name)}
    return ast.ExceptHandler(classes, caught if caught in mentioned else None, body)
