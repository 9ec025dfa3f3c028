import gc
import pickle
import signal
import sys
import threading
import tracemalloc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from typed_graphs import F64, Builder, dense, type_of

from recursive.annotations.layout import Layout
from recursive.annotations.types import (
    BOOL,
    DYNAMIC,
    FLOAT,
    INT,
    Array,
    Instance,
    Scalar,
    Singleton,
    Union,
)
from recursive.core.backends.cpython.function import compile_graph
from recursive.core.ops import arrays, checks, control, objects, python, reductions
from recursive.core.ops import elementwise as ew
from recursive.core.passes.memory import heap_allocations
from recursive.core.passes.pipeline import optimise

MISSED = "missed"
VECTOR = dense(None)


class Thing:
    def method(self):
        pass


def compiled(graph):
    optimise(graph)
    function = compile_graph(graph)
    function.link(lambda *arguments: MISSED)
    return function


def native(graph):
    return compiled(graph).builtin


def accepts(type):
    b = Builder(type)
    function = native(b.returns(b.constant(None)))
    return lambda value: function(value) is None


def test_entry_counts_arguments_and_hits():
    b = Builder(INT, INT)
    function = compiled(b.returns(b.add(ew.ADD, *b.arguments, type=INT)))
    assert type(function.builtin) is type(len)
    results = [function.builtin(2, other) for other in (3, True, 1 << 70, 2.0)]
    assert results == [5, MISSED, MISSED, MISSED]
    assert function.hits == 1
    with pytest.raises(TypeError, match="exactly 2"):
        function.builtin(1)


def test_scalars_keep_their_classes():
    samples = [True, 3, 2.5, np.True_, np.int8(-3), np.uint16(9), np.float32(1.5), np.int64(4)]
    b = Builder(*(Scalar(type(sample)) for sample in samples))
    results = native(b.returns(*(b.add(ew.CAST, v, type=v.type) for v in b.arguments)))(*samples)
    assert [(type(x), x) for x in results] == [(type(x), x) for x in samples]


def test_unbox_checks_all_that_the_type_says():
    fits, x = accepts(dense(None, 3, dtype="i8")), np.zeros((4, 3), "i8")
    frozen = x.copy()
    frozen.flags.writeable = False
    unaligned = np.zeros(97, "u1")[1:].view("i8").reshape(4, 3)
    assert all(map(fits, [x, x[:0], x[::4], pickle.loads(pickle.dumps(x))]))
    others = [x.astype(dtype) for dtype in ("f8", ">i8", np.longlong)]
    others += [x[0], x[:, :2], x[::2], np.asfortranarray(x), x.view(np.matrix), frozen, unaligned]
    assert not any(map(fits, [*others, None]))


def test_unbox_checks_the_order_of_loose_strides():
    fits, x = accepts(Array(np.dtype("f8"), (None, None), Layout((0, 1), 0))), np.zeros((6, 6))
    assert all(map(fits, [x, x[::-2, ::2], x.T[:1]]))
    assert not any(map(fits, [x.T, np.lib.stride_tricks.as_strided(x, (2, 2), (8, 0))]))


def test_views_share_memory_with_their_base():
    x = np.arange(24.0).reshape(4, 6)
    expected = [x[2], x[:, 5:0:-2], x.T, x.reshape(2, 12)]
    b = Builder(dense(None, 6))
    (a,), types = b.arguments, [type_of(view) for view in expected]
    views = [
        b.add(arrays.PICK, a, 2, axis=0, type=types[0]),
        b.add(arrays.SLICE, a, 5, 3, axis=1, step=-2, type=types[1]),
        b.add(arrays.REMAP, a, 6, 4, sources=((1,), (0,)), type=types[2]),
        b.add(arrays.RESHAPE, a, 2, 12, type=types[3]),
    ]
    *results, whole = native(b.returns(*views, a))(x)
    assert whole is x
    for result, view in zip(results, expected, strict=True):
        assert result.__array_interface__ == view.__array_interface__
        assert result.base is view.base


def test_a_view_boxed_in_a_loop_is_one_object():
    b = Builder(dense(2, 2), Instance(list))
    a, items = b.arguments
    row = b.add(arrays.PICK, a, 0, axis=0, type=dense(2))
    b.repeat(2, [], lambda i: b.add(python.APPEND, items, b.box(row)).results)
    found = []
    result = native(b.returns(row))(np.eye(2), found)
    assert [item is result for item in found] == [True, True]


@pytest.mark.parametrize("rows", [0, 1, 37])
def test_fused_kernels_broadcast_and_reduce(rows):
    matrix = dense(None, 5, order=(1, 0))
    b = Builder(matrix, dense(5))
    x, bias = b.arguments
    y = b.add(ew.MULTIPLY, b.add(ew.ADD, x, bias, type=matrix), 2.0, type=matrix)

    def total(axes, keepdims, type):
        attrs = {"reduction": reductions.SUM, "axes": axes, "keepdims": keepdims}
        return b.add(arrays.REDUCE, y, type=type, **attrs)

    sums = total((0,), False, dense(5)), total((1,), True, dense(None, 1))
    function = native(b.returns(y, *sums, total((0, 1), False, F64)))
    x, bias = np.asfortranarray(np.arange(rows * 5.0).reshape(rows, 5)), np.arange(5.0)
    y = (x + bias) * 2
    results = function(x, bias)
    expected = y, y.sum(0), y.sum(1, keepdims=True), y.sum()
    for result, wanted in zip(results, expected, strict=True):
        assert_array_equal(result, wanted, strict=True)
    assert results[0].flags.f_contiguous


@pytest.mark.parametrize(
    "shapes",
    [((3,), (3,)), ((3,), (2, 3, 4)), ((2, 4, 3), (3,)), ((2, 1, 4, 3), (5, 3, 2))],
    ids=str,
)
def test_matmul(shapes):
    x, y = (np.random.default_rng(0).normal(size=shape) for shape in shapes)
    expected = x @ y
    b = Builder(type_of(x), type_of(y))
    product = b.add(arrays.MATMUL, *b.arguments, type=type_of(expected) if expected.ndim else F64)
    assert_allclose(native(b.returns(product))(x, y), expected, strict=True)


def test_store_reads_an_overlapping_source_first():
    loose = Array(np.dtype("f8"), (None,), Layout((0,), 0))
    b = Builder(VECTOR, loose)
    target, source = b.arguments
    b.add(arrays.STORE, target, b.add(ew.ADD, target, source, type=VECTOR))
    function = native(b.returns(b.constant(None)))
    for pick in (lambda x: (x[1:], x[:-1]), lambda x: (x, x[::-1]), lambda x: (x[:50], x[50:])):
        actual, expected = np.arange(100.0), np.arange(100.0)
        function(*pick(actual))
        np.add(*pick(expected), out=pick(expected)[0])
        assert_array_equal(actual, expected)


def test_carried_arrays_swap_and_are_not_overwritten():
    b = Builder(VECTOR, VECTOR, INT)
    *start, count = b.arguments
    state = b.repeat(count, start, lambda i, x, y: (y, b.add(ew.ADD, x, y, type=VECTOR)))
    function = native(b.returns(*state))
    x = y = first = np.ones(3)
    for count in range(9):
        assert_array_equal(function(first, first, count), (x, y))
        x, y = y, x + y


def test_arrays_kept_by_a_list_are_not_used_again():
    b = Builder(VECTOR)
    items = b.add(python.LIST, type=Instance(list))

    def step(i, x):
        b.add(python.APPEND, items, b.box(y := b.add(ew.ADD, x, 1.0, type=VECTOR)))
        return [y]

    b.repeat(5, b.arguments, step)
    assert_array_equal(native(b.returns(items))(np.zeros(1)), [[1], [2], [3], [4], [5]])


def test_exit_in_a_loop_boxes_what_is_live():
    b = Builder(dense(2, 2))
    on_stack = b.add(ew.NEGATIVE, *b.arguments, type=dense(2, 2))
    row = b.add(arrays.PICK, on_stack, 1, axis=0, type=dense(2))

    def step(i, n):
        deopt_state = b.deopt_state(i, n, on_stack, row, row)
        return [b.add(checks.CHECKED, n, 2, deopt_state, operation="mul", type=INT)]

    function = native(b.returns(*b.repeat(100, [b.constant(1)], step)))
    _, error, i, n, whole, row, again = function(np.eye(2))
    assert (error, i, n) == (None, 62, 1 << 62)
    assert row is again and row.base is whole
    assert_array_equal(whole, -np.eye(2))
    assert_array_equal(row, [0, -1])


def test_unions_carry_each_member():
    small = Union((Singleton(None), INT, dense(2)))
    large = Union((VECTOR, FLOAT, INT, Singleton(None)))
    b = Builder(small)
    wide = b.add(objects.WIDEN, *b.arguments, tags=(3, 2, 0), type=large)
    (carried,) = b.repeat(2, [wide], lambda i, value: [value])
    function = native(b.returns(carried, b.add(objects.TAG, carried, type=INT)))
    assert [function(value) for value in (None, 7, 1.5)] == [(None, 3), (7, 2), MISSED]
    x = np.ones(2)
    assert function(x)[0] is x


def test_object_ops():
    b = Builder(Instance(Thing), Instance(list), Instance(dict), DYNAMIC)
    thing, items, table, key = b.arguments
    first = b.add(objects.LOAD_ITEM, items, 0, type=DYNAMIC)
    b.add(objects.STORE_ITEM, items, key, 0)
    b.add(objects.STORE_ATTRIBUTE, thing, first, name="kept")
    function = native(
        b.returns(
            b.add(objects.HAS_METHOD, thing, name="method", function=Thing.method, type=BOOL),
            b.add(objects.LOAD_ATTRIBUTE, thing, name="absent", type=DYNAMIC),
            b.add(objects.LOOKUP, table, key, type=DYNAMIC),
            b.add(objects.LENGTH, table, type=INT),
            b.add(objects.EQUAL, first, key, type=BOOL),
            b.add(objects.CALL_BUILTIN, key, function=len, type=DYNAMIC),
        )
    )
    thing, items = Thing(), ["ab"]
    assert function(thing, items, {"c": 5}, "c") == (True, python.UNBOUND, 5, 1, False, 1)
    assert (thing.kept, items) == ("ab", ["c"])
    thing.method = thing.absent = None
    assert function(thing, [(1,)], {}, (1,)) == (False, None, python.UNBOUND, 0, True, 1)
    with pytest.raises(TypeError, match="has no len"):
        function(thing, items, {}, 3)


def test_failed_allocation_raises():
    b = Builder(INT)
    function = native(b.returns(b.add(arrays.EMPTY, *b.arguments, type=VECTOR)))
    with pytest.raises(MemoryError):
        function(1 << 58)


def test_float_errors_pass_follows_errstate():
    b = Builder()
    function = native(b.returns(b.add(checks.FLOAT_ERRORS_PASS, type=BOOL)))
    assert function()
    for action, expected in [("ignore", True), ("raise", False), ("warn", True)]:
        with np.errstate(divide=action):
            assert [function(), function()] == [expected, expected]


def spin_while_running():
    b = Builder(Instance(Thing))
    b.deopt_state()
    with b.inside(loop := b.add(control.LOOP)):
        b.add(checks.SAFEPOINT, deopt_state := b.deopt_state())
        b.add(checks.GUARD, b.attribute(*b.arguments, "running", BOOL, deopt_state), deopt_state)
        b.add(control.CONTINUE, target=loop)
    thing = Thing()
    thing.running = True
    return native(b.returns(b.constant(None))), thing


def test_a_loop_sees_what_another_thread_writes():
    function, thing = spin_while_running()
    threading.Timer(0.02, setattr, (thing, "running", False)).start()
    assert function(thing) == ("exit", None)


def test_a_signal_stops_a_loop():
    function, thing = spin_while_running()
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        _, error = function(thing)
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert isinstance(error, KeyboardInterrupt)


def test_no_way_out_leaks():
    b = Builder(Instance(Thing), INT)
    thing, limit = b.arguments

    def step(i, x):
        deopt_state = b.deopt_state(thing, x, i)
        b.add(checks.GUARD, b.add(ew.LESS, i, limit, type=BOOL), deopt_state)
        y = b.add(ew.ADD, x, b.attribute(thing, "w", VECTOR, deopt_state), type=VECTOR)
        b.add(objects.STORE_ATTRIBUTE, thing, b.box(y), name="last")
        return [y]

    function = native(b.returns(*b.repeat(4, [b.attribute(thing, "w", VECTOR, b.miss)], step)))
    thing, other = Thing(), Thing()
    thing.w, other.w = np.ones(100), np.ones((2, 2))

    def usage():
        for _ in range(500):
            function(thing, 9), function(thing, 2), function(other, 9)
        counts = [sys.getrefcount(x) for x in (thing, thing.w, other.w, thing.w.dtype)]
        return counts, tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        (counts, size), (later_counts, later_size) = usage(), usage()
    finally:
        tracemalloc.stop()
    assert counts == later_counts
    assert later_size - size < 2000


def test_a_cycle_through_the_fallback_is_collected():
    b = Builder(INT)
    function, thing = compiled(b.returns(*b.arguments)), Thing()
    thing.builtin = function.builtin
    function.link(thing.method)
    alive = weakref.ref(thing)
    del function, thing
    gc.collect()
    assert alive() is None


def test_a_result_outlives_the_operand_that_it_overwrites():
    b = Builder(VECTOR)
    e = b.add(ew.EXP, *b.arguments, type=VECTOR)
    total = b.add(arrays.REDUCE, e, reduction=reductions.SUM, axes=(0,), keepdims=False, type=F64)
    softmax = b.add(ew.DIVIDE, e, total, type=VECTOR)
    graph = b.returns(b.add(ew.NEGATIVE, *b.arguments, type=VECTOR), softmax)
    function = compiled(graph)
    notes = [f"{node.span}: allocates {array.type}" for node, array in heap_allocations(graph)]
    assert notes == ["<test>:1: allocates float64[?]"] * 2
    x = np.arange(9.0)
    assert_allclose(function.builtin(x), [-x, np.exp(x) / np.exp(x).sum()])


def test_stores_fill_and_reach_arrays_of_rank_zero():
    b = Builder(dense(), VECTOR)
    point, x = b.arguments
    b.add(arrays.STORE, x, b.constant(np.float64(2)))
    b.add(arrays.STORE, point, b.add(arrays.PICK, x, 1, axis=0, type=dense()))
    point, x = native(b.returns(point, x))(np.zeros(()), np.zeros(3))
    assert_array_equal(point, np.array(2.0), strict=True)
    assert_array_equal(x, [2, 2, 2])


def test_a_jump_may_leave_a_loop_whose_end_nothing_reaches():
    b = Builder(VECTOR, BOOL)
    x, is_wanted = b.arguments
    with b.inside(scope := b.add(control.SCOPE)):
        with b.inside(loop := b.add(control.LOOP)):
            with b.inside(branch := b.add(control.IF, is_wanted)):
                b.add(control.BREAK, b.add(ew.NEGATIVE, x, type=VECTOR), target=scope)
            with b.inside(branch):
                b.add(checks.EXIT, b.deopt_state(is_wanted))
            b.add(control.CONTINUE, target=loop)
        b.add(control.END, loop.add_result(VECTOR))
    function = native(b.returns(scope.add_result(VECTOR)))
    assert_array_equal(function(np.ones(2), True), [-1, -1])
    assert function(np.ones(2), False) == ("exit", None, False)
