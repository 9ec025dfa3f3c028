"""A value's `users` follow every way of changing a graph."""

from typed_graphs import SPAN, Builder

from recursive.annotations.types import BOOL, INT
from recursive.core.analysis.verifier import verify
from recursive.core.ir import Block, Node
from recursive.core.ops import control, elementwise


def branching():
    """`x + x if test else y`"""
    b = Builder(BOOL, INT, INT)
    test, x, y = b.arguments
    branch = b.add(control.IF, test)
    with b.inside(branch):
        b.add(control.END, total := b.add(elementwise.ADD, x, x, type=INT))
    with b.inside(branch):
        b.add(control.END, y)
    return b.returns(branch.add_result(INT)), branch, total.node, x, y


def test_a_node_is_a_user_while_any_input_is_the_value():
    graph, _, add, x, y = branching()
    add.set_input(0, y)
    assert add in x.users and add in y.users
    x.replace_uses(y)
    assert not x.users and add.inputs == (y, y)
    verify(graph)


def test_erasing_a_node_takes_the_uses_within_it_too():
    graph, branch, _, x, y = branching()
    branch.replace_results([x])
    branch.erase()
    assert [node.op.name for node in x.users] == ["box"] and not y.users
    verify(graph)


def test_a_node_that_moved_out_outlives_its_old_block():
    graph, branch, add, x, _ = branching()
    branch.replace_results([add.result])
    graph.body.replace_nodes(add if node is branch else node for node in graph.body.nodes)
    assert [*x.users] == [add]
    verify(graph)


def test_a_node_on_the_side_counts_once_it_is_put_in():
    graph, _, add, x, _ = branching()
    side = Block()
    negation = side.append(Node(elementwise.NEGATIVE, [x], SPAN))
    assert [*x.users] == [add]
    add.parent.replace_nodes([*side.nodes, *add.parent.nodes])
    assert {*x.users} == {add, negation}
    verify(graph)


def test_a_node_may_be_replaced_by_what_it_held():
    graph, branch, add, x, y = branching()
    branch.replace_results([add.result])
    graph.body.replace(branch, [add])
    assert list(x.users) == [add] and not y.users
    verify(graph)


def test_a_new_node_may_take_over_the_results_of_the_one_that_it_replaces():
    graph, branch, _, x, y = branching()
    (product := Node(elementwise.MULTIPLY, [y, y], SPAN)).take_results(branch.results)
    graph.body.replace(branch, [product])
    assert branch.result.node is product and not x.users
    verify(graph)
