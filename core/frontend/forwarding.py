"""Recognises a decorator's wrapper that hands its arguments on untouched.

    def wrapper(self, *args, **kwargs):
        self.calls += 1
        return fn(self, *args, **kwargs)

What `fn` declares of its parameters then holds for the wrapper's callers too. Any other wrapper
may convert, add or drop arguments.
"""

from __future__ import annotations

from inspect import Parameter
from types import FunctionType

from recursive.core.frontend import graph_of
from recursive.core.ir import Node
from recursive.core.objects.introspection import captured_by
from recursive.core.ops import python
from recursive.core.support.errors import CompileError

_SPREADS: dict[object, str] = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}


def forwards_to_wrapped(wrapper: FunctionType) -> bool:
    wrapped = vars(wrapper).get("__wrapped__")
    if type(wrapped) is not FunctionType:
        return False
    try:
        graph = graph_of(wrapper)
    except CompileError:
        return False
    parameters = graph.signature.parameters
    spelling = [_SPREADS.get(parameter.kind) for parameter in parameters.values()]
    code, named = wrapped.__code__, tuple(parameters)[:-2]
    if spelling != [None] * len(named) + ["*", "**"] or wrapper.__defaults__:
        return False
    if named != code.co_varnames[: code.co_argcount][: len(named)]:
        return False
    arguments = graph.body.params[len(graph.free_variables) :]
    names = {name for name, value in captured_by(wrapper).items() if value is wrapped}

    def is_forwarding(node: Node) -> bool:
        if node.op is not python.CALL or not (callee := node.inputs[0].node):
            return False
        is_wrapped = callee.op is python.CELL_GET and callee.attrs["name"] in names
        is_as_given = (
            list(node.inputs[1:]) == arguments and list(node.attrs["keywords"]) == spelling
        )
        return is_wrapped and is_as_given

    users = [node for node in graph.body.walk() if set(arguments[-2:]) & set(node.inputs)]
    return bool(users) and all(map(is_forwarding, users))
