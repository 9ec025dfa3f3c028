"""Settle the checks on objects, since every object that a call can meet is known."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sequence

import numpy as np

from recursive.annotations.join import is_subtype, members
from recursive.annotations.types import Instance, Singleton, Type
from recursive.core.analysis import queries
from recursive.core.analysis.verifier import run_passes
from recursive.core.backends.c.origins import Origins, calls
from recursive.core.ir import Block, Graph, Node
from recursive.core.ops import checks, control, objects
from recursive.core.passes import hoisting, memoising
from recursive.core.passes.building import insert_before
from recursive.core.passes.pipeline import PASSES
from recursive.core.specialise.symbols import same_constant


def optimise(graph: Graph, origins: Origins) -> None:
    """As for a plan, but a check must not move to where it could fail needlessly."""
    doubts = _drop_sure_checks(graph, origins)
    _lift_deopt_states(graph)
    skipped = [memoising.memoise_item_loads]  # loads are cheap here
    skipped += [hoisting.hoist_invariant_loads] * any(map(queries.enclosing_loops, doubts))
    for run in PASSES:
        if run not in skipped:
            run_passes(graph, run)
        if run is hoisting.hoist_invariant_loads:
            for safepoint in (node for node in graph.body.walk() if node.op is checks.SAFEPOINT):
                while safepoint.blocks:  # no other thread changes what was loaded
                    safepoint.blocks.pop().replace_nodes([])
    for node in graph.body.walk():
        node.attrs.pop("large", None)


def _lift_deopt_states(graph: Graph) -> None:
    """Move deopt states out of branches, where they would keep one from becoming a select."""
    for branch in reversed([node for node in graph.body.walk() if node.op is control.IF]):
        for arm in branch.blocks:
            own = {value for step in arm.nodes for value in step.results}
            lifted = [n for n in arm.nodes if "_failure" in n.attrs and own.isdisjoint(n.inputs)]
            arm.replace_nodes(step for step in arm.nodes if step not in lifted)
            insert_before(branch, lifted)


def _drop_sure_checks(graph: Graph, origins: Origins) -> list[Node]:
    """Drop the checks that cannot fail, and give those that remain."""
    miss, doubts = graph.body.nodes[0].result, []
    for node in [*graph.body.walk()]:
        test = node.inputs[0].node if node.op is checks.GUARD else None
        if node.op is objects.UNBOX:
            if always_fit(origins.types_of(origins.contents(node.inputs[0])), node.result.type):
                node.set_input(-1, miss)
            else:
                doubts.append(node)
        elif node.op in objects.TESTS and (answer := _answer(node, origins)) is not None:
            node.op, node.inputs, node.attrs = control.CONSTANT, [], {"value": answer}
        elif calls(node, np.may_share_memory) and (apart := origins.constant(node.result)):
            node.op, node.inputs, node.attrs = control.CONSTANT, [], {"value": apart.value}
        elif test and test.op in objects.TESTS:
            doubts.append(node)
        elif test and test.op is control.CONSTANT and test.attrs["value"]:
            node.erase()
    return doubts


def _answer(test: Node, origins: Origins) -> bool | None:
    if test.op is objects.HAS_METHOD:
        return True  # the specialiser has looked at every example
    are_objects = all(isinstance(value.type, Instance) for value in test.inputs)
    left, right = ({*origins.roots(value)} for value in test.inputs)
    if test.op is objects.SAME and are_objects and left.isdisjoint(right):
        return False
    compare = same_constant if test.op is objects.EQUAL else operator.is_
    answers = {
        compare(a.value, b.value) if isinstance(a, Singleton) and isinstance(b, Singleton) else None
        for a, b in itertools.product(*map(origins.contents_or_roots, test.inputs))
    }
    return answers.pop() if len(answers) == 1 else None


def sure_failure(graph: Graph, origins: Origins) -> Node | None:
    """A check that ends the call, if no path can get past them all to a `return`."""
    failures: list[Node] = []

    def reached(block: Block) -> Iterator[Node]:
        """The jumps that can be taken, in the block or within its nodes."""
        for node in block.nodes:
            if _always_fails(node, origins):
                failures.append(node)
                return
            jumps = [jump for inner in node.blocks for jump in reached(inner)]
            yield from jumps if node is not block.terminator else [node]
            ends = (jump for jump in jumps if jump.op is control.END and jump.parent in node.blocks)
            if node.op is control.IF and not any(ends):
                return

    returns = [jump for jump in reached(graph.body) if jump.op is control.RETURN]
    return None if returns or not failures else failures[0]


def _always_fails(node: Node, origins: Origins) -> bool:
    if node.op is objects.UNBOX:
        possible = origins.types_of(origins.contents(node.inputs[0]))
        pairs = itertools.product(possible, members(node.result.type))
        return bool(possible) and not any(itertools.starmap(fits, pairs))
    holds = queries.constant_of(node.inputs[0]) if node.op is checks.GUARD else None
    return node.op is checks.EXIT or (holds is not None and not holds)


def fits(found: Type, wanted: Type) -> bool:
    """Whether `unbox` to `wanted` takes a value of type `found`. Neither is a union."""
    if isinstance(found, Singleton) and isinstance(wanted, Singleton):
        return found == wanted or (type(found.value) is str and found.value == wanted.value)
    if isinstance(found, Singleton) and isinstance(wanted, Instance):
        return type(found.value) is wanted.cls  # a closure is unboxed to get at its cells
    return is_subtype(found, wanted)


def always_fit(possible: Sequence[Type], wanted: Type) -> bool:
    return all(any(fits(type, member) for member in members(wanted)) for type in possible)
