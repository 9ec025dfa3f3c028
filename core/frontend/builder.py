"""The builder with which lowering writes drafts.

Every block is closed with a jump even if it has jumped already; `dataflow.py` tidies up.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, Unpack

import libcst as cst

from recursive.core.frontend import scopes
from recursive.core.frontend.scopes import Draft, Scope
from recursive.core.frontend.syntax import Syntax, parameters_of
from recursive.core.ir import Attributes, Block, Graph, Node, Op, Value
from recursive.core.ops import control, python
from recursive.core.support.errors import CompileError

MAX_BLOCK_DEPTH = 150
"""Blocks within blocks."""
LONGEST_NESTED = 32
"""A longer chain of `elif`, `case`, `and` or `or` is halved, so that its depth is logarithmic."""

Arm = Callable[[], Sequence[Value] | None]
"""Writes one side of a branch, and returns what it gives to the results."""


class DraftBuilder:
    """Appends nodes to a draft. Methods take `at`, the syntax whose span the nodes get."""

    draft: Draft

    def __init__(self, syntax: Syntax, qualified_name: str, module_names: Container[str]) -> None:
        self.syntax = syntax
        self._root_name, self._module_names = qualified_name, module_names
        self.scope = Scope(owner=None)
        self.block = Block()
        self.drafts: list[Draft] = []
        self.loop: Node | None = None
        """What `break` and `continue` refer to."""
        self._depth = 0

    def emit(self, op: Op, at: cst.CSTNode, /, *inputs: Value, **attrs: Unpack[Attributes]) -> Node:
        return self.block.append(Node(op, list(inputs), self.syntax.span(at), attrs))

    def value(
        self, op: Op, at: cst.CSTNode, /, *inputs: Value, **attrs: Unpack[Attributes]
    ) -> Value:
        return self.emit(op, at, *inputs, **attrs).add_result()

    def constant(self, at: cst.CSTNode, value: object) -> Value:
        return self.value(control.CONSTANT, at, value=value)

    def call(self, at: cst.CSTNode, callee: Value | Callable[..., Any], *arguments: Value) -> Value:
        if not isinstance(callee, Value):
            callee = self.constant(at, callee)
        return self.value(python.CALL, at, callee, *arguments, keywords=(None,) * len(arguments))

    def call_method(self, at: cst.CSTNode, receiver: Value, name: str, *args: Value) -> Value:
        return self.call(at, self.value(python.GETATTR, at, receiver, name=name), *args)

    def unpack(
        self, at: cst.CSTNode, iterable: Value, count: int, star: int | None = None
    ) -> list[Value]:
        node = self.emit(python.UNPACK, at, iterable, star=star)
        return [node.add_result() for _ in range(count)]

    def unsupported(self, at: cst.CSTNode, what: str, hint: str) -> Value:
        """Refuse if control gets here. The result is a placeholder for the dead code after it."""
        error = CompileError(self.syntax.span(at), f"{what} cannot be compiled", hint)
        self.emit(python.UNSUPPORTED, at, error=error)
        self.emit(control.RAISE, at)
        return self.constant(at, None)

    # Names

    def mention(
        self, use: Op, at: cst.CSTNode, name: str, *value: Value, binder: Scope | None = None
    ) -> Node:
        if use in scopes.WRITES:
            (binder or self.scope).declare(name)
        self.draft.mentions.append(self.emit(use, at, *value, name=name, scope=self.scope))
        return self.draft.mentions[-1]

    def load(self, at: cst.CSTNode, name: str) -> Value:
        return self.mention(scopes.LOAD, at, name).add_result()

    def is_builtin(self, name: str) -> bool:
        return name not in self._module_names and self.scope.lookup(name) is None

    # Blocks and scopes

    @contextlib.contextmanager
    def inside(self, node: Node) -> Iterator[Block]:
        """Write a new block of `node`."""
        if self._depth == MAX_BLOCK_DEPTH:
            raise CompileError(
                node.span,
                f"branches and loops are nested more than {MAX_BLOCK_DEPTH} deep, "
                "which is the limit",
                hint="move the inner ones to a function, or return early",
            )
        outer, self.block = self.block, node.add_block()
        self._depth += 1
        yield self.block
        self._depth -= 1
        self.block = outer

    def branch(self, at: cst.CSTNode, condition: Value, then: Arm, otherwise: Arm) -> list[Value]:
        node = self.emit(control.IF, at, condition)
        for arm in (then, otherwise):
            with self.inside(node):
                end = self.emit(control.END, at, *(arm() or ()))
        return [node.add_result() for _ in end.inputs]

    def choose(
        self,
        at: cst.CSTNode,
        condition: Value,
        then: Callable[[], Value],
        otherwise: Callable[[], Value],
    ) -> Value:
        return self.branch(at, condition, lambda: [then()], lambda: [otherwise()])[0]

    def attempt(
        self,
        at: cst.CSTNode,
        body: Callable[[], object],
        handler: Callable[[Value], object],
        otherwise: Callable[[], object] = lambda: None,
        cleanup: Callable[[], object] = lambda: None,
    ) -> None:
        """Write a `try`. `handler` is given the exception."""
        node = self.emit(control.TRY, at)
        for write in (body, lambda: handler(self.block.add_param()), otherwise, cleanup):
            with self.inside(node):
                write()
                self.emit(control.END, at)

    @contextlib.contextmanager
    def comprehension_scope(self, at: cst.CSTNode) -> Iterator[None]:
        outer, self.scope = self.scope, Scope(self.draft, self.scope, is_comprehension=True)
        self.draft.scopes.append(self.scope)
        self.emit(scopes.ENTER, at, scope=self.scope)
        yield
        self.scope = outer

    @contextlib.contextmanager
    def function(
        self, at: cst.FunctionDef | cst.Lambda | cst.BaseComp, name: str
    ) -> Iterator[Draft]:
        """Write the body of a new function, which returns None if it runs off its end."""
        scope, block, parent = self.scope, self.block, self.scope.owner
        qualified_name = name if parent else self._root_name
        if parent and name not in scope.globals:
            qualified_name = f"{parent.graph.qualified_name}.<locals>.{name}"
        draft = Draft(Graph(name, qualified_name, self.syntax.span(at)), parent)
        draft.scopes.append(Scope(draft, scope))
        self.drafts.append(draft)
        self.draft, self.scope, self.block = draft, draft.scopes[0], draft.graph.body
        for parameter, kind in [] if isinstance(at, cst.BaseComp) else parameters_of(at.params):
            self.add_parameter(self.syntax.identifier(parameter.name), kind)
        yield draft
        self.emit(control.RETURN, at, self.constant(at, None))
        self.draft, self.scope, self.block = parent or draft, scope, block

    def add_parameter(self, name: str, kind: inspect._ParameterKind) -> None:
        self.scope.declare(name)
        self.draft.parameters[self.scope.variables[name]] = kind
