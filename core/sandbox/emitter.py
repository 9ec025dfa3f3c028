"""The base tier's code for a confined function, which asks the sandbox before it acts.

    x.name      becomes      (x if type(x) is cleared else for_reading(x, "name")).name

Each place remembers the classes that have proved to need no check. A value with several uses is
tested once, where it is defined, and one whose class the graph shows is not tested at all.
"""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable, Iterable, Sequence
from types import CodeType, FunctionType, SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

from recursive.core.base.emitter import Emitter
from recursive.core.base.function import Emission
from recursive.core.datamodel.roles import Callback, Role
from recursive.core.frontend import support
from recursive.core.ir import Graph, Node, Value
from recursive.core.objects.introspection import is_class, is_dunder, is_module
from recursive.core.objects.mro import ABSENT, class_member
from recursive.core.objects.stored import stored_in
from recursive.core.ops import control, python
from recursive.core.sandbox import members
from recursive.core.sandbox.clearances import Access, Clearance, Judge, StableGlobal, Use
from recursive.core.sandbox.members import ATTRIBUTE_HOOKS, SUBCLASS_HOOK, is_special
from recursive.core.sandbox.names import is_own
from recursive.core.sandbox.proxies import Forbidden, Guarded, GuardedClass, Namespace
from recursive.core.unparse import syntax
from recursive.core.unparse.writer import Argument, call_with

if TYPE_CHECKING:
    from recursive.core.sandbox.sandbox import Sandbox

_DISPLAYS = {python.LIST: list, python.DICT: dict, python.TUPLE: tuple, python.SET: set}
_LITERALS = (bytes, float, int, str)
_METHODS = frozenset([FunctionType, classmethod, staticmethod])
_CALLED_INDIRECTLY = ("sort", "training")
"""The base tier has its own meaning for these."""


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
        self._clearances: dict[frozenset[Access], Clearance] = {}
        self._flags: dict[Value, tuple[str, Clearance]] = {}
        """The variable that says that none of a value's uses needs a check, and what said so."""
        self._likely: dict[ast.expr, _Likely] = {}
        self._receivers: dict[Value, tuple[ast.expr, ast.expr]] = {}
        """For what is likely to be `super(cls, self)`: whether it was, and `self`."""
        self._ready: set[Value] = set()
        """The methods that need no more checks before they are called."""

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
        admitted, quick = bindings.read(name), self._stable_global(name)
        if callable(present) or is_module(present) or (quick and type(present) not in plain):
            is_same = syntax.compare(super().look_up(name), "is", self.reference(present))
            checked = ast.IfExp(is_same, self.reference(admitted), checked)
            if not quick:
                return checked
            is_stable = syntax.compare(quick, "is", self.reference(present))
            return self._likely_to_be(admitted, is_stable, checked)
        first, again = self.hold(super().look_up(name))
        checked = ast.IfExp(self.is_among(first, plain), again, checked)
        if not (quick and isinstance(first, ast.NamedExpr)):
            return checked
        cls = self.helper(type, ast.NamedExpr(first.target, quick))
        return ast.IfExp(syntax.compare(cls, "is", self.reference(type(present))), again, checked)

    def _stable_global(self, name: str) -> ast.expr | None:
        """A read at Python's own speed, of a name that loaded code has not assigned or deleted."""
        scope, dependents = self.emission.scope, self._sandbox.attributes.global_dependents
        stored, is_builtin = stored_in(self.function.namespace), name not in self.function.namespace
        if name in dependents.unstable or name in self.function.bindings.assigned:
            return None
        if not stored or self._sandbox.allows("builtins"):  # then changes would go unseen
            return None
        if is_builtin and (name in self.out.variables or name in self.graph.signature.parameters):
            return None
        if not is_builtin:
            scope[key := self.emission.reserve()] = stored.module
        dependents.add(name, dependent := StableGlobal(scope, name if is_builtin else key))
        self.emission.name_for(dependent)  # which keeps it alive
        return syntax.load(name) if is_builtin else syntax.attribute(syntax.load(key), name)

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
            self._set_flags(block.params, nodes[0])
        super().write_nodes(nodes)

    def write(self, node: Node) -> None:
        super().write(node)
        self._set_flags(node.results, node)

    def _set_flags(self, values: Iterable[Value], place: Node) -> None:
        """Test each of these new values now, if several uses or a loop would do so later."""
        for value in values:
            users = self.out.users.get(value, ())
            uses = {it: access for it in users if (access := self._access(it, value))}
            if not uses or _class_of(value) or self.out.folded(value):
                continue
            if len(uses) > 1 or _depth(next(iter(uses))) > _depth(place):
                variable, accesses = syntax.load(self.out.name(value)), uses.values()
                if self._is_fixed(variable):
                    flag = self.out.fresh_name()
                    self._flags[value] = flag, self._clearance(*accesses)
                    self.out.add(syntax.assign(flag, self._test(variable, variable, *accesses)))

    def _access(self, node: Node, owner: Value) -> Access | None:
        """What `node` does with an attribute of `owner`, if a class can be cleared for that."""
        if node.op not in (python.GETATTR, python.SETATTR, python.DELATTR):
            return None
        if node.inputs[0] is not owner or is_special(name := node.attrs["name"]):
            return None
        if node.op is not python.GETATTR:
            return Use.WRITE, name
        return Use.METHOD if self._calls_method(node) else Use.READ, name

    def _calls_method(self, read: Node) -> bool:
        """Whether the attribute is only called, and has the name of some class's method."""
        name, users = read.attrs["name"], self.out.users.get(read.result, [])
        is_called = len(users) == 1 and users[0].op is python.CALL
        if not (is_called and users[0].inputs[0] is read.result) or name in _CALLED_INDIRECTLY:
            return False
        kinds = map(type, self._members_named(name))
        return name in members.LISTED_NAMES or not _METHODS.isdisjoint(kinds)

    def _members_named(self, name: str) -> list[object]:
        found = (class_member(cls, name) for cls in [*self.function.program.classes])
        return [member for member in found if member is not ABSENT]

    def _clearance(self, *accesses: Access) -> Clearance:
        if (key := frozenset(accesses)) not in self._clearances:
            self._clearances[key] = Clearance(self._judge, key, self.emission)
        return self._clearances[key]

    def _test(self, first: ast.expr, again: ast.expr, *accesses: Access) -> ast.expr:
        clearance = self._clearance(*accesses)
        is_usual = syntax.compare(self.helper(type, first), "is", syntax.load(clearance.key))
        is_clear = ast.Subscript(self.reference(clearance), self.helper(type, again), ast.Load())
        return ast.BoolOp(ast.Or(), [is_usual, is_clear])

    def _cleared(
        self, value: Value, owner: ast.expr, access: Access, check: Callable[[ast.expr], ast.expr]
    ) -> ast.expr:
        """`owner`, or what `check` puts in its place unless its class is cleared."""
        if (cls := _class_of(value)) and self._judge.is_clear(cls, *access):
            return owner
        first, again = self.hold(owner)
        test = self._test(first, again, access)
        if first is again and value in self._flags:
            test = ast.BoolOp(ast.Or(), [self._flag(value, *access), test])
        return syntax.usually(test, again, check(again))

    def _flag(self, value: Value, use: Use, name: str) -> ast.expr:
        flag, clearance = self._flags[value]
        if use is not Use.METHOD or not self._members_named(name):  # a library's cannot change
            return syntax.load(flag)
        still_holds = ast.UnaryOp(ast.Not(), syntax.load(clearance.revoked_key))
        return ast.BoolOp(ast.And(), [syntax.load(flag), still_holds])

    def adapt(self, role: Role, value: ast.expr) -> ast.expr:
        if role is not Callback.IDENTIFIED or isinstance(value, ast.Constant):
            return super().adapt(role, value)
        if (likely := self._likely.get(value)) and is_class(likely.value):
            otherwise = super().adapt(role, likely.otherwise)
            return syntax.usually(likely.test, self.reference(likely.value), otherwise)
        first, again = self.hold(value)
        test = self._test(first, again, (Use.IDENTITY, ""))
        return syntax.usually(test, again, syntax.attribute(again, "__target__"))

    # Attributes

    def express_getattr(self, node: Node, owner: ast.expr) -> ast.expr:
        name, value = node.attrs["name"], node.inputs[0]
        if value in self._receivers and self._calls_method(node):
            return self._inherited_method(node, owner)
        if is_special(name):
            return self._checked_read(node, owner)
        if owner in self._likely and (found := self._of_likely(node, owner)):
            return found
        if not self._calls_method(node):
            check = self._check(self._sandbox.attributes.for_reading, name)
            return super().express_getattr(
                node, self._cleared(value, owner, (Use.READ, name), check)
            )
        self._ready.add(node.result)
        if isinstance(owner, ast.Constant) and members.is_plain_format(owner.value, name):
            return syntax.attribute(owner, name)
        holder = self._cleared(value, owner, (Use.METHOD, name), lambda it: self._holder(node, it))
        return syntax.attribute(holder, name)

    def _checked_read(self, node: Node, owner: ast.expr) -> ast.expr:
        name, attributes = node.attrs["name"], self._sandbox.attributes
        if is_special(name):
            return self.helper(attributes.read, owner, name)
        return super().express_getattr(node, self.helper(attributes.for_reading, owner, name))

    def _check(self, method: Callable[..., Any], name: str) -> Callable[[ast.expr], ast.expr]:
        return lambda owner: self.helper(method, owner, name)

    def _holder(self, node: Node, owner: ast.expr) -> ast.expr:
        """An object whose attribute of that name is ready to be called."""
        method = self.resolved(self._checked_read(node, owner))
        return call_with(self.reference(SimpleNamespace), [(node.attrs["name"], method)])

    def _inherited_method(self, node: Node, proxy: ast.expr) -> ast.expr:
        name, (is_super, receiver) = node.attrs["name"], self._receivers[node.inputs[0]]
        first, again = self.hold(proxy)
        is_made = syntax.compare(first, "is not", ast.Constant(None))
        is_clear = self._test(receiver, receiver, (Use.INHERITED, name))
        test = ast.BoolOp(ast.And(), [is_made, is_super, is_clear])
        self._ready.add(node.result)
        return syntax.attribute(syntax.usually(test, again, self._holder(node, again)), name)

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
                value = self._cleared(node.inputs[0], value, (Use.WRITE, name), check)
        return super().receiver(node, value)

    # Calls

    def call(self, node: Node, callee: ast.expr, arguments: list[Argument]) -> ast.expr:
        source, likely = node.inputs[0].node, self._likely.get(callee)
        if source and source.op is control.CONSTANT:  # the frontend's choice, or a literal
            return call_with(super().resolved(callee), self.spread(arguments))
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
        if not self._is_fixed(subject):
            return guard
        return syntax.usually(self._test(subject, subject, access), self.reference(real), guard)

    def _type_test(self, is_real: ast.expr, arguments: list[Argument], usual: ast.expr) -> ast.expr:
        """`isinstance(x, np.ndarray)` asks the real class, unless `x` is a proxy too."""
        match arguments:
            case [(None, ast.Name() as subject), (None, cls)] if self._is_fixed(subject):
                if (likely := self._likely.get(cls)) and type(likely.value) is GuardedClass:
                    is_plain = self._test(subject, subject, (Use.INSTANCE, ""))
                    test = ast.BoolOp(ast.And(), [is_real, likely.test, is_plain])
                    quick = self.helper(isinstance, subject, self.reference(likely.value.original))
                    return syntax.usually(test, quick, usual)
        return usual

    def _is_fixed(self, variable: ast.Name) -> bool:
        """Whether only this function's own statements can assign it."""
        return variable.id not in self.cell_variables.values()

    def _noting_super(self, call: Node, callee: _Likely, arguments: list[Argument]) -> ast.expr:
        """The callee of `super(cls, self)`. `self` is read again, so its user must come next."""
        test = callee.test
        match arguments, self.out.users.get(call.result, ()):
            case [(None, _), (None, ast.Name() as receiver)], [user] if call.parent:
                nodes = call.parent.nodes
                is_next = nodes[nodes.index(call) + 1] is user and not call.result.variable
                if self._is_fixed(receiver) and is_next and call.inputs[2].variable:
                    test = ast.NamedExpr(syntax.store(flag := self.out.fresh_name()), test)
                    self._receivers[call.result] = syntax.load(flag), receiver
        return syntax.usually(test, self.reference(super), self.resolved(callee.otherwise))

    def resolved(self, callee: ast.expr) -> ast.expr:
        """A second line of defence, for a function that the host or a library handed over."""
        return self.helper(self._judge.callable_for, callee)


def _class_of(value: Value) -> type | None:
    """That of a display or a literal."""
    while (node := value.node) and node.op is python.BIND:
        value = node.inputs[0]
    if node and node.op is control.CONSTANT:
        return cls if (cls := type(node.attrs["value"])) in _LITERALS else None
    return _DISPLAYS.get(node.op) if node and "_folded" not in node.attrs else None


def _depth(node: Node) -> int:
    return sum(owner.op in (control.FOR, control.LOOP) for owner in node.ancestors())
