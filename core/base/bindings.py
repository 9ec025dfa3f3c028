"""What a function's global names mean. As in Python, each use looks its name up again."""

from __future__ import annotations

import builtins
import re
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from recursive.core.analysis.mentions import mentions_of
from recursive.core.analysis.reachability import all_nodes
from recursive.core.ir import Graph, Source
from recursive.core.objects.introspection import functions_in, weakly_cached
from recursive.core.objects.libraries import is_library_namespace
from recursive.core.objects.policy import Policy
from recursive.core.objects.stored import stored_in
from recursive.core.ops import python

_DECLARATION = re.compile(r"(?:^|[:;])[ \t]*global[ \t]+((?:[\w, \t]|\\\n)+)(?:$|[#;])", re.M)


class Bindings:
    """The globals of one function, shared with the closures inside it."""

    def __init__(self, graph: Graph, namespace: dict[str, Any], is_fixed: bool = False) -> None:
        self.namespace = namespace
        self.is_fixed = is_fixed or is_library_namespace(namespace)
        """Whether they are a library's, which nothing rebinds."""
        self.sandbox: Policy | None = None
        """What confines the functions that have these globals, in whichever program they run."""
        self.assigned = set(_declared_in(graph.span.source))
        """The names that the module's own code assigns, and that so are likely to change."""
        self.assigned.update(
            node.attrs["name"]
            for node in all_nodes(graph)
            if node.op in (python.SET_GLOBAL, python.DEL_GLOBAL)
        )
        if stored := stored_in(namespace):
            self.assigned.update(stored.live)
        elif namespace.get("__file__") != graph.span.source.path:  # a notebook has other cells
            self.assigned.update(_written_by_members(namespace))

    def confine(self, default: Policy | None) -> None:
        stored = stored_in(self.namespace)  # loaded code takes its sandbox along
        if (sandbox := stored.sandbox if stored else default) and sandbox.confines(self.namespace):
            self.sandbox = sandbox

    def scope_of(self, name: str) -> dict[str, Any]:
        """The dict that Python would now take the name from."""
        return self.namespace if name in self.namespace else vars(builtins)

    def peek(self, name: str) -> Any:
        """What `read` would give now, or `UNBOUND`."""
        value = self.scope_of(name).get(name, python.UNBOUND)
        if self.sandbox and value is not python.UNBOUND:
            return self.sandbox.admit_global(name, value)
        return value

    def read(self, name: str) -> object:
        if name not in self.scope_of(name):
            raise _undefined(name)
        return self.peek(name)

    def delete(self, name: str) -> None:
        if name not in self.namespace:
            raise _undefined(name)
        del self.namespace[name]


def _undefined(name: str) -> NameError:
    return NameError(f"name {name!r} is not defined", name=name)


@weakly_cached
def _declared_in(source: Source) -> frozenset[str]:
    """The names in `global` statements, found by a search. A false match costs only a look-up."""
    text = "\n".join(line.rstrip() for line in source.lines)
    return frozenset(re.findall(r"\w+", " ".join(_DECLARATION.findall(text))))


def _written_by_members(namespace: dict[str, Any]) -> Iterator[str]:
    for value in list(namespace.values()):
        for member in vars(value).values() if issubclass(type(value), type) else [value]:
            if type(member) in (FunctionType, property, staticmethod, classmethod):
                for fn in functions_in(member):
                    if isinstance(fn, FunctionType) and fn.__globals__ is namespace:
                        yield from mentions_of(fn.__code__).rebound_globals
