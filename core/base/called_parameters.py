"""Whether a function may call one of its arguments, or an item of it.

The value is followed through variables, containers and closures, and into the functions that it is
passed to, which are found by name. It is not followed into attributes.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType

from recursive.core.base.program import Program
from recursive.core.ir import Node, Value
from recursive.core.ops import control, python
from recursive.core.support.errors import CompileError
from recursive.core.support.reachable import reachable

_ITERATING = ("enumerate", "list", "reversed", "tuple", "zip")


def may_call(program: Program, fn: FunctionType, parameter: str) -> bool:
    def successors(value: Value) -> list[Value]:
        return [it for user in value.users for it in _passed_to(program, value, user)]

    first = [it for name, it in _parameters(program, fn).items() if name == parameter]
    return any(
        user.op is python.CALL and (user.inputs[0] is value or _callee_name(user) == "callable")
        for value in reachable(first, successors)
        for user in value.users
    )


def _passed_to(program: Program, value: Value, user: Node) -> Iterator[Value]:
    if user.op is python.CALL and _callee_name(user) not in _ITERATING:
        yield from _receiving_parameters(program, value, user)
    elif user.op is python.CLOSURE:
        pairs = zip(user.inputs, user.attrs["graph"].body.params, strict=False)
        yield from (inner for outer, inner in pairs if outer is value)
    elif user.op is python.CELL_SET:
        yield user.inputs[0]
    elif user.op is not python.GETATTR:
        yield from _passed_on_by(user)
        if user.op is control.END and user.parent and user.parent.owner:
            yield from user.parent.owner.results
        elif user.op in (control.BREAK, control.CONTINUE):
            yield from _passed_on_by(user.attrs["target"])


def _passed_on_by(node: Node) -> list[Value]:
    return [*node.results, *(param for block in node.blocks for param in block.params)]


def _receiving_parameters(program: Program, value: Value, call: Node) -> Iterator[Value]:
    callee, *arguments = call.inputs
    keywords = call.attrs.get("keywords") or [None] * len(arguments)
    may_be_bound = callee.node is not None and callee.node.op is python.GETATTR
    for fn in program.hierarchy.surveyed():
        if fn.__name__ == _callee_name(call):
            parameters = _parameters(program, fn)
            names = list(parameters)
            for position, (keyword, argument) in enumerate(zip(keywords, arguments, strict=True)):
                meant = [keyword] if keyword else names[position : position + 1 + may_be_bound]
                if argument is value:
                    yield from (parameters[name] for name in meant if name in parameters)


def _callee_name(call: Node) -> str | None:
    source = call.inputs[0].node
    return source.attrs.get("name") if source else None


def _parameters(program: Program, fn: FunctionType) -> dict[str, Value]:
    if program.is_compiled(fn):
        with suppress(CompileError):  # which a call of it reports
            graph = program.function(fn).graph
            values = graph.body.params[len(graph.free_variables) :]
            return dict(zip(graph.signature.parameters, values, strict=True))
    return {}
