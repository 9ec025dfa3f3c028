"""Which values may be one object, or share memory.

    %a = unbox(%p)          roots: outside
    %b = add(%a, %a)        roots: %b
    %c = pick(%b, %i)       roots: %b
    %d = if ... end(%a) ... end(%c)        roots: outside, %b

A `FlowGraph` carries roots from where they arise to all that may hold them. Each analysis chooses
its roots: allocations for `Aliases`, views for `views_with_several_names`, objects for the C back
end, and any one member of a group for derivatives.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence, Set
from typing import Any, Generic, TypeVar

from recursive.core.analysis import queries
from recursive.core.ir import Effect, Graph, Node, Trait, Value
from recursive.core.ops import checks, control, objects

Root = TypeVar("Root", bound=Hashable)
_RENAMING = (objects.WIDEN, objects.NARROW)
OUTSIDE = Value(variable="outside")


class FlowGraph(Generic[Root]):
    """Places, such as values and fields, with the roots that each may hold, in order of arrival.

    Edges lead along the jumps of `nodes`, and from the first input to the result of each node that
    `passes_on` picks. `across` says what a root is once a node has passed it on.
    """

    def __init__(
        self,
        nodes: Iterable[Node] = (),
        passes_on: Callable[[Node], bool] = lambda node: False,
        across: Callable[[Root, Node], Root] | None = None,
    ) -> None:
        self.held: dict[Any, dict[Root, None]] = {}
        self.edges: dict[Any, list[tuple[Hashable, Node | None]]] = {}
        self._across = across
        for node in nodes:
            own = [(node.inputs[0], node.result)] if passes_on(node) else queries.transfers(node)
            for source, receiver in own:
                self.edges.setdefault(source, []).append((receiver, node))

    def roots(self, place: Hashable) -> Set[Root]:
        return self.held.get(place, {}).keys()

    def add(self, place: Hashable, roots: Iterable[Root]) -> None:
        """Add `roots` to `place`, and propagate them along its edges."""
        pending = [(place, roots)]
        for place, roots in pending:
            known = self.held.setdefault(place, {})
            known.update(new := {root: None for root in roots if root not in known})
            for receiver, node in self.edges.get(place, ()) if new else ():
                sent = [self._across(it, node) for it in new] if self._across and node else new
                pending.append((receiver, sent))


class Groups(FlowGraph[Hashable]):
    """Equivalence classes of places. Edges lead both ways, so one root names each class."""

    def join(self, a: Hashable, b: Hashable) -> None:
        """All joins must come before the first look-up."""
        for source, receiver in ((a, b), (b, a)):
            self.edges.setdefault(source, []).append((receiver, None))

    def __getitem__(self, place: Hashable) -> Hashable:
        self.add(place, self.roots(place) or [place])
        return next(iter(self.roots(place)))


class Aliases:
    """Which arrays may share memory, which are written, and which Python gets to see.

    A root is an allocation, or `OUTSIDE`, which stands for all the arrays that come from Python. An
    allocation that is boxed may come back as one of those. The analysis ignores the order of nodes,
    except that nothing comes back before it has left.
    """

    def __init__(self, graph: Graph) -> None:
        nodes = list(graph.body.walk())
        flows = FlowGraph[Value](nodes, lambda node: _is_view(node) and not _receives_array(node))
        for node in nodes:
            if _receives_array(node):
                flows.add(node.result, [OUTSIDE])
            for result in node.results if queries.allocates_array(node) else ():
                flows.add(result, [result])
        self.roots = flows.roots
        self._shared = self._find_shared(nodes)
        writers = (it for it in nodes if it.op.effects & Effect.WRITES or it.op is checks.SAFEPOINT)
        self.written = {root for node in writers for root in self.written_by(node)}
        self.escaping = {
            root
            for node in nodes
            if Effect.CAPTURES in node.op.effects
            for value in node.inputs
            for root in self.roots(value)
        }

    def reach(self, value: Value) -> Set[Value]:
        """The roots of all the arrays that may overlap this one."""
        roots = self.roots(value)
        if OUTSIDE in roots:
            return roots | self._shared
        return roots if roots.isdisjoint(self._shared) else roots | {OUTSIDE}

    def may_overlap(self, a: Value, b: Value) -> bool:
        return not self.reach(a).isdisjoint(self.roots(b))

    def written_by(self, node: Node) -> Set[Value]:
        """The roots whose contents may change at `node` itself, whatever its blocks do."""
        if runs_foreign_code(node):
            return self._shared | {OUTSIDE}
        return self.reach(node.inputs[0]) if Effect.WRITES in node.op.effects else frozenset()

    def written_within(self, loop: Node) -> Set[Value]:
        """The roots that `loop` may write, ignoring other threads' writes at its safepoints."""
        steps = (node for node in loop.walk() if node.op is not checks.SAFEPOINT)
        return {root for node in steps for root in self.written_by(node)}

    def _find_shared(self, nodes: list[Node]) -> set[Value]:
        """The allocations that something may reach by way of Python while the graph still runs."""
        shared: set[Value] = set()
        boxed: set[Value] = set()
        for node in nodes:
            if node.op is objects.BOX:
                # In a loop, what comes earlier also comes later.
                pool = shared if queries.enclosing_loops(node) else boxed
                pool.update(self.roots(node.inputs[0]))
            elif runs_foreign_code(node) or _receives_array(node):
                shared |= boxed
                boxed.clear()
        return shared


def runs_foreign_code(node: Node) -> bool:
    """Whether any Python object may change at `node`."""
    return node.op.effects == Effect.ANY or node.op is checks.SAFEPOINT


def viewed_array(value: Value) -> Value:
    """The array of which `value` is certainly a view, or else `value` itself."""
    while (node := value.node) and _is_view(node):
        value = node.inputs[0]
    return value


def _is_view(node: Node) -> bool:
    if Effect.VIEWS not in node.op.effects or runs_foreign_code(node):
        return False
    return all(queries.holds_array(value.type) for value in (node.inputs[0], node.result))


def _receives_array(node: Node) -> bool:
    return node.op is objects.UNBOX and queries.holds_array(node.result.type)


def views_with_several_names(nodes: Sequence[Node]) -> set[Value]:
    """The views that Python may come to see by way of more than one value.

    A view is only an address and strides until it is boxed, so it could become two objects. A root
    is a view, and whether it comes from an earlier iteration.
    """

    def across(root: tuple[Value, bool], node: Node) -> tuple[Value, bool]:
        view, is_earlier = root
        loops = queries.enclosing_loops(view.node) if view.node else ()
        return view, is_earlier or (node.op is control.CONTINUE and node.attrs["target"] in loops)

    flows = FlowGraph(nodes, lambda node: node.op in _RENAMING, across)
    for view in filter(_is_new_view, flows.edges):
        flows.add(view, [(view, False)])

    def count(names: Set[Value]) -> Counter[tuple[Value, bool]]:
        return Counter(root for name in names for root in flows.roots(name))

    boxed = {node.inputs[0] for node in nodes if node.op is objects.BOX}
    saved = Counter[tuple[Value, bool]]()
    for node in (node for node in nodes if node.op is checks.DEOPT_STATE and flows.held):
        saved |= count({*node.inputs} - boxed)  # only one exit is ever taken
    return {view for (view, _), names in (count(boxed) + saved).items() if names > 1}


def _is_new_view(value: Value) -> bool:
    node = value.node
    if not node or Trait.KEEPS_IDENTITY in node.op.traits:
        return False
    return Effect.VIEWS in node.op.effects and queries.holds_array(value.type)
