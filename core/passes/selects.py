"""Compute both arms of a short branch, and choose between the results.

    %n = if(%c):                          becomes        %n = if(%i is in range of both):
      then: element(%left, position(%i))                   then: where(%c, element(%left, %i),
      else: element(%right, position(%i))                                  element(%right, %i))
                                                           else: the branch as it was

That pays where the data decides the branch, which the processor then often guesses wrongly. Arms
that only tell a union's members apart become selects too, so that equal ones can be merged.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

from recursive.annotations.types import Scalar
from recursive.core.analysis import queries
from recursive.core.analysis.liveness import free_values
from recursive.core.ir import Attributes, Block, Graph, Node, Value
from recursive.core.ir.clone import Cloner
from recursive.core.ops import arrays, checks, control, elementwise, objects
from recursive.core.ops.elementwise import Elementwise
from recursive.core.passes.building import NodeBuilder
from recursive.core.support.reachable import reachable

MAX_COST = 6
"""Of both arms together."""
_FREE = (control.CONSTANT, arrays.DIM, objects.TAG, objects.NARROW, elementwise.CAST)
_LOADS = (checks.POSITION, arrays.ELEMENT)
_SEARCH_DEPTH = 8


def turn_branches_into_selects(graph: Graph) -> None:
    _visit(graph.body)


def _visit(block: Block) -> None:
    for node in list(block.nodes):
        for inner in node.blocks:
            _visit(inner)
        if node.op is control.IF and _is_short(node):
            writer = NodeBuilder(node.span)
            node.replace_results(_flatten(writer, node))
            block.replace(node, writer.block.nodes)


def _steps(branch: Node) -> Iterator[Node]:
    return (node for arm in branch.blocks for node in arm.nodes[:-1])


def _is_short(branch: Node) -> bool:
    if not branch.results or not all(map(queries.falls_through, branch.blocks)):
        return False
    values = [*branch.results, *(value for node in _steps(branch) for value in node.results)]
    if not all(isinstance(value.type, Scalar) for value in values):
        return False
    cost = 0
    for node in _steps(branch):
        if isinstance(node.op, Elementwise) and node.op.cost <= 2:
            is_about_tags = _tests_tag(node.result) or _tests_tag(node.inputs[0])
            cost += not (node.op in _FREE or is_about_tags)
        elif node.op is checks.CHECKED or (
            node.op in _LOADS and _is_safe_once_in_range(node, branch)
        ):  # a needless exit is rare, and costs only time
            cost += 1
        elif node.op not in _FREE:
            return False
    condition = branch.inputs[0]
    if _depends_on_data(condition):
        return cost <= MAX_COST
    return _tests_tag(condition) and not any(node.op in _LOADS for node in _steps(branch))


def _is_safe_once_in_range(load: Node, branch: Node) -> bool:
    """An index may be in range just because of the branch, unless the arm itself checks it."""
    steps = set(_steps(branch))
    if load.op is arrays.ELEMENT:
        checked = (index.node for index in load.inputs[1:])
        is_own = all(node in steps and node and node.op is checks.POSITION for node in checked)
        return is_own and load.inputs[0].node not in steps
    sources = reachable(load.inputs, lambda it: it.node.inputs if it.node in steps else ())
    return not any(it.node in steps and it.node.op in _LOADS for it in sources)


def _depends_on_data(value: Value, depth: int = _SEARCH_DEPTH) -> bool:
    if not (node := value.node) or not depth:
        return False
    if isinstance(node.op, Elementwise):
        return any(_depends_on_data(operand, depth - 1) for operand in node.inputs)
    return node.op is arrays.ELEMENT


def _tests_tag(condition: Value) -> bool:
    compared = queries.inputs_of(condition, elementwise.EQUAL)
    return bool(compared and queries.inputs_of(compared[0], objects.TAG))


def _flatten(writer: NodeBuilder, branch: Node) -> list[Value]:
    cloner, later, tests = Cloner(free_values([branch])), list[Node](), list[Value]()
    loaded = set[Value]()
    for node in _steps(branch):
        if node.op is checks.POSITION:
            index, length = (cloner.values[value] for value in node.inputs[:2])
            cloner.values[node.result] = index
            tests.append(writer.test(checks.IN_RANGE, index, length))
        elif node.op is arrays.ELEMENT or not loaded.isdisjoint(node.inputs):
            later.append(node)
            loaded.update(node.results)
        else:
            cloner.node(node, writer.block)

    def select() -> list[Value]:
        cloner.all(later, writer.block)
        condition, ends = branch.inputs[0], (arm.terminator.inputs for arm in branch.blocks)
        attrs: Attributes = {"_unpredictable": _depends_on_data(condition)}
        return [
            writer.value(elementwise.WHERE, condition, *pair, type=result.type, **attrs)
            for result, *ours in zip(branch.results, *ends, strict=True)
            if (pair := [cloner.values[value] for value in ours])
        ]

    if not tests:
        return select()
    in_range = functools.reduce(functools.partial(writer.test, elementwise.LOGICAL_AND), tests)
    outer = writer.node(control.IF, in_range, _likely=True)
    with writer.inside(outer):
        writer.node(control.END, *select())
    with writer.inside(outer) as block:
        writer.node(control.END, *block.append(branch).results)
    return [outer.add_result(result.type) for result in branch.results]
