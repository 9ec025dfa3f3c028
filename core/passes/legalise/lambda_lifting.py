"""Hand each subroutine what it uses of the plan's prologue.

    graph f(%n):                            graph f(%n, %p):
      %y = element(%table, %n)    becomes     %table = unbox(%p, ...)
      call[callee=f](%m)                      %y = element(%table, %n)
                                              call[callee=f](%m, %p)

Numbers and objects become parameters. Constants and arrays are made again.
"""

from __future__ import annotations

from recursive.core.analysis import queries
from recursive.core.analysis.liveness import free_values
from recursive.core.ir import Graph, Node, Value
from recursive.core.ops import checks, control, subroutines


def lift_lambdas(plan: Graph) -> None:
    plan, *lifted = queries.with_subroutines(plan)
    if not lifted:
        return
    for graph in lifted:
        _make_again(graph)
    own = {graph: _free_in(graph) for graph in lifted}
    captured = {
        graph: [*dict.fromkeys(v for it in queries.with_subroutines(graph) for v in own[it])]
        for graph in lifted
    }
    for graph in (plan, *lifted):
        params = {value: graph.body.add_param(value.type) for value in captured.get(graph, ())}
        for node in graph.body.walk():
            more = captured[node.attrs["callee"]] if node.op is subroutines.CALL else []
            inputs = [*node.inputs[:-1], *more, *node.inputs[-1:]]
            node.inputs = [params.get(value, value) for value in inputs]


def _free_in(graph: Graph) -> list[Value]:
    return [value for value in free_values(graph.body.nodes) if value not in graph.body.params]


def _make_again(graph: Graph) -> None:
    nodes = graph.body.nodes
    start = next(node for node in nodes if node.op is checks.DEOPT_STATE)
    constants: list[Node] = []
    arrays: list[Node] = []
    copies: dict[Value, Value] = {}

    def local(value: Value) -> Value:
        if (node := value.node) and node.op is checks.MISS:
            return start.result
        is_constant = node and node.op is control.CONSTANT
        if node and value not in copies and (is_constant or queries.holds_array(value.type)):
            copy = Node(node.op, [*map(local, node.inputs)], node.span, node.attrs.copy())
            copies[value] = copy.add_result(value.type)
            (constants if is_constant else arrays).append(copy)
        return copies.get(value, value)

    replacements = {value: local(value) for value in _free_in(graph)}
    for node in graph.body.walk():
        queries.substitute(node, replacements)
    after = nodes.index(start) + 1
    graph.body.replace_nodes([*constants, *nodes[:after], *arrays, *nodes[after:]])
