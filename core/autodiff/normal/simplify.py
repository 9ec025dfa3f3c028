"""From a fresh typed graph to one with no deopt states, in which a number has only one name."""

from __future__ import annotations

from collections import ChainMap

from recursive.annotations.join import members
from recursive.annotations.types import BOOL, DYNAMIC, Array, Scalar
from recursive.core.analysis import queries
from recursive.core.autodiff.normal.ops import RESULT, homes
from recursive.core.autodiff.normal.resuming import add_resume_points
from recursive.core.autodiff.normal.routines import expand_routines
from recursive.core.ir import Block, Graph, Node, Value
from recursive.core.ops import checks, control, objects, python
from recursive.core.ops.routines import PYTHON_CALL
from recursive.core.passes.common_subexpressions import merge_common_subexpressions
from recursive.core.passes.dead_code import remove_dead_code
from recursive.core.passes.running import run_passes
from recursive.core.passes.scopes import dissolve_scopes

_TAKE_OBJECTS = (
    *(python.LIST, python.TUPLE, python.APPEND, python.FORMAT, PYTHON_CALL, RESULT),
    *(objects.STORE_ITEM, objects.STORE_ATTRIBUTE, objects.CALL_BUILTIN),
)


def simplify(graph: Graph, prologue: set[Node], can_resume: bool) -> None:
    run_passes(graph, dissolve_scopes, *[add_resume_points] * can_resume)
    run_passes(graph, _drop_deopt_states, expand_routines, remove_dead_code)
    while _bypass_idle_jumps(graph):
        run_passes(graph, remove_dead_code)
    run_passes(graph, merge_common_subexpressions)
    _box_again(graph.body, ChainMap(), prologue)
    run_passes(graph, remove_dead_code)


def _drop_deopt_states(graph: Graph) -> None:
    idle = checks.SAFEPOINT, checks.DEOPT_STATE, checks.MISS
    for block in graph.all_blocks():
        block.replace_nodes(node for node in block.nodes if node.op not in idle)
        for node in block.nodes:
            node.inputs = queries.operands(node)
            if node.op is checks.FLOAT_ERRORS_PASS:  # a derivative tests that for itself
                node.op, node.attrs = control.CONSTANT, {"value": True}


def _bypass_idle_jumps(graph: Graph) -> bool:
    """Where all jumps carry one value from outside, as for an array updated in place, use that."""
    senders: dict[Value, set[Value]] = {}
    for node in graph.body.walk():
        for source, receiver in queries.transfers(node):
            senders.setdefault(receiver, set()).add(source)
    home, replacements = homes(graph.body), {}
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
    nodes = []
    for node in block.nodes:
        if node.op is objects.UNBOX:
            if any(isinstance(type, Array | Scalar) for type in members(node.result.type)):
                unboxed[node.inputs[0]] = node.result
        elif node.op in _TAKE_OBJECTS and node not in prologue:
            for position, pointer in enumerate(node.inputs):
                if pointer in unboxed and unboxed[pointer].type != BOOL:
                    nodes.append(Node(objects.BOX, [unboxed[pointer]], node.span))
                    node.set_input(position, nodes[-1].add_result(DYNAMIC))
        for inner in node.blocks:
            _box_again(inner, unboxed.new_child(), prologue)
        nodes.append(node)
    block.replace_nodes(nodes)
