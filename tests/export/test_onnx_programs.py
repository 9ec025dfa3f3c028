"""Programs of many shapes give in ONNX Runtime what they give in Python, call after call."""

import collections
import dataclasses
import io

import numpy as np
import pytest
from onnx_runs import Exported, assert_close, check

import recursive

X, Y = np.array([1.0, -2.0, 3.0, 0.5]), np.array([-1.0, -0.5, 0.25, -4.0])
Pair = collections.namedtuple("Pair", "low high")


def early_returns(x):
    if x.sum() > 0:
        return x * 2
    for k in range(len(x)):
        if x[k] > 0:
            return x + k
    return -x


def tangled_loops(x):
    total, k = 0, 0
    while total < 20:
        k += 1
        for value in x:
            if value < 0:
                continue
            if value * k > 7:
                break
            total += value
        else:
            total += 1
            continue
        total += 5
    return total, k


def writes_through_views(x):
    table = np.zeros((3, 4))
    row, column = table[1], table.T[2]
    row += x
    column[::-1] -= x[:3]
    table.reshape(-1)[::5] = 9
    return table, row, column


def swaps_buffers(x):
    old, new = x.copy(), np.zeros(4)
    for _ in range(5):
        new[1:] = old[:-1] + new[1:]
        old, new = new, old
    return old, new


def writes_one_of_two(x):
    a, b = x.copy(), np.ones(6)
    chosen = a[1:] if x[0] > 0 else b[:3]
    chosen *= 3
    return a, b


def walks_a_view(x):
    whole = x.copy()
    rest = whole[0:]
    while len(rest) > 2:
        rest += 1
        rest = rest[1:]
    return whole


def finds_or_not(x):
    best = None
    for value in x:
        if value > 0.4 and (best is None or value < best):
            best = value
    return 0 if best is None else best


def collects(x):
    kept, sums = [], [0.0]
    for k, value in enumerate(x):
        if value > -1:
            kept.append(x * value)
            sums.append(sums[-1] + k * value)
    kept[len(kept) - 1] = x
    return np.stack(kept), sum(sums)


def gives_a_list(x):
    return [x * value for value in x if value > 0]


def gives_a_structure(x):
    return {"range": Pair(x.min(), x.max()), "rest": [x[1:], None, len(x)]}


@pytest.mark.parametrize(
    "function",
    [
        *(early_returns, tangled_loops, writes_through_views, swaps_buffers, writes_one_of_two),
        *(walks_a_view, finds_or_not, collects, gives_a_list, gives_a_structure),
    ],
)
def test_function(function):
    check(function, (X,), (Y,), (-abs(Y),))


def test_what_a_constant_rules_out_is_not_translated():
    class Dormant:
        def __init__(self):
            self.rate = 0.0

        def forward(self, x):
            level, k = 1.0, 0
            while True:
                if level is None or self.rate > 0.5:
                    return np.spacing(x)
                level, k = None if self.rate > 0 else level * 2, k + 1
                if x[k % 4] > 0:
                    break
            for value in x:
                if value < self.rate:
                    continue
                if self.rate > 0:
                    break
            else:
                return x * k
            return np.spacing(x)

    check(Dormant(), (X,), (Y,), (-X,))


def test_number_whose_dtype_depends_on_the_path():
    exported = Exported(recursive.script(lambda x: x[0] if x[0] > 0 else x[1] > 0), X)
    assert_close(exported(X)["output"], X[0])
    assert_close(exported(-X)["output"], (-X[1] > 0) * 1.0)


def test_branches_and_loops_stay():
    ops = collections.Counter(check(early_returns, (X,)).ops())
    assert ops["If"] >= 2 and ops["Loop"] == 1


def test_result_that_numpy_may_give_as_a_view():
    check(lambda x: x.T.reshape(-1), (np.eye(3, 2),), (np.eye(1, 2),), dynamic_axes={"x": 0})


class Layer:
    def __init__(self, seed):
        self.weight, self.calls = np.random.default_rng(seed).normal(size=(4, 4)), 0
        self.seen = np.zeros(4)

    def __call__(self, x):
        self.calls += 1
        self.seen += x
        return np.tanh(x @ self.weight) * self.calls + self.seen


class Deep:
    def __init__(self, depth=6):
        self.layers = [Layer(seed) for seed in range(depth)]

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


class Experts(Deep):
    def forward(self, x):
        return self.layers[x.argmax()](x)


class Ring:
    """A list in the state, written at a position that moves."""

    def __init__(self):
        self.taps, self.at, self.is_first = [0.0] * 3, 0, True

    def forward(self, x):
        self.taps[self.at] = x[0] if self.is_first else x[1]
        self.at, self.is_first = (self.at + 1) % 3, False
        return self.taps[0] - self.taps[1] + 2 * self.taps[2]


class Latch:
    """It writes before it reads."""

    def __init__(self):
        self.is_set, self.place = False, 0

    def forward(self, x):
        if x[0] < 0:
            self.is_set, self.place = True, 2
        return x[self.place] * 2 if self.is_set else x[0]


class Window:
    def __init__(self):
        self.recent = collections.deque([0.0] * 3, maxlen=3)

    def forward(self, x):
        for sample in x[:2]:
            self.recent.append(sample)
        return sum(self.recent) - self.recent[0]


@dataclasses.dataclass
class Moments:
    mean: np.ndarray
    count: int


class Nested:
    def __init__(self):
        self.moments, self.table = Moments(np.zeros(4), 0), {"peak": 0.0}
        self.hidden = self.start = (np.ones(4), np.ones(4))

    def forward(self, x):
        self.moments.count += 1
        self.moments = Moments(self.moments.mean + x / self.moments.count, self.moments.count)
        self.table["peak"] = max(self.table["peak"], x.max())
        self.hidden = self.hidden[1] * x, self.hidden[0] + self.start[0]
        return self.moments.mean * self.table["peak"] + self.hidden[0]


class Growing:
    def __init__(self):
        self.keys = np.zeros((0, 4))

    def forward(self, x):
        self.keys = np.concatenate([self.keys, x[None]])
        return (self.keys @ x).max()


class Smoother:
    """Its state starts as a Python number, and becomes a float32."""

    def __init__(self):
        self.level = 0

    def forward(self, x):
        for sample in x.astype(np.float32):
            self.level += 0.25 * (sample - self.level)
        return x.astype(np.float32) - self.level


class Shared:
    """Two names for one array, and two arrays that change places."""

    def __init__(self):
        self.total = self.same = np.zeros(4)
        self.front, self.back = np.zeros(4), np.ones(4)

    def forward(self, x):
        self.total[:] += x
        self.back[:] = self.front + x
        self.front, self.back = self.back, self.front
        return self.same * self.front + self.back


class Remembers:
    def __init__(self):
        self.x, self.rate, self.random = None, 0.0, np.random.default_rng(0)

    def forward(self, x):
        self.x = x * 2
        return x * self.random.random(4) if self.rate > 0 else x


@pytest.mark.parametrize(
    "cls", [Deep, Experts, Ring, Latch, Window, Nested, Growing, Smoother, Shared]
)
def test_state_over_several_calls(cls):
    check(cls(), (X,), (Y,), (X[::-1],), (X,), (-Y,))


def test_layers_are_unrolled_unless_they_are_very_many():
    assert "Loop" not in Exported(recursive.script(Deep()), X).ops()

    class Gains:
        def __init__(self):
            self.gains = [Pair(np.full(4, k / 70), k) for k in range(70)]

        def forward(self, x):
            for gain in self.gains:
                x = x * gain.low + gain.high
            return x

    assert "Loop" in check(Gains(), (X,)).ops()


def test_state_that_is_never_read_is_only_an_output():
    exported = check(Remembers(), (X,))
    assert (exported.inputs, exported.outputs) == (["x"], ["output", "self.x.next"])
    assert_close(exported(Y)["self.x.next"], Y * 2)


def test_argument_that_is_written_comes_out_again():
    def accumulate(total, x):
        total[1:] += x[1:]

    found = check(accumulate, (X, Y))(X, Y)
    assert list(found) == ["total.next"]
    assert_close(found["total.next"], X + Y * [0, 1, 1, 1])


def test_numbers_and_flags_are_inputs():
    def power(x, times, negate, scale):
        for _ in range(times):
            x = x * scale
        return -x if negate else x

    check(power, (X, 2, True, 0.5), (Y, 0, False, 3.0), (X, 5, False, -1.0))


def loaded(model):
    recursive.save(recursive.script(model), archive := io.BytesIO())
    return recursive.load(io.BytesIO(archive.getvalue()))


@pytest.mark.parametrize(
    "prepare",
    [
        loaded,
        lambda model: recursive.freeze(recursive.script(model)),
        lambda model: recursive.trace(model, (X,)),
        lambda model: recursive.script(model, optimize=False),
        lambda model: recursive.script(model).forward,
    ],
    ids=["loaded", "frozen", "traced", "unoptimised", "method"],
)
def test_every_kind_of_module(prepare):
    exported = check(Deep(2), (X,), (Y,), (X,), prepare=prepare)
    assert exported.inputs[0] == "x" and "layers.1.seen" in exported.inputs
    assert {x.name for x in exported.model.graph.initializer} == {
        "layers.0.weight",
        "layers.1.weight",
    }


def test_one_divided_by_an_integer_survives_the_optimiser_of_onnx_runtime():
    def rolls(x, n):
        return np.roll(x, 1), 1 // n * n, 1 // n.astype(np.uint64) * np.uint64(7)

    divisors = np.array([1, -1, 2, -5])
    check(rolls, (np.arange(5.0), divisors), (np.arange(3.0), divisors), dynamic_axes={"x": [0]})
