"""Turn each `loop` that counts up to a fixed bound into a `for_range`.

    loop(%start, ...):                            becomes        for_range(%start, %n, ...):
      body(%i, ...):                                               body(%i, ...):
        if(logical_not(less(%i, %n))): break                         ...
        ...                                                          continue(...)
        continue(add(%i, 1), ...)                                  exhausted: break

The specialiser writes `for_range` itself where the length cannot change. This finds the rest: a
`while` with a counter, the library's loops, and a loop over a list once its length is hoisted.
What computed the test and the next count is left for `remove_dead_code`.
"""

from __future__ import annotations

from collections.abc import Sequence

from recursive.annotations.types import Scalar
from recursive.core.analysis import queries
from recursive.core.analysis.affine import AffineForms, is_int64
from recursive.core.analysis.liveness import free_values
from recursive.core.ir import Block, Effect, Graph, Node, Value
from recursive.core.ir.clone import Cloner
from recursive.core.ops import arrays, checks, control
from recursive.core.ops import elementwise as ew
from recursive.core.passes.building import NodeBuilder, insert_before


def find_counted_loops(graph: Graph) -> None:
    if loops := [node for node in graph.body.walk() if node.op is control.LOOP]:
        forms = AffineForms(graph.body.walk(), follows_sizes=False)
        for loop in loops:
            _try_to_count(loop, forms)


def _try_to_count(loop: Node, forms: AffineForms) -> None:
    (body,) = loop.blocks
    test = next(n for n in body.nodes if n.op is not checks.SAFEPOINT and n.may(Effect.OBSERVABLE))
    if not (compared := _compared_by(test)):
        return
    counter, stop = _uncast(compared[0]), compared[1]
    if counter not in body.params or not (is_int64(counter) and is_int64(stop)):
        return
    slot, repeats = body.params.index(counter), queries.repeats_of(loop)
    following = forms.of(counter) + 1  # which cannot overflow below the bound
    if any(test in n.ancestors() or forms.of(n.inputs[slot]) != following for n in repeats):
        return
    varying, invariant, header = set(body.params), list[Node](), list[Node]()
    for node in body.nodes[: body.nodes.index(test)]:
        is_pure = queries.is_scalar_arithmetic(node) or node.op in (control.CONSTANT, arrays.DIM)
        if is_pure and varying.isdisjoint(node.inputs):
            invariant.append(node)
        else:
            header.append(node)
            varying.update(node.results)
    if stop in varying:
        return

    start = loop.inputs[slot]
    for jump in (loop, *repeats):
        jump.inputs = [*jump.inputs[:slot], *jump.inputs[slot + 1 :]]
    loop.op, loop.inputs = control.FOR_RANGE, [start, stop, *loop.inputs]
    body.params.insert(0, body.params.pop(slot))
    body.replace_nodes(node for node in body.nodes if node is not test and node not in invariant)
    insert_before(loop, invariant)
    _fill_exhausted(loop.add_block(), header, test.blocks[0])


def _fill_exhausted(block: Block, header: list[Node], leaving: Block) -> None:
    """With the way out, and copies of the nodes before the test that it needs."""
    needed: list[Node] = []
    for node in reversed(header):
        if not set(node.results).isdisjoint(free_values([*needed, *leaving.nodes])):
            needed.insert(0, node)
    cloner = Cloner(free_values(needed))
    cloner.all(needed, block)
    for node in leaving.walk():
        queries.substitute(node, cloner.values)
    block.replace_nodes([*block.nodes, *leaving.nodes])


def make_test_explicit(loop: Node) -> None:
    """The reverse: turn a `for_range` into a `loop` that carries its counter."""
    (start, stop, *initial), (body, exhausted) = loop.inputs, loop.blocks
    counter, writer = body.params[0], NodeBuilder(loop.span)
    loop.op, loop.inputs, loop.blocks = control.LOOP, [start, *initial], [body]
    is_over = writer.test(ew.LOGICAL_NOT, writer.test(ew.LESS, counter, stop))
    with writer.when(is_over):
        writer.block.replace_nodes(exhausted.nodes)
    following = writer.value(ew.ADD, counter, 1, type=counter.type)
    for repeat in queries.repeats_of(loop):
        repeat.inputs = [following, *repeat.inputs]
    body.replace_nodes([*writer.block.nodes, *body.nodes])


def _compared_by(test: Node) -> Sequence[Value]:
    """The `a` and `b` of `if not a < b:` whose one arm jumps away, or else nothing."""
    if test.op is not control.IF or test.results:
        return []
    leaving, staying = test.blocks
    if queries.falls_through(leaving) or staying.nodes[0].op is not control.END:
        return []
    negated = queries.inputs_of(test.inputs[0], ew.LOGICAL_NOT)
    return queries.inputs_of(_uncast(negated[0]), ew.LESS) if negated else []


def _uncast(value: Value) -> Value:
    """As it was before any change between Python's type and NumPy's."""
    match queries.inputs_of(value, ew.CAST), value.type:
        case [Value(type=Scalar() as before) as source], Scalar() as after:
            return _uncast(source) if before.dtype == after.dtype else value
    return value
