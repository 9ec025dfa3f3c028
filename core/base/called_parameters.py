"""Whether a function may call one of its arguments, or an item of it.

The value is followed through variables, containers and closures. The functions that it is passed
to, and the reads of an attribute that it is stored in, are found by name.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType

from recursive.core.analysis.mentions import mentions_of
from recursive.core.analysis.reachability import all_nodes
from recursive.core.base.program import Program
from recursive.core.ir import Graph, Node, Value
from recursive.core.ops import control, python
from recursive.core.support.errors import CompileError
from recursive.core.support.reachable import reachable

_ITERATING = ("enumerate", "list", "reversed", "tuple", "zip")
_TAKING_CALLABLES = ("callable", "filter", "map", "partial", "reduce")


def may_call(program: Program, fn: FunctionType, parameter: str) -> bool:
    def successors(value: Value) -> list[Value]:
        return [it for user in value.users for it in _passed_to(program, value, user)]

    first = [it for name, it in _parameters(program, fn).items() if name == parameter]
    return any(
        _calls(user, value) for value in reachable(first, successors) for user in value.users
    )


def _calls(user: Node, value: Value) -> bool:
    if user.op is not python.CALL:
        return False
    return value in user.inputs[: 2 if _callee_name(user) in _TAKING_CALLABLES else 1]


def _passed_to(program: Program, value: Value, user: Node) -> Iterator[Value]:
    if user.op is python.CALL and _callee_name(user) not in _ITERATING:
        yield from _receiving_parameters(program, value, user)
    elif user.op is python.CLOSURE:
        pairs = zip(user.inputs, user.attrs["graph"].body.params, strict=False)
        yield from (inner for outer, inner in pairs if outer is value)
    elif user.op is python.CELL_SET:
        yield user.inputs[0]
    elif user.op is python.SETATTR:
        if user.inputs[1] is value:
            yield from _reads_of(program, user.attrs["name"])
    elif user.op is not python.GETATTR:
        yield from _passed_on_by(user)
        if user.op is control.END and user.parent and user.parent.owner:
            yield from user.parent.owner.results
        elif user.op in (control.BREAK, control.CONTINUE):
            yield from _passed_on_by(user.attrs["target"])


def _passed_on_by(node: Node) -> list[Value]:
    return [*node.results, *(param for block in node.blocks for param in block.params)]


def _reads_of(program: Program, name: str) -> Iterator[Value]:
    for fn in program.hierarchy.surveyed():
        if name in mentions_of(fn.__code__).names and (graph := _graph_of(program, fn)):
            for node in all_nodes(graph):
                if node.op is python.GETATTR and node.attrs["name"] == name:
                    yield from node.results


def _receiving_parameters(program: Program, value: Value, call: Node) -> Iterator[Value]:
    callee, *arguments = call.inputs
    keywords = call.attrs.get("keywords") or [None] * len(arguments)
    is_attribute = callee.node is not None and callee.node.op is python.GETATTR
    called = _callee_name(call)
    for fn in program.hierarchy.surveyed():
        is_constructor = fn.__qualname__.split(".")[-2:] == [called, "__init__"]
        if is_constructor or fn.__name__ == called:
            parameters = _parameters(program, fn)
            names = list(parameters)[is_constructor:]
            for position, (keyword, argument) in enumerate(zip(keywords, arguments, strict=True)):
                meant = [keyword] if keyword else names[position : position + 1 + is_attribute]
                if argument is value:
                    yield from (parameters[name] for name in meant if name in parameters)


def _callee_name(call: Node) -> str | None:
    source = call.inputs[0].node
    return source.attrs.get("name") if source else None


def _parameters(program: Program, fn: FunctionType) -> dict[str, Value]:
    if not (graph := _graph_of(program, fn)):
        return {}
    values = graph.body.params[len(graph.free_variables) :]
    return dict(zip(graph.signature.parameters, values, strict=True))


def _graph_of(program: Program, fn: FunctionType) -> Graph | None:
    with suppress(CompileError):  # which a call of it reports
        return program.function(fn).graph if program.is_compiled(fn) else None
    return None
