"""Functions, their variables, and which variable each name means.

A name can be used above the assignment that makes it local, so lowering first writes drafts: graphs
in which names are `load`, `store` and `delete` nodes. `resolve_names` then finds their variables,
and `ssa.py` replaces those nodes.
"""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import field

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.ir import Effect, Graph, Node, Op
from recursive.core.ops import python

LOAD = Op("load", Effect.ANY, attrs="name scope variable? never_global?")
"""`load[name, scope]()`. Resolving adds the attribute `variable`, or makes it a `global`."""
STORE = Op("store", Effect.ANY, attrs="name scope variable?")
DELETE = Op("delete", Effect.ANY, attrs="name scope variable?")
WRITES = (STORE, DELETE)
ENTER = Op("enter", Effect.ANY, attrs="scope")
"""`enter[scope]()`: a comprehension begins, with new and unbound variables."""
_ON_GLOBAL = {LOAD: python.GLOBAL, STORE: python.SET_GLOBAL, DELETE: python.DEL_GLOBAL}


@dataclass(eq=False)
class Variable:
    name: str
    owner: Draft | None
    """None if it belongs to a function around the one that is being compiled."""
    is_captured: bool = False
    is_written_by_closure: bool = False


@dataclass(eq=False)
class Draft:
    """A function whose graph is not yet in SSA form."""

    graph: Graph
    parent: Draft | None
    parameters: dict[Variable, inspect._ParameterKind] = field(default_factory=dict)
    free: list[Variable] = field(default_factory=list)
    scopes: list[Scope] = field(default_factory=list)
    """Its own, then those of its inline comprehensions."""
    mentions: list[Node] = field(default_factory=list)


@dataclass(eq=False)
class Scope:
    owner: Draft | None
    parent: Scope | None = None
    is_comprehension: bool = False
    variables: dict[str, Variable] = field(default_factory=dict)
    globals: set[str] = field(default_factory=set)
    nonlocals: set[str] = field(default_factory=set)

    def declare(self, name: str) -> None:
        """Note that this scope binds `name`. Python puts `global` and `nonlocal` before any use."""
        if name not in self.variables and name not in self.globals and name not in self.nonlocals:
            self.variables[name] = Variable(name, self.owner)

    def lookup(self, name: str) -> Variable | None:
        if name in self.variables:
            return self.variables[name]
        return self.parent.lookup(name) if self.parent and name not in self.globals else None

    @property
    def of_statement(self) -> Scope:
        """Where `:=` binds."""
        return self.parent.of_statement if self.is_comprehension and self.parent else self


class NameSupply:
    """Gives names that are not `taken`, and none twice."""

    def __init__(self, *taken: str) -> None:
        self._taken = set(taken)
        self._numbers: dict[str, Iterator[int]] = {}

    def fresh(self, stem: str) -> str:
        numbers = self._numbers.setdefault(stem, itertools.count(1))
        numbered = (f"{stem}_{number}" for number in numbers)
        options = itertools.chain([stem] if stem else [], numbered)
        self._taken.add(name := next(one for one in options if one not in self._taken))
        return name


def resolve_names(drafts: Iterable[Draft]) -> None:
    for draft in drafts:
        for node in draft.mentions:
            variable = node.attrs["variable"] = node.attrs["scope"].lookup(node.attrs["name"])
            if not (variable or node.attrs.get("never_global")):
                node.op, node.attrs = _ON_GLOBAL[node.op], {"name": node.attrs["name"]}
            elif variable and variable.owner is not draft:
                variable.is_captured = True
                variable.is_written_by_closure |= node.op is not LOAD
                _pass_down(variable, draft)


def _pass_down(variable: Variable, user: Draft | None) -> None:
    while user and user is not variable.owner and variable not in user.free:
        user.free.append(variable)
        user.free.sort(key=lambda free: free.name)
        user = user.parent
