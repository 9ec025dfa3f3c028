"""What `to_onnx` writes, what a model does where Python would raise, and what is refused."""

import inspect
import io
import json
import math
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx_runs import Exported, assert_close, check, session_of

import recursive
from recursive import ArgumentError, ExportError, script, to_onnx
from recursive.exporting import onnx as exporting

X = np.array([[1.0, -2.0, 3.0]])


class Dense:
    def __init__(self, outputs):
        self.weight = recursive.Parameter(np.arange(3.0 * outputs).reshape(outputs, 3).T)
        self.bias = np.ones(outputs)

    def forward(self, x):
        return x @ self.weight + self.bias


class Net:
    def __init__(self, outputs=2):
        self.layers, self.table = recursive.ModuleList([Dense(outputs)]), {"gain": np.array(2.0)}

    def forward(self, x, extras=(0.0, 0.0)):
        return self.layers[0].forward(x) * self.table["gain"] + extras[0] - extras[1]


class Counter:
    def __init__(self):
        self.total, self.steps = np.zeros(3), 4

    def forward(self, x):
        self.total += x[0]
        self.steps += 1
        return self.total / self.steps

    def reset(self):
        self.total[:] = 0


def test_names_are_those_of_the_state_dict_and_of_the_arguments():
    fast = script(Net())
    exported = Exported(fast, (X, (1.0, np.ones(2))))
    assert (exported.inputs, exported.outputs) == (["x", "extras.0", "extras.1"], ["output"])
    weights = {x.name: onnx.numpy_helper.to_array(x) for x in exported.model.graph.initializer}
    np.testing.assert_equal(weights, fast.state_dict())
    assert Exported(fast, X).inputs == ["x"]


def test_written_state_goes_in_and_comes_out():
    fast = script(Counter())
    exported = Exported(fast, X)
    assert exported.inputs == ["x", "total", "steps"]
    assert exported.outputs == ["output", "total.next", "steps.next"]
    assert not exported.model.graph.initializer
    assert json.loads(exported.session.get_modelmeta().custom_metadata_map["state"]) == [
        {"input": "total", "output": "total.next", "shape": [3], "values": [0.0]},
        {"input": "steps", "output": "steps.next", "shape": [], "values": [4]},
    ]
    assert (fast.steps, fast.total.any(), fast.misses) == (4, False, 0)
    assert Exported(fast, {"reset": ()}).outputs == ["total.next"]


@pytest.mark.parametrize(
    ("axes", "label"), [([0], "x_0"), (-2, "x_0"), ({0: "batch"}, "batch")], ids=str
)
def test_free_axis_even_if_the_example_has_one_row(axes, label):
    exported = check(Net(), (X,), (np.ones((5, 3)),), (X[:0],), dynamic_axes={"x": axes})
    (x,), (output,) = exported.session.get_inputs(), exported.session.get_outputs()
    assert (x.shape, output.shape) == ([label, 3], [label, 2])


def test_large_weights_go_to_a_file_of_their_own(tmp_path, monkeypatch):
    model = Net(outputs=100)
    to_onnx(script(model), tmp_path / "small.onnx", X)
    monkeypatch.setattr(exporting, "_MOST_INSIDE", 2000)
    to_onnx(script(model), tmp_path / "large.onnx", X)
    to_onnx(script(model), tmp_path / "whole.onnx", X, external_data=False)
    sizes = {path.name: path.stat().st_size for path in tmp_path.iterdir()}
    assert sizes.keys() == {"small.onnx", "large.onnx", "large.onnx.data", "whole.onnx"}
    assert sizes["large.onnx.data"] == model.layers[0].weight.nbytes > sizes["large.onnx"]
    (found,) = session_of(str(tmp_path / "large.onnx")).run(None, {"x": X})
    assert_close(found, model.forward(X))


def test_failure_while_writing_leaves_the_old_files(tmp_path, monkeypatch):
    to_onnx(script(Net(100)), tmp_path / "net.onnx", X, external_data=True)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(onnx.helper, "set_model_props", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        to_onnx(script(Net(200)), tmp_path / "net.onnx", X, external_data=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def indexes(x, k):
    return x[0, k]


def gathers(x, k):
    return x[0, np.arange(2) + k]


def ignores_an_item(x, k):
    x[k - 1]
    return x


def overflows(x, k):
    return k * 2**62


def divides(x, k):
    return 1 // (k - 3)


def raises_before_an_endless_loop(x, k):
    if k > 2:
        raise ValueError
    while k != 2:
        k = (k + 1) % 2**40
    return k


def needs_the_value(x, k):
    return x.sum(axis=k)


@pytest.mark.parametrize(
    "function",
    [
        *(indexes, gathers, ignores_an_item, overflows, divides),
        *(raises_before_an_endless_loop, needs_the_value),
    ],
)
def test_failed_check_fails_the_run_and_names_the_line(function):
    exported = check(function, (X, 1))
    first = function.__code__.co_firstlineno
    with pytest.raises(Exception, match=f"test_onnx_files.py:({first + 1}|{first + 2}) "):
        exported(X, 3)


@recursive.ignore
def in_python(x):
    return x


class Stubborn:
    def __init__(self):
        self.random, self.table = np.random.default_rng(0), {"a": 1.0, "b": 2.0}
        self.log, self.hidden, self.mode = [], None, "a"
        self.whole = np.zeros(4)
        self.part, self.same = self.whole[:2], np.zeros(3)
        self.other, self.first, self.second = np.zeros(3), [0.0], [1.0]

    def forward(self, x):
        a = in_python(x)  # refused
        b = self.table["a" + str(x[0, 0])]  # refused
        c = math.gamma(x[0, 0])  # refused
        return a, b, c, np.linalg.eigvalsh(x.T @ x)  # refused

    def lacks_ops(self, x):
        noise = self.random.normal(size=3)  # refused
        spectrum = np.linalg.svd(x * noise)[1]  # refused
        return np.nextafter(x, spectrum[0])  # refused

    def grows(self, x):
        self.log.append(x.sum())  # refused
        return x

    def starts_as_none(self, x):
        self.hidden = x if self.hidden is None else self.hidden + x
        return self.hidden  # refused

    def changes_a_string(self, x):
        self.mode = "b" if self.mode == "a" else "a"
        return x  # refused

    def overlaps(self, x):
        self.part += 1  # refused
        return self.whole * 2

    def will_overlap(self, x):
        self.same += x[0]  # refused
        y = self.other * 2
        self.other = self.same
        return y

    def will_share_a_list(self, x):
        self.first[0] += 1.0
        y = self.second[0]
        self.first = self.second = [self.first[0]]
        return y  # refused

    def changes_what_it_listed(self, x):
        rows, row = [], x.copy()
        while row.sum() < 9:
            row += 1
            rows.append(row)
        return np.stack(rows)  # refused

    def gives_either(self, x):
        return x if x[0, 0] > 0 else (x, x)  # refused

    def gives_text(self, x):
        return x, "text"  # refused

    def always_raises(self, x):
        return x[5]  # refused

    def writes_a_global(self, x):
        X[0] = 1  # refused
        return x


@pytest.mark.parametrize("name", [k for k in vars(Stubborn) if not k.startswith("_")])
def test_one_error_lists_every_place_and_leaves_no_file(name, tmp_path):
    with pytest.raises(ExportError, match=f"Stubborn.{name} cannot be exported") as caught:
        to_onnx(script(Stubborn()), tmp_path / "model.onnx", {name: X.copy()})
    source = inspect.getsource(getattr(Stubborn, name))
    expected = [line for line in source.splitlines() if line.endswith("# refused")]
    assert [*dict.fromkeys(place.span.text for place in caught.value.places)] == expected
    assert all(line in str(caught.value) for line in expected)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dynamic_axes": {"y": [0]}}, "'y' is not one of the array arguments .`x`"),
        ({"dynamic_axes": {"x": [2]}}, r"`x` is float64\[1, 3\], and has no axis 2"),
        ({"dynamic_axes": {"x": {0: 1}}}, "expected a name for an axis"),
        ({"dynamic_axes": ["x"]}, "expected a mapping"),
        ({"file": io.StringIO()}, "expected a path or a binary file"),
        ({"external_data": True}, "need a path"),
        ({"example_inputs": ()}, "missing the argument `x`"),
        ({"example_inputs": {"forward": X, "reset": ()}}, "has one method"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ArgumentError, match=message):
        to_onnx(script(Counter()), **{"file": io.BytesIO(), "example_inputs": X} | options)


def test_onnx_is_an_extra():
    program = "import sys; sys.modules['onnx'] = None; import recursive; recursive.to_onnx(0, 0, 0)"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "ExportError: to_onnx needs `onnx`\nhint: pip install" in result.stderr
