"""Find the views that must be boxed as soon as they are made, so that each is one object.

    %a = slice(%x)
    %w = if ... end(%a) ... end(%b)
    return(box(%a), box(%w))

A view is only an address and strides until it is boxed, so here one array could become two objects.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence, Set

from recursive.core.analysis import queries
from recursive.core.ir import Effect, Node, Value
from recursive.core.ops import checks, control, objects

_RENAMING = (objects.WIDEN, objects.NARROW)

Flows = Mapping[Value, Sequence[tuple[Value, Node]]]
"""For each value, those that may take it over, and the nodes that hand it on."""


def views_with_several_names(nodes: Sequence[Node]) -> set[Value]:
    """The views that Python may come to see by way of more than one value."""
    flows: dict[Value, list[tuple[Value, Node]]] = {}
    boxed: set[Value] = set()
    deopt_states: dict[Value, set[Node]] = {}
    for node in nodes:
        renamed = [(node.inputs[0], node.result)] if node.op in _RENAMING else []
        for source, receiver in [*renamed, *queries.transfers(node)]:
            flows.setdefault(source, []).append((receiver, node))
        if node.op is objects.BOX:
            boxed.add(node.inputs[0])
        elif node.op is checks.DEOPT_STATE:
            for value in node.inputs:
                deopt_states.setdefault(value, set()).add(node)

    def are_seen_together(names: Set[Value]) -> bool:
        saved = Counter(exit for name in names - boxed for exit in deopt_states.get(name, ()))
        return len(names & boxed) + max(saved.values(), default=0) > 1

    views = filter(_is_new_view, flows)
    return {view for view in views if any(map(are_seen_together, _names(view, flows)))}


def _is_new_view(value: Value) -> bool:
    node = value.node
    if not node or node.op in (*_RENAMING, objects.UNBOX) or Effect.VIEWS not in node.op.effects:
        return False
    return queries.holds_array(value.type)


def _names(view: Value, flows: Flows) -> tuple[set[Value], set[Value]]:
    """The values that may be this view, and those that may be one from an earlier iteration."""
    assert view.node
    loops = queries.enclosing_loops(view.node)
    names: tuple[set[Value], set[Value]] = set(), set()
    pending = [(view, False)]
    while pending:
        value, is_earlier = pending.pop()
        if value not in names[is_earlier]:
            names[is_earlier].add(value)
            for receiver, node in flows.get(value, ()):
                repeats = node.op is control.CONTINUE and node.attrs["target"] in loops
                pending.append((receiver, is_earlier or repeats))
    return names
