"""The base tier's code for a confined function.

    x.name      becomes      (x if type(x) in readable["name"] else gate(x, "name")).name

The set grows as classes prove to need no check, so code that has run once pays for one look-up.
"""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Callable
from types import CodeType
from typing import TYPE_CHECKING, Any

from recursive.core.base.dispatch import DispatchingEmitter
from recursive.core.base.resume import ResumingEmitter
from recursive.core.frontend import support
from recursive.core.ir import Node, Value
from recursive.core.ops import control, python
from recursive.core.sandbox import members
from recursive.core.sandbox.classes import ATTRIBUTE_HOOKS
from recursive.core.sandbox.names import is_module
from recursive.core.sandbox.namespaces import Namespace
from recursive.core.sandbox.refusal import Forbidden
from recursive.core.sandbox.specials import is_special
from recursive.core.support.errors import CompileError
from recursive.core.unparse import syntax
from recursive.core.unparse.writer import Argument, call_with

if TYPE_CHECKING:
    from recursive.core.sandbox.sandbox import Sandbox


class ConfinedEmitter(DispatchingEmitter):
    uncatchable = (CompileError, Forbidden)

    @property
    def _sandbox(self) -> Sandbox:
        assert self.function.sandbox
        return self.function.sandbox

    def compile_direct(self) -> CodeType:
        """An attribute hook starts by passing on the names that it may not answer for."""
        parameters = list(self.graph.signature.parameters)
        if (hook := self.function.graph.name) in ATTRIBUTE_HOOKS and len(parameters) >= 2:
            owner, name = map(syntax.load, parameters[:2])
            answer = self.helper(_reserved_attribute, self._sandbox, owner, name)
            is_reserved = self.helper(_is_reserved, self._sandbox, hook, name)
            self.add(ast.If(is_reserved, [ast.Return(answer)], []))
        return super().compile_direct()

    # Names

    def constant(self, value: Any) -> ast.expr:
        if value is support.match_class:
            value = self._sandbox.admit(value)
        return super().constant(value)

    def expect_member(self, result: Value, module: Any, name: str) -> None:
        with contextlib.suppress(Forbidden):  # which is raised again if the code gets there
            self.expected[result] = self._sandbox.member(module, name)

    def look_up(self, name: str) -> ast.expr:
        """A function, class or module is checked once, for as long as the name means it."""
        bindings = self.function.bindings
        checked, present = self.helper(bindings.read, name), bindings.scope_of(name).get(name)
        if not (callable(present) or is_module(present)):
            return checked
        is_same = syntax.compare(super().look_up(name), "is", self.reference(present))
        return ast.IfExp(is_same, self.reference(bindings.read(name)), checked)

    def express_globals(self, node: Node) -> ast.expr:
        check = functools.partial(_check_global, self._sandbox)
        return self.reference(Namespace(self.function.namespace, check, self._sandbox.admit_global))

    def write_del_global(self, node: Node) -> None:
        self.add(ast.Expr(self.helper(_check_global, self._sandbox, node.attrs["name"])))
        super().write_del_global(node)

    def express_import(self, node: Node) -> ast.expr:
        what = (node.attrs[key] for key in ("module", "level", "name"))
        namespace = self.reference(self.function.namespace)
        return self.helper(self._sandbox.import_name, namespace, *what)

    # Attributes

    def express_getattr(self, node: Node, owner: ast.expr) -> ast.expr:
        name, attributes = node.attrs["name"], self._sandbox.attributes
        if is_special(name):
            return self.helper(attributes.read, owner, name)
        first, owner = self._hold(owner) if node.result in self.expected else (owner, owner)
        gated = self._gated(owner, name, attributes.readable[name], attributes.gate)
        checked = super().express_getattr(node, gated)
        if node.result not in self.expected:
            return checked
        module = self.expected[node.inputs[0]]
        tests: list[ast.expr] = [
            syntax.compare(first, "is", self.reference(module)),
            syntax.compare(syntax.attribute(owner, name), "is", self.reference(vars(module)[name])),
        ]
        admitted = self.reference(self.expected[node.result])
        return ast.IfExp(ast.BoolOp(ast.And(), tests), admitted, checked)

    def receiver(self, node: Node, owner: ast.expr) -> ast.expr:
        if node.op in (python.SETATTR, python.DELATTR):
            name, attributes = node.attrs["name"], self._sandbox.attributes
            owner = self._gated(owner, name, attributes.writable[name], attributes.write_gate)
        return super().receiver(node, owner)

    def _gated(
        self, owner: ast.expr, name: str, free: set[type], gate: Callable[[Any, str], Any]
    ) -> ast.expr:
        first, again = self._hold(owner)
        return ast.IfExp(self._is_among(first, free), again, self.helper(gate, again, name))

    # Calls

    def call(self, node: Node, callee: ast.expr, arguments: list[Argument]) -> ast.expr:
        source = node.inputs[0].node
        if source and source.op is control.CONSTANT:  # the frontend's choice, or a literal
            return call_with(super()._resolved(callee), self._spread(arguments))
        return super().call(node, callee, arguments)

    def _spread(self, arguments: list[Argument]) -> list[Argument]:
        return [(key, self.iterable(value) if key == "*" else value) for key, value in arguments]

    def _resolved(self, callee: ast.expr) -> ast.expr:
        """A second line of defence, for a function that the host or a library handed over."""
        return super()._resolved(self.helper(self._sandbox.admit, callee))


class ConfinedResumer(ResumingEmitter, ConfinedEmitter):
    pass


def _is_reserved(sandbox: Sandbox, hook: str, name: object) -> bool:
    """A name that is no `str` comes from confined code, which may tell itself anything."""
    if type(name) is not str:
        return False
    sandbox.masking.note_names([name])
    if not is_special(name) or name == "__array_struct__":
        return False
    is_member = hook == "__getattribute__" and name in members.OWN_SPECIALS | members.LABELS
    return not (is_member or name in members.PROTOCOLS)


def _reserved_attribute(sandbox: Sandbox, owner: object, name: str) -> object:
    if name in ("__class__", "__dict__"):
        return sandbox.read(owner, name)
    raise AttributeError(f"{type(owner).__name__!r} object has no attribute {name!r}")


def _check_global(sandbox: Sandbox, name: str) -> None:
    if is_special(name) or not name.isidentifier():
        sandbox.require("builtins", f"assign the global `{name}`")
    sandbox.masking.note_names([name])
