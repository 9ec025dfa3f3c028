"""Lower what binds names within expressions: targets, comprehensions and lambdas."""

from __future__ import annotations
import __future__

import ast
import inspect
from collections.abc import Callable, Sequence

import libcst as cst

from recursive.core.frontend.expressions import Expressions
from recursive.core.frontend.literals import docstring_of
from recursive.core.frontend.scopes import Draft
from recursive.core.frontend.syntax import parameters_of
from recursive.core.ir import Value
from recursive.core.ops import control, python

ITERATOR = ".0"
"""The parameter of a generator expression, under a name that no user's code can mention."""


class Bindings(Expressions):
    def assign(self, target: cst.BaseExpression, value: Value) -> None:
        match target:
            case cst.Name():
                self.store(target, self.syntax.identifier(target), value)
            case cst.Attribute():
                name = self.syntax.identifier(target.attr)
                self.emit(python.SETATTR, target, self.expression(target.value), value, name=name)
            case cst.Subscript():
                container, key = self.expression(target.value), self.key(target)
                self.emit(python.SETITEM, target, container, key, value)
            case cst.Tuple(elements=elements) | cst.List(elements=elements):
                items = self.unpack(target, value, len(elements), star_position(elements))
                for element, item in zip(elements, items, strict=True):
                    self.assign(element.value, item)
            case _:
                raise AssertionError(f"not a target at {self.syntax.span(target)}")

    def scoped_expression(self, node: cst.Lambda | cst.BaseComp) -> Value:
        if isinstance(node, cst.Lambda):
            return self.closure(node, lambda: self.lambda_draft(node))
        assert isinstance(node, cst.ListComp | cst.SetComp | cst.DictComp | cst.GeneratorExp)
        if isinstance(node, cst.GeneratorExp):
            return self._generator_expression(node)
        displays = {cst.ListComp: python.LIST, cst.SetComp: python.SET, cst.DictComp: python.DICT}
        result = self.value(displays[type(node)], node)

        def add() -> None:
            if isinstance(node, cst.DictComp):
                key, value = self.expression(node.key), self.expression(node.value)
                self.emit(python.SETITEM, node, result, key, value)
            elif isinstance(node, cst.SetComp):
                self.call_method(node, result, "add", self.expression(node.elt))
            else:
                self.emit(python.APPEND, node, result, self.expression(node.elt))

        iterable = self.iterable(node.for_in.iter)  # the one part that is outside the new scope
        with self.comprehension_scope(node):
            self._clause(node, node.for_in, iterable, add)
        return result

    def _generator_expression(self, node: cst.GeneratorExp) -> Value:
        def produce() -> None:
            self.value(python.YIELD, node.elt, self.expression(node.elt))

        with self.function(node, "<genexpr>") as draft:
            draft.graph.is_generator = self.scope.is_comprehension = True
            self.add_parameter(ITERATOR, inspect.Parameter.POSITIONAL_OR_KEYWORD)
            self._clause(node, node.for_in, self.load(node, ITERATOR), produce)
        function = self.value(python.CLOSURE, node, draft=draft, defaults=())
        items = node.for_in.iter
        return self.call(node, function, self.value(python.ITER, items, self.iterable(items)))

    def _clause(
        self, at: cst.BaseComp, clause: cst.CompFor, iterable: Value, innermost: Callable[[], None]
    ) -> None:
        def filtered(tests: Sequence[cst.CompIf]) -> None:
            if tests:
                test = tests[0].test
                self.branch(test, self.condition(test), lambda: filtered(tests[1:]), lambda: None)
            elif inner := clause.inner_for_in:
                self._clause(at, inner, self.iterable(inner.iter), innermost)
            else:
                innermost()

        if clause.asynchronous:
            self.unsupported(at, "`async for`", "move it to a function marked `@ignore`")
        loop = self.emit(control.FOR, at, iterable)
        with self.inside(loop) as body:
            self.assign(clause.target, body.add_param())
            filtered(clause.ifs)
            self.emit(control.CONTINUE, at, target=loop)
        with self.inside(loop):
            self.emit(control.END, at)

    def closure(self, node: cst.Lambda | cst.FunctionDef, lower: Callable[[], Draft]) -> Value:
        """The function object. Its cells are added once names have been resolved."""
        defaults = {
            self.syntax.identifier(parameter.name): self.expression(parameter.default)
            for parameter, _ in parameters_of(node.params)
            if parameter.default
        }
        written = self._annotations(node) if isinstance(node, cst.FunctionDef) else {}
        values = {n + python.ANNOTATION: it for n, it in written.items() if isinstance(it, Value)}
        draft, given = lower(), defaults | values
        if isinstance(node, cst.FunctionDef):
            draft.graph.doc = docstring_of(node)
        draft.graph.annotations = {n: it if type(it) is str else None for n, it in written.items()}
        return self.value(python.CLOSURE, node, *given.values(), draft=draft, defaults=tuple(given))

    def _annotations(self, node: cst.FunctionDef) -> dict[str, Value | str]:
        """In the order in which Python evaluates them."""
        parameters = parameters_of(node.params)
        parameters.sort(key=lambda it: it[1] is not inspect.Parameter.POSITIONAL_OR_KEYWORD)
        written = {self.syntax.identifier(it.name): it.annotation for it, _ in parameters}
        written["return"] = node.returns
        return {name: self._annotation(it.annotation) for name, it in written.items() if it}

    def _annotation(self, node: cst.BaseExpression) -> Value | str:
        if (code := self.syntax.code) is None or isinstance(node, cst.Yield):
            return self.expression(node)
        tree = ast.parse(f"[{self.syntax.text(node)}]", mode="eval")  # which may be starred
        text = ast.unparse(tree)[1:-1]
        if code.co_flags & __future__.annotations.compiler_flag:
            return self.constant(node, text)
        names = {part.id for part in ast.walk(tree) if isinstance(part, ast.Name)}
        is_global = names and names.isdisjoint(self.syntax.variable_names) and "__" not in text
        return text if is_global else self.expression(node)

    def lambda_draft(self, node: cst.Lambda) -> Draft:
        with self.function(node, "<lambda>") as draft:
            self.add_parameters(node.params)
            self.emit(control.RETURN, node.body, self.expression(node.body))
        return draft

    def add_parameters(self, parameters: cst.Parameters) -> None:
        for parameter, kind in parameters_of(parameters):
            self.add_parameter(self.syntax.identifier(parameter.name), kind)


def star_position(elements: Sequence[cst.CSTNode]) -> int | None:
    starred = (cst.StarredElement, cst.MatchStar)
    return next((i for i, element in enumerate(elements) if isinstance(element, starred)), None)
