"""Refuse the user's code where it would meet a loaded enum member with no call to translate it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from recursive.core.objects.instances import attributes, with_nested
from recursive.core.objects.introspection import mentioned_names
from recursive.core.objects.libraries import user_functions_in
from recursive.core.objects.mro import class_members
from recursive.core.objects.stored import ClassCache, is_loaded_enum
from recursive.core.support.errors import CompileError

if TYPE_CHECKING:
    from recursive.core.ir import Graph, Node


def check_loaded_enums(modules: Collection[object]) -> None:
    """`modules` are the parts of one model. Attributes go by name alone."""
    loaded = [it for it in modules if ClassCache.about(type(it)) is not None]
    held = (pair for module in loaded for pair in attributes(module).items())
    names = {name for name, value in held if any(map(is_loaded_enum, with_nested(value)))}
    for cls in {*map(type, modules)} - {*map(type, loaded)} if names else ():
        for graph in _graphs_naming(cls, names):
            for node in graph.body.walk():
                if _may_mix_enums(graph, node, names):
                    name = node.attrs["name"]
                    message = f"in a loaded module, `{name}` holds its own copy of an enum"
                    hint = "use the member's `.value`, or a method of that module, which translates"
                    raise CompileError(node.span, message, hint)


def _graphs_naming(cls: type, names: set[str]) -> Iterator[Graph]:
    from recursive.core.frontend import graph_of  # late: it brings in libcst

    for fn in (fn for member in class_members(cls).values() for fn in user_functions_in(member)):
        if fn.__name__ != "__init__" and not names.isdisjoint(mentioned_names(fn)):
            with suppress(CompileError):  # reported if an entry reaches it
                yield graph_of(fn)


def _may_mix_enums(graph: Graph, node: Node, names: set[str]) -> bool:
    from recursive.core.ops import python

    if node.op not in (python.GETATTR, python.SETATTR) or node.attrs["name"] not in names:
        return False
    if node.inputs[0] in graph.body.params:  # `self`, or an argument
        return False
    return node.op is python.SETATTR or any(it.op is not python.GETATTR for it in node.result.users)
