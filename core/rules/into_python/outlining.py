"""Which nodes make one call into Python, and the stub that runs them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence, Set
from typing import Any

from recursive.core.analysis.liveness import free_values, leaves
from recursive.core.base.function import Function
from recursive.core.ir import Block, Graph, Node
from recursive.core.ir.clone import Cloner
from recursive.core.ops import control, python

_STAY = (
    *(python.YIELD, python.YIELD_FROM, python.INVOKE, python.UNSUPPORTED, python.PRECONDITION),
    *control.GENERIC_LOOPS,
    control.RAISE,
)
"""They need the function's own frame, or may hold work that regions would make native."""
_ASK_FOR_OWNERS = frozenset(("base", "owndata", "resize", "getrefcount", "finalize", "ref"))


def extent(first: Node, graph_breaks: Set[Node], is_widened: bool) -> tuple[Node, ...]:
    """`first`, and what follows it up to the end of an expression. Nothing, if it cannot be a call.

    The expression takes in the methods that are called on the result, and all that leads to another
    of `graph_breaks`. So `log.info(f"{x}")` is one call, and not four.
    """
    assert first.parent
    ends, last = [first], first
    for user in _users(first):
        is_member = user.op in (python.GETATTR, python.CALL) and user.inputs[0] is last.result
        if is_widened or user in graph_breaks or (is_member and last is ends[-1]):
            ends.append(user)
        last = user
    nodes, start = first.parent.nodes, first.parent.nodes.index(first)
    runs = (tuple(nodes[start : nodes.index(end) + 1]) for end in reversed(ends))
    return next(filter(_can_outline, runs), ())


def _users(node: Node) -> Iterator[Node]:
    """The chain of operations that lead from a temporary to the end of its statement."""
    while len(node.results) == 1 and not node.result.variable and len(node.result.users) == 1:
        (user,) = node.result.users
        if user.parent is not node.parent or user.blocks or user is user.parent.terminator:  # type: ignore[union-attr]
            return
        yield (node := user)


def _can_outline(nodes: Sequence[Node]) -> bool:
    inside = {inner for node in nodes for inner in node.walk()}
    return (
        len(nodes[-1].results) <= 1
        and not any(node.op in _STAY or leaves(node, nodes) for node in inside)
        and not any(map(asks_for_owner, nodes))
        and all(
            not result.variable and inside.issuperset(result.users)
            for node in nodes[:-1]
            for result in node.results
        )
    )


def asks_for_owner(node: Node) -> bool:
    """Whether it can tell who holds an object, as a plan or a side exit does."""
    return any(it.attrs.get("name") in _ASK_FOR_OWNERS for it in node.walk())


def is_statement(nodes: Sequence[Node]) -> bool:
    """Whether nothing keeps the result."""
    return not any(result.variable or result.users for result in nodes[-1].results)


def stub_for(
    function: Function, nodes: tuple[Node, ...], is_plain: bool = False
) -> Callable[..., Any]:
    """Base-tier code at the user's line, which takes the `free_values` of the nodes.

    If `is_plain`, the last is a call that needs no search for a compiled callee.
    """
    code = function.call_profile.code
    if (key := (nodes, is_plain)) not in code:
        cloner, body, last = Cloner(), Block(), nodes[-1]
        cloner.parameters(free_values(nodes), body)
        cloner.all(nodes, body)
        if is_plain:
            cloner.nodes[last].attrs["_is_plain"] = True
        if is_statement(nodes):  # whose result is dropped at once, as a finaliser may show
            result = body.append(
                Node(control.CONSTANT, [], last.span, {"value": None})
            ).add_result()
        else:
            result = cloner.values[last.result]
        body.append(Node(control.RETURN, [result], last.span))
        whole = function.graph
        code[key] = function.emit(Graph(whole.name, whole.qualified_name, last.span, body))
    return code[key]
