"""The base tier's code for a confined function, which asks the sandbox before it acts.

    x.name      becomes      (x if type(x) in readable["name"] else for_reading(x, "name")).name

The set grows as classes prove to need no check, so code that has run once pays for one look-up.
"""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable
from types import CodeType
from typing import TYPE_CHECKING, Any

from recursive.core.base.emitter import Emitter
from recursive.core.base.function import Emission
from recursive.core.frontend import support
from recursive.core.ir import Graph, Node, Op, Value
from recursive.core.objects.instances import PLAIN
from recursive.core.objects.introspection import is_dunder, is_module
from recursive.core.ops import control, python
from recursive.core.sandbox.members import ATTRIBUTE_HOOKS, SUBCLASS_HOOK, is_special
from recursive.core.sandbox.proxies import Forbidden, Namespace
from recursive.core.unparse import syntax
from recursive.core.unparse.writer import Argument, call_with

if TYPE_CHECKING:
    from recursive.core.sandbox.sandbox import Sandbox

_MANY_USES = 3
_DATA = PLAIN | {dict, list, tuple}
"""Instances of just these classes are admitted as they are."""


class _Verdicts(dict[type, bool]):
    """For each class, whether its instances are free for all of these accesses."""

    def __init__(self, sandbox: Sandbox, accesses: frozenset[tuple[Op, str]]) -> None:
        self._attributes, self._accesses = sandbox.attributes, accesses
        self._masking = sandbox.masking

    def __missing__(self, cls: type) -> bool:
        return self.setdefault(cls, all(self._is_free(cls, *it) for it in self._accesses))

    def _is_free(self, cls: type, op: Op, name: str) -> bool:
        if op is python.GETATTR:
            return is_special(name) or self._attributes.is_free(cls, name)  # always checked, if so
        with contextlib.suppress(Forbidden):  # raised again if the code gets there
            if self._attributes.is_freely_written(cls, name):
                self._masking.note_names([name])
                return True
        return False


def _is_access(node: Node, owner: Value) -> bool:
    return node.op in (python.GETATTR, python.SETATTR, python.DELATTR) and node.inputs[0] is owner


class ConfinedEmitter(Emitter):
    uncatchable = (Emitter.uncatchable, Forbidden)

    def __init__(self, emission: Emission, graph: Graph, sandbox: Sandbox) -> None:
        self._sandbox, self.import_name = sandbox, sandbox.import_name
        self._cleared: dict[Value, str] = {}
        """For a parameter, the variable that says that none of its uses needs a check."""
        super().__init__(emission, graph)

    def function_body(self) -> list[ast.stmt]:
        """A parameter with many attributes in use has its class looked up once."""
        for param in self.graph.body.params:
            uses = [(it.op, it.attrs["name"]) for it in param.users if _is_access(it, param)]
            if len(uses) >= _MANY_USES and param not in self.cell_variables:
                cls = self.helper(type, syntax.load(self.out.name(param)))
                verdicts = self.reference(_Verdicts(self._sandbox, frozenset(uses)))
                self._cleared[param] = name = self.out.fresh_name()
                self.out.add(syntax.assign(name, ast.Subscript(verdicts, cls, ast.Load())))
        return super().function_body()

    def compile_direct(self) -> CodeType:
        """A hook starts by checking what Python hands it, which may be any name or class."""
        parameters = list(self.graph.signature.parameters)
        if (hook := self.function.graph.name) in ATTRIBUTE_HOOKS and len(parameters) >= 2:
            owner, name = map(syntax.load, parameters[:2])
            answer = self.helper(self._sandbox.attributes.read_reserved, owner, name)
            is_reserved = self.helper(self._sandbox.attributes.is_reserved, hook, name)
            self.out.add(ast.If(is_reserved, [ast.Return(answer)], []))
        elif hook == SUBCLASS_HOOK and len(parameters) >= 2:
            admitted = self.helper(self._sandbox.admit, syntax.load(parameters[1]))
            self.out.add(ast.Assign([ast.Name(parameters[1], ast.Store())], admitted))
        return super().compile_direct()

    # Names

    def constant(self, value: Any) -> ast.expr:
        if value is support.match_class:
            value = self._sandbox.admit(value)
        return super().constant(value)

    def expect_member(self, result: Value, module: Any, name: str) -> None:
        with contextlib.suppress(Forbidden):  # raised again if the code gets there
            self.expected[result] = self._sandbox.member(module, name)

    def look_up(self, name: str) -> ast.expr:
        """A function, class or module is checked once, for as long as the name means it."""
        bindings = self.function.bindings
        checked, present = self.helper(bindings.read, name), bindings.scope_of(name).get(name)
        if type(present) in _DATA and not is_dunder(name):
            first, again = self.hold(super().look_up(name))
            return ast.IfExp(self.is_among(first, _DATA), again, checked)
        if not (callable(present) or is_module(present)):
            return checked
        is_same = syntax.compare(super().look_up(name), "is", self.reference(present))
        return ast.IfExp(is_same, self.reference(bindings.read(name)), checked)

    def express_globals(self, node: Node) -> ast.expr:
        sandbox, names = self._sandbox, self.function.namespace
        return self.reference(Namespace(names, sandbox.check_global, sandbox.admit_global))

    def write_del_global(self, node: Node) -> None:
        self.out.add(ast.Expr(self.helper(self._sandbox.check_global, node.attrs["name"])))
        super().write_del_global(node)

    # Attributes

    def express_getattr(self, node: Node, owner: ast.expr) -> ast.expr:
        name, attributes = node.attrs["name"], self._sandbox.attributes
        if is_special(name):
            return self.helper(attributes.read, owner, name)
        first, owner = self.hold(owner) if node.result in self.expected else (owner, owner)
        safe_owner = self._safe_owner(
            node, owner, attributes.readable[name], attributes.for_reading
        )
        checked = super().express_getattr(node, safe_owner)
        if node.result not in self.expected:
            return checked
        module = self.expected[node.inputs[0]]
        tests: list[ast.expr] = [
            syntax.compare(first, "is", self.reference(module)),
            syntax.compare(syntax.attribute(owner, name), "is", self.reference(vars(module)[name])),
        ]
        admitted = self.reference(self.expected[node.result])
        return ast.IfExp(ast.BoolOp(ast.And(), tests), admitted, checked)

    def receiver(self, node: Node, value: ast.expr) -> ast.expr:
        if node.op in (python.SETATTR, python.DELATTR):
            name, attributes = node.attrs["name"], self._sandbox.attributes
            value = self._safe_owner(node, value, attributes.writable[name], attributes.for_writing)
        return super().receiver(node, value)

    def _safe_owner(
        self, node: Node, owner: ast.expr, free: set[type], for_reading: Callable[[Any, str], Any]
    ) -> ast.expr:
        first, again = self.hold(owner)
        test = self.is_among(first, free)
        if first is again and (cleared := self._cleared.get(node.inputs[0])):
            test = ast.BoolOp(ast.Or(), [syntax.load(cleared), test])
        return ast.IfExp(test, again, self.helper(for_reading, again, node.attrs["name"]))

    # Calls

    def call(self, node: Node, callee: ast.expr, arguments: list[Argument]) -> ast.expr:
        source = node.inputs[0].node
        if source and source.op is control.CONSTANT:  # the frontend's choice, or a literal
            return call_with(super().resolved(callee), self.spread(arguments))
        return super().call(node, callee, arguments)

    def resolved(self, callee: ast.expr) -> ast.expr:
        """A second line of defence, for a function that the host or a library handed over."""
        return super().resolved(self.helper(self._sandbox.admit, callee))
