"""The traversals visit each item once, in the order that they promise, without recursion."""

import pytest

from recursive.core.support.reachable import breadth_first, depth_first, reachable

EDGES = {"a": "bc", "b": "d", "c": "da", "d": "", "e": "a"}


def post_order(start, successors, key=id):
    return depth_first(start, successors, key, is_post_order=True)


@pytest.mark.parametrize(
    ("traverse", "order"), [(breadth_first, "abcd"), (depth_first, "abdc"), (post_order, "dbca")]
)
def test_order_in_a_graph_with_a_diamond_and_a_cycle(traverse, order):
    assert "".join(traverse("a", EDGES.get, str)) == order
    assert reachable("a", EDGES.get) == set(order)


@pytest.mark.parametrize("traverse", [breadth_first, depth_first, post_order])
def test_a_long_chain_of_equal_temporary_items_is_visited_whole(traverse):
    remaining = iter(range(20_000))
    visited = traverse([[]], lambda _: [[]] if next(remaining, None) is not None else [])
    assert sum(1 for _ in visited) == 20_001


@pytest.mark.parametrize("traverse", [breadth_first, depth_first])
def test_an_item_is_given_before_its_successors_are_asked_for(traverse):
    assert next(traverse("a", pytest.fail)) == "a"
