"""Turn a draft into its graph, by replacing names with values and cells.

    store x (1)                     %x = constant 1
    if c: store x (2)    becomes    %x.2 = if c: %x.1 = constant 2; end(%x.1)
    return load x                          else: end(%x)
                                    return %x.2

The graph keeps these promises:
- A value that a variable holds names it, and two values of one variable are never live together.
- A construct carries just the variables that it assigns and that are read afterwards.
- A variable that may be unassigned holds `UNBOUND`, and is read only after `check_bound`.
- A variable has a cell if a closure captures it, or if a handler may see it half way. Its own
  function still reads a captured variable as a value, unless some closure assigns it.
"""

from __future__ import annotations

import bisect
import inspect
import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import field
from typing import Any, Unpack, cast

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.frontend import scopes
from recursive.core.frontend.dataflow import Dataflow, assigned_in, remove_unreachable
from recursive.core.frontend.scopes import Draft, NameSupply, Variable
from recursive.core.ir import Attributes, Block, Node, Op, Span, Value
from recursive.core.ops import control, python


def convert_to_ssa(draft: Draft) -> None:
    remove_unreachable(draft.graph.body, set())
    _Converter(draft).convert()


@dataclass
class _MergePoint:
    """A point where paths meet, and the variables that jumps carry to it."""

    variables: list[Variable] = field(default_factory=list)
    maybe_unbound: set[Variable] = field(default_factory=set)


class _Lifetimes:
    """Tells whether a value is still needed when its variable is next assigned."""

    def __init__(self, body: Block) -> None:
        self._position = {node: position for position, node in enumerate(body.walk())}
        self._last_use: dict[Value, int] = {}
        self._writes: dict[Variable, list[int]] = defaultdict(list)
        for node, position in self._position.items():
            self._last_use.update(dict.fromkeys(node.inputs, position))
            if node.op in scopes.WRITES:
                self._writes[node.attrs["variable"]].append(position)

    def outlives(self, value: Value, mention: Node) -> bool:
        writes = self._writes[mention.attrs["variable"]]
        following = bisect.bisect_right(writes, self._position[mention])
        return following < len(writes) and writes[following] < self._last_use.get(value, 0)


def _naming(variable: Variable, mention: Node) -> dict[str, Any]:
    """For the error if it is unbound. Before Python 3.12 a comprehension is a function."""
    scope = mention.attrs["scope"]
    is_outer = scope.is_comprehension and variable not in scope.variables.values()
    return {"name": variable.name, "_is_free": is_outer and sys.version_info < (3, 12)}


class _Converter:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.block = draft.graph.body
        self.flow = Dataflow(self.block)
        self.lifetimes = _Lifetimes(self.block)
        self.values: dict[Variable, Value] = {}
        """What the variables hold at this point. One that is missing is unbound."""
        self.surely_bound: set[Variable] = set()
        self.cells: dict[Variable, Value] = {}
        self.loaded: dict[Value, Value] = {}
        self.joins: dict[tuple[Op, Node], _MergePoint] = {}

        own = draft.scopes[0].variables
        mentioned = (node.attrs["name"] for node in draft.mentions)
        self._fresh = NameSupply(*own, *mentioned, *(free.name for free in draft.free)).fresh
        self.names = {
            variable: name if name.isidentifier() else self._fresh(name.lstrip(".0") or "iterator")
            for name, variable in own.items()
        }
        for scope in draft.scopes[1:]:
            self.names |= {
                variable: self._fresh(name) for name, variable in scope.variables.items()
            }

    def convert(self) -> None:
        draft, graph = self.draft, self.draft.graph
        graph.free_variables = tuple(variable.name for variable in draft.free)
        graph.signature = inspect.Signature(
            [inspect.Parameter(self.names[one], kind) for one, kind in draft.parameters.items()]
        )
        nodes = graph.body.replace_nodes([])
        for variable in draft.free:
            self.cells[variable] = graph.body.add_param(variable=self._cell_name(variable))
        for variable in draft.parameters:
            self._hold(variable, graph.body.add_param())
        self._enter(draft.scopes[0].variables.values(), graph.span)
        self._nodes(nodes)

    def _cell_name(self, variable: Variable) -> str:
        return self._fresh(f"{variable.name}_cell")

    def _is_value(self, variable: Variable) -> bool:
        """Whether this function reads the variable without going to a cell."""
        return (
            variable.owner is self.draft
            and not variable.is_written_by_closure
            and variable not in self.flow.exposed
        )

    def _emit(self, op: Op, span: Span, *inputs: Value, **attrs: Unpack[Attributes]) -> Node:
        return self.block.append(Node(op, list(inputs), span, attrs))

    def _nodes(self, nodes: list[Node]) -> None:
        for node in nodes:
            originals, node.inputs = node.inputs, [self.loaded.get(v, v) for v in node.inputs]
            if node.op is scopes.LOAD:
                self.loaded[node.result] = self._load(node)
            elif node.op is scopes.STORE:
                self._store(node, self.lifetimes.outlives(originals[0], node))
            elif node.op is scopes.DELETE:
                self._delete(node)
            elif node.op is scopes.ENTER:
                self._enter(node.attrs["scope"].variables.values(), node.span)
            elif node.blocks:
                self._construct(node)
            else:
                if node.op is python.CLOSURE:
                    inner: Draft = node.attrs.pop("draft")
                    node.attrs = {"graph": inner.graph, **node.attrs}
                    node.inputs = [*(self.cells[variable] for variable in inner.free), *node.inputs]
                elif node.op in (control.END, control.BREAK, control.CONTINUE):
                    target: Node = node.attrs.get("target") or cast(Node, self.block.owner)
                    node.inputs += self._carry(self.joins[node.op, target], node.span)
                self.block.append(node)

    # Variables

    def _enter(self, variables: Iterable[Variable], span: Span) -> None:
        for variable in variables:
            if variable.is_captured or not self._is_value(variable):
                initial = [self.values[variable]] if variable in self.draft.parameters else []
                cell = self._emit(python.CELL, span, *initial, name=variable.name)
                cell.attrs["_variable"] = self.names[variable]  # differs in a comprehension
                self.cells[variable] = cell.add_result(variable=self._cell_name(variable))

    def _hold(self, variable: Variable, value: Value, is_bound: bool = True) -> None:
        value.variable = self.names[variable]
        self.values[variable] = value
        if is_bound:
            self.surely_bound.add(variable)
        else:
            self.surely_bound.discard(variable)

    def _current(self, variable: Variable, span: Span) -> Value:
        return self.values.get(variable) or self._unbound(span)

    def _unbound(self, span: Span) -> Value:
        return self._emit(control.CONSTANT, span, value=python.UNBOUND).add_result()

    def _checked(self, variable: Variable, mention: Node) -> Value:
        value = self._current(variable, mention.span)
        if variable not in self.surely_bound:
            self._emit(python.CHECK_BOUND, mention.span, value, **_naming(variable, mention))
            self.surely_bound.add(variable)
        return value

    def _load(self, node: Node) -> Value:
        name, variable = node.attrs["name"], node.attrs["variable"]
        if variable is None:  # and `never_global`
            absent = self._unbound(node.span)
            self._emit(python.CHECK_BOUND, node.span, absent, name=self._fresh(name))
            return absent
        if not self._is_value(variable):
            cell, naming = self.cells[variable], _naming(variable, node)
            return self._emit(python.CELL_GET, node.span, cell, **naming).add_result()
        value = self._checked(variable, node)
        if self.lifetimes.outlives(node.result, node):
            return self._emit(python.BIND, node.span, value).add_result()
        return value

    def _store(self, node: Node, outlives_variable: bool) -> None:
        name, variable, (value,) = node.attrs["name"], node.attrs["variable"], node.inputs
        if self._is_value(variable):
            if outlives_variable or not self._can_become(value, variable):
                value = self._emit(python.BIND, node.span, value).add_result()
            self._hold(variable, value)
        if variable in self.cells:
            self._emit(python.CELL_SET, node.span, self.cells[variable], value, name=name)

    def _can_become(self, value: Value, variable: Variable) -> bool:
        """A temporary needs no `bind` if nothing has happened since it was made."""
        if value.variable:
            return False
        if not self.block.nodes:
            return value in self.block.params
        newest = self.block.nodes[-1].results
        return value in newest and all(one.variable != self.names[variable] for one in newest)

    def _delete(self, node: Node) -> None:
        name, variable = node.attrs["name"], node.attrs["variable"]
        if self._is_value(variable):
            self._checked(variable, node)
            self._hold(variable, self._unbound(node.span), is_bound=False)
        if variable in self.cells:
            self._emit(python.CELL_DEL, node.span, self.cells[variable], name=name)

    # Constructs

    def _join(self, variables: Iterable[Variable]) -> _MergePoint:
        return _MergePoint(sorted(filter(self._is_value, variables), key=self.names.__getitem__))

    def _carry(self, join: _MergePoint, span: Span) -> tuple[Value, ...]:
        join.maybe_unbound.update(set(join.variables) - self.surely_bound)
        return tuple(self._current(variable, span) for variable in join.variables)

    def _inner(self, block: Block, entry: _MergePoint) -> None:
        outer = self.block, self.values, self.surely_bound
        self.block, self.values, self.surely_bound = block, {**self.values}, {*self.surely_bound}
        for variable in entry.variables:
            self._hold(variable, block.add_param(), variable not in entry.maybe_unbound)
        self._nodes(block.replace_nodes([]))
        self.block, self.values, self.surely_bound = outer

    def _construct(self, node: Node) -> None:
        flow = self.flow
        after = self._join(flow.results[node])
        self.joins[control.END, node] = self.joins[control.BREAK, node] = after
        if node.op in control.GENERIC_LOOPS:
            body = node.blocks[0]
            head = self._join(assigned_in(body) & flow.live_at_head[node])
            head.maybe_unbound |= {
                n.attrs["variable"] for n in body.walk() if n.op is scopes.DELETE
            }
            self.joins[control.CONTINUE, node] = head
            node.inputs += self._carry(head, node.span)
            for block in node.blocks:
                self._inner(block, head)
        elif node.op is control.TRY:
            body, handler, otherwise, cleanup = node.blocks
            success = self._join(assigned_in(body) & flow.live_into[otherwise])
            for block, entry, end in [
                (body, _MergePoint(), success),
                (handler, _MergePoint(), after),
                (otherwise, success, after),
                (cleanup, _MergePoint(), _MergePoint()),
            ]:
                self.joins[control.END, node] = end
                self._inner(block, entry)
        else:
            for block in node.blocks:
                self._inner(block, _MergePoint())
        self.block.append(node)
        for variable in after.variables:
            self._hold(variable, node.add_result(), variable not in after.maybe_unbound)
