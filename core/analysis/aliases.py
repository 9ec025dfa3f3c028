"""Which arrays may share memory, which are written, and which Python gets to see.

    %a = unbox(%p)          roots: outside
    %b = add(%a, %a)        roots: %b
    %c = pick(%b, %i)       roots: %b
    %d = if ... end(%a) ... end(%c)        roots: outside, %b

A root is an allocation, or `OUTSIDE`, which stands for all the arrays that come from Python. An
allocation that is boxed may come back as one of those. The analysis ignores the order of nodes,
except that nothing comes back before it has left.
"""

from __future__ import annotations

from collections.abc import Set

from recursive.core.analysis import queries
from recursive.core.ir import Effect, Graph, Node, Value
from recursive.core.ops import checks, objects

OUTSIDE = Value(variable="outside")


class Aliases:
    def __init__(self, graph: Graph) -> None:
        nodes = list(graph.body.walk())
        self._roots = _find_roots(nodes)
        self._shared = self._find_shared(nodes)
        self.written = {root for node in nodes for root in self.written_by(node)}
        self.escaping = {
            root
            for node in nodes
            if Effect.CAPTURES in node.op.effects
            for value in node.inputs
            for root in self.roots(value)
        }

    def roots(self, value: Value) -> Set[Value]:
        return self._roots.get(value, frozenset())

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
        """The roots that `loop` may write, leaving out what others do while it pauses."""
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
                pool |= self.roots(node.inputs[0])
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


def _find_roots(nodes: list[Node]) -> dict[Value, frozenset[Value]]:
    roots: dict[Value, frozenset[Value]] = {}
    flows: dict[Value, list[Value]] = {}
    for node in nodes:
        if _receives_array(node):
            roots[node.result] = frozenset([OUTSIDE])
        elif queries.allocates_array(node):
            roots.update((result, frozenset([result])) for result in node.results)
        elif _is_view(node):
            flows.setdefault(node.inputs[0], []).append(node.result)
        for source, receiver in queries.transfers(node):
            flows.setdefault(source, []).append(receiver)

    pending = list(roots)
    for source in pending:  # grows until nothing changes
        for receiver in flows.get(source, ()):
            known = roots.get(receiver, frozenset())
            if not roots[source] <= known:
                roots[receiver] = known | roots[source]
                pending.append(receiver)
    return roots
