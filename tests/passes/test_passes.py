from textwrap import dedent

import numpy as np
import pytest
from typed_graphs import F64, Builder, dense

import recursive
from recursive.annotations.types import DYNAMIC, FLOAT, INT, Instance
from recursive.core.analysis.aliases import Aliases
from recursive.core.analysis.verifier import verify
from recursive.core.ops import arrays, checks, control, kernels, objects, python, reductions
from recursive.core.ops import elementwise as ew
from recursive.core.passes.common_subexpressions import merge_common_subexpressions
from recursive.core.passes.dead_code import remove_dead_code
from recursive.core.passes.hoisting import hoist_invariant_loads
from recursive.core.passes.kernels.fusion import MAX_KERNEL_NODES
from recursive.core.passes.memory import plan_memory
from recursive.core.passes.pipeline import PASSES

VECTOR = dense(None)
OBJECT = Instance(object)


def after(graph, *passes):
    for run in passes or PASSES:
        run(graph)
        verify(graph)
    return graph


def find(graph, op):
    return [node for node in graph.body.walk() if node.op is op]


def kernel_bodies(graph):
    found = [node for node in graph.body.walk() if node.op in kernels.KERNELS]
    return [" ".join(n.op.name for n in (node, *node.blocks[0].nodes[:-1])) for node in found]


def total(b, x):
    return b.add(arrays.REDUCE, x, reduction=reductions.SUM, axes=(0,), keepdims=False, type=F64)


def test_an_allocation_overlaps_only_arrays_unboxed_after_it_left():
    def overlaps(comes_back):
        b = Builder(OBJECT, VECTOR)
        thing, x = b.arguments
        new = b.add(ew.EXP, x, type=VECTOR)
        b.add(objects.STORE_ATTRIBUTE, thing, b.box(new), name="a")
        other = b.attribute(thing, "b", VECTOR, b.deopt_state()) if comes_back else x
        return Aliases(b.returns(other)).may_overlap(new, other)

    assert overlaps(True) and not overlaps(False)


def test_roots_travel_round_loops():
    b = Builder(VECTOR)
    (x,), new = b.arguments, b.add(ew.EXP, *b.arguments, type=VECTOR)
    first, _ = b.repeat(3, [x, new], lambda i, p, q: [q, p])
    aliases = Aliases(b.returns(first))
    assert aliases.may_overlap(first, x) and aliases.may_overlap(first, new)


def test_repeated_loads_checks_and_boxes_merge():
    b = Builder(OBJECT)
    b.attribute(*b.arguments, "w", FLOAT, b.miss)
    graph = b.returns(b.attribute(*b.arguments, "w", FLOAT, b.deopt_state()))
    assert str(after(graph)) == dedent("""\
        graph f(%0):
          %1: deopt_state = miss
          %2: object = unbox(%0, %1)
          %3 = load_attribute[name='w'](%2)
          %4: float = unbox(%3, %1)
          return(%3)
        """)


@pytest.mark.parametrize(("written", "loads"), [("w", 2), ("other", 1)])
def test_a_write_to_any_object_separates_loads_of_that_name(written, loads):
    b = Builder(OBJECT, OBJECT)
    one, another = b.arguments
    first = b.add(objects.LOAD_ATTRIBUTE, one, name="w", type=DYNAMIC)
    b.add(objects.STORE_ATTRIBUTE, another, one, name=written)
    graph = b.returns(first, b.add(objects.LOAD_ATTRIBUTE, one, name="w", type=DYNAMIC))
    assert len(find(after(graph), objects.LOAD_ATTRIBUTE)) == loads


def test_a_write_later_in_a_loop_separates_reads():
    b = Builder()
    x = b.add(arrays.EMPTY, 1, type=dense(1))
    before = b.add(arrays.ELEMENT, x, 0, type=F64)

    def step(i):
        doubled = b.add(ew.ADD, b.add(arrays.ELEMENT, x, 0, type=F64), before, type=F64)
        return b.add(arrays.SET_ELEMENT, x, doubled, 0).results

    b.repeat(3, [], step)
    assert len(find(after(b.returns(x)), arrays.ELEMENT)) == 2


def test_equal_arrays_merge_unless_they_escape():
    def count(use):
        b = Builder(VECTOR)
        graph = b.returns(*(use(b, b.add(ew.EXP, *b.arguments, type=VECTOR)) for _ in range(2)))
        return len(find(after(graph, merge_common_subexpressions), ew.EXP))

    assert (count(total), count(lambda b, x: x)) == (1, 2)


def test_signed_zeros_stay_apart():
    b = Builder()
    graph = b.returns(b.constant(0.0), b.constant(-0.0), b.constant(0.0))
    assert len(find(after(graph), control.CONSTANT)) == 2


def test_loads_leave_a_nest_unless_it_writes_them():
    b = Builder(OBJECT, Instance(list))
    thing, items = b.arguments

    def step(i):
        deopt_state = b.deopt_state()
        b.add(python.APPEND, items, b.box(b.attribute(thing, "fixed", INT, deopt_state)))
        b.add(objects.LOAD_ATTRIBUTE, thing, name="count", type=DYNAMIC)
        length = b.add(objects.LENGTH, items, type=INT)
        return b.add(objects.STORE_ATTRIBUTE, thing, b.box(length), name="count").results

    b.repeat(2, [], lambda i: b.repeat(2, [], step))
    graph = after(b.returns(items), hoist_invariant_loads)
    loads = [
        node for node in graph.body.nodes if node.op in (objects.LOAD_ATTRIBUTE, objects.LENGTH)
    ]
    assert [node.attrs for node in loads] == [{"name": "fixed"}]
    assert find(graph, objects.UNBOX)[-1].parent is graph.body
    assert all(safepoint.blocks for safepoint in find(graph, checks.SAFEPOINT))


def test_a_check_stays_in_a_loop_that_has_no_valid_deopt_state():
    b = Builder(OBJECT)
    b.add(objects.STORE_ATTRIBUTE, *b.arguments * 2, name="other")
    with b.inside(loop := b.add(control.LOOP)):
        b.attribute(*b.arguments, "w", INT, b.deopt_state())
        b.add(control.BREAK, target=loop)
    graph = after(b.returns(*b.arguments))
    assert find(graph, objects.UNBOX)[-1].parent is loop.blocks[0]


def test_a_value_that_only_feeds_itself_goes():
    b = Builder(INT)
    with b.inside(loop := b.add(control.LOOP, *b.arguments)) as body:
        b.deopt_state(n := body.add_param(INT))
        b.add(control.CONTINUE, b.add(ew.ADD, n, n, type=INT), target=loop)
    loop.add_result(INT)
    graph = after(b.returns(*b.arguments), remove_dead_code)
    assert (loop.inputs, body.params, loop.results) == ((), [], [])
    assert [node.op for node in body.nodes] == [control.CONTINUE]
    assert loop in graph.body.nodes


def test_a_chain_fuses_across_an_inlined_call():
    def grown(x):
        if x.ndim == 1:
            return np.exp(x)
        return x

    def energy(x):
        y = grown(x)
        return (y * y).sum()

    graph = recursive.script(energy).graph_for(np.ones(5))
    assert kernel_bodies(graph) == ["map_reduce exp multiply"]


def test_nothing_fuses_past_a_write_to_its_operand():
    b = Builder(VECTOR, VECTOR)
    x, maybe_x = b.arguments
    y = b.add(ew.EXP, x, type=VECTOR)
    b.add(arrays.SET_ELEMENT, maybe_x, 1.0, 0)
    assert kernel_bodies(after(b.returns(total(b, y)))) == ["map exp", "map_reduce"]


@pytest.mark.parametrize(
    ("op", "expected"),
    [(ew.EXP, ["map exp", "map add"]), (ew.NEGATIVE, ["map negative add"])],
)
def test_broadcasting_repeats_only_cheap_work(op, expected):
    b = Builder(dense(9, 4), dense(4))
    x, row = b.arguments
    graph = b.returns(b.add(ew.ADD, x, b.add(op, row, type=dense(4)), type=dense(9, 4)))
    assert kernel_bodies(after(graph)) == expected


def test_cheap_work_is_repeated_to_save_a_large_array():
    b = Builder(VECTOR)
    y = b.add(ew.NEGATIVE, *b.arguments, type=VECTOR)
    graph = b.returns(b.add(ew.DIVIDE, y, total(b, y), type=VECTOR))
    assert kernel_bodies(after(graph)) == ["map_reduce negative", "map negative divide"]


def test_long_chains_are_cut():
    b = Builder(VECTOR)
    (x,) = b.arguments
    for _ in range(2 * MAX_KERNEL_NODES):
        x = b.add(ew.SQRT, x, type=VECTOR)
    assert len(kernel_bodies(after(b.returns(x)))) == 2


@pytest.mark.parametrize(
    ("start", "expected"), [(0, ["map_into exp"]), (1, ["map exp", "map_into"])]
)
def test_a_store_from_another_view_of_its_target_takes_a_temporary(start, expected):
    b = Builder(dense(9))
    target, source = (
        b.add(arrays.SLICE, *b.arguments, first, 8, axis=0, step=1, type=dense(8))
        for first in (0, start)
    )
    b.add(arrays.STORE, target, b.add(ew.EXP, source, type=dense(8)))
    assert kernel_bodies(after(b.returns(*b.arguments))) == expected


def test_only_small_private_arrays_live_on_the_stack():
    b = Builder(INT)
    small, boxed, large = (b.add(arrays.EMPTY, n, type=dense(n)) for n in (4, 4, 1 << 20))
    b.add(arrays.EMPTY, *b.arguments, type=VECTOR)
    view = b.add(arrays.PICK, large, 0, axis=0, type=dense())
    last = b.add(checks.GUARD, True, b.deopt_state(small, view))
    plan = plan_memory(b.returns(boxed))
    assert plan.on_stack == {small}
    assert large in plan.last_uses[last]
