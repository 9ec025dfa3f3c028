"""The flow graph that all the alias analyses share."""

from typed_graphs import Builder, dense

from recursive.core.analysis.aliases import FlowGraph, Groups, views_with_several_names
from recursive.core.ops import arrays

MATRIX, ROW = dense(3, 2), dense(2)


def row(b, matrix, position):
    return b.add(arrays.PICK, matrix, position, axis=0, type=ROW)


def test_roots_follow_jumps_and_the_chosen_nodes_in_order():
    b = Builder(MATRIX, MATRIX)
    x, y = b.arguments
    first, _ = b.repeat(3, [x, y], lambda i, p, q: [q, p])
    nodes = [*b.returns(view := row(b, first, 0)).body.walk()]
    for op, expected in ((arrays.PICK, ["y", "x"]), (arrays.SLICE, [])):
        flows = FlowGraph(nodes, lambda node, op=op: node.op is op)
        flows.add(y, ["y"])
        flows.add(x, ["x"])
        assert [*flows.roots(view)] == expected and [*flows.roots(x)] == ["x"]


def test_a_group_has_one_name_whichever_member_is_asked_first():
    groups = Groups()
    for pair in ("ab", "cb", "de"):
        groups.join(*pair)
    assert groups["c"] == groups["a"] == groups["b"] != groups["d"] == groups["e"] != groups["f"]


def test_a_view_has_several_names_only_within_one_iteration():
    b = Builder(MATRIX)
    (x,), views = b.arguments, []

    def step(i, previous):
        views.append(row(b, x, i))
        b.box(views[0])
        return views

    (last,) = b.repeat(3, [start := row(b, x, 0)], step)
    nodes = [*b.returns(start, last).body.walk()]
    found = views_with_several_names([node for node in nodes if node.op.name != "deopt_state"])
    assert found == {start}
