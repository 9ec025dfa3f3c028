"""The plan cache, regions, and `explain`."""

import gc
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from differential import assert_same_behaviour

import recursive
from recursive.core.analysis.verifier import verify
from recursive.core.ops import control
from recursive.core.runtime import plan_cache, plans


def affine(x, shift=1.0):
    return x * 2 + shift


def test_sizes_are_constants_until_a_second_is_seen():
    scripted = recursive.script(affine)
    assert "float64[3]" in str(scripted.graph_for(np.ones(3)))
    for size in (3, 3, 4, 5, 6):
        np.testing.assert_array_equal(scripted(np.ones(size)), affine(np.ones(size)))
    assert (scripted.misses, scripted.hits) == (2, 3)
    assert "float64[?]" in str(scripted.graph_for(np.ones(3)))
    scripted(np.ones(3, np.float32))
    assert scripted.misses == 3
    scripted.clear_cache()
    assert (scripted.misses, scripted.hits) == (0, 0)


def test_calls_past_the_last_plan_run_in_the_base_tier(monkeypatch):
    monkeypatch.setattr(plan_cache, "MAX_PLANS", 2)
    calls = lambda: [(np.ones((2,) * rank),) for rank in range(5)]  # noqa: E731
    assert_same_behaviour(affine, calls)
    strict = recursive.script(affine, require_native=True)
    with pytest.raises(recursive.CompileError, match="none of the 2 plans"):
        [strict(*call) for call in calls()]


def test_a_fault_of_the_compiler_costs_only_speed(monkeypatch):
    monkeypatch.setattr(plans, "build", lambda *_: {}["no such rule"])
    with pytest.warns(recursive.CompilerWarning, match="affine.*no such rule"):
        assert recursive.script(affine)(np.ones(2)).tolist() == [3, 3]
    with pytest.raises(recursive.CompileError, match="no such rule"):
        recursive.script(affine, require_native=True)(np.ones(2))


class Layer:
    def __init__(self):
        self.weight = np.eye(4) * 0.5

    def __call__(self, x):
        return x @ self.weight + 1


class Stack:
    def __init__(self, depth=2):
        self.layers = [Layer() for _ in range(depth)]

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


def test_equal_layers_make_one_loop():
    graphs = [recursive.script(Stack(depth)).graph_for(np.ones(4)) for depth in (20, 2000)]
    verify(graphs[1])
    sizes = [sum(1 for _ in graph.body.walk()) for graph in graphs]
    assert sizes[0] == sizes[1]
    assert any(node.op is control.FOR_RANGE for node in graphs[1].body.walk())


@pytest.mark.parametrize("depth", [2, 20])
@pytest.mark.parametrize("weight", [np.eye(4, 4, 1), np.eye(4, dtype=int), np.ones((4, 4)).T[::-1]])
def test_assigned_state_is_seen_by_the_next_call(depth, weight):
    model = Stack(depth)
    scripted = recursive.script(model)
    scripted(np.ones(4))
    scripted.layers[1].weight = model.layers[1].weight = weight
    for _ in range(40):
        np.testing.assert_array_equal(scripted(np.ones(4)), model.forward(np.ones(4)))


def spectrum(x):
    total = 0.0
    for value in x:
        total += value * value
    peaks = np.fft.rfft(x / total).real  # not native
    for i in range(1, len(peaks)):
        peaks[i] += peaks[i - 1]
    return peaks


def test_native_code_resumes_after_a_numpy_call(monkeypatch):
    built, build = [], plans.build
    monkeypatch.setattr(plans, "build", lambda *args: built.append(args[0]) or build(*args))
    assert not assert_same_behaviour(spectrum, lambda: [(np.arange(8.0),)]).fully_native
    loops = [
        n.span.text.strip() for r in built for n in r.graph.body.walk() if n.op in control.LOOPS
    ]
    assert loops == ["for value in x:", "for i in range(1, len(peaks)):"]


def smooth(x):
    return np.fft.irfft(np.fft.rfft(np.tanh(x * 2) * x + np.sqrt(x) / 3 - x.mean()))


def test_short_regions_are_compiled_once_they_are_warm(monkeypatch):
    built, build = [], plans.build
    monkeypatch.setattr(plans, "build", lambda *args: built.append(args[0]) or build(*args))
    scripted, x = recursive.script(smooth), np.arange(8.0)
    for call in range(plan_cache.WARM_UP + 1):
        np.testing.assert_allclose(scripted(x), smooth(x), rtol=1e-12)
        assert len(built) == (call == plan_cache.WARM_UP)


def test_explain_and_require_native_name_the_line():
    report = recursive.explain(recursive.script(spectrum), np.ones(4))
    graph_break = report.graph_breaks[0]
    assert all(each.span.text.endswith("# not native") for each in report.graph_breaks)
    assert f"{graph_break.span}: `numpy.fft.rfft` has no native form" in str(report)
    with pytest.raises(recursive.CompileError, match="rfft") as caught:
        recursive.script(spectrum, require_native=True)(np.ones(4))
    assert caught.value.span.line == graph_break.span.line


def test_no_python_runs_in_a_native_call():
    scripted, x, seen = recursive.script(Stack(20)), np.ones(4), []
    scripted(x)
    sys.setprofile(lambda frame, event, _: event == "call" and seen.append(frame.f_code.co_name))
    try:
        scripted(x)
    finally:
        sys.setprofile(None)
    assert seen == []


def test_eight_threads_with_changing_shapes():
    model = Stack(6)
    scripted = recursive.script(model)

    def work(seed):
        rng = np.random.default_rng(seed)
        for _ in range(200):
            x = rng.integers(9, size=(*rng.integers(1, 5, rng.integers(3)), 4)).astype(float)
            np.testing.assert_array_equal(scripted(x), model.forward(x))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


class Follower:
    def __init__(self):
        self.weight, self.last, self.count = np.full(4, 0.5), np.zeros(4), 0

    def forward(self, x, i):
        self.count += 1
        self.last = x * self.weight
        return self.last[1:], x[i], [self.count]


def test_a_million_calls_leave_memory_and_reference_counts_flat():
    scripted, x = recursive.script(Follower(), require_native=True), np.ones(4)

    def measure(calls):
        for i in range(calls):
            try:  # noqa: SIM105
                scripted(x, i % 4 if i % 1000 else 9)
            except IndexError:
                pass
        gc.collect()
        watched = (x, scripted.weight, x.dtype, np.float64, Follower)
        return [sys.getrefcount(item) for item in watched], sys.getallocatedblocks()

    counts, blocks = measure(5000)
    later_counts, later_blocks = measure(1_000_000)
    assert later_counts == counts
    assert later_blocks - blocks < 100

    tracemalloc.start()  # sees the data of arrays too, but is too slow for the long run
    try:
        measure(20_000)
        assert tracemalloc.get_traced_memory()[0] < 20_000
    finally:
        tracemalloc.stop()


def depth_of(n):
    return 0 if n == 0 else 1 + depth_of(n - 1)


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def test_recursion_runs_about_as_deep_as_in_python():
    assert recursive.script(depth_of)(800) == 800
    assert recursive.script(fibonacci)(15) == 610


class Wrapper:
    def __init__(self, inner):
        self.inner = inner

    def forward(self, x):
        return x + 1 if self.inner is None else self.inner.forward(x) + 1


def test_deeply_nested_objects():
    model = None
    for _ in range(300):
        model = Wrapper(model)
    assert recursive.script(model)(np.zeros(2)).tolist() == [300, 300]


class SometimesAddsAnAttribute:
    def forward(self, x):
        y = x * 2 + 1
        if x[0] > 0:
            self.late = []
        total = (y * y).sum()
        print(end="")
        return total


def test_a_region_that_cannot_return_natively_is_not_outlined_forever():
    assert_same_behaviour(SometimesAddsAnAttribute, lambda: [(np.ones(2),), (-np.ones(2),)])
