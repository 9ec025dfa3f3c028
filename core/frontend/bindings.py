"""Lower what binds names within expressions: targets, comprehensions and lambdas."""

from __future__ import annotations
import __future__

import ast
import inspect
from collections.abc import Callable, Sequence

import libcst as cst

from recursive.core.frontend.builder import DraftBuilder
from recursive.core.frontend.expressions import (
    DisplayItem,
    add_items,
    condition,
    expression,
    iterable,
    subscript_key,
)
from recursive.core.frontend.literals import docstring_of
from recursive.core.frontend.scopes import Draft
from recursive.core.frontend.syntax import parameters_of
from recursive.core.ir import Value
from recursive.core.ops import control, python

ITERATOR = ".0"
"""The parameter of a generator expression, under a name that no user's code can mention."""


def assign(ir: DraftBuilder, target: cst.BaseExpression, value: Value) -> None:
    match target:
        case cst.Name():
            ir.store(target, ir.syntax.identifier(target), value)
        case cst.Attribute():
            name = ir.syntax.identifier(target.attr)
            ir.emit(python.SETATTR, target, expression(ir, target.value), value, name=name)
        case cst.Subscript():
            container, key = expression(ir, target.value), subscript_key(ir, target)
            ir.emit(python.SETITEM, target, container, key, value)
        case cst.Tuple(elements=elements) | cst.List(elements=elements):
            items = ir.unpack(target, value, len(elements), star_position(elements))
            for element, item in zip(elements, items, strict=True):
                assign(ir, element.value, item)
        case _:
            raise AssertionError(f"not a target at {ir.syntax.span(target)}")


def delete(ir: DraftBuilder, target: cst.BaseExpression) -> None:
    match target:
        case cst.Name():
            ir.delete(target, ir.syntax.identifier(target))
        case cst.Attribute():
            name = ir.syntax.identifier(target.attr)
            ir.emit(python.DELATTR, target, expression(ir, target.value), name=name)
        case cst.Subscript():
            ir.emit(python.DELITEM, target, expression(ir, target.value), subscript_key(ir, target))
        case cst.Tuple() | cst.List():
            for element in target.elements:
                delete(ir, element.value)


def scoped_expression(ir: DraftBuilder, node: cst.Lambda | cst.BaseComp) -> Value:
    if isinstance(node, cst.Lambda):
        return closure(ir, node, lambda: lambda_draft(ir, node))
    assert isinstance(node, cst.ListComp | cst.SetComp | cst.DictComp | cst.GeneratorExp)
    if isinstance(node, cst.GeneratorExp):
        return _generator_expression(ir, node)
    displays = {cst.ListComp: python.LIST, cst.SetComp: python.SET, cst.DictComp: python.DICT}
    result = ir.value(op := displays[type(node)], node)
    item = DisplayItem(
        node, False, [node.key, node.value] if isinstance(node, cst.DictComp) else [node.elt]
    )
    items = iterable(ir, node.for_in.iter)  # the one part that is outside the new scope
    with ir.comprehension_scope(node):
        _clause(ir, node, node.for_in, items, lambda: add_items(ir, op, result, [item]))
    return result


def _generator_expression(ir: DraftBuilder, node: cst.GeneratorExp) -> Value:
    def produce() -> None:
        ir.value(python.YIELD, node.elt, expression(ir, node.elt))

    with ir.function(node, "<genexpr>") as draft:
        draft.graph.is_generator = ir.scope.is_comprehension = True
        ir.add_parameter(ITERATOR, inspect.Parameter.POSITIONAL_OR_KEYWORD)
        _clause(ir, node, node.for_in, ir.load(node, ITERATOR), produce)
    function = ir.value(python.CLOSURE, node, draft=draft, defaults=())
    items = node.for_in.iter
    return ir.call(node, function, ir.value(python.ITER, items, iterable(ir, items)))


def _clause(
    ir: DraftBuilder,
    at: cst.BaseComp,
    clause: cst.CompFor,
    items: Value,
    innermost: Callable[[], object],
) -> None:
    def filtered(tests: Sequence[cst.CompIf]) -> None:
        if tests:
            test = tests[0].test
            ir.branch(test, condition(ir, test), lambda: filtered(tests[1:]), lambda: None)
        elif inner := clause.inner_for_in:
            _clause(ir, at, inner, iterable(ir, inner.iter), innermost)
        else:
            innermost()

    if clause.asynchronous:
        ir.unsupported(at, "`async for`", "move it to a function marked `@ignore`")
    loop = ir.emit(control.FOR, at, items)
    with ir.inside(loop) as body:
        assign(ir, clause.target, body.add_param())
        filtered(clause.ifs)
        ir.emit(control.CONTINUE, at, target=loop)
    with ir.inside(loop):
        ir.emit(control.END, at)


def closure(
    ir: DraftBuilder, node: cst.Lambda | cst.FunctionDef, lower: Callable[[], Draft]
) -> Value:
    """The function object. Its cells are added once names have been resolved."""
    defaults = {
        ir.syntax.identifier(parameter.name): expression(ir, parameter.default)
        for parameter, _ in parameters_of(node.params)
        if parameter.default
    }
    written = _annotations(ir, node) if isinstance(node, cst.FunctionDef) else {}
    values = {n + python.ANNOTATION: it for n, it in written.items() if isinstance(it, Value)}
    draft, given = lower(), defaults | values
    draft.graph.doc = docstring_of(node) if isinstance(node, cst.FunctionDef) else None
    draft.graph.annotations = {n: it if type(it) is str else None for n, it in written.items()}
    return ir.value(python.CLOSURE, node, *given.values(), draft=draft, defaults=tuple(given))


def _annotations(ir: DraftBuilder, node: cst.FunctionDef) -> dict[str, Value | str]:
    """In the order in which Python evaluates them."""
    parameters = parameters_of(node.params)
    parameters.sort(key=lambda it: it[1] is not inspect.Parameter.POSITIONAL_OR_KEYWORD)
    written = {ir.syntax.identifier(it.name): it.annotation for it, _ in parameters}
    written["return"] = node.returns
    return {name: _annotation(ir, it.annotation) for name, it in written.items() if it}


def _annotation(ir: DraftBuilder, node: cst.BaseExpression) -> Value | str:
    if (code := ir.syntax.code) is None or isinstance(node, cst.Yield):
        return expression(ir, node)
    tree = ast.parse(f"[{ir.syntax.text(node)}]", mode="eval")  # which may be starred
    text = ast.unparse(tree)[1:-1]
    if code.co_flags & __future__.annotations.compiler_flag:
        return ir.constant(node, text)
    names = {part.id for part in ast.walk(tree) if isinstance(part, ast.Name)}
    is_global = names and names.isdisjoint(ir.syntax.variable_names) and "__" not in text
    return text if is_global else expression(ir, node)


def lambda_draft(ir: DraftBuilder, node: cst.Lambda) -> Draft:
    with ir.function(node, "<lambda>") as draft:
        ir.emit(control.RETURN, node.body, expression(ir, node.body))
    return draft


def star_position(elements: Sequence[cst.CSTNode]) -> int | None:
    starred = (cst.StarredElement, cst.MatchStar)
    return next((i for i, element in enumerate(elements) if isinstance(element, starred)), None)
