"""An error keeps the assignments before it, as in Python. A guard that fails takes them back."""

from collections import deque

import numpy as np
import pytest
from traces import assert_same, quietly

import recursive
from recursive import TraceMismatch
from recursive.slots import unwrap

X = np.arange(1.0, 4.0)


class Counter:
    def __init__(self):
        self.calls, self.last, self.totals = 0, None, {"sum": 0.0}
        self.window, self.parts = [X, X], []

    def forward(self, x, index):
        self.calls += 1
        self.last = x * 2
        self.totals["sum"] = self.totals["sum"] + x.sum()
        self.window.append(x + 1)
        del self.window[0]
        self.parts = [x - 1]
        picked = x[index]
        self.parts.append(picked)
        self.calls += 10
        return picked


class Gated:
    def __init__(self):
        self.calls, self.last, self.totals = 0, None, {"sum": 0.0}

    def forward(self, x):
        self.calls += 1
        self.last = x * 2
        self.totals["sum"] = self.totals["sum"] + x.sum()
        return x + 1 if x.sum() > 0 else x - 1


def state(model):
    names = ("calls", "last", "totals", "window", "parts")
    return [unwrap(getattr(model, name, None)) for name in names]


@pytest.mark.parametrize("optimize", [False, True])
def test_error_keeps_earlier_assignments(optimize):
    good, bad = np.array([1]), np.array([7])
    compiled = recursive.compile(type("Compiled", (Counter,), {}), optimize=optimize)()
    plain, traced = Counter(), quietly(Counter(), X, good, optimize=optimize)
    for index in (good, good, bad, good):
        for model in (plain, traced, compiled):
            if index is good:
                model.forward(X, index)
            else:
                with pytest.raises(IndexError):
                    model.forward(X, index)
        assert_same([state(traced), state(compiled)], [state(plain)] * 2)


@pytest.mark.filterwarnings("ignore::recursive.TracerWarning")
@pytest.mark.parametrize("optimize", [False, True])
def test_failed_guard_takes_assignments_back(optimize):
    plain, traced = Gated(), recursive.trace(Gated(), X, optimize=optimize)
    assert_same(traced(X), plain.forward(X))
    with pytest.raises(TraceMismatch):
        traced(-X)
    assert_same(state(traced), state(plain))


@pytest.mark.filterwarnings("ignore::recursive.TracerWarning")
def test_compile_assigns_once_when_it_traces_again():
    plain, compiled = Gated(), recursive.compile(type("Compiled", (Gated,), {}))()
    for x in (X, -X, X, -X):
        assert_same(compiled(x), plain.forward(x))
        assert_same(state(compiled), state(plain))


@pytest.mark.parametrize(
    "statement",
    ["vars(self)['calls'] += 1", "object.__setattr__(self, 'calls', 5)", "del self.calls"],
)
def test_error_keeps_a_change_that_bypasses_setattr(statement):
    source = f"def forward(self, x, i): {statement}; y = x[i]; self.calls = 0; return y"
    exec(source, scope := {"__name__": "typed_at_a_prompt"})
    cls = type("Model", (Counter,), {"forward": scope["forward"]})
    plain, traced = cls(), quietly(cls(), X, np.array([1]))
    for model in (plain, traced):
        with pytest.raises(IndexError):
            model.forward(X, np.array([7]))
    assert_same(state(traced), state(plain))


def model_that_runs(statements):
    source = f"def forward(self, x, i): {statements}"
    exec(
        source, scope := {"__name__": "typed_at_a_prompt", "np": np, "deque": deque, "Gated": Gated}
    )

    def __init__(self):
        self.calls, self.last, self.size, self.long = 0, None, 1, [0] * 5000

    return type("Model", (), {"__init__": __init__, "forward": scope["forward"]})


@pytest.mark.parametrize(
    "statements",
    [
        "self.calls += 1; self.last = {1, 2}; return x[i]",
        "self.last = deque([x.sum()]), np.tanh, x.dtype, slice(1), float; return x[i]",
        "self.last = [[]]; y = x + 1; self.last[0].append(y); return x[i]",
        "self.last = {1}; y = x + 1; self.last.add(2); return y[i]",
        "self.last = Gated(); y = -x; self.last.size = y; return x[i]",
        "y = x + len(self.long); self.long[0] += 1; y = y[i]; self.long[0] -= 1; return y",
        "self.calls += 1; return x if 1 / self.size else -x",
        "rate = 1 / self.size; self.calls += 1; y = x + 1; return y * rate",
    ],
)
def test_error_leaves_the_state_that_python_leaves(statements):
    cls, good = model_that_runs(statements), np.array([1])
    compiled = recursive.compile(model_that_runs(statements), optimize=False)
    traced, first, later = quietly(cls(), X, good), compiled(), compiled()
    later(X, good)
    later.calls, later.last = 0, None
    for model in (plain := cls(), traced, first, later):
        model.size = 0
        with pytest.raises((IndexError, ZeroDivisionError)):
            model.forward(X, np.array([7]))
        assert_same([*state(model), model.long[0]], [*state(plain), plain.long[0]])


@pytest.mark.parametrize(
    "statements",
    [
        "self.last = iter([1]); y = x[i]; self.last = None; return y",
        "self.last = []; [self.last.append(x + n) for n in range(99)]; return x[i]",
    ],
)
def test_error_before_an_assignment_could_be_recorded_is_a_mismatch(statements):
    plain = model_that_runs(statements)()
    traced = quietly(type(plain)(), X, good := np.array([1]), optimize=True)
    assert_same([traced(X, good), state(traced)], [plain.forward(X, good), state(plain)])
    with pytest.raises(TraceMismatch, match=r":1.*`self\.last`"):
        traced(X, np.array([7]))
