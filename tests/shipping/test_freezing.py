import copy
import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import recursive
from recursive import ArgumentError, Module, Parameter, Sequential, freeze, replicate, script

X = np.arange(3.0)


class Affine(Module):
    def __init__(self):
        super().__init__()
        self.weight = Parameter(np.eye(3))
        self.weight[0, 1] = 2
        self.bias = np.ones(3)
        self.gain = 0.375

    def forward(self, x):
        y = x @ self.weight + self.bias
        y *= 0.0 if self.training else self.gain
        return y


class Smoother:
    def __init__(self):
        self.net = Sequential(Affine(), Affine())
        self.table = {"offset": np.full(3, 2.0)}
        self.level = np.zeros(3)
        self.calls = 0
        self.rng = np.random.default_rng(0)

    def forward(self, x):
        self.calls += 1
        self.level += self.net(x) + self.table["offset"]
        return self.level / self.calls


@pytest.mark.parametrize("optimize", [False, True])
def test_frozen_module_agrees_with_eval_mode_and_keeps_its_written_state(optimize):
    frozen, eager = freeze(script(Smoother(), optimize=optimize)), Smoother()
    eager.net.eval()
    for _ in range(3):
        assert_allclose(frozen(X), eager.forward(X))
    assert list(frozen.state_dict()) == ["level"]
    assert not any(module.training for module in frozen.modules())
    frozen.calls, frozen.level, frozen.rng = 0, np.zeros(3), None
    assert_allclose(frozen(X), eager.net(X) + 2)


def test_source_and_frozen_module_are_independent():
    fast = script(Affine())
    frozen = freeze(fast)
    expected = frozen(X)
    fast.weight[...] = fast.gain = 5
    assert fast.training
    assert_array_equal(frozen(X), expected)


@pytest.mark.parametrize(
    "derive", [lambda m: m, freeze, copy.deepcopy, lambda m: replicate(m, 1)[0]]
)
def test_constants_cannot_be_changed(derive):
    frozen = derive(freeze(script(Smoother())))
    layer = frozen.net[0]
    for owner, name in [(layer, "gain"), (layer, "weight"), (frozen, "net"), (frozen, "training")]:
        with pytest.raises(ArgumentError, match=f"{name} is a constant of a frozen module"):
            setattr(owner, name, getattr(owner, name))
    for change in (frozen.train, lambda: frozen.astype(np.float32)):
        with pytest.raises(ArgumentError, match="frozen"):
            change()
    for array in (layer.weight, frozen.table["offset"]):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
    assert not frozen.eval().training


def test_numbers_fold_only_once_frozen():
    fast = script(Affine()).eval()
    loads = [str(module.graph_for(X)).count("unbox") for module in (fast, freeze(fast))]
    assert loads[1] == loads[0] - 1
    assert "0.375" in str(freeze(fast).graph_for(X))


def test_a_write_that_no_method_shows_still_takes_effect():
    class Hooked:
        def __init__(self):
            self.gain = 2.0

        def forward(self, x, hook=None):
            if hook:
                hook(self)
            return x * self.gain

    def triple(model):
        model.gain = 3.0

    frozen = freeze(script(Hooked()))
    assert [frozen(X)[1], frozen(X, triple)[1], frozen(X)[1]] == [2, 3, 3]


def bump(scale, array):
    array += scale


class Base:
    def __init__(self):
        self.a, self.b = np.zeros(3), np.ones(3)
        self.rows = [self.a]

    def forward(self):
        self.write(self)
        return self.a + self.b

    def add(self, source, target):
        target += source

    @staticmethod
    def clear(array):
        array[:] = -1

    @classmethod
    def raise_all(cls, array):
        array += 1

    @property
    def head(self):
        return self.a[:2]

    def each(self):
        yield self.a


def by_item(m):
    m.a[0] += m.b[0]


def by_view(m):
    view = m.a.reshape(1, 3).T if m.b[0] else None
    view += m.b[:, None]


def by_out(m):
    np.add(m.a, m.b, out=m.a)


def by_positional_out(m):
    np.add(m.a, m.b, m.a)


def by_method_out(m):
    m.b.cumsum(0, None, m.a)


def by_fill(m):
    fill = m.a.fill
    fill(m.b.sum())


def by_copyto(m):
    np.copyto(m.a, m.b)


def by_ufunc_at(m):
    np.add.at(m.a, [0], m.b[0])


def by_function(m):
    bump(m.b, array=m.a)


def by_method(m):
    m.add(m.b, m.a)


def by_static_method(m):
    Base.clear(m.a)


def by_class_method(m):
    Base.raise_all(m.a)


def by_property(m):
    m.head[:] = 4


def by_generator(m):
    for array in m.each():
        array += m.b


def by_container(m):
    for _, row in enumerate([*m.rows]):
        row += m.b


def by_loop_carried(m):
    current = m.b + 1
    for _ in range(2):
        current += 1
        current = m.a


def by_closure(m):
    array = np.asarray(m.a)
    (lambda: array.fill(2))()


def by_rebinding(m):
    m.a = m.a + m.b


def by_getattr(m):
    getattr(m, "a")[0] = 1  # noqa: B009


def by_other_library(m):
    operator.setitem(m.a, 0, 7)


@recursive.ignore
def by_ignored_code(m):
    m.a -= m.b


@pytest.mark.parametrize("write", [fn for name, fn in [*globals().items()] if name[:3] == "by_"])
def test_what_is_written_stays_state_and_what_is_read_does_not(write):
    eager = Base()
    eager.write = write
    frozen = freeze(script(eager, optimize=False))
    for _ in range(2):
        assert_array_equal(frozen(), eager.forward())
    assert "a" in frozen.state_dict()
    assert "b" not in frozen.state_dict()


def test_an_array_stays_writable_with_whatever_may_write_its_memory():
    class Flat:
        def __init__(self):
            self.flat, self.spare = np.zeros(4), np.zeros(2)
            self.half = self.flat[:2]
            self.reset = self.spare.fill

        def forward(self):
            self.flat += 1
            self.reset(self.flat[0].item())
            return self.half + self.spare

    frozen = freeze(script(Flat(), optimize=False))
    assert [frozen().tolist() for _ in range(2)] == [[2, 2], [4, 4]]


def test_a_method_that_writes_by_reflection_leaves_all_state_writable():
    class Trainer(Affine):
        def decay(self):
            for parameter in self.parameters():
                parameter *= 0.5

    frozen = freeze(script(Trainer(), optimize=False))
    frozen.decay()
    assert frozen.weight[0, 1] == 1


def test_only_a_scripted_module_can_be_frozen():
    with pytest.raises(ArgumentError, match="expected a scripted module, found Affine"):
        freeze(Affine())
