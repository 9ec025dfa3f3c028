import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file, save_file

from recursive import ArgumentError, Parameter, script


class Tied:
    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.encode = Parameter(rng.random((3, 4), np.float32))
        self.again = self.encode
        self.decode = self.encode.T
        self.strided = rng.random(12)[::-3]
        self.table = {"steps": np.array(seed, np.int8), "none": np.zeros((0, 2))}
        self.fixed = np.broadcast_to(rng.random(1), 3)

    def forward(self, x):
        hidden = x @ self.again * self.strided + self.table["steps"]
        return hidden @ self.decode + self.fixed


X = np.arange(3.0)


def snapshot(module):
    return {name: array.tobytes() for name, array in module.state_dict().items()}


def test_a_safetensors_file_carries_tied_and_strided_arrays(tmp_path):
    source, target = script(Tied(1), optimize=False), script(Tied(2), optimize=False)
    save_file(source.state_dict(), tmp_path / "weights.safetensors")
    stored = load_file(tmp_path / "weights.safetensors")
    assert_array_equal(stored["decode"], Tied(1).decode)
    assert_array_equal(stored["strided"], Tied(1).strided)
    assert target.load_state_dict(stored) == ([], [])
    assert_array_equal(target(X), Tied(1).forward(X))
    assert target.again is target.encode
    assert np.shares_memory(target.decode, target.encode)


def test_only_an_array_out_of_c_order_is_a_copy_and_it_refuses_writes():
    fast = script(Tied(1))
    state = fast.state_dict()
    assert state["encode"] is fast.encode
    with pytest.raises(ValueError, match="read-only"):
        state["decode"][0] = 0


def test_every_fault_is_reported_at_once_and_nothing_changes():
    fast = script(Tied(1))
    before, state = snapshot(fast), script(Tied(2)).state_dict()
    del state["strided"]
    state["extra"] = X
    state["fixed"] = np.zeros(4)
    state["again"] = np.full((3, 4), 1e300)
    state["table.steps"] = np.array(300)
    state["table.none"] = [[1], [1, 2]]
    with pytest.raises(ArgumentError) as caught:
        fast.load_state_dict(state)
    for fault in (
        "`strided` is missing",
        "`extra` is unexpected",
        "`fixed`: expected shape (3,), found (4,)",
        "`again`: it has values that float32 cannot hold",
        "`table.steps`: it has values that int8 cannot hold",
        "`table.none`: ",
    ):
        assert fault in str(caught.value)
    assert snapshot(fast) == before


def test_a_file_that_holds_a_tied_array_once_loads_when_not_strict():
    fast = script(Tied(1))
    keys = fast.load_state_dict({"encode": np.ones((3, 4))}, strict=False)
    assert {"again", "decode"} <= set(keys.missing_keys)
    assert_array_equal(fast.decode, np.ones((4, 3), np.float32), strict=True)


def test_astype_and_deepcopy_keep_ties_and_leave_their_source_alone():
    fast = script(Tied(1))
    before = snapshot(fast)
    cast = copy.deepcopy(fast).astype(np.float16)
    cast.encode[0, 1] = 7
    assert cast.decode[1, 0] == cast.again[0, 1] == 7
    assert (cast.decode.dtype, cast.table["steps"].dtype) == (np.float16, np.int8)
    assert [name for name, _ in cast.named_parameters()] == ["encode"]
    assert snapshot(fast) == before


def test_a_string_is_never_cut_short():
    (model := Tied(1)).labels = np.array(["a", "b"])
    fast = script(model)
    with pytest.raises(ArgumentError, match="`labels`: it has values that <U1 cannot hold"):
        fast.load_state_dict({"labels": np.array(["long", "er"])}, strict=False)
    fast.load_state_dict({"labels": np.array(["c", "d"], "U5")}, strict=False)
    assert fast.labels.tolist() == ["c", "d"]


@pytest.mark.parametrize(
    ("dtype", "fits", "does_not"),
    [
        ("f4", [0.5, np.nan, -np.inf], [0.1, 0, 0]),
        ("c8", [0.5j, 1, 2], [0.1j, 0, 0]),
        ("f8", [2**53, 0, -1], [2**53 + 1, 0, 0]),
        ("m8[s]", np.array([1000, "NaT", 0], "m8[ms]"), np.array([1500, 0, 0], "m8[ms]")),
    ],
)
def test_a_value_is_never_rounded(dtype, fits, does_not):
    (model := Tied(1)).data = np.zeros(3, dtype)
    fast = script(model, optimize=False)
    fast.load_state_dict({"data": fits}, strict=False)
    with pytest.raises(ArgumentError, match=r"`data`: it has values that .* cannot hold"):
        fast.load_state_dict({"data": does_not}, strict=False)
    assert_array_equal(fast.data, fits)


@pytest.mark.parametrize("name", ["again", "decode"])
def test_tied_arrays_take_no_values_that_differ(name):
    fast = script(Tied(1), optimize=False)
    before, state = snapshot(fast), script(Tied(2), optimize=False).state_dict()
    state[name] = state[name] + 1
    with pytest.raises(ArgumentError, match=rf"`{name}`.* share memory, but their values differ"):
        fast.load_state_dict(state)
    assert snapshot(fast) == before


@pytest.mark.parametrize(
    "read",
    [dict, lambda it: it, lambda it: dict(it.items()), lambda it: pickle.loads(pickle.dumps(it))],
)
def test_a_state_dict_follows_an_array_out_of_c_order(read):
    fast = script(Tied(1), optimize=False)
    state = fast.state_dict()
    fast.encode[0, 1] = 7
    assert read(state)["decode"][1, 0] == 7


def test_an_optimiser_over_a_state_dict_trains_a_transposed_parameter():
    class Halving:
        def __init__(self, state):
            self.state = state

        def forward(self):
            self.state["decode"] *= 0.5

    fast = script(Tied(1), optimize=False)
    script(Halving(fast.state_dict()), require_native=True)()
    assert_array_equal(fast.encode, Tied(1).encode * 0.5)
