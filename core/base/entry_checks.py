"""At `script` time, compile what an entry is sure to run, and report what of it cannot run.

The walk follows generic graphs over the real objects, and stops wherever it is no longer sure: at a
branch, in a `try`, after a possible `return`, at an attribute that something may rebind. What lies
beyond compiles on first use, and raises the same errors then.

Each step is a generator that yields the steps of its callees, so a deep model needs no deep stack.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import field
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any, NoReturn

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.analysis.liveness import leaves
from recursive.core.analysis.mentions import Assignments
from recursive.core.analysis.reachability import all_nodes
from recursive.core.base import abstract_values
from recursive.core.base.abstract_values import Fact, Found
from recursive.core.base.callees import constant_assigned, unused_called
from recursive.core.base.function import Function
from recursive.core.base.program import Program
from recursive.core.declarations import constants_of
from recursive.core.ir import Block, Graph, Node, Span, Value
from recursive.core.objects.checkers import behind_checkers
from recursive.core.objects.directives import is_scripting, is_unused
from recursive.core.objects.introspection import CONSTRUCTORS, captured_by
from recursive.core.objects.libraries import is_large_library, is_library, is_library_member
from recursive.core.objects.mro import ABSENT, class_member
from recursive.core.ops import control, python
from recursive.core.support.errors import CallSite, CompileError, did_you_mean

MAX_STEPS = 200_000
"""After so many nodes the walk ends, and leaves the rest to be compiled on first use."""

Steps = Generator[Any, Any, Any]
Keywords = Sequence[tuple[Any, Fact]]
"""Arguments, each after its keyword."""


def check_reach(
    program: Program, fn: FunctionType, receiver: object = None, path: str = "Net"
) -> None:
    """Raise a `CompileError` if calling `fn`, on `receiver` if any, is sure to meet one."""
    program.see(receiver)
    owner = None if receiver is None else Found(receiver, path)
    callee, arguments = Found(fn, f".{fn.__name__}", owner), [owner] if owner else []
    checker = _EntryChecker(program)
    stack, result = [checker.enter(None, callee, fn, arguments)], None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as finished:
            stack.pop()
            result = finished.value
    for reached in checker.reached:  # last, when the classes that shape their code have been seen
        reached.prepare()


@dataclass
class _CheckedCall:
    """One call on the checker's stack."""

    function: Function
    callee: Found
    caller: _CheckedCall | None
    facts: dict[Value, Fact] = field(default_factory=dict)
    returned: Fact = None
    span: Span | None = None
    """That of the node which the walk has come to."""


def _fail(error: CompileError, frame: _CheckedCall | None, *innermost: CallSite) -> NoReturn:
    chain = list(innermost)
    while frame:
        chain.append(_site(frame.caller, frame.callee, frame.function.name))
        frame = frame.caller
    raise error.reached_by(*chain) from None


def _site(caller: _CheckedCall | None, callee: Found, name: str) -> CallSite:
    return CallSite(callee.path if callee.parent else name, caller.span if caller else None)


class _EntryChecker:
    def __init__(self, program: Program) -> None:
        self.reached: set[Function] = set()
        self._program = program
        self._results: dict[object, tuple[Fact, object]] = {}
        self._rebound_cells = functools.cache(_rebound_cells)
        self._disturbed: set[int] = set()
        """The lists and dicts that the walk has seen changed."""
        self._steps = 0
        hierarchy = program.hierarchy
        self._assignments_as_of = functools.lru_cache(1)(
            lambda version: Assignments(hierarchy.functions(), not hierarchy.has_large_library)
        )

    # Calls

    def enter(
        self,
        caller: _CheckedCall | None,
        callee: Found,
        fn: FunctionType,
        arguments: Sequence[Fact],
        keywords: Keywords = (),
    ) -> Steps:
        """Walk a function. `arguments` are the first so many; any others are unknown."""
        fn = behind_checkers(fn)
        if is_unused(fn) and caller:
            _fail(unused_called(caller.span, fn), caller)
        if is_large_library(fn) or not self._program.is_compiled(fn):
            return None
        try:
            self.reached.add(function := self._program.function(fn))
        except CompileError as error:
            _fail(error, caller, _site(caller, callee, fn.__qualname__))
        named = dict(keywords)
        given = (*arguments, *named.values())
        key = (fn, abstract_values.identity(given), *named)
        if key not in self._results and not function.graph.is_generator:
            self._results[key] = None, given  # which keeps the identities in the key unique
            frame = _CheckedCall(function, callee, caller)
            _bind_parameters(frame, fn, arguments, named)
            yield from self._block(frame, function.graph.body)
            self._results[key] = frame.returned, given
        return self._results.get(key, (None,))[0]

    def _call(self, frame: _CheckedCall, callee: Found, given: Keywords) -> Steps:
        target, kind = callee.value, type(callee.value)
        args = [fact for _, fact in itertools.takewhile(lambda pair: not pair[0], given)]
        if kind in (type, BuiltinFunctionType) and is_library(target) and len(args) == len(given):
            return (yield from self._call_builtin(frame, callee, args))
        keywords = [pair for pair in given if pair[0] not in (None, "*", "**")]
        if kind is MethodType:
            args = [abstract_values.receiver_of(callee), *args]
            target, kind = target.__func__, type(target.__func__)
        if target is is_scripting:
            return Found(True)
        if kind is FunctionType:
            return (yield self.enter(frame, callee, target, args, keywords))
        if kind is type and type(init := class_member(target, "__init__")) is FunctionType:
            if target.__new__ is object.__new__:
                yield self.enter(frame, Found(init), init, [None, *args], keywords)
            return None
        if type(method := class_member(kind, "__call__")) is FunctionType:
            return (yield self.enter(frame, callee, method, [callee, *args], keywords))
        return None

    def _call_builtin(self, frame: _CheckedCall, callee: Found, args: list[Fact]) -> Steps:
        builtin, known = callee.value, [arg for arg in args if isinstance(arg, Found)]
        if builtin in abstract_values.REARRANGING:
            sources = []
            for argument in args:
                sources.append((yield from self._items(frame, argument)))
            return None if None in sources else abstract_values.rearranged(builtin, sources)
        if len(known) == len(args) == 2 and builtin is super:
            with suppress(TypeError):
                return Found(super(known[0].value, known[1].value), "", known[1])
        if len(known) == len(args) == 1 and builtin is callable:
            return Found(callable(known[0].value))
        if len(known) == len(args) == 1 and builtin is type:
            return Found(type(known[0].value))
        if len(known) == len(args) == 2 and builtin is isinstance:
            value, cls = known[0].value, known[1].value
            is_plain = class_member(type(value), "__class__") is vars(object)["__class__"]
            return Found(cls in type(value).__mro__) if is_plain and type(cls) is type else None
        if len(known) == len(args) == 2 and builtin is hasattr and type(known[1].value) is str:
            owner, name = known[0].value, known[1].value
            if type(class_member(type(owner), name)) is FunctionType:
                return Found(True)
            return Found(False) if self._is_absent(owner, name) else None
        if callee.parent and isinstance(callee.parent.value, (list, dict)):
            if builtin.__name__ in ("keys", "values", "items"):
                return abstract_values.view_of(callee.parent, builtin.__name__)
            self._disturbed.add(id(callee.parent.value))
        return None

    def _special(self, frame: _CheckedCall, owner: Found, name: str, *args: Fact) -> Steps:
        method = class_member(type(owner.value), name)
        if type(method) is not FunctionType:
            return None
        callee = Found(method, f".{name}", owner)
        return (yield self.enter(frame, callee, method, [owner, *args]))

    # Statements

    def _block(self, frame: _CheckedCall, block: Block) -> Steps:
        """Gives the jump that ends the block, or None if it is not sure to be reached."""
        for node in block.nodes[:-1]:
            self._steps += 1
            if self._steps > MAX_STEPS:
                return None
            frame.span, inputs = node.span, [frame.facts.get(value) for value in node.inputs]
            if not node.blocks:
                result = yield from self._evaluate(frame, node, inputs)
                _assign(frame, node.results, result if node.op is python.UNPACK else (result,))
            elif not (yield from self._compound(frame, node, inputs)):
                return None
        if block.terminator.op is control.RETURN:
            frame.returned = frame.facts.get(block.terminator.inputs[0])
        return block.terminator

    def _compound(self, frame: _CheckedCall, node: Node, inputs: list[Fact]) -> Steps:
        """Gives whether what follows is sure to run, short of an exception."""
        first = inputs[0] if inputs else None
        if node.op is control.IF and isinstance(first, Found) and type(first.value) is bool:
            jump = yield from self._block(frame, node.blocks[not first.value])
            if jump and jump.op is control.END:
                _assign(frame, node.results, tuple(map(frame.facts.get, jump.inputs)))
            return bool(jump and jump.op is control.END)
        if node.op is control.FOR:
            for item in (yield from self._items(frame, first)) or ():
                frame.facts[node.blocks[0].params[0]] = item
                jump = yield from self._block(frame, node.blocks[0])
                if not jump or jump.op is not control.CONTINUE:
                    break
        return not any(leaves(inner, [node]) for inner in node.walk())

    def _evaluate(self, frame: _CheckedCall, node: Node, inputs: list[Fact]) -> Steps:
        op, name = node.op, node.attrs.get("name", "")
        first = inputs[0] if inputs else None
        if op is python.UNSUPPORTED:
            _fail(node.attrs["error"], frame)
        if sandbox := frame.function.sandbox:
            held = sandbox.foresee(node, first.value if isinstance(first, Found) else ABSENT)
            if held is not ABSENT:
                return Found(held)
        if op is control.CONSTANT:
            return Found(node.attrs["value"])
        if op is python.GLOBAL and name not in (bindings := frame.function.bindings).assigned:
            return None if (value := bindings.peek(name)) is python.UNBOUND else Found(value, name)
        if op in (python.BIND, python.CELL_GET):
            return first
        if op is python.CELL and name not in self._rebound_cells(frame.function.graph):
            return first
        if op is python.UNPACK and node.attrs["star"] is None:
            return (yield from self._items(frame, first))
        if not isinstance(first, Found):
            return None
        if op is python.CALL:
            given = list(zip(node.attrs["keywords"], inputs[1:], strict=True))
            return (yield from self._call(frame, first, given))
        if op is python.NOT and type(first.value) is bool:
            return Found(not first.value)
        if op in (python.IS, python.IS_NOT) and isinstance(second := inputs[1], Found):
            are_functions = type(first.value) is type(second.value) is FunctionType
            is_same = first.value is second.value
            return Found(is_same == (op is python.IS)) if are_functions else None
        if op is python.GETATTR:
            return (yield from self._attribute(frame, first, name))
        if op is python.GETITEM and id(first.value) not in self._disturbed:
            item = abstract_values.item_of(first, inputs[1])
            return item or (yield from self._special(frame, first, "__getitem__", inputs[1]))
        if op in (python.SETITEM, python.DELITEM):
            self._disturbed.add(id(first.value))
        is_constructor = frame.function.graph.name in CONSTRUCTORS
        if op is python.SETATTR and not is_constructor and name in constants_of(type(first.value)):
            _fail(constant_assigned(node.span, type(first.value), name), frame)
        return None

    def _items(self, frame: _CheckedCall, fact: Fact) -> Steps:
        if not isinstance(fact, Found):
            return fact
        if id(fact.value) in self._disturbed:
            return None
        items = abstract_values.items_of(fact)
        return items or abstract_values.items_of(
            (yield from self._special(frame, fact, "__iter__"))
        )

    # Attributes

    def _attribute(self, frame: _CheckedCall, owner: Found, name: str) -> Steps:
        target = owner.value
        self._program.see(target)
        # The list inside a container of modules is no part of their paths.
        step = "" if class_member(type(target), "__items_in__") == name else f".{name}"
        if self._is_absent(target, name):
            _fail(no_attribute(frame.span, target, name), frame)
        if is_library_member(target, name):
            return Found(vars(target)[name])
        if self._assignments().may_change(name):
            return None
        member = abstract_values.peek(target, name)
        if type(member) is property and type(member.fget) is FunctionType:
            callee = Found(member.fget, step, owner)
            return (yield self.enter(frame, callee, member.fget, [owner]))
        # A flag is there to be changed from Python, so no branch may rest on it.
        return None if member is ABSENT or type(member) is bool else Found(member, step, owner)

    def _is_absent(self, target: object, name: str) -> bool:
        if name == "training" and type(target) in self._program.with_mode:
            return False
        return abstract_values.lacks(target, name) and not self._assignments().may_create(name)

    def _assignments(self) -> Assignments:
        return self._assignments_as_of(self._program.hierarchy.version)


def _rebound_cells(graph: Graph) -> set[str]:
    return {n.attrs["name"] for n in all_nodes(graph) if n.op in (python.CELL_SET, python.CELL_DEL)}


def _assign(frame: _CheckedCall, values: Sequence[Value], known: tuple[Fact, ...] | None) -> None:
    fits = known is not None and len(known) == len(values)
    frame.facts.update(zip(values, known, strict=True) if known and fits else dict.fromkeys(values))


def _bind_parameters(
    frame: _CheckedCall, fn: FunctionType, args: Sequence[Fact], keywords: dict[str, Fact]
) -> None:
    graph = frame.function.graph
    names = [*graph.free_variables, *graph.signature.parameters]
    params = dict(zip(names, graph.body.params, strict=True))
    for name, value in captured_by(fn).items():
        if name == "__class__" or type(value) is FunctionType:
            frame.facts[params[name]] = Found(value)
    for index, (name, parameter) in enumerate(graph.signature.parameters.items()):
        if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD and index < len(args):
            frame.facts[params[name]] = args[index]
        elif parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            frame.facts[params[name]] = keywords.get(name)


def no_attribute(span: Span | None, target: object, name: str) -> CompileError:
    message = f"{type(target).__name__} has no attribute `{name}`, and nothing assigns one"
    return CompileError(span, message, did_you_mean(name, object.__dir__(target)))
