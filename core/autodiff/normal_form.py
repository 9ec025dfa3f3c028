"""From a fresh typed graph to the normal form, in which a number has only one name."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from recursive.annotations.join import members
from recursive.annotations.layout import Layout
from recursive.annotations.types import BOOL, DYNAMIC, FLOAT, INT, Array, Scalar, Type, Union
from recursive.core.analysis import queries
from recursive.core.analysis.liveness import leaves
from recursive.core.analysis.verifier import run_passes
from recursive.core.autodiff import ops
from recursive.core.autodiff.capture import Capture
from recursive.core.autodiff.forward import VisibleEffects
from recursive.core.autodiff.memory import ArrayAliases
from recursive.core.autodiff.prologue import Prologue, find_picked_parameters
from recursive.core.ir import Block, Graph, Node, Value
from recursive.core.library import shipped_numpy as np
from recursive.core.ops import arrays, checks, control, objects, python, routines
from recursive.core.ops.elementwise import Elementwise
from recursive.core.passes.building import NodeBuilder
from recursive.core.passes.common_subexpressions import merge_common_subexpressions
from recursive.core.passes.counted_loops import find_counted_loops, make_test_explicit
from recursive.core.passes.dead_code import remove_dead_code
from recursive.core.passes.legalise.jumps import drop_deopt_states, remove_jumps
from recursive.core.passes.legalise.unions import split_unions

_MAY_FAIL = (checks.GUARD, checks.POSITION, checks.EXIT, objects.UNBOX)
_TAKE_OBJECTS = (
    *(python.LIST, python.TUPLE, python.APPEND, python.FORMAT, routines.PYTHON_CALL, ops.RESULT),
    *(objects.STORE_ITEM, objects.STORE_ATTRIBUTE, objects.CALL_BUILTIN),
)


class NormalForm:
    """The graph of a capture, rewritten in place. With `can_resume`, it has `resume` nodes."""

    def __init__(self, capture: Capture, graph: Graph, can_resume: bool) -> None:
        self.capture, self.graph = capture, graph
        self.prologue = Prologue(graph, set(queries.prologue(graph)))
        self.picked_parameters = find_picked_parameters(graph, capture)
        if capture.request.arithmetic_may_raise:
            _keep_float_errors(graph, self.prologue.nodes)
        run_passes(graph, *[_add_resume_points] * can_resume)
        run_passes(graph, drop_deopt_states, _expand_routines, remove_dead_code)
        while _bypass_idle_jumps(graph):
            run_passes(graph, remove_dead_code)
        run_passes(graph, merge_common_subexpressions)
        _box_again(graph.body, ChainMap(), self.prologue.nodes)
        run_passes(graph, remove_dead_code)
        self.prologue.tie_parameters(capture)
        run_passes(graph, split_unions, remove_dead_code, find_counted_loops)
        run_passes(graph, _uncount_loops_with_exits, remove_jumps, remove_dead_code)
        self.memory = ArrayAliases(graph, self.prologue.nodes)
        self.effects = VisibleEffects(self.memory)


def _uncount_loops_with_exits(graph: Graph) -> None:
    """Only if a body has no way out are the loop's bounds enough to run it backwards."""
    for loop in [node for node in graph.body.walk() if node.op is control.FOR_RANGE]:
        if any(
            leaves(node, [loop]) or (node.op, node.attrs.get("target")) == (control.BREAK, loop)
            for node in loop.blocks[0].walk()
        ):
            make_test_explicit(loop)


def _resume(side_exit: Callable[..., Any], types: Sequence[Type], *parts: Any) -> Any:
    """Takes the inputs of a `resume`, as the derivative holds them, for values of these types."""
    rest, live = iter(parts), []
    for type in types:
        held = next(rest)
        if isinstance(type, Union):
            type, held = [(member, next(rest)) for member in type.members][held]
        live.append(float(held) if type == FLOAT else held)
    return side_exit(None, *live)


def _add_resume_points(graph: Graph) -> None:
    """Keep what the function needs to go on from a check that fails after a write or a draw.

    It then raises its own error, and does nothing twice.
    """
    ir = NodeBuilder(graph.span)
    for block in graph.all_blocks():
        for node in ir.rewriting(block):
            deopt_state = node.inputs[-1].node if node.op in _MAY_FAIL else None
            if deopt_state and deopt_state.op is checks.DEOPT_STATE:
                side_exit, live = deopt_state.attrs.get("_resume"), deopt_state.inputs
                point = side_exit and partial(_resume, side_exit, [it.type for it in live])
                ir.node(ops.RESUME, *live, point=point)
            block.append(node)


def _keep_float_errors(graph: Graph, prologue: set[Node]) -> None:
    """NumPy's arithmetic raises even if nothing uses it. Python's has guards, and must not."""
    ir = NodeBuilder(graph.span)
    for block in graph.all_blocks():
        for node in ir.rewriting(block):
            computes = isinstance(node.op, Elementwise) or node.op in (arrays.REDUCE, arrays.MATMUL)
            if not computes or node in prologue or node.result.type in (BOOL, INT):
                block.append(node)
            elif node.result.type == FLOAT:
                ir.node(ops.SILENCE, is_start=True)
                block.append(node)
                ir.node(ops.KEEP, node.result)
                ir.node(ops.SILENCE, is_start=False)
            else:
                block.append(node)
                ir.node(ops.KEEP, node.result)


def _expand_routines(graph: Graph) -> None:
    """Replace the ops that call C routines with ones that give values, and so can have gradients.

    sort(%v)        becomes        store(%v, take(%v, sorting_order(%v)))
    """
    ir = NodeBuilder(graph.span)
    for block in graph.all_blocks():
        for node in ir.rewriting(block):
            if node.op in (routines.SORT, routines.ARGSORT, arrays.COMPRESS):
                ir.node(arrays.STORE, node.inputs[0], _stored_by(ir, node))
            else:
                block.append(node)


def _stored_by(ir: NodeBuilder, node: Node) -> Value:
    target, *operands = node.inputs
    stored = queries.array_type(target)
    vector = Array(stored.dtype, stored.shape, Layout.dense(stored.shape))
    indices = replace(vector, dtype=np.dtype(np.intp))
    if node.op is arrays.COMPRESS:
        positions, sources = ir.value(ops.TRUE_POSITIONS, operands[0], type=indices), operands[1:]
    else:
        positions = ir.value(ops.SORTING_ORDER, node.inputs[-1], type=indices, **node.attrs)
        sources = [] if operands else [target]
    return ir.value(ops.TAKE, *sources, positions, type=vector) if sources else positions


def _bypass_idle_jumps(graph: Graph) -> bool:
    """Where all jumps carry one value from outside, as for an array updated in place, use that."""
    senders: dict[Value, set[Value]] = {}
    for node in graph.body.walk():
        for source, receiver in queries.transfers(node):
            senders.setdefault(receiver, set()).add(source)
    home, replacements = ops.homes(graph.body), {}
    for receiver, sources in senders.items():
        if len(others := sources - {receiver}) == 1:
            owner = home[source := others.pop()].owner
            is_inner = owner is not None and receiver.node in (owner, *owner.ancestors())
            if not is_inner and source not in replacements:
                replacements[receiver] = source
    replacements = {old: new for old, new in replacements.items() if new not in replacements}
    for old, new in replacements.items():
        old.replace_uses(new)
    return bool(replacements)


def _box_again(block: Block, unboxed: ChainMap[Value, Value], prologue: set[Node]) -> None:
    """Where an object is passed on as it came, pass on its value, so that this use is seen."""
    ir = NodeBuilder(block.terminator.span)
    for node in ir.rewriting(block):
        if node.op is objects.UNBOX:
            if any(isinstance(type, Array | Scalar) for type in members(node.result.type)):
                unboxed[node.inputs[0]] = node.result
        elif node.op in _TAKE_OBJECTS and node not in prologue:
            for position, pointer in enumerate(node.inputs):
                if pointer in unboxed and unboxed[pointer].type != BOOL:
                    node.set_input(position, ir.value(objects.BOX, unboxed[pointer], type=DYNAMIC))
        for inner in block.append(node).blocks:
            _box_again(inner, unboxed.new_child(), prologue)
