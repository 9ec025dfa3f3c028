"""The rest of a function from a given point, as a function of its own that can have plans.

    for i in range(n):                 def rest(result, remaining, level):
        level = result of a call           for _ in (None,):
        <more>                                 <more>
    return level                           else:
                                               for i in remaining: <the whole body>
                                           return level

This is on-stack replacement. A plan that exits only to learn about a call into Python goes on in a
continuation, so that one long call is not left in the base tier.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

from recursive.core.analysis.liveness import ResumeAt, ResumePoint
from recursive.core.analysis.queries import bodies_around
from recursive.core.base.call_slot import CallSlot
from recursive.core.base.function import Function
from recursive.core.base.tracebacks import takes_over
from recursive.core.ir import Block, Effect, Graph, Node, Value
from recursive.core.ir.clone import Cloner
from recursive.core.objects.instances import PLAIN
from recursive.core.objects.introspection import CONSTRUCTORS
from recursive.core.ops import control, python
from recursive.core.unparse.writer import carried


def rebuild(description: Any) -> Any:
    """The iterable that nested `partial`s describe. The specialiser can see into those."""
    if type(description) is not functools.partial:
        return description
    return description.func(*map(rebuild, description.args))


class _FinishedCall:
    """What a call gave or raised. It hands that over once, and then keeps nothing alive."""

    def __init__(self, call: Callable[[], object]) -> None:
        self.results: list[object] = []
        self.errors: list[BaseException] = []
        try:
            self.results.append(call())
        except BaseException as error:
            self.errors.append(error)

    def __call__(self) -> object:
        if self.errors:
            raise self.errors.pop()
        return self.results.pop()


@takes_over
def resume_in_continuation(
    function: Function, graph: Graph, point: ResumePoint, pending: Callable[[], object], *live: Any
) -> Any:
    """As what `Function.emit_resume` gives, but with descriptions of the iterables."""
    count = len(point.open_loops)
    if _can_continue(graph, point):
        pending = outcome = _FinishedCall(pending)
        if outcome.results or bodies_around(point.node, control.TRY):
            # An argument would outlive its variable, which shows if it has a finaliser.
            is_pending = not (outcome.results and _is_data(outcome.results[0]))
            iterables = map(rebuild, live[:count]) if function.sandbox else live[:count]
            rest = _continuation(function, graph, point, is_pending)((), {})
            return rest(outcome if is_pending else outcome(), *iterables, *live[count:])
    return function.emit_resume(graph, point)(pending, *map(rebuild, live[:count]), *live[count:])


def _is_data(result: Any) -> bool:
    is_sequence = type(result) in (tuple, list)
    return PLAIN.issuperset(map(type, result if is_sequence else [result]))


def _can_continue(graph: Graph, point: ResumePoint) -> bool:
    """Only a function with a loop needs to, and only from outside a `finally`'s later blocks."""
    in_body = bodies_around(point.node, control.TRY)
    attempts = (it for it in point.node.ancestors() if it.op is control.TRY and it not in in_body)
    if graph.name in CONSTRUCTORS or any(len(it.blocks[3].nodes) > 1 for it in attempts):
        return False
    return any(node.op in control.GENERIC_LOOPS for node in graph.body.walk())


def _continuation(
    function: Function, graph: Graph, point: ResumePoint, is_pending: bool
) -> Callable[..., Any]:
    profile = function.call_profile
    with function.program.compiling():
        if (key := (point, is_pending)) not in profile.code:
            rest = function.nested(
                _ContinuationCloner(point, is_pending, not function.sandbox).build(graph)
            )
            rest.call_profile, profile.code[key] = profile, rest.instantiate
        return profile.code[key]


class _ContinuationCloner(Cloner):
    """The parameters are the node's result, or a call that gives it, the iterables and the rest."""

    def __init__(self, point: ResumePoint, is_pending: bool, rebuilds: bool) -> None:
        super().__init__()
        self._point, self._is_pending, self._rebuilds = point, is_pending, rebuilds
        self._body = body = Block()
        self._outcome = body.add_param()
        self._remaining = {loop: body.add_param() for loop in point.open_loops}
        self.values.update((value, body.add_param()) for value in point.live)
        self._path = [point.node, *point.node.ancestors()]
        """The nodes still to be entered, outermost last."""

    def build(self, whole: Graph) -> Graph:
        self._rest_of_block(self._body)
        variables = (it.variable or "" for node in whole.body.walk() for it in node.results)
        params = (it.variable or "" for block in whole.all_blocks() for it in block.params)
        prefix = "_" * (2 + max(map(len, (*variables, *params)), default=0))  # so none clashes
        kind = inspect.Parameter.POSITIONAL_ONLY
        names = [inspect.Parameter(f"{prefix}{i}", kind) for i in range(len(self._body.params))]
        return Graph(
            whole.name, whole.qualified_name, whole.span, self._body, inspect.Signature(names)
        )

    def _rest_of_block(self, into: Block) -> None:
        node = self._path.pop()
        assert node.parent
        if self._path:
            self._rest_of_construct(node, into)
        elif self._point.entry is ResumeAt.BEFORE:
            self.node(node, into)
        elif self._point.entry is ResumeAt.LOOP_HEAD:
            self._repeat_remaining(node, [self.values[value] for value in carried(node)], into)
        elif self._is_pending:
            call = Node(
                python.INVOKE, [self._outcome], node.span, {"slot": CallSlot(operator.call)}
            )
            self.results(node.results, into.append(call))
        else:
            self.values.update(dict.fromkeys(node.results, self._outcome))
        if not (into.nodes and into.terminator.op.effects & Effect.JUMPS):
            self.all(node.parent.nodes[node.parent.nodes.index(node) + 1 :], into)

    def _rest_of_construct(self, node: Node, into: Block) -> None:
        is_in_body = self._path[-1].parent is node.blocks[0]
        if node.op in control.GENERIC_LOOPS and is_in_body:
            self._rest_of_loop(node, into)
        elif node.op is control.TRY and is_in_body:
            copy = into.append(Node(node.op, [], node.span))
            self._rest_of_block(copy.add_block())
            for block in node.blocks[1:]:
                self.block(block, copy.add_block())
            self.results(node.results, copy)
        else:  # an arm of a branch, or the `else` of a loop or a `try`
            self.nodes[node] = node
            self._rest_of_block(into)
            last = into.terminator
            if last.op is control.END or last.attrs.get("target") is node:
                last.erase()
                for result, value in zip(node.results, last.inputs, strict=True):
                    self.results([result], into.append(Node(python.BIND, [value], last.span)))

    def _rest_of_loop(self, loop: Node, into: Block) -> None:
        """A loop of one trip takes the jumps from the rest of the present iteration."""
        inputs = [_constant(value, loop, into) for value in [(None,), *[None] * len(carried(loop))]]
        self.nodes[loop] = once = into.append(Node(control.FOR, inputs, loop.span))
        body, exhausted = once.add_block(), once.add_block()
        for _ in inputs:
            body.add_param()
        self._rest_of_block(body)
        initial = [exhausted.add_param(variable=value.variable) for value in carried(loop)]
        again = self._repeat_remaining(loop, initial, exhausted)
        exhausted.append(Node(control.END, again.results, loop.span))
        self.results(loop.results, once)

    def _repeat_remaining(self, loop: Node, initial: list[Value], into: Block) -> Node:
        inputs = [self._iterable(loop, into), *initial] if loop.op is control.FOR else initial
        self.nodes[loop] = again = into.append(Node(loop.op, inputs, loop.span))
        for block in loop.blocks:
            self.block(block, again.add_block())
        self.results(loop.results, again)
        return again

    def _iterable(self, loop: Node, into: Block) -> Value:
        if not self._rebuilds:
            return self._remaining[loop]
        inputs = [_constant(rebuild, loop, into), self._remaining[loop]]
        return into.append(Node(python.CALL, inputs, loop.span, {"keywords": (None,)})).add_result()


def _constant(value: object, place: Node, into: Block) -> Value:
    return into.append(Node(control.CONSTANT, [], place.span, {"value": value})).add_result()
