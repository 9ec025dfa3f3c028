"""Finds the nodes at which a program can tell how long an object lives.

A region's caller holds its arguments, and its own variables, until the region returns. So these
nodes stay in the residual code, which counts references as Python does.
"""

from __future__ import annotations

import weakref
from types import ModuleType

from recursive.core.base.program import Function
from recursive.core.ir import Graph, Node, Value
from recursive.core.ops import python

_WATCHERS = (weakref.ref, weakref.proxy, weakref.finalize)


def lifetime_cuts(function: Function, graph: Graph) -> set[Node]:
    """The calls of `resize` in place, and what rebinds a variable whose object is watched."""
    nodes = list(graph.body.walk())
    cuts: set[Node] = set()
    watched: set[str | None] = set()
    for call in (node for node in nodes if node.op is python.CALL):
        callee = _named(function, call.inputs[0])
        if isinstance(callee, type) and hasattr(callee, "__del__"):
            watched.add(call.result.variable)
        elif any(callee is watcher for watcher in _WATCHERS):
            watched.update(value.variable for value in call.inputs[1:2])
        elif _is_resize(call) and not call.result.users:
            cuts.update(_expression(call))
    watched.discard(None)
    for node in nodes:
        if node.op is python.BIND and node.inputs[0].variable in watched:
            watched.add(node.result.variable)
        if not node.blocks and any(result.variable in watched for result in node.results):
            cuts.add(node)
    return cuts


def _named(function: Function, value: Value) -> object:
    """What a global, or a member of a global module, is now."""
    if (node := value.node) and node.op is python.GLOBAL:
        return function.namespace.get(node.attrs["name"])
    if node and node.op is python.GETATTR:
        owner = _named(function, node.inputs[0])
        return vars(owner).get(node.attrs["name"]) if type(owner) is ModuleType else None
    return None


def _is_resize(call: Node) -> bool:
    method = call.inputs[0].node
    return method is not None and method.op is python.GETATTR and method.attrs["name"] == "resize"


def _expression(node: Node) -> list[Node]:
    """`node`, and those that compute its unnamed operands."""
    found = [node]
    for user in found:
        found += [v.node for v in user.inputs if v.node and not v.variable and not v.node.blocks]
    return found
