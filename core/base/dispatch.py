"""Generated code that finds the compiled version of whatever an operation would call.

    a + b      becomes      operate(add, a, b) if type(a) in hooked or type(b) in hooked else a + b

but only once the program has met a class with `__add__` or `__radd__`, and likewise for the rest.
"""

from __future__ import annotations

import ast
import collections
import functools
import itertools
from types import MethodType
from typing import TYPE_CHECKING

import numpy as np

from recursive.core.base.emitter import Emitter
from recursive.core.datamodel import hooks, ordering
from recursive.core.datamodel.hooks import Hook, Property, Read, Special, Write
from recursive.core.datamodel.modes import reads_mode
from recursive.core.datamodel.roles import Callback, Role, Roles, roles_of
from recursive.core.datamodel.substitutes import hook_of, substitute_for
from recursive.core.ir import Graph, Node, Value
from recursive.core.objects.libraries import holds_user_code, is_library
from recursive.core.ops import python
from recursive.core.ops.python import Operator
from recursive.core.unparse import syntax
from recursive.core.unparse.nesting import Suite
from recursive.core.unparse.writer import Argument, call_with

if TYPE_CHECKING:
    from recursive.core.base.function import Emission

_MAX_REPEATED = 60
"""The size up to which a call's arguments are written once for each kind of callee."""


class DispatchingEmitter(Emitter):
    def __init__(self, emission: Emission, graph: Graph) -> None:
        super().__init__(emission, graph)
        self._callees = self.function.program.callees
        self._objects = self._callees.objects

    def condition(self, value: ast.expr) -> ast.expr:
        is_negation = isinstance(value, ast.UnaryOp) and isinstance(value.op, ast.Not)
        if is_negation or isinstance(value, ast.Compare):  # a comparison that needed no dispatch
            return value
        return self._adapt(hooks.TRUTH, value)

    def iterable(self, value: ast.expr) -> ast.expr:
        return self._adapt(hooks.ITERATION, value)

    def manager(self, value: ast.expr) -> ast.expr:
        return self._adapt(hooks.CONTEXT, value)

    def receiver(self, node: Node, owner: ast.expr) -> ast.expr:
        if node.op in (python.SETATTR, python.DELATTR):
            return self._adapt(Write(node.attrs["name"]), owner)
        if node.op is python.GETITEM:
            return self._adapt(hooks.ITEM, owner)
        return self._adapt(Special((f"__{node.op.name}__",)), owner)

    def express_in(self, node: Node, item: ast.expr, container: ast.expr) -> ast.expr:
        return super().express_in(node, item, self._adapt(hooks.MEMBERSHIP, container))

    def express_not_in(self, node: Node, item: ast.expr, container: ast.expr) -> ast.expr:
        return super().express_not_in(node, item, self._adapt(hooks.MEMBERSHIP, container))

    def express_format(self, node: Node, value: ast.expr, spec: ast.expr | None = None) -> ast.expr:
        hook = {None: hooks.FORMAT, "s": hooks.STR}.get(node.attrs["conversion"], hooks.REPR)
        return super().express_format(node, self._adapt(hook, value), spec)

    def express_getattr(self, node: Node, owner: ast.expr) -> ast.expr:
        name = node.attrs["name"]
        if reads_mode(node):
            return self.helper(self._objects.read_mode, owner)
        if not (classes := self._concerned(Read(name))):
            return super().express_getattr(node, owner)
        first, again = self._hold(owner)
        hooked = self.helper(self._objects.read, again, name)
        if with_property := self._concerned(Property(name)):
            quick = syntax.call(self.helper(self._objects.getter, again, name), again)
            hooked = ast.IfExp(self._is_among(again, with_property), quick, hooked)
        return ast.IfExp(self._is_among(first, classes), hooked, syntax.attribute(again, name))

    # What a statement's heading held for a test must not live on through its body.

    def write_if(self, node: Node) -> None:
        count = len(self.suite.statements)
        super().write_if(node)
        added, spent = self.suite.statements[count:], self.suite.spent
        if spent and added and isinstance(statement := added[-1], ast.If):
            with self.inside(Suite(spent=spent)) as opening:
                self.release()
            statement.body[:0] = statement.orelse[:0] = opening.statements
            self.suite.spent = []

    def repeat(self, node: Node, items: ast.expr | None) -> None:
        if self.suite.spent and items and not isinstance(items, ast.Name):
            self.add(syntax.assign(name := self.fresh_name(), items))
            self.release()
            self.suite.spent, items = [name], syntax.load(name)
        super().repeat(node, items)

    # Operators

    def operate(self, op: Operator, left: ast.expr, right: ast.expr | None = None) -> ast.expr:
        if right is None:
            return super().operate(op, self._adapt(Special((op.method,)), left))
        if not (classes := self._concerned(hook_of(op))):
            return super().operate(op, left, right)
        test, left, right = self._either_among(classes, left, right)
        hooked = self.helper(self._objects.operate, op, left, right)
        return ast.IfExp(test, hooked, super().operate(op, left, right))

    def augment(self, result: Value, op: Operator, left: ast.expr, right: ast.expr) -> None:
        augment = super().augment
        if not (classes := self._concerned(hook_of(op))):
            return augment(result, op, left, right)
        test, left, right = self._either_among(classes, left, right)
        hooked = self.helper(self._objects.operate, op, left, right)
        plain = self.statements(lambda: augment(result, op, left, right))
        self.add(ast.If(test, [syntax.assign(self.name(result), hooked)], plain))

    def _either_among(
        self, classes: set[type], left: ast.expr, right: ast.expr
    ) -> tuple[ast.expr, ast.expr, ast.expr]:
        """A test that evaluates both operands, and the expressions that read them again."""
        (left_first, left), (right_first, right) = self._hold(left), self._hold(right)
        one, other = self._is_among(left_first, classes), self._is_among(right_first, classes)
        if isinstance(left, ast.Constant) or isinstance(right, ast.Constant):
            return other if isinstance(left, ast.Constant) else one, left, right
        if right_first is right:
            return ast.BoolOp(ast.Or(), [one, other]), left, right
        return ast.BinOp(one, ast.BitOr(), other), left, right

    # Calls

    def call(self, node: Node, callee: ast.expr, arguments: list[Argument]) -> ast.expr:
        value = node.inputs[0]
        arguments = [(k, self.iterable(v) if k == "*" else v) for k, v in arguments]
        if value.node and value.node.op is python.CLOSURE:
            return call_with(callee, arguments)
        if value in self.expected:
            return self._call_expected(self.expected[value], callee, arguments)
        if isinstance(callee, ast.Attribute):
            return self._call_method(callee, arguments)
        return call_with(self._resolved(callee), arguments)

    def _call_expected(
        self, expected: object, callee: ast.expr, arguments: list[Argument]
    ) -> ast.expr:
        """A call with a short cut for the library function that the name means now."""
        if not is_library(expected) or holds_user_code(expected) or _may_wrap(expected):
            return call_with(self._resolved(callee), arguments)
        first, again = self._hold(callee)
        test, other = syntax.compare(first, "is", self.reference(expected)), self._resolved(again)
        roles = roles_of(expected)
        if not roles or any(keyword in ("*", "**") for keyword, _ in arguments):
            ours = self._ours(self._callees.resolve(expected), arguments)
            return call_with(ast.IfExp(test, self.reference(ours), other), arguments)
        ours, adapted = self._ours(expected, arguments), self._in_roles(roles, arguments)
        if adapted != arguments and not _is_large(arguments):
            quick = call_with(self.reference(ours), adapted)
            return ast.IfExp(test, quick, call_with(other, arguments))
        ours = ours if adapted == arguments else self._callees.adapting(ours, roles)
        return call_with(ast.IfExp(test, self.reference(ours), other), arguments)

    def _ours(self, callee: object, arguments: list[Argument]) -> object:
        """A library function, or our own version if it may call the user's special methods."""
        keywords = [keyword for keyword, _ in arguments if keyword]
        count = len(arguments) - len(keywords)
        name, substitute = ordering.replacement(callee, count, keywords), substitute_for(callee)
        if name and (classes := self._concerned(ordering.ORDER)):
            callee = getattr(ordering.Ordering(self._objects, classes), name)
        elif substitute and self._concerned(substitute.hook) and substitute.fits(count, keywords):
            callee = functools.partial(substitute.run, self._objects)
        return callee

    def _in_roles(self, roles: Roles, arguments: list[Argument]) -> list[Argument]:
        count = sum(keyword is None for keyword, _ in arguments)
        adapted = []
        for position, (keyword, value) in enumerate(arguments):
            role = roles.of(keyword or position, count)
            adapted.append((keyword, self._adapt(role, value) if role else value))
        return adapted

    def _call_method(self, callee: ast.Attribute, arguments: list[Argument]) -> ast.expr:
        """`owner.name(...)`, with a short cut for plain data or else for the user's methods."""
        may_compare = callee.attr == "sort" and self._concerned(ordering.ORDER)
        counts_references = callee.attr == "resize"  # and would find the short cut's
        is_keyed = any(keyword in ("key", "**") for keyword, _ in arguments)
        if _is_large(arguments) or may_compare or counts_references or is_keyed:
            return call_with(self._resolved(callee), arguments)
        if plain := _plain_types_with(callee.attr):
            first, owner = self._hold(callee.value)
            method: ast.expr = ast.copy_location(syntax.attribute(owner, callee.attr), callee)
            test, quick = self._is_among(first, plain), call_with(method, arguments)
            syntax.locate(owner, self.span)
        else:
            first, method = self._hold(callee)
            test = syntax.compare(self.helper(type, first), "is", self.reference(MethodType))
            function, owner = (syntax.attribute(method, n) for n in ("__func__", "__self__"))
            quick = call_with(
                self.helper(self._callees.resolve, function), [(None, owner), *arguments]
            )
        return ast.IfExp(test, quick, call_with(self._resolved(method), arguments))

    def _resolved(self, callee: ast.expr) -> ast.expr:
        return self.helper(self._callees.resolve, callee)

    # Tests of class

    def _concerned(self, hook: Hook) -> set[type]:
        return self.function.program.hierarchy.concerned(hook, self.emission)

    def _adapt(self, role: Role, value: ast.expr) -> ast.expr:
        if isinstance(value, ast.Constant):
            return value
        if isinstance(role, Callback):
            return self.helper(self._callees.adapt, role, value)
        if not (classes := self._concerned(role)):
            return value
        first, again = self._hold(value)
        stand_in = self.helper(role.stand_in, self._objects, again)
        return ast.IfExp(self._is_among(first, classes), stand_in, again)

    def _is_among(self, value: ast.expr, classes: set[type] | frozenset[type]) -> ast.expr:
        return syntax.compare(self.helper(type, value), "in", self.reference(classes))

    def _hold(self, value: ast.expr) -> tuple[ast.expr, ast.expr]:
        """An expression that evaluates `value`, and one that gives the same object afterwards."""
        if isinstance(value, ast.Constant) or (
            isinstance(value, ast.Name) and value.id not in self.cell_variables.values()
        ):
            return value, value
        self.suite.spent.append(name := self.fresh_name())
        return ast.NamedExpr(syntax.store(name), value), syntax.load(name)


def _is_large(arguments: list[Argument]) -> bool:
    trees = (tree for _, value in arguments for tree in ast.walk(value))
    return any(itertools.islice(trees, _MAX_REPEATED, None))


def _may_wrap(callee: object) -> bool:
    """Whether resolving this library object could mean compiling something."""
    return type(callee) in (functools.partial, staticmethod, np.vectorize)


@functools.cache
def _plain_types_with(method: str) -> frozenset[type]:
    """Common library types that have this method, which no instance of them can replace."""
    types = [np.ndarray, np.float64, np.float32, np.int64, np.ufunc, list, dict, set, str, tuple]
    types += [
        collections.deque,
        collections.defaultdict,
        np.random.Generator,
        np.random.RandomState,
    ]
    return frozenset(cls for cls in types if callable(getattr(cls, method, None)))
