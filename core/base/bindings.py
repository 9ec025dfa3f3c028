"""What a function's names mean. As in Python, each use of a global looks its name up again."""

from __future__ import annotations

import builtins
import importlib
import re
import sys
from collections.abc import Iterator
from types import CellType, FunctionType, ModuleType
from typing import Any

from recursive.core.analysis.mentions import mentions_of
from recursive.core.analysis.reachability import all_nodes
from recursive.core.ir import Graph, Source
from recursive.core.objects.introspection import functions_in, weakly_cached
from recursive.core.objects.libraries import is_library_namespace
from recursive.core.objects.mro import own_members
from recursive.core.objects.stored import Policy, stored_in
from recursive.core.ops import python

_DECLARATION = re.compile(r"(?:^|[:;])[ \t]*global[ \t]+((?:[\w, \t]|\\\n)+)(?:$|[#;])", re.M)


class Bindings:
    """The globals of one function, shared with the closures inside it."""

    def __init__(
        self,
        graph: Graph,
        namespace: dict[str, Any],
        is_fixed: bool = False,
        sandbox: Policy | None = None,
    ) -> None:
        self.namespace = namespace
        self.is_fixed = is_fixed or is_library_namespace(namespace)
        """Whether they are a library's, which nothing rebinds."""
        self.sandbox = sandbox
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
        for member in own_members(value).values() if issubclass(type(value), type) else [value]:
            if type(member) in (FunctionType, property, staticmethod, classmethod):
                for fn in functions_in(member):
                    if isinstance(fn, FunctionType) and fn.__globals__ is namespace:
                        yield from mentions_of(fn.__code__).rebound_globals


def unbound_variable(name: str, is_free: bool = False) -> NameError:
    """Python's own error for reading a variable that has no value."""
    problem = f"variable {name!r} where it is not associated with a value"
    if is_free:
        return NameError(f"cannot access free {problem} in enclosing scope", name=name)
    return UnboundLocalError(f"cannot access local {problem}")


def read_cell(cell: CellType, name: str, is_free: bool) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        raise unbound_variable(name, is_free) from None


def import_name(namespace: dict[str, Any], module: str, level: int, name: str | None) -> object:
    """`from module import name`, or the module itself if there is no name."""
    if name is None:
        return importlib.import_module(module)
    source: ModuleType = __import__(module, namespace, None, (name,), level)
    try:
        return getattr(source, name)
    except AttributeError:
        if submodule := sys.modules.get(f"{source.__name__}.{name}"):  # still being imported
            return submodule
    message = f"cannot import name {name!r} from {source.__name__!r}"
    raise ImportError(message, name=source.__name__, path=getattr(source, "__file__", None))
