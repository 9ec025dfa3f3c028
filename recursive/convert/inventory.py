"""A model's objects, the code that it may run, and the objects that this code refers to.

Every method counts except the constructors, whether or not an entry reaches it.
"""

from __future__ import annotations

import builtins
import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any

import numpy as np

from recursive.convert.anatomy import anatomy_of
from recursive.convert.generators import global_generators
from recursive.core.analysis.reachability import all_nodes, arguments_of
from recursive.core.frontend import graph_of
from recursive.core.ir import Graph, Node, Value
from recursive.core.objects.checkers import behind_checkers
from recursive.core.objects.directives import is_unused
from recursive.core.objects.instances import CONTAINERS, is_housekeeping, with_nested
from recursive.core.objects.introspection import CONSTRUCTORS, captured_by, functions_in
from recursive.core.objects.libraries import (
    is_any_library,
    is_generated,
    is_large_library,
    is_library,
    user_bases,
)
from recursive.core.objects.mro import ABSENT, own_members
from recursive.core.ops import python
from recursive.core.support.errors import CompileError
from recursive.core.support.reachable import Worklist, breadth_first
from recursive.state import tree
from recursive.state.checks import is_constant

_PASSIVE = (*CONTAINERS, np.ndarray, frozenset, range, slice, type, ModuleType)


class Inventory:
    """The objects and code that `root`, a converted object or a function, can reach.

    Its surroundings are what the code refers to and a copy of it would share: globals, class
    attributes, defaults and captured variables.
    """

    def __init__(self, root: object) -> None:
        self.modules = [] if type(root) is FunctionType else list(tree.modules(root))
        self.leaves = [leaf for module in self.modules for leaf in tree.leaves(module)]
        self.hidden = list(_behind(leaf.value for leaf in self.leaves))
        """What closures, partials and bound methods hold, and so can reach under no name."""
        self.graphs: dict[FunctionType, Graph | None] = {}
        """None for a function that has no source."""
        self.definitions: dict[Hashable, list[tuple[Graph, int]]] = defaultdict(list)
        """By name or by function: each graph, with the number of parameters that binding fills."""
        self.passed_around: set[Hashable] = {"__call__", "forward"}
        """The keys of those that may be called under another name."""
        self.known: dict[Value, Any] = {}
        """The values that are sure to be some global function, class or module."""
        self.shared: list[Hashable] = []
        """The values, cells and attributes that may be data from the surroundings."""
        self.captured: set[str] = set()
        bases = (base for cls in {*map(type, self.modules)} for base in cls.__mro__)
        self.has_large_base = any(map(is_large_library, bases))
        """Whether a module has methods of a large library's, which are not read."""
        self._in_cells: set[int] = set()
        self._surroundings: dict[int, object] = {}
        self._classes: set[type] = set()
        self._pending: Worklist[Callable[[], None]] = Worklist()
        for value in (root, *(leaf.value for leaf in self.leaves), *self.hidden):
            self._meet(value)
        for step in self._pending:
            step()
        del self._pending  # whose steps would keep `self`, and so the model, in a cycle

    def has_passive_surroundings(self, converted: Container[int]) -> bool:
        """Whether only an assignment or a write in place could change them, as against a call.

        A closure may hold one of the `converted` objects, since it is then copied with that.
        """
        return all(
            _is_passive(value) or (key in self._in_cells and key in converted)
            for key, value in self._surroundings.items()
        )

    def _meet(self, value: object) -> None:
        if type(value) is FunctionType or hasattr(type(value), "cache_info"):
            self._define(value, value, bound=0)
            self.passed_around.add(value)
        for cls in user_bases(value if isinstance(value, type) else type(value)):
            if cls not in self._classes and not is_large_library(cls):
                self._classes.add(cls)
                for name, member in own_members(cls).items():
                    if not hasattr(type(member), "__get__"):
                        self._pending.add_when_named(name, partial(self._refer, name, member))
                    if name not in CONSTRUCTORS and not is_housekeeping(member):
                        self._define(name, member, bound=not isinstance(member, staticmethod))

    def _define(self, key: Hashable, member: object, bound: int) -> None:
        for fn in map(behind_checkers, functions_in(member)):
            fn = inspect.unwrap(fn) if callable(fn) and is_any_library(fn) else fn
            is_users = type(fn) is FunctionType and not is_any_library(fn)
            if not is_users or is_generated(fn) or is_unused(fn):
                continue
            if fn not in self.graphs:
                self._parse(fn)
            if (graph := self.graphs[fn]) and (graph, bound) not in self.definitions[key]:
                self.definitions[key].append((graph, bound))

    def _parse(self, fn: FunctionType) -> None:
        self.graphs[fn] = None
        with suppress(CompileError):
            self.graphs[fn] = graph = graph_of(fn)
            self._pending.add(partial(self._read, graph, fn.__globals__))
            parameters = inspect.signature(fn, follow_wrapped=False).parameters.values()
            for parameter, value in zip(parameters, arguments_of(graph), strict=True):
                self._refer(value, parameter.default)
        self.captured.update(fn.__code__.co_freevars)
        for name, captured in captured_by(fn).items():
            self._in_cells.add(id(captured))
            self._refer(("cell", name), captured)

    def _read(self, graph: Graph, namespace: dict[str, Any]) -> None:
        nodes = list(all_nodes(graph))
        callees = {node.inputs[0] for node in nodes if node.op is python.CALL}
        for node in nodes:
            if node.op is python.CLOSURE:
                self.definitions[node].append((node.attrs["graph"], 0))
                self.passed_around.add(node)
            elif node.op in (python.GLOBAL, python.GETATTR):
                self._look_up(node, namespace, is_called=node.result in callees)

    def _look_up(self, node: Node, namespace: dict[str, Any], is_called: bool) -> None:
        name, owner = node.attrs["name"], self.known.get(node.inputs[0]) if node.inputs else None
        if node.op is python.GLOBAL:
            found = namespace.get(name, vars(builtins).get(name, ABSENT))
        elif isinstance(owner, (ModuleType, type, np.ufunc)):
            read: Any = getattr if is_library(owner) else inspect.getattr_static  # runs no code
            found = read(owner, name, ABSENT)
            found = found.__func__ if type(found) is staticmethod else found
        else:
            self._pending.mention([name])
            self.passed_around.update(() if is_called else [name])
            return
        if callable(found) or isinstance(found, ModuleType):
            self.known[node.result] = found
        if type(found) is FunctionType and is_called:
            self._define(found, found, bound=0)
        elif found is not ABSENT and (owner is None or not is_any_library(owner)):
            self._refer(node.result, found)

    def _refer(self, holder: Hashable, value: object) -> None:
        if isinstance(value, (*CONTAINERS, np.ndarray)):
            self.shared.append(holder)
        if id(value) not in self._surroundings:
            for part in with_nested(value):
                self._surroundings[id(part)] = part
                self._meet(part)


def _behind(values: Iterable[Any]) -> Iterator[Any]:
    def parts(value: Any) -> Iterable[Any]:
        return anatomy.parts(value) if (anatomy := anatomy_of(type(value))) else ()

    return breadth_first(filter(callable, values), parts)


def _is_passive(value: object) -> bool:
    if not isinstance(value, (MethodType, BuiltinMethodType, partial)):
        return isinstance(value, _PASSIVE) or is_constant(value) or _is_the_process_own(value)
    owner = getattr(value, "__self__", value)
    return isinstance(owner, (ModuleType, NoneType, type, np.ufunc)) or _is_the_process_own(owner)


def _is_the_process_own(value: object) -> bool:
    """Whether this is a library's one object, such as `scipy.stats.norm`, which no load copies."""
    home = sys.modules.get(type(value).__module__) if is_library(value) else None
    named = (sys.stdout, sys.stderr, *global_generators(), *getattr(home, "__dict__", {}).values())
    return any(value is other for other in named)
