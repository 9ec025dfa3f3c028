"""Points-to analysis, over any call of any method.

A *root* is an object that exists before any call, as a `Singleton`, or else a *site*: the value
that makes an array, a list or a tuple, or that is an argument. Views have the roots of their bases.
A `Dynamic` value has *contents*: such objects, and the typed values that were boxed.

Nothing but the methods can change the state, so a field that none of them writes is a constant.
"""

from __future__ import annotations

import itertools
import operator
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from recursive.annotations.join import members
from recursive.annotations.types import DYNAMIC, Array, Instance, Singleton, Type
from recursive.annotations.values import type_of
from recursive.core.analysis import queries
from recursive.core.analysis.aliases import FlowGraph
from recursive.core.backends.c.phases import Phases
from recursive.core.base.profile import Item
from recursive.core.ir import Effect, Graph, Node, Value
from recursive.core.ops import checks, control, kernels, objects, python
from recursive.core.ops.python import UNBOUND
from recursive.core.specialise.heap import Field, peek_field

Root = Singleton | Value
Content = Singleton | Value
Place = tuple[Root, Field]
Ordered = dict[Root, None]
"""A set that keeps its order, so that equal models give equal files."""

ITEMS = "<items>"
"""The one field of a list or a tuple."""
_CHANGED = "<changed>"
"""The place in the flow graph for all that is written in place."""
STORES = (objects.STORE_ATTRIBUTE, objects.STORE_ITEM, python.APPEND)
ON_CONSTANTS = (getattr, tuple, np.asarray)
"""The builtins that the prologue calls."""
PUSHES = (deque.append, deque.appendleft)
REARRANGING = (*PUSHES, deque.pop, deque.popleft, deque.clear, list.reverse)


def calls(node: Node, *functions: object) -> bool:
    return node.op is objects.CALL_BUILTIN and node.attrs["function"] in functions


def is_load(node: Node) -> bool:
    is_of_deque = calls(node, operator.getitem) and node.inputs[0].type == Instance(deque)
    return is_of_deque or node.op in objects.LOADS


def makes_sequence(node: Node) -> bool:
    is_copy = calls(node, operator.mul, operator.getitem, list) and not is_load(node)
    return is_copy or node.op in (python.LIST, python.TUPLE)


def room_of(existing: Singleton) -> int:
    """The items that a sequence from outside can hold."""
    sequence: Any = existing.value
    return getattr(sequence, "maxlen", None) or len(sequence)


def _overlap(a: Root, b: Root) -> bool:
    """Whether they may overlap. Two arguments never do, which is checked on entry."""
    if isinstance(a, Singleton) and isinstance(b, Singleton):
        return bool(np.may_share_memory(a.value, b.value))
    return a is b


def class_of(root: Root) -> type:
    if isinstance(root, Singleton):
        return type(root.value)
    if isinstance(root.type, Array):
        return np.ndarray
    return root.type.cls if isinstance(root.type, Instance) else list


def type_of_constant(value: object) -> Type:
    return Singleton(value) if type(value) is str else type_of(value)


def nodes_of(graph: Graph) -> list[Node]:
    """All but those inside kernels and tiles, which use nothing from outside."""
    sealed = (*kernels.KERNELS, kernels.TILES)
    return [n for n in graph.body.walk() if not any(it.op in sealed for it in n.ancestors())]


def _keeps_roots(node: Node) -> bool:
    is_view = node.op.effects & (Effect.VIEWS | Effect.CAPTURES) == Effect.VIEWS
    return is_view and node.op not in (objects.UNBOX, objects.NARROW)


class Origins:
    def __init__(
        self, graphs: Sequence[Graph], phases: Phases, overwrites: dict[Value, Value]
    ) -> None:
        self.memory, self.overwrites = Singleton(phases.memory), overwrites
        self.nodes = [node for graph in graphs for node in nodes_of(graph)]
        self._answers: dict[Node, Singleton] = {}
        self._first: dict[Place, Singleton] = {}
        flows = FlowGraph[Root](self.nodes, _keeps_roots)
        self._found, self._add, self._held = flows.roots, flows.add, flows.held
        self.changed = flows.held[_CHANGED] = {}
        """The arrays and lists that are written in place."""
        for param in (param for graph in graphs for param in graph.body.params):
            self._add(param, [param] if isinstance(param.type, Array) else [])
        count = -1
        while count != (count := sum(1 + len(roots) for roots in flows.held.values())):
            for node in self.nodes:  # what a load or a store reaches depends on the roots so far
                self._visit(node)
        stored = [place for place in flows.held if isinstance(place, tuple)]
        self.places = stored + [(n.result, ITEMS) for n in self.nodes if n.op is python.TUPLE]
        """The fields that calls fill."""
        self.lasting = self._find_lasting()
        """The sites whose objects may outlive a call."""
        written = (*self.changed, *(root for root, _ in stored), *phases.owners)
        owners = (root for root in dict.fromkeys(written) if isinstance(root, Singleton))
        self.changed_objects = [root for root in owners if root != self.memory]
        """The state: all that exists before any call, and that some call may change."""

    def contents(self, value: Value) -> Iterable[Content]:
        if isinstance(value.type, Singleton):
            return [value.type]
        return self._found(value) if value.type == DYNAMIC else [value]

    def roots(self, value: Content) -> Iterable[Root]:
        if isinstance(value, Singleton):
            has_parts = isinstance(type_of_constant(value.value), Array | Instance)
            return [value] if has_parts or isinstance(value.value, FunctionType) else []
        if value.type != DYNAMIC or (value.node and makes_sequence(value.node)):
            return self._found(value)
        return {root: None for content in self._found(value) for root in self._roots_in(content)}

    def _roots_in(self, content: Content) -> Iterable[Root]:
        return self._found(content) if isinstance(content, Value) else self.roots(content)

    def constant(self, value: Value) -> Singleton | None:
        """The one object that `value` can be. An array's views share its root, but are not it."""
        node = value.node
        if node and node.op is objects.UNBOX and not isinstance(value.type, Instance):
            return self.constant(node.inputs[0])
        found = [*dict.fromkeys(self.contents_or_roots(value))]
        return found[0] if len(found) == 1 and isinstance(found[0], Singleton) else None

    def contents_or_roots(self, value: Value) -> list[Content]:
        """With each object that has been unboxed and boxed again as itself."""
        found: list[Content] = []
        for content in self.contents(value):
            is_reference = isinstance(content, Value) and isinstance(content.type, Instance)
            found += self._found(content) if is_reference else [content]
        return found

    @staticmethod
    def types_of(contents: Iterable[Content]) -> list[Type]:
        """With unions taken apart."""
        boxed = (
            type_of_constant(content.value) if isinstance(content, Singleton) else content.type
            for content in contents
        )
        found = (Instance(list) if type == DYNAMIC else type for type in boxed)
        return [*dict.fromkeys(member for type in found for member in members(type))]

    def field(self, access: Node) -> Field:
        if access.op is objects.LOOKUP:
            key = self.constant(access.inputs[1])
            return Item(key and key.value)
        name: str = access.attrs.get("name", ITEMS)
        return name

    def slice_of(self, copy: Node) -> slice:
        """The items that a new list takes from another sequence."""
        part: Any = self.constant(copy.inputs[-1]) if calls(copy, operator.getitem) else None
        return part.value if part else slice(None)

    def first_contents(self, root: Root, field: Field, index: int | None = None) -> list[Content]:
        """What a field holds before any store."""
        if isinstance(root, Value):
            assert root.node
            if root.node.op is not python.TUPLE:
                return []
            items = root.node.inputs if index is None else root.node.inputs[index : index + 1]
            return [content for item in items for content in self.contents(item)]
        if field is ITEMS:
            owner: Any = root.value
            return [*map(Singleton, owner if index is None else owner[index : index + 1])]
        # Read once, since a class method is a new object each time.
        found = self._first.setdefault((root, field), Singleton(peek_field(root.value, field)))
        return [] if found.value is UNBOUND and root == self.memory else [found]

    def contents_at(self, root: Root, field: Field, index: int | None = None) -> list[Content]:
        return [*self.first_contents(root, field, index), *self._found((root, field))]

    def _visit(self, node: Node) -> None:
        if node.op is control.CONSTANT and node.result.type == DYNAMIC:
            self._add(node.result, [Singleton(node.attrs["value"])])
        elif node.op is objects.BOX:
            self._add(node.result, self.contents(node.inputs[0]))
        elif node.op in (objects.UNBOX, objects.NARROW):
            kinds = [getattr(t, "cls", np.ndarray) for t in members(node.result.type)]
            roots = [root for root in self.roots(node.inputs[0]) if class_of(root) in kinds]
            self._add(node.result, roots)
        elif is_load(node):
            self._add(node.result, self._loaded(node))
        elif node.op in STORES or calls(node, *PUSHES):
            for root in self.roots(node.inputs[0]):
                self._add((root, self.field(node)), self.contents(node.inputs[1]))
                self._add(_CHANGED, [root])
        elif node.op is checks.DEOPT_STATE and "_failure" in node.attrs:
            for name, value in zip(node.attrs["_failure"].cells, node.inputs, strict=True):
                self._add((self.memory, name), self.contents(value))
        elif makes_sequence(node):
            self._make(node)
        elif node.op.effects == Effect.ANY:
            self._call(node)
        else:
            self._compute(node)

    def _loaded(self, load: Node) -> Iterator[Content]:
        index = queries.constant_of(load.inputs[-1]) if load.op is objects.LOAD_ITEM else None
        for root in self.roots(load.inputs[0]):
            position = None if root in self.changed else index
            yield from self.contents_at(root, self.field(load), position)

    def _make(self, node: Node) -> None:
        self._add(node.result, [node.result])
        if node.op is objects.CALL_BUILTIN:
            self._add((node.result, ITEMS), self._loaded(node))
        elif node.op is python.LIST:
            self._add((node.result, ITEMS), (c for it in node.inputs for c in self.contents(it)))

    def _call(self, node: Node) -> None:
        if calls(node, *REARRANGING):
            self._add(_CHANGED, self.roots(node.inputs[0]))
        elif calls(node, np.may_share_memory):
            pairs = itertools.product(*map(self.roots, node.inputs))
            self._add(node.result, [Singleton(False)])
            self._add(node.result, (Singleton(_overlap(*pair)) for pair in pairs))
        elif calls(node, *ON_CONSTANTS) and node not in self._answers:
            arguments = [found.value for value in node.inputs if (found := self.constant(value))]
            if len(arguments) == len(node.inputs):
                self._answers[node] = Singleton(node.attrs["function"](*arguments))
                self._add(node.result, [self._answers[node]])

    def _compute(self, node: Node) -> None:
        if Effect.WRITES in node.op.effects:
            self._add(_CHANGED, self._found(node.inputs[0]))
        for result in node.results if queries.allocates_array(node) else ():
            taken = self.overwrites.get(result)
            self._add(result, self._found(taken) if taken else [result])

    def held_at(self, place: Place) -> Ordered:
        """The roots that calls may put in a field."""
        first = self.first_contents(*place) if isinstance(place[0], Value) else []
        contents = (*first, *self._found(place))
        return {root: None for content in contents for root in self._roots_in(content)}

    @property
    def existing(self) -> list[Singleton]:
        """All the objects that some value may be."""
        found = (root for roots in self._held.values() for root in roots)
        return [root for root in dict.fromkeys(found) if isinstance(root, Singleton)]

    def reached_at_run_time(self) -> dict[Root, dict[Field, None]]:
        """The fields that must be in memory."""
        found: dict[Root, dict[Field, None]] = defaultdict(dict)
        for node in self.nodes:
            is_varying = node.op in objects.LOADS and not self.constant(node.result)
            if is_varying or calls(node, operator.getitem, list, *REARRANGING):
                for root in self.roots(node.inputs[0]):
                    found[root][self.field(node)] = None
        for root, field in self.places:
            found[root][field] = None
        return found

    def _find_lasting(self) -> Ordered:
        lasting: Ordered = {}
        pending = [place for place in self.places if isinstance(place[0], Singleton)]
        for place in pending:
            for root in self.held_at(place):
                if isinstance(root, Value) and root not in lasting:
                    lasting[root] = None
                    pending += [] if isinstance(root.type, Array) else [(root, ITEMS)]
        return lasting
