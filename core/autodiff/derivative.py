"""The stages, from a captured call to the generic graph of its value and gradient."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import FLOAT, INT
from recursive.core.autodiff.activity import Activity
from recursive.core.autodiff.adjoint_buffers import AdjointBuffers
from recursive.core.autodiff.backward import Backward
from recursive.core.autodiff.capture import Tree
from recursive.core.autodiff.cotangents import RuleNamespace
from recursive.core.autodiff.forward import Forward
from recursive.core.autodiff.normal_form import NormalForm
from recursive.core.autodiff.ops import is_floating, rough_size
from recursive.core.autodiff.prologue import Prologue, candidates_for, may_become_a_view
from recursive.core.autodiff.runtime import guards
from recursive.core.autodiff.runtime.numerics import silence
from recursive.core.autodiff.spelling import NUMPY
from recursive.core.autodiff.tapes import Tapes
from recursive.core.autodiff.writer import DerivativeWriter, Expression, apply, call
from recursive.core.base.bindings import Bindings
from recursive.core.base.function import Function
from recursive.core.base.program import Program
from recursive.core.ir import Node, Span, Value
from recursive.core.objects.gradients import cut_by_trace
from recursive.core.ops import python
from recursive.core.ops.linalg import EIGH

_WORTH_A_CHECK = 4096
"""With arrays smaller than this, plain arithmetic saves too little to risk a second derivative."""


@dataclass(frozen=True)
class Derivative:
    function: Function
    """Takes all the call's arguments by position. Raises `GuardFailure` if a guard fails."""
    prologue: Prologue
    has_plain_products: bool
    """Then it gives up if it finds a NaN, which a product that skips zeros may not give."""


def derive(program: Program, form: NormalForm, skips_zeros: bool) -> Derivative:
    capture, graph, memory = form.capture, form.graph, form.memory
    value, number, *leaves = graph.body.terminator.inputs
    parameters = [leaves[leaf] for leaf in capture.parameters]
    candidates = {
        array: candidates_for(array, parameters)
        for array in memory.picked
        if array.node and array.node.inputs[0] in form.picked_parameters
    }
    active = Activity(memory, [*leaves, *candidates], number)
    _refuse_cuts(memory.nodes, capture.cut_lines, active)
    buffers = AdjointBuffers(graph, active, candidates)
    memory.include_new_nodes(graph)

    name = f"{graph.name.strip('<>')}_derivative"
    code = DerivativeWriter(name, graph.qualified_name, _home(memory.nodes), capture.names)
    unchecked = (it for it in memory.picked if may_become_a_view(it, graph, capture))
    apart = {it: {x: x in candidates.get(it, ()) for x in parameters} for it in unchecked}
    forward = Forward(code, graph, form.effects, capture.is_exact, apart)
    code.run(call(silence, True))
    tapes = Tapes(forward, {*buffers.of.values(), *buffers.of_copy.values()})
    may_retry = not (skips_zeros or form.effects.nodes)
    rules = RuleNamespace(may_retry, may_retry and _outweighs_a_check(memory.nodes, leaves))
    backward = Backward(tapes, buffers, rules)
    with tapes.reversing(graph.body):
        backward.run(graph.body, number)
        gradients = [code.let("gradient", backward.adjoints.final(leaf)) for leaf in leaves]
        code.run(call(silence, False))
        forward.finish(tapes.read_directly)
        if rules.plain_products:
            checked = map(backward.factors.get, leaves, ([it] for it in gradients))
            _require_no_nan(code, [it for parts in checked for it in parts], graph.span)
        gradient = _assemble(capture.tree, leaves, gradients, set())
        generic = code.finish((forward.terms[value], gradient))
    function = program.function_for(generic, Bindings(generic, code.namespace, is_fixed=True))
    return Derivative(function, form.prologue, rules.plain_products > 0)


def _refuse_cuts(nodes: list[Node], lines: set[tuple[str, int]], active: Activity) -> None:
    """Refuse a gradient through a float that left a trace, which kept only a guard on it."""
    for node in nodes:
        if (node.span.source.path, node.span.line) in lines and not node.blocks:
            is_test = any(not is_floating(it) and it.type != INT for it in node.results)
            if is_test and any(map(active.varies, node.inputs)):
                raise cut_by_trace(node.span)


def _outweighs_a_check(nodes: list[Node], leaves: list[Value]) -> bool:
    """Whether the arithmetic is on larger arrays than the gradients, which the check would read.

    The rule of `eigh` tests its gradient for zeros, and so cannot wait for that check.
    """
    largest = max((rough_size(it) for node in nodes for it in node.results), default=0)
    is_large = largest >= max(_WORTH_A_CHECK, 2 * sum(map(rough_size, leaves)))
    return is_large and all(node.op is not EIGH for node in nodes)


def _require_no_nan(code: DerivativeWriter, gradients: Sequence[Expression], span: Span) -> None:
    found = code.let("has_nan", False)
    for gradient in gradients:
        code.assign(found, found | NUMPY.isnan(gradient).any())
    check = guards.Check(span, is_for_nan=True)
    code.run(call(guards.require, apply(python.NOT, found), check))


def _home(nodes: list[Node]) -> Span:
    """The first place in the file that most of the code comes from."""
    path = Counter(node.span.source.path for node in nodes if node.op.vjp).most_common(1)
    return next(node.span for node in nodes if not path or node.span.source.path == path[0][0])


def _assemble(
    tree: Tree, leaves: list[Value], gradients: Sequence[Expression], used: set[int]
) -> object:
    if isinstance(tree, int):
        gradient = gradients[tree]
        if leaves[tree].type == FLOAT:
            return call(float, gradient)
        is_repeated = tree in used
        used.add(tree)
        return gradient.copy() if is_repeated else gradient
    if tree is None:
        return None
    parts = {key: _assemble(part, leaves, gradients, used) for key, part in tree.parts.items()}
    if tree.cls is dict:
        return apply(python.DICT, *(it for pair in parts.items() for it in pair))
    if tree.cls in (list, tuple):
        return apply(python.LIST if tree.cls is list else python.TUPLE, *parts.values())
    return call(tree.cls, *parts.values())
