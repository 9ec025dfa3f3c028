"""An error keeps the assignments before it, as in Python. A guard that fails takes them back."""

import numpy as np
import pytest
from traces import assert_same, quietly

import recursive
from recursive import TraceMismatch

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
    return [getattr(model, name, None) for name in names]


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
