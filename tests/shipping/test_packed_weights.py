"""A frozen module's matrices are sealed, and packed for products once."""

import copy
import functools
import pickle
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from archives import reloaded
from numpy.testing import assert_allclose, assert_array_equal

import recursive
from recursive import freeze, replicate, script
from recursive.slots import unwrap


def normal(*shape, dtype="f4", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


class Dense:
    def __init__(self, weight):
        self.weight = weight

    def forward(self, x):
        return np.tanh(x @ self.weight)


class Parts(Dense):
    def forward(self, x):
        w = self.weight
        return x @ w.T[:300], x @ w[::-1, 3:203], np.einsum("...k,kn->...n", x, w)


class Stack:
    def __init__(self, depth):
        self.layers = [Dense(normal(150, 150, seed=seed) / 12) for seed in range(depth)]

    def forward(self, x):
        for layer in self.layers:
            x = layer.forward(x)
        return x


def is_packed(module, *inputs):
    return "panels" in str(module.graph_for(*inputs))


@pytest.mark.parametrize(
    ("shape", "dtype", "order"),
    [((300, 1000), "f4", "C"), ((513, 77), "f8", "F"), ((7, 2500), "f4", "F")],
)
def test_packed_products_match_numpy(shape, dtype, order):
    model = Dense(np.asarray(normal(*shape, dtype=dtype) / 20, order=order))
    frozen = freeze(script(model))
    assert frozen.weight.strides == model.weight.strides
    for rows in [(20,), (3,), (0,), (1,), (300,), (2, 9)]:
        x = normal(*rows, shape[0], dtype=dtype)
        assert_allclose(frozen(x), model.forward(x), atol=1e-5)
    assert is_packed(frozen, x)


def test_a_packed_product_takes_any_number_of_rows():
    class Selective(Dense):
        def forward(self, x, count):
            return x[:count] @ self.weight

    model, x = Selective(normal(600, 100)), normal(600, 9).T
    frozen = freeze(script(model))
    for count in (9, 2, 1, 0):
        assert_allclose(frozen(x, count), model.forward(x, count), atol=1e-4)
    assert is_packed(frozen, x, 1)


def test_each_view_of_a_weight_has_panels_of_its_own():
    model, x = Parts(normal(300, 300)), normal(5, 300)
    frozen = freeze(script(model))
    for found, expected in zip(frozen(x), model.forward(x), strict=True):
        assert_allclose(found, expected, atol=1e-4)
    assert str(frozen.graph_for(x)).count("panels(") == 3


def test_layers_in_a_loop_are_packed():
    frozen, x = freeze(script(Stack(7))), normal(4, 150)
    assert is_packed(frozen, x)
    assert_allclose(frozen(x), Stack(7).forward(x), atol=1e-5)


@pytest.mark.parametrize(
    "derive",
    [
        freeze,
        copy.deepcopy,
        reloaded,
        lambda module: replicate(module, 1)[0],
        lambda module: pickle.loads(pickle.dumps(module)),
    ],
)
def test_a_packed_weight_stays_packed_and_can_never_be_written(derive):
    source, x = freeze(script(Dense(normal(200, 200)))), normal(4, 200)
    frozen = derive(source)
    assert is_packed(frozen, x)
    assert_array_equal(frozen(x), source(x))
    for array in (frozen.weight, frozen.weight[1:]):
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.flags.writeable = True


def test_a_frozen_module_saved_in_format_1_still_loads_and_packs():
    frozen, x = recursive.load(Path(__file__).with_name("v1-frozen.rsm")), np.ones((4, 130), "f4")
    assert is_packed(frozen, x)
    assert_array_equal(frozen(x), x @ (np.arange(130 * 130) % 7).reshape(130, 130))


def test_a_plan_for_sealed_weights_does_not_trust_one_that_is_merely_read_only():
    def product(x, weight):
        return x @ weight

    compiled, x, plain = script(product), normal(4, 200), normal(200, 200, seed=1)
    frozen = freeze(script(Dense(normal(200, 200)))).weight
    assert is_packed(compiled, x, frozen)
    compiled(x, frozen)
    for _ in range(2):
        plain.flags.writeable = True
        plain += 1
        plain.flags.writeable = False
        assert_allclose(compiled(x, plain), x @ plain, atol=1e-4)


def test_a_window_that_moves_leaves_a_bounded_number_of_copies():
    class Sliding(Dense):
        def forward(self, x, start):
            return x @ self.weight[start:][:150].reshape(150, 150)

    model, x = Sliding(normal(400, 150)), normal(4, 150)
    frozen = freeze(script(model))
    for start in range(100):
        assert_allclose(frozen(x, start), model.forward(x, start), atol=1e-4)
    kept = [panels.nbytes for panels in frozen.weight.base._panels.values()]
    assert 3 < len(kept) < 10


def test_packing_runs_no_python_that_could_see_pending_assignments():
    class Counting(Dense):
        def forward(self, x):
            self.calls += 1
            self.seen += 1
            return x @ self.weight

    model, x, seen = Counting(normal(200, 200)), normal(4, 200), set()
    model.calls, model.seen = 0, np.zeros(1)
    frozen = freeze(script(model))
    frozen.forward.prepare(x)
    state = unwrap(frozen)
    sys.setprofile(lambda *_: seen.add((state.calls, state.seen[0])))
    try:
        frozen(x)
    finally:
        sys.setprofile(None)
    assert seen == {(0, 0), (1, 1)} and frozen.weight.base._panels


def test_loaded_code_cannot_reach_the_panels():
    class Prying(Dense):
        def forward(self, name):
            return getattr(self.weight.base, name)

    loaded = reloaded(script(Prying(freeze(script(Dense(normal(200, 200)))).weight)))
    with pytest.raises(recursive.ArchiveError):
        loaded("_panels")


@pytest.mark.parametrize(
    "view", [lambda it: it, np.ravel, lambda it: it.T[3], lambda it: next(iter(it))]
)
def test_ufunc_at_cannot_write_behind_the_panels(view):
    model = Dense(normal(200, 200))
    model.others = {"a": [normal(200, 200)]}
    frozen = freeze(script(model))
    for weight in (view(frozen.weight), view(frozen.others["a"][0])):
        with pytest.raises(ValueError, match="read-only"):
            np.add.at(weight, ([0],) * weight.ndim, 1)
    assert frozen.weight is frozen.weight
    assert_array_equal(frozen.weight, model.weight, strict=True)
    with pytest.raises(recursive.ArgumentError, match="constant of a frozen module"):
        frozen.others["a"].clear()


@pytest.mark.parametrize("view", [np.asarray, lambda it: np.asarray(it.T)[5:]])
def test_a_product_sees_what_ufunc_at_writes_through_a_plain_view(view):
    model, x = Dense(normal(200, 200) / 20), normal(4, 200)
    frozen = freeze(script(model))
    assert is_packed(frozen, x)
    frozen(x)
    for weight in (model.weight, frozen.weight):
        np.add.at(view(weight), ([0], [0]), 1)
    del weight
    assert_allclose(frozen(x), model.forward(x), atol=1e-5)
    kept = view(model.weight), view(frozen.weight)
    for _ in range(2):
        for weight in kept:
            np.subtract.at(weight, ([1], [1]), 1)
        assert_allclose(frozen(x), model.forward(x), atol=1e-5)


@pytest.mark.parametrize("derive", [lambda module: replicate(module, 1)[0], reloaded])
def test_a_product_sees_what_ufunc_at_writes_through_a_result(derive):
    class Lending(Dense):
        def row(self):
            return self.weight[0]

        def rows(self):
            return 1, (self.weight[1],)

    model, x = Lending(normal(200, 200) / 20), normal(4, 200)
    frozen = derive(freeze(script(model, methods=["row", "rows"])))
    for take in (lambda it: it.row(), lambda it: it.rows()[1][0]) * 2:
        frozen(x)
        for module in (model, frozen):
            np.add.at(take(module), [0], 1)
        assert_allclose(frozen(x), model.forward(x), atol=1e-5)


@pytest.mark.parametrize("pack", [lambda it: [it], lambda it: {0: it}])
def test_a_product_sees_what_ufunc_at_writes_through_an_item_of_a_result(pack):
    class Lending(Dense):
        def rows(self, pack):
            return 1, [pack(self.weight[1])]

    model, x = Lending(normal(200, 200) / 20), normal(4, 200)
    frozen = freeze(script(model))
    for _ in range(2):
        frozen(x)
        for module in (model, frozen):
            np.add.at(module.rows(pack)[1][0][0], [0], 1)
        assert_allclose(frozen(x), model.forward(x), atol=1e-5)


def test_the_usual_call_runs_no_python():
    frozen, x, events = freeze(script(Dense(normal(200, 200)))), normal(4, 200), []
    for _ in range(3):
        frozen(x)
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        frozen(x)
    finally:
        sys.setprofile(None)
    assert "call" not in events


class Leaking(Dense):
    def to_callback(self, box):
        box.callback(self.weight[0])

    def itself(self, box):
        box.model = self

    def to_attribute(self, box):
        box.row = self.weight[0]

    def to_list(self, box):
        box.rows.append(self.weight[0])

    def in_object(self, box):
        return types.SimpleNamespace(row=self.weight[0])


def from_outside(box):
    box.row = box.model.weight[0]


def bump(row):
    np.add.at(row, [0], 1)


@pytest.mark.parametrize(
    "leak",
    [
        lambda model, box: model.to_callback(box),
        lambda model, box: (model.itself(box), box.use(), bump(box.model.weight[0])),
        lambda model, box: (model.to_attribute(box), box.use(), bump(box.row)),
        lambda model, box: (model.to_list(box), box.use(), bump(box.rows.pop())),
        lambda model, box: bump(model.in_object(box).row),
        lambda model, box: bump(vars(model)["weight"][0]),
        lambda model, box: (script(from_outside)(box), box.use(), bump(box.row)),
    ],
)
def test_a_product_sees_what_ufunc_at_writes_however_the_weight_got_out(leak):
    plain, x = Leaking(normal(200, 200) / 20), normal(4, 200)
    frozen = freeze(script(plain))
    for model in (plain, frozen):
        use = functools.partial(model.forward, x)
        use()
        leak(model, types.SimpleNamespace(callback=bump, rows=[], model=model, use=use))
    assert_allclose(frozen(x), plain.forward(x), atol=1e-5)


def test_a_native_model_that_keeps_state_packs_once():
    class Remembering(Stack):
        def forward(self, x, name):
            self.last, self.calls = x, self.calls + 1
            self.seen.append((name, y := Stack.forward(self, x)))
            return {"y": y, "all": [x, self.calls]}

    model, x = Remembering(2), normal(4, 150)
    model.last, model.calls, model.seen = x, 0, []
    frozen = freeze(script(model))
    for _ in range(3):
        frozen(x, "a")
    assert frozen.layers[0].__target__.weight.base._fresh
