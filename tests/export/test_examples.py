"""What the exporters share."""

import pickle

import numpy as np
import pytest

import recursive
from recursive.exporting.examples import examples_of, state_paths
from recursive.slots import unwrap


class Layer:
    def __init__(self):
        self.weight, self.history = np.ones(2), [0.0]


class Net:
    def __init__(self):
        self.layers, self.table = [Layer()], {"a": np.zeros(2)}

    def forward(self, x, gain=2.0, bias=0.0):
        return x * gain + bias

    def show(self, x):
        print(x)
        print(x + 1)


def test_example_tells_given_arguments_from_defaults():
    (example,) = examples_of(recursive.script(Net()), (np.ones(2), 3.0), "export")
    assert (example.name, example.given) == ("forward", {1: "x", 2: "gain"})
    assert example.arguments[2:] == [3.0, 0.0]


def test_state_is_named_as_in_the_state_dict():
    paths = state_paths(unwrap(recursive.script(Net())))
    expected = ["", "layers", "layers.0", "layers.0.history", "layers.0.weight", "table", "table.a"]
    assert sorted(paths.values()) == expected


def test_error_lists_every_place_and_survives_pickling():
    (example,) = examples_of(recursive.script(Net()), {"show": np.ones(2)}, "export")
    error = recursive.ExportError(
        "no", [found.as_error() for found in example.specialise().obstacles]
    )
    text = str(pickle.loads(pickle.dumps(error)))
    assert "print(x)" in text and "print(x + 1)" in text


def test_only_what_is_scripted_can_be_exported():
    with pytest.raises(recursive.ArgumentError, match=r"hint: export\(script"):
        examples_of(Net(), (), "export")
