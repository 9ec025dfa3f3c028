"""The further cuts that a graph needs where its code can tell how long an object lives.

A region's caller holds the region's arguments, and its own variables, until the region returns.
Residual code counts references as Python does.
"""

from __future__ import annotations

import weakref
from collections.abc import Collection
from types import ModuleType

from recursive.core.base.function import Function
from recursive.core.ir import Graph, Node, Value
from recursive.core.objects.mro import definitions
from recursive.core.ops import python
from recursive.core.runtime.regions import with_sources

_WATCHERS = (weakref.ref, weakref.proxy, weakref.finalize)


def lifetime_cuts(function: Function, graph: Graph, graph_breaks: Collection[Node]) -> set[Node]:
    """The nodes that make an array whose owner is asked for, or rebind a watched variable."""
    nodes = list(graph.body.walk())
    cuts: set[Node] = set()
    watched: set[str | None] = set()
    may_be_finalised = any(map(_has_del, [*function.program.classes]))
    replaced = {node.attrs["name"] for node in graph_breaks if node.op is python.SETATTR}
    for node in nodes:
        if node.op is python.GETATTR and node.attrs["name"] in replaced:
            watched.add(node.result.variable)
        elif node in graph_breaks and _asks_for_owner(node):
            cuts.update(with_sources(node))
        elif node.op is python.CALL:
            callee = _global_value(function, node.inputs[0])
            if _has_del(callee) or (may_be_finalised and node in graph_breaks):
                watched.add(node.result.variable)
            if any(callee is watcher for watcher in _WATCHERS):
                watched.update(value.variable for value in node.inputs[1:2])
            elif _is_member(node.inputs[0].node, "resize") and not node.result.users:
                cuts.update(with_sources(node))
    watched.discard(None)
    for node in nodes:
        if node.op is python.BIND and node.inputs[0].variable in watched:
            watched.add(node.result.variable)
        if not node.blocks and any(result.variable in watched for result in node.results):
            cuts.add(node)
    return cuts


def _global_value(function: Function, value: Value) -> object:
    """What a global, or a member of a global module, is now."""
    if (node := value.node) and node.op is python.GLOBAL:
        return function.namespace.get(node.attrs["name"])
    if node and node.op is python.GETATTR:
        owner = _global_value(function, node.inputs[0])
        return vars(owner).get(node.attrs["name"]) if type(owner) is ModuleType else None
    return None


def _has_del(cls: object) -> bool:
    return isinstance(cls, type) and any(definitions(cls, "__del__"))


def _is_member(node: Node | None, name: str) -> bool:
    return node is not None and node.op is python.GETATTR and node.attrs["name"] == name


def _asks_for_owner(node: Node) -> bool:
    users = (user for result in node.results for user in result.users)
    return _is_member(node, "base") or any(_is_member(user, "owndata") for user in users)
