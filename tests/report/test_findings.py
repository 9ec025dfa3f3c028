"""What a report says, as data and as text."""

import contextlib
import io
import json
import random

import numpy as np
import pytest
from differential import assert_same_behaviour
from reported import Layer, Net, X, explained, mixed, opaque, total_of

import recursive

RNG = np.random.default_rng(0)


def marks(report, position=0):
    lines = report.to_dict()["functions"][position]["lines"]
    return {line["text"].strip(): line["mark"] for line in lines}


def walk(steps):
    for step in steps:
        yield step
        yield from walk(step["steps"])


def uses(report):
    """The label of each step, with those of the steps that it uses."""
    steps = {step["id"]: step for step in walk(report.to_dict()["graph"])}
    return [(it["label"], {steps[id]["label"] for id in it["inputs"]}) for it in steps.values()]


@pytest.fixture(scope="module")
def net():
    return explained(Net(), X)


def test_only_the_lines_that_run_are_marked(net):
    assert [text for text, mark in marks(net).items() if not mark] == [
        "def forward(self, x):",
        'raise ValueError("too large")',
        "print(x)",
    ]
    assert set(marks(net).values()) == {None, "native"}
    assert [it["name"] for it in net.to_dict()["functions"]] == ["Net.forward", "Layer.forward"]


def test_lines_round_a_graph_break():
    assert [*marks(explained(mixed, X, 30)).values()] == [
        *(None, "native"),
        *("numpy", "numpy"),
        *("later", "later"),
    ]


def test_a_call_to_numpy_leaves_its_neighbours_native():
    def spread(x):
        y = x * 2 + 1
        low = np.percentile(y, 10)
        return y - low

    report = explained(spread, X)
    assert [*marks(report).values()] == [None, "native", "numpy", "native"]
    assert report.to_dict()["is_one_plan"] and report.to_dict()["kernels"]
    assert ("percentile", {"(x * 2.0) + 1.0"}) in uses(report)


def test_a_graph_break_in_a_callee_has_its_chain_of_calls():
    (obstacle,) = explained(lambda x: mixed(x, 2), X).to_dict()["obstacles"]
    assert obstacle["place"]["file"].endswith("reported.py") and obstacle["place"]["column"] == 13
    assert obstacle["calls"][0].startswith(f"in mixed, called from {__file__}:")


def test_a_nested_function_is_listed_with_its_outer_one():
    def outer(x):
        def inner(y):
            return y + 1

        return inner(x)

    report = explained(outer, X)
    assert len(report.to_dict()["functions"]) == 1 and marks(report)["return y + 1"] == "native"


def count_down(n):
    return {"steps": 0 if n <= 0 else 1 + count_down(n - 1)["steps"]}


@pytest.mark.parametrize(
    ("function", "remedy"),
    [
        (lambda x: opaque(x), "remove `@ignore`"),
        (lambda x: count_down(int(x[0, 0])), "as a loop, with an array"),
        (lambda x: x.sum(axis=int(x[0, 0])), "a `Final` attribute"),
        (lambda x: x.astype(np.float16), "float32 or float64"),
        (lambda x: f"{x}", "text and logging"),
        (lambda x: print(x), "text and logging"),
        (lambda x: {x[0, 0]}, "array of flags"),
        (lambda x: random.gauss(0, 1), "np.random.Generator"),
        (lambda x: x * 1j, "real and imaginary parts apart"),
        (lambda x: repr(x), "text and logging"),
        (lambda x: np.kron(x.T, x), "np.ascontiguousarray"),
        (lambda x: np.diagonal(x[None]), "write it in that form"),
        (lambda x: RNG.gamma(2.0), "`size=`"),
        (lambda x: np.fft.rfft(x), "docs/support.md"),
    ],
)
def test_remedies(function, remedy):
    report = explained(function, X)
    assert remedy in report.to_dict()["obstacles"][0]["remedy"]
    assert remedy in str(report)


def test_types(net):
    outer, inner = (function["types"] for function in net.to_dict()["functions"])
    assert outer["self.calls"] == "int" and outer["return"] == "float32[4]"
    assert inner == {
        "self": "Layer",
        "x": "float32[4, 8]",
        "self.w": "float32[8, 8]",
        "self.b": "float32[8]",
        "return": "float32[4, 8]",
    }


def test_a_name_with_two_types_shows_both():
    (function,) = explained(total_of, np.ones(100)).to_dict()["functions"]
    assert function["types"]["total"] == "int | np.float64"


def test_kernels_are_formulas():
    def update(x, y):
        shifted = x - 1
        y[:] = shifted * shifted
        return np.exp(x).sum(axis=1)

    kernels = explained(update, X, X.copy()).to_dict()["kernels"]
    assert [kernel["type"] for kernel in kernels] == ["float32[4, 8]", "float32[4]"]
    assert kernels[0]["formula"].endswith("[...] = b * b")
    assert kernels[1]["formula"] == "sum(exp(x), axis=1)"


def test_allocations_and_routines_are_listed():
    text = str(explained(lambda x: np.sort(x), np.ones(5000)))
    assert "allocates float64[5000]" in text and "C routine for sorting" in text


def test_the_graph_has_the_work_and_none_of_the_checks():
    assert uses(explained(Layer(), X)) == [
        ("x", set()),
        ("self.w", set()),
        ("matmul", {"x", "self.w"}),
        ("self.b", set()),
        ("tanh(a + self.b)", {"matmul", "self.b"}),
        ("return", {"tanh(a + self.b)"}),
    ]


def test_a_loop_carries_its_values_round():
    def powers(x, n):
        for _ in range(n):
            x = np.sin(x)
        return x

    report = explained(powers, X, 100)
    assert ("sin(a)", {"x", "sin(a)"}) in uses(report)
    assert [step["label"] for step in report.to_dict()["graph"]] == ["loop", "return"]


def test_a_read_uses_the_last_write():
    def filled(x):
        out = np.empty_like(x)
        out[0] = 1
        out[1:] = np.sin(x[1:])
        return out

    *_, first, _, second, result = uses(explained(filled, X))
    assert first[0] in second[1] and result == ("return", {second[0]})


def test_a_list_is_read_after_the_loop_that_fills_it():
    def sums(xs):
        out = []
        for x in xs:
            out.append(x.sum())
        return np.array(out)

    assert ("np.array(out)", {"append"}) in uses(explained(sums, np.ones((100, 3))))


def test_the_loops_of_a_library_function_are_one_step():
    report = explained(lambda a, b: np.linalg.solve(a, b) + 1, np.eye(3), np.ones(3))
    assert uses(report)[2:4] == [
        ("np.linalg.solve(a, b)", {"a", "b"}),
        ("a + 1.0", {"np.linalg.solve(a, b)"}),
    ]


def test_a_long_graph_is_cut_short(net, monkeypatch):
    monkeypatch.setattr("recursive.report.text.MAX_STEPS", 3)
    monkeypatch.setattr("recursive.core.drawing.picture.MAX_STEPS", 3)
    left_out = len(uses(net)) - 3
    assert f"and {left_out} more" in str(net) and f"and {left_out} more" in net.to_html()


def test_text_and_data_agree(net):
    found = json.loads(json.dumps(net.to_dict()))
    assert found == net.to_dict() and found["fully_native"] and found["ir"] == str(net.graph)
    lines = str(net).splitlines()
    assert lines[0] == found["summary"] == "Net.forward is fully native"
    assert any(line.endswith("native |     self.calls += 1") for line in lines)
    assert all(kernel["formula"] in str(net) for kernel in found["kernels"])


def test_a_call_that_raises_says_where():
    report = explained(Net(), X[0])
    line = Net.forward.__code__.co_firstlineno + 2
    assert not report.fully_native and "native" not in marks(report).values()
    assert "raises an exception" in (summary := report.to_dict()["summary"])
    assert summary.endswith(f"reported.py:{line}")


def store(x):
    x[0] = 1


@pytest.mark.parametrize("atom", [3, 0.5, None])
@pytest.mark.parametrize("function", [lambda x: [*x], lambda x: len(x), lambda x: x[0], store])
def test_asking_a_number_for_items_is_an_error_and_no_obstacle(function, atom):
    report = explained(function, atom)
    assert report.raises and not report.to_dict()["obstacles"]
    assert_same_behaviour(function, lambda: [(atom,)] * 2)


def test_nothing_is_native_without_optimize():
    report = explained(Layer(), X, optimize=False)
    assert [*marks(report).values()] == [None, "numpy"] and not report.to_dict()["kernels"]


def test_a_function_that_is_too_large(monkeypatch):
    monkeypatch.setattr("recursive.core.specialise.specialiser.MAX_NODES", 5)
    monkeypatch.setattr("recursive.core.specialise.specialiser._NODES_PER_NODE", 0)
    report = explained(Layer(), X)
    assert [*marks(report).values()] == [None, "numpy"] and "too large" in report.to_html()


def test_a_trace_and_a_loaded_module():
    traced = recursive.explain(recursive.trace(Layer(), (X,)), X)
    assert marks(traced)["return np.tanh(x @ self.w + self.b)"] == "native"
    recursive.save(recursive.script(Layer()), file := io.BytesIO())
    loaded = recursive.explain(recursive.load(io.BytesIO(file.getvalue())), X)
    assert "(no source)" in str(loaded) and "tanh(a + self.b)" in loaded.to_html()


def test_a_raise_that_rests_on_what_python_does_is_not_reported_as_sure():
    def parsed(x, limit):
        with contextlib.suppress(ValueError):
            limit = int("7")
        if limit < 5:
            raise ValueError("too low")
        return x * limit

    def handled(x, limit):
        try:
            x.shape[1]
        except IndexError:
            limit = 7
        assert limit > 5
        return x * limit

    for fn in (parsed, handled):
        assert not recursive.explain(recursive.script(fn), np.ones(2), 1).raises
