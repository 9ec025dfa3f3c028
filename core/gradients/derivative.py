"""The stages, from a captured call to the generic graph of its value and gradient."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from recursive.annotations.types import FLOAT
from recursive.core.base.bindings import Bindings
from recursive.core.base.program import Function, Program
from recursive.core.gradients.activity import Activity
from recursive.core.gradients.adjoints import Adjoints
from recursive.core.gradients.backward import Backward
from recursive.core.gradients.capture import Capture, Tree
from recursive.core.gradients.forward import Forward
from recursive.core.gradients.memory import Memory
from recursive.core.gradients.prologue import Prologue, candidates_for, find_picked_parameters
from recursive.core.gradients.pruning import prune
from recursive.core.gradients.shadows import Shadows
from recursive.core.gradients.simplify import find_prologue, simplify
from recursive.core.gradients.structure import remove_jumps
from recursive.core.gradients.tapes import Tapes
from recursive.core.gradients.unions import split_unions
from recursive.core.gradients.writer import Writer, apply, call
from recursive.core.ir import Graph, Node, Span, Value
from recursive.core.ops import python
from recursive.core.passes.dead_code import remove_dead_code


@dataclass(frozen=True)
class Derivative:
    function: Function
    """Takes all the call's arguments by position. Raises `Misfit` if an assumption fails."""
    prologue: Prologue


def derive(program: Program, capture: Capture, graph: Graph) -> Derivative:
    prologue = Prologue(graph, find_prologue(graph))
    picked_parameters = find_picked_parameters(graph, capture)
    simplify(graph, prologue.nodes)
    prologue.tie_parameters(capture)
    split_unions(graph)
    remove_dead_code(graph)
    remove_jumps(graph)
    prune(graph)

    value, number, *leaves = graph.body.terminator.inputs
    memory = Memory(graph, prologue.nodes)
    parameters = [leaves[leaf] for leaf in capture.parameters]
    candidates = {
        array: candidates_for(array, parameters)
        for array in memory.picked
        if array.node and array.node.inputs[0] in picked_parameters
    }
    active = Activity(memory, [*leaves, *candidates], number)
    shadows = Shadows(graph, memory, active, candidates)
    memory.include_new_nodes(graph)

    name = f"{graph.name.strip('<>')}_derivative"
    code = Writer(name, graph.qualified_name, _home(memory.nodes), capture.names)
    forward = Forward(code, graph, memory, capture.is_exact)
    tapes = Tapes(code, forward, memory, {*shadows.of.values(), *shadows.of_copy.values()})
    backward = Backward(code, tapes, memory, active, shadows)
    with tapes.reversing(graph.body):
        backward.run(graph.body, number)
        forward.finish(tapes.recalled)
        gradient = _assemble(capture.tree, leaves, backward.adjoints, set())
        generic = code.finish((forward.terms[value], gradient))
    bindings = Bindings(generic, code.namespace, {})
    return Derivative(program.function_for(generic, bindings), prologue)


def _home(nodes: list[Node]) -> Span:
    """The first place in the file that most of the code comes from."""
    path = Counter(node.span.source.path for node in nodes if node.op.vjp).most_common(1)
    return next(node.span for node in nodes if not path or node.span.source.path == path[0][0])


def _assemble(tree: Tree, leaves: list[Value], adjoints: Adjoints, used: set[int]) -> object:
    if isinstance(tree, int):
        gradient = adjoints.final(leaves[tree])
        if leaves[tree].type == FLOAT:
            return call(float, gradient)
        is_repeated = tree in used
        used.add(tree)
        return gradient.copy() if is_repeated else gradient
    if tree is None:
        return None
    parts = {key: _assemble(part, leaves, adjoints, used) for key, part in tree.parts.items()}
    if tree.cls is dict:
        return apply(python.DICT, *(it for pair in parts.items() for it in pair))
    if tree.cls in (list, tuple):
        return apply(python.LIST if tree.cls is list else python.TUPLE, *parts.values())
    return call(tree.cls, *parts.values())
