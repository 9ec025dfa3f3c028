"""Follow hints through one function, on all its paths, and note what it stores in which site.

A variable that a loop or a `try` carries has the hint of all its assignments together. Tests do not
narrow a hint, so a name that `isinstance` or `is` looks at counts as unknown wherever it is used.
"""

from __future__ import annotations

import builtins
import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.checker import hints, transfer
from recursive.checker.hints import NOTHING, PROFILED, UNKNOWN, Hint
from recursive.checker.profiling import RESULT, Site
from recursive.core.analysis.queries import inputs_of
from recursive.core.analysis.reachability import all_nodes, arguments_of
from recursive.core.declarations import declared_overloads, signature_of
from recursive.core.frontend import graph_of
from recursive.core.ir import Graph, Node, Value
from recursive.core.objects.directives import unscripted
from recursive.core.objects.libraries import is_library
from recursive.core.objects.mro import ABSENT, class_member, definitions
from recursive.core.ops import control, python
from recursive.core.support.errors import CompileError

if TYPE_CHECKING:
    from recursive.checker.inference import Inference

_TESTS = ("callable", "hasattr", "isinstance", "isscalar", "type")


@dataclass(frozen=True)
class Store:
    """`node` puts a value in `site`. `is_sure` is false if the object or callee is in doubt."""

    site: Site
    hint: Hint
    node: Node
    is_sure: bool


class FunctionHints:
    """Type inference for one function. For a method, `owner` is its first argument's class.

    Code that `is_outside` the model is one caller among many, so only its known types count.
    """

    def __init__(self, inference: Inference, fn: FunctionType, owner: type | None) -> None:
        self.inference, self.fn, self.is_outside = inference, fn, inference.is_outside
        self.owner = owner if vars(fn).get("__wrapped__") is None else None
        self.signature = signature_of(fn, owner)
        self.graph: Graph | None = None
        self.error: CompileError | None = None
        try:
            self.graph = graph_of(fn)
        except CompileError as error:
            self.error = error
        self.nodes = list(all_nodes(self.graph)) if self.graph else []
        self.stores: list[Store] = []
        self.named: dict[Value, Any] = {}
        """The values that are sure to be some global, or a member of a module or a class."""
        self.calls = Calls(self)
        self._hints: dict[object, Hint] = {}
        """By value, and by the name of a variable or a cell."""
        self._tested = {name for node in self.nodes for name in _names_tested(node)}

    def read(self) -> None:
        self.stores = []
        if self.graph is None or self.graph.is_generator:
            self.inference.flow(Site(self.fn.__code__, RESULT), UNKNOWN)
        if self.graph is None:
            return
        self._enter(self.graph)
        own = set(self.graph.body.walk())
        for node in self.nodes:
            inputs = [self.hint(value) for value in node.inputs]
            if node.op is control.RETURN and node in own and not self.graph.is_generator:
                self.put(Site(self.fn.__code__, RESULT), inputs[0], node)
            elif node.blocks:
                self._compound(node, inputs)
            elif node.op is python.UNPACK and node.attrs["star"] is None:
                for index, value in enumerate(node.results):
                    item = transfer.of_unpacking(inputs[0], index, len(node.results))
                    self._define(value, self.unsure(node) if item is None else item)
            else:
                found = self._evaluate(node, inputs)
                for value in node.results:
                    self._define(value, self.unsure(node) if found is None else found)

    def hint(self, value: Value) -> Hint:
        hint = self._hints.get(value, NOTHING)
        if hint and _name_of(value) in self._tested and not self._is_receiver(value):
            return UNKNOWN if hint >= UNKNOWN else PROFILED
        return hint

    def unsure(self, node: Node) -> Hint:
        """The hint of a result that no rule gives."""
        operands = (self.hint(value) for value in node.inputs if value not in self.named)
        return PROFILED if self._ran(node) and all(map(UNKNOWN.isdisjoint, operands)) else UNKNOWN

    def put(self, site: Site, hint: Hint, node: Node, is_sure: bool = True) -> None:
        """Record a store. If a run has made it, the profile has its value already."""
        self.stores.append(Store(site, hint, node, is_sure))
        hint = hints.settled(hint, NOTHING if self._ran(node) else UNKNOWN)
        is_partial = self.is_outside and site.name != RESULT
        self.inference.flow(site, hint - UNKNOWN if is_partial else hint)

    def _ran(self, node: Node) -> bool:
        """Whether a run surely reached it. A profile has lines, and no branch within one."""
        line = node.span.line
        if any(outer.op is control.IF and outer.span.line == line for outer in node.ancestors()):
            return False
        return (self.fn.__code__.co_filename, line) in self.inference.profile.lines

    def _is_receiver(self, value: Value) -> bool:
        return bool(self.owner and self.graph and arguments_of(self.graph)[:1] == [value])

    def _define(self, value: Value, hint: Hint) -> None:
        self.inference.grow(self._hints, value, hint)
        if value.variable:
            self.inference.grow(self._hints, value.variable, hint)

    def _enter(self, graph: Graph) -> None:
        code, inference = self.fn.__code__, self.inference
        for name in graph.free_variables:
            inference.grow(self._hints, ("cell", name), UNKNOWN)
        parameters = self.signature.python.parameters.values()
        for parameter, value in zip(parameters, arguments_of(graph), strict=True):
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                is_dict = parameter.kind is parameter.VAR_KEYWORD
                self._define(value, hints.of_class(dict if is_dict else tuple))
            elif self.owner and self._is_receiver(value):
                self._define(value, hints.join(*map(hints.of_class, inference.family(self.owner))))
            else:
                self._define(value, inference.held(Site(code, parameter.name)))

    def _compound(self, node: Node, inputs: list[Hint]) -> None:
        values = [*node.results, *(value for block in node.blocks for value in block.params)]
        if node.op is control.IF:
            ends = [it.terminator for it in node.blocks if it.terminator.op is control.END]
            for index, value in enumerate(node.results):
                self._define(value, hints.join(*(self.hint(end.inputs[index]) for end in ends)))
            return
        if node.op is not control.LOOP:  # each of the others hands its block something new
            fresh = node.blocks[node.op is control.TRY].params[0]
            item = transfer.of_iteration(inputs[0]) if node.op is control.FOR else None
            self._define(fresh, self.unsure(node) if item is None else item)
            values.remove(fresh)
        for value in values:
            name = value.variable
            self._define(value, self._hints.get(name, NOTHING) if name else UNKNOWN)

    def _evaluate(self, node: Node, inputs: list[Hint]) -> Hint | None:
        op, name = node.op, node.attrs.get("name", "")
        if op is control.CONSTANT:
            value = node.attrs["value"]
            return NOTHING if value is python.UNBOUND else hints.of_value(value)
        if op is python.BIND:
            return inputs[0]
        if op in (python.CELL, python.CELL_SET) and len(inputs) > (op is python.CELL_SET):
            self.inference.grow(self._hints, ("cell", name), inputs[-1])
        elif op is python.CELL_GET:
            return self._hints.get(("cell", name), NOTHING)
        elif op is python.CLOSURE:
            for value in arguments_of(node.attrs["graph"]):
                self._define(value, UNKNOWN)
        elif op is python.GLOBAL:
            return self._name(node, self.fn.__globals__.get(name, vars(builtins).get(name, ABSENT)))
        elif op is python.GETATTR:
            return self._attribute(node, inputs[0], name)
        elif op is python.SETATTR:
            self._store(node, node.inputs[0], name, inputs[1])
        elif op is python.CALL:
            return self.calls.result(node, inputs[1:])
        elif op is python.SETITEM:
            self.add_to(node, node.inputs[0], "__setitem__", inputs[1:])
        elif op in (python.APPEND, python.EXTEND):
            self.add_to(node, node.inputs[0], op.name, inputs[1:])
        return transfer.of_operation(node, inputs)

    def add_to(self, node: Node, container: Value, method: str, arguments: list[Hint]) -> None:
        """Note a call that may put items in a container, and so in the attribute that holds it."""
        grown = transfer.after_adding(self.hint(container), method, arguments, self.unsure(node))
        if not grown:
            return
        self._define(container, grown)
        while (source := container.node) and source.op is python.BIND:
            container = source.inputs[0]
        if source and source.op is python.GETATTR:
            self._store(node, source.inputs[0], source.attrs["name"], grown)

    def _name(self, node: Node, found: object) -> Hint | None:
        if found is ABSENT:
            return None
        self.named[node.result] = found
        is_number = type(found) in hints.NUMBERS  # other globals are too often filled in later
        return hints.of_value(found) if is_number or type(found) is str else None

    def _attribute(self, node: Node, owner: Hint, name: str) -> Hint | None:
        holder = self.named.get(node.inputs[0])
        if type(holder) is ModuleType and is_library(holder):
            with suppress(Exception):
                return self._name(node, getattr(holder, name))
        if type(holder) is ModuleType or issubclass(type(holder), type):
            return self._name(node, inspect.getattr_static(holder, name, ABSENT))
        found = [self._member(node, form, name) for form in owner]
        return hints.join(*(self.unsure(node) if hint is None else hint for hint in found))

    def _member(self, node: Node, owner: hints.Form, name: str) -> Hint | None:
        if owner.cls not in self.inference.classes:
            return transfer.of_attribute(owner, name)
        member = class_member(owner.cls, name)
        if type(member) is property and (getter := self.inference.add_function(member.fget)):
            return self.inference.held(Site(getter.__code__, RESULT))
        if hasattr(type(member), "__get__") and not inspect.ismemberdescriptor(member):
            return None
        site = Site(owner.cls, name)
        if member is not ABSENT and not self.inference.profile.seen[site]:
            return self.inference.evidence(site)
        # A relative of which the model has no instance says nothing, unless there are only such.
        present = self.inference.present
        is_idle = owner.cls not in present and any(
            f.cls in present for f in self.hint(node.inputs[0])
        )
        return self.inference.evidence(site) if is_idle else self.inference.held(site)

    def _store(self, node: Node, target: Value, name: str, hint: Hint) -> None:
        owner, classes = self.hint(target), self.inference.classes
        is_sure = hints.is_known(owner)
        for cls in [form.cls for form in owner] if is_sure or not owner else classes:
            member = class_member(cls, name)
            if type(member) is property and (setter := self.inference.add_function(member.fset)):
                self.calls.enter(node, CallTarget(setter, 1, is_sure), [hint], [None])
            elif cls in classes:
                self.put(Site(cls, name), hint, node, is_sure)


def _name_of(value: Value) -> str | None:
    return value.variable or (value.node.attrs.get("name") if value.node else None)


def _names_tested(node: Node) -> Iterator[str]:
    tested: tuple[Value, ...] = ()
    if node.op in (python.IS, python.IS_NOT):
        tested = node.inputs[:1]
    elif node.op is python.CALL and _name_of(node.inputs[0]) in _TESTS:
        tested = node.inputs[1:2]
    return filter(None, map(_name_of, tested))


class CallTarget(NamedTuple):
    fn: FunctionType
    bound: int
    """How many parameters are filled before the arguments."""
    is_sure: bool


class Calls:
    """The calls in one function."""

    def __init__(self, function: FunctionHints) -> None:
        self._function, self._inference = function, function.inference
        self.misfits: dict[Node, str] = {}
        """Why the arguments of a call fit none of its callees."""

    def result(self, node: Node, arguments: list[Hint]) -> Hint | None:
        function, target, keywords = self._function, node.inputs[0], node.attrs["keywords"]
        callees = self._callees(target)
        faults = [self.enter(node, callee, arguments, keywords) for callee in callees]
        is_sure = bool(callees) and all(callee.is_sure for callee in callees)
        self.misfits.pop(node, None)
        if is_sure and all(faults):
            self.misfits[node] = f"`{callees[0].fn.__qualname__}` cannot be called so: {faults[0]}"
        named = function.named.get(target, ABSENT)
        if type(named) is type and named in self._inference.classes:
            is_plain = class_member(named, "__new__") is object.__new__
            return hints.of_class(named) if is_plain else None
        if is_sure:
            results = (Site(callee.fn.__code__, RESULT) for callee in callees)
            return hints.join(*map(self._inference.held, results))
        if named is not ABSENT:
            return None if "*" in keywords else transfer.of_call(named, arguments)
        if not function.hint(target):  # as yet
            return hints.NOTHING
        if (source := target.node) and source.op is python.GETATTR:
            function.add_to(node, source.inputs[0], source.attrs["name"], arguments)
            return transfer.of_method(function.hint(source.inputs[0]), source.attrs["name"])
        return None

    def enter(
        self, node: Node, callee: CallTarget, arguments: list[Hint], keywords: Sequence[str | None]
    ) -> str | None:
        """Let the arguments flow into the parameters, or else say why they do not fit."""
        code = callee.fn.__code__
        signature = self._inference.functions[code].signature.python
        if "*" in keywords or "**" in keywords:
            given = dict.fromkeys(signature.parameters, self._function.unsure(node))
        else:
            pairs = list(zip(keywords, arguments, strict=True))
            positional = [hint for keyword, hint in pairs if keyword is None]
            named = {keyword: hint for keyword, hint in pairs if keyword}
            try:
                given = signature.bind(*[None] * callee.bound, *positional, **named).arguments
            except TypeError as error:
                return str(error)
        for name, hint in given.items():
            if type(hint) is frozenset:  # and not what `*args` or `**kwargs` has gathered
                self._function.put(Site(code, name), hint, node, callee.is_sure)
        return None

    def _callees(self, target: Value) -> list[CallTarget]:
        function, source = self._function, target.node
        if target in function.named:
            return self._named(function.named[target])
        if source and source.op is python.GETATTR:
            owner, name = source.inputs[0], source.attrs["name"]
            maker = next(iter(inputs_of(owner, python.CALL)), None)
            if function.owner and maker and function.named.get(maker) is super:
                later = definitions(function.owner, name, after=function.owner)
                return self._member(next(filter(None, later), None), is_sure=False)
            if methods := self._methods(held := function.hint(owner), name):
                return methods
            if hints.is_known(held) and all(is_library(form.cls) for form in held):
                return []
        return self._methods(function.hint(target), "__call__")

    def _named(self, callee: Any) -> list[CallTarget]:
        callee = unscripted(callee)
        if type(callee) is type and not is_library(callee):
            init = class_member(callee, "__init__")
            if type(init) is not FunctionType or self._inference.may_follow(init):
                self._inference.add_class(callee)
                return self._member(init, is_sure=True)
        elif type(callee) is FunctionType and self._inference.may_follow(callee):
            return self._member(staticmethod(callee), is_sure=True)
        elif type(callee) in (staticmethod, classmethod):
            return self._member(callee, is_sure=True)
        return []

    def _methods(self, owner: Hint, name: str) -> list[CallTarget]:
        """On an object of unknown class, any method of this name."""
        inference, is_sure = self._inference, hints.is_known(owner)
        classes = [form.cls for form in owner] if is_sure or not owner else list(inference.classes)
        found = []
        for cls in classes:
            is_plain = cls in inference.classes and name not in declared_overloads(cls)
            is_plain = is_plain and not inference.is_assigned(Site(cls, name))
            found.append(self._member(class_member(cls, name), True) if is_plain else [])
        is_sure = is_sure and all(found)
        return [it._replace(is_sure=is_sure) for callees in found for it in callees]

    def _member(self, member: object, is_sure: bool) -> list[CallTarget]:
        inner = member.__func__ if isinstance(member, staticmethod | classmethod) else member
        fn = self._inference.add_function(inner)
        return [CallTarget(fn, int(type(member) is not staticmethod), is_sure)] if fn else []
