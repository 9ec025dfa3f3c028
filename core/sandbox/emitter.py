"""The base tier's code for a confined function, which asks the sandbox before it acts.

    x.name      becomes      (x if type(x) is cleared else for_reading(x, "name")).name

Each place remembers the classes that have proved to need no check. A value with several uses is
tested once, where it is defined, and one whose class the graph shows is not tested at all.
"""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Callable, Sequence
from types import CodeType, SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

from recursive.core.base.dispatch import is_large
from recursive.core.base.emitter import Emitter
from recursive.core.base.function import Emission
from recursive.core.datamodel.roles import Callback, Role
from recursive.core.frontend import support
from recursive.core.ir import Graph, Node, Value
from recursive.core.objects.introspection import is_class, is_dunder, is_module
from recursive.core.objects.mro import ABSENT
from recursive.core.objects.stored import stored_in
from recursive.core.ops import control, python
from recursive.core.sandbox import members
from recursive.core.sandbox.accesses import CALLED_INDIRECTLY, Accesses, Use
from recursive.core.sandbox.clearances import ClassTests
from recursive.core.sandbox.inline_caches import finder
from recursive.core.sandbox.judge import Judge
from recursive.core.sandbox.members import ATTRIBUTE_HOOKS, SUBCLASS_HOOK, is_special
from recursive.core.sandbox.names import is_own
from recursive.core.sandbox.proxies import Forbidden, Guarded, GuardedClass, Namespace
from recursive.core.unparse import syntax
from recursive.core.unparse.writer import Argument, call_with

if TYPE_CHECKING:
    from recursive.core.sandbox.sandbox import Sandbox

_MAX_REPEATED = 300
"""As in `dispatch`, for arguments that the checks have made longer."""


class _Likely(NamedTuple):
    """An expression that gives `value` if `test` holds, which has no effect."""

    value: Any
    test: ast.expr
    otherwise: ast.expr


class ConfinedEmitter(Emitter):
    uncatchable = (Emitter.uncatchable, Forbidden)

    def __init__(self, emission: Emission, graph: Graph, sandbox: Sandbox) -> None:
        self._sandbox, self.import_name = sandbox, sandbox.import_name
        super().__init__(emission, graph)
        self._judge = Judge(sandbox, emission, self.archive)
        self._accesses = Accesses(self)
        self._tests = ClassTests(self, self._judge.is_clear, self._accesses)
        self._likely: dict[ast.expr, _Likely] = {}
        self._receivers: dict[Value, tuple[ast.expr, ast.expr]] = {}
        """For what is likely to be `super(cls, self)`: whether it was, and `self`."""
        self._ready: set[Value] = set()
        """The methods that need no more checks before they are called."""
        self._owners: dict[ast.expr, ast.expr] = {}
        """For a read that is likely to give a loaded method, what it is read from."""
        self._finders: dict[tuple[str, bool], Callable[[object], Any]] = {}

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
        bindings, plain = self.function.bindings, self._sandbox.plain_classes
        checked = self.helper(bindings.read, name)
        if (present := bindings.scope_of(name).get(name, ABSENT)) is ABSENT or is_dunder(name):
            return checked
        admitted, (is_there, quick) = bindings.read(name), self._quick_look_up(name)
        is_fixed = type(present) not in plain and name not in bindings.assigned
        if callable(present) or is_module(present) or is_fixed:
            is_same = syntax.compare(quick, "is", self.reference(present))
            return self._likely_to_be(admitted, ast.BoolOp(ast.And(), [is_there, is_same]), checked)
        first, again = self.hold(quick)
        test = ast.BoolOp(ast.And(), [is_there, self.is_among(first, plain)])
        return syntax.usually(test, again, checked)

    def _quick_look_up(self, name: str) -> tuple[ast.expr, ast.expr]:
        """A test that the name is still in the same dict, and the quickest read from there."""
        namespace, key = self.function.namespace, ast.Constant(name)
        stored, is_global = stored_in(namespace), name in namespace
        is_there = syntax.compare(key, "in" if is_global else "not in", self.reference(namespace))
        if is_global and stored and vars(stored.module) is namespace:
            return is_there, syntax.attribute(self.reference(stored.module), name)
        if is_global or name in self.out.variables or name in self.graph.signature.parameters:
            scope = self.reference(self.function.bindings.scope_of(name))
            return is_there, ast.Subscript(scope, key, ast.Load())
        return is_there, syntax.load(name)

    def _likely_to_be(self, value: object, test: ast.expr, otherwise: ast.expr) -> ast.expr:
        choice = syntax.usually(test, self.reference(value), otherwise)
        self._likely[choice] = _Likely(value, test, otherwise)
        return choice

    def test_identity(self, value: ast.expr, expected: object) -> tuple[ast.expr, ast.expr]:
        if (likely := self._likely.get(value)) and likely.value is expected:
            return likely.test, likely.otherwise
        return super().test_identity(value, expected)

    def express_globals(self, node: Node) -> ast.expr:
        sandbox, names = self._sandbox, self.function.namespace
        return self.reference(Namespace(names, sandbox.check_global, sandbox.admit_global))

    def write_del_global(self, node: Node) -> None:
        self.out.add(ast.Expr(self.helper(self._sandbox.check_global, node.attrs["name"])))
        super().write_del_global(node)

    # Clearances

    def write_nodes(self, nodes: Sequence[Node]) -> None:
        if nodes and (block := nodes[0].parent) and nodes[0] is block.nodes[0]:
            self._tests.set_flags(block.params, nodes[0])
        super().write_nodes(nodes)

    def write(self, node: Node) -> None:
        super().write(node)
        self._tests.set_flags(node.results, node)

    def _find(self, name: str, owner: ast.expr, is_property: bool = False) -> ast.expr:
        """What to call with `owner` in place of its method or its property, or None."""
        if (key := (name, is_property)) not in self._finders:
            judge = self._judge.getter_to_run if is_property else self._judge.method_to_run
            self._finders[key] = finder(name, functools.partial(judge, name))
        return self.helper(self._finders[key], owner)

    def _if_cached(self, run: ast.expr, arguments: list[Argument], otherwise: ast.expr) -> ast.expr:
        found = ast.NamedExpr(syntax.store(name := self.out.fresh_name()), run)
        is_found = syntax.compare(found, "is not", ast.Constant(None))
        return syntax.usually(is_found, call_with(syntax.load(name), arguments), otherwise)

    def adapt(self, role: Role, value: ast.expr) -> ast.expr:
        if role is not Callback.IDENTIFIED or isinstance(value, ast.Constant):
            return super().adapt(role, value)
        if (likely := self._likely.get(value)) and is_class(likely.value):
            otherwise = super().adapt(role, likely.otherwise)
            return syntax.usually(likely.test, self.reference(likely.value), otherwise)
        first, again = self.hold(value)
        test = self._tests.test(first, again, (Use.IDENTITY, ""))
        return syntax.usually(test, again, syntax.attribute(again, "__target__"))

    # Attributes

    def express_getattr(self, node: Node, owner: ast.expr) -> ast.expr:
        name, value = node.attrs["name"], node.inputs[0]
        if value in self._receivers and self._accesses.is_only_called(node):
            return self._inherited(node, owner)
        if is_special(name):
            return self._checked_read(node, owner)
        if owner in self._likely and (found := self._of_likely(node, owner)):
            return found
        if self._accesses.calls_cached_method(node):
            self._ready.add(node.result)
            method = syntax.attribute(self._holder(node, owner), name)
            self._owners[method] = owner
            return method
        if not self._accesses.calls_library_method(node):
            may_cache = self._accesses.may_cache and self.archive and name not in CALLED_INDIRECTLY
            is_property = may_cache and self._accesses.has_member(name, property)
            return self._property(node, owner) if is_property else self._read(node, owner)
        self._ready.add(node.result)
        if isinstance(owner, ast.Constant) and members.is_plain_format(owner.value, name):
            return syntax.attribute(owner, name)
        holder = self._tests.cleared(
            value, owner, (Use.METHOD, name), lambda it: self._holder(node, it)
        )
        return syntax.attribute(holder, name)

    def _read(self, node: Node, owner: ast.expr) -> ast.expr:
        check = self._check(self._sandbox.attributes.for_reading, name := node.attrs["name"])
        cleared = self._tests.cleared(node.inputs[0], owner, (Use.READ, name), check)
        return super().express_getattr(node, cleared)

    def _property(self, node: Node, owner: ast.expr) -> ast.expr:
        first, again = self.hold(owner)
        run = self._find(node.attrs["name"], first, is_property=True)
        return self._if_cached(run, [(None, again)], self._read(node, again))

    def _checked_read(self, node: Node, owner: ast.expr) -> ast.expr:
        name, attributes = node.attrs["name"], self._sandbox.attributes
        if is_special(name):
            return self.helper(attributes.read, owner, name)
        return super().express_getattr(node, self.helper(attributes.for_reading, owner, name))

    def _check(self, method: Callable[..., Any], name: str) -> Callable[[ast.expr], ast.expr]:
        return lambda owner: self.helper(method, owner, name)

    def _holder(self, node: Node, owner: ast.expr) -> ast.expr:
        """An object whose attribute of that name is ready to be called."""
        first, again = self.hold(owner) if self._accesses.may_cache else (owner, owner)
        name, method = node.attrs["name"], self.resolved(self._read(node, again))
        holder = call_with(self.reference(SimpleNamespace), [(name, method)])
        if not self._accesses.may_cache:
            return holder
        is_found = syntax.compare(self._find(name, first), "is not", ast.Constant(None))
        return syntax.usually(is_found, again, holder)

    def _inherited(self, node: Node, proxy: ast.expr) -> ast.expr:
        name, (is_super, receiver) = node.attrs["name"], self._receivers[node.inputs[0]]
        first, again = self.hold(proxy)
        is_made = syntax.compare(first, "is not", ast.Constant(None))
        is_clear = self._tests.test(receiver, receiver, (Use.INHERITED, name))
        test = ast.BoolOp(ast.And(), [is_made, is_super, is_clear])
        return syntax.usually(test, syntax.attribute(again, name), self._checked_read(node, again))

    def _of_likely(self, node: Node, owner: ast.expr) -> ast.expr | None:
        """A read from a module or a class that a global names."""
        (known, is_known, otherwise), name = self._likely[owner], node.attrs["name"]
        if is_module(known):
            present = vars(known).get(name, ABSENT)
            is_code = is_own(known) and (callable(present) or is_module(present))
            if is_code or node.result in self.expected:
                with contextlib.suppress(Forbidden):  # raised again if the code gets there
                    admitted = self._sandbox.member(known, name)
                    now = syntax.attribute(self.reference(known), name)
                    is_same = syntax.compare(now, "is", self.reference(present))
                    test = ast.BoolOp(ast.And(), [is_known, is_same])
                    return self._likely_to_be(admitted, test, self._checked_read(node, owner))
        elif is_class(known) and self._sandbox.attributes.is_free_on(known, name):
            read = syntax.attribute(self.reference(known), name)
            return syntax.usually(is_known, read, self._checked_read(node, otherwise))
        return None

    def receiver(self, node: Node, value: ast.expr) -> ast.expr:
        if node.op in (python.SETATTR, python.DELATTR):
            check = self._check(self._sandbox.attributes.for_writing, name := node.attrs["name"])
            if is_special(name):
                value = check(value)
            else:
                value = self._tests.cleared(node.inputs[0], value, (Use.WRITE, name), check)
        return super().receiver(node, value)

    # Calls

    def call(self, node: Node, callee: ast.expr, arguments: list[Argument]) -> ast.expr:
        source, likely = node.inputs[0].node, self._likely.get(callee)
        if source and source.op is control.CONSTANT:  # the frontend's choice, or a literal
            return call_with(super().resolved(callee), self.spread(arguments))
        if source and callee in self._owners and not is_large(arguments, _MAX_REPEATED):
            return self._cached_call(source, callee, self.spread(arguments))
        if node.inputs[0] in self._ready:
            return call_with(callee, self.spread(arguments))
        if likely and issubclass(type(likely.value), Guarded):
            guard, other = self._guard_for(likely, arguments), self.resolved(likely.otherwise)
            return call_with(syntax.usually(likely.test, guard, other), self.spread(arguments))
        if likely and likely.value is super:
            return call_with(self._noting_super(node, likely, arguments), self.spread(arguments))
        usual = super().call(node, callee, arguments)
        if likely and likely.value is isinstance:
            return self._type_test(likely.test, arguments, usual)
        return usual

    def _cached_call(self, read: Node, callee: ast.expr, arguments: list[Argument]) -> ast.expr:
        first, again = self.hold(self._owners[callee])
        method = syntax.locate(self._read(read, again), read.span)
        otherwise = call_with(self.resolved(method), arguments)
        run = self._find(read.attrs["name"], first)
        return self._if_cached(run, [(None, again), *arguments], otherwise)

    def _guard_for(self, callee: _Likely, arguments: list[Argument]) -> ast.expr:
        """The function itself, where the class of its subject leaves the guard nothing to do."""
        real, guard = callee.value.original, self.reference(callee.value.check)
        match arguments:
            case [(None, ast.Name() as subject)] if real is type:
                access = Use.CLASS, ""
            case [(None, ast.Name() as subject), (None, ast.Constant(str() as name)), *_] if (
                real is getattr or real is hasattr
            ):
                access = Use.READ, name
            case _:
                return guard
        if not self._tests.is_fixed(subject):
            return guard
        return syntax.usually(
            self._tests.test(subject, subject, access), self.reference(real), guard
        )

    def _type_test(self, is_real: ast.expr, arguments: list[Argument], usual: ast.expr) -> ast.expr:
        """`isinstance(x, np.ndarray)` asks the real class, unless `x` is a proxy too."""
        match arguments:
            case [(None, ast.Name() as subject), (None, cls)] if self._tests.is_fixed(subject):
                if (likely := self._likely.get(cls)) and type(likely.value) is GuardedClass:
                    is_plain = self._tests.test(subject, subject, (Use.INSTANCE, ""))
                    test = ast.BoolOp(ast.And(), [is_real, likely.test, is_plain])
                    quick = self.helper(isinstance, subject, self.reference(likely.value.original))
                    return syntax.usually(test, quick, usual)
        return usual

    def _noting_super(self, call: Node, callee: _Likely, arguments: list[Argument]) -> ast.expr:
        """The callee of `super(cls, self)`. `self` is read again, so its user must come next."""
        test = callee.test
        match arguments, self.out.users.get(call.result, ()):
            case [(None, _), (None, ast.Name() as receiver)], [user] if call.parent:
                nodes = call.parent.nodes
                is_next = nodes[nodes.index(call) + 1] is user and not call.result.variable
                if self._tests.is_fixed(receiver) and is_next and call.inputs[2].variable:
                    test = ast.NamedExpr(syntax.store(flag := self.out.fresh_name()), test)
                    self._receivers[call.result] = syntax.load(flag), receiver
        return syntax.usually(test, self.reference(super), self.resolved(callee.otherwise))

    def resolved(self, callee: ast.expr) -> ast.expr:
        """A second line of defence, for a function that the host or a library handed over."""
        return self.helper(self._judge.callable_for, callee)
