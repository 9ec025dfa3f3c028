"""What a model keeps between calls, it keeps in the state struct, just as Python would."""

from collections import deque
from dataclasses import dataclass
from enum import Enum

import numpy as np
import pytest
from c_programs import Program, check, needs

import recursive

pytestmark = needs("gcc")
RNG = np.random.default_rng(0)
VECTORS = [(x,) for x in RNG.standard_normal((7, 4))]
TOKENS = [(int(token),) for token in RNG.integers(-4, 4, 12)]


class LazyAverage:
    def __init__(self):
        self.mean, self.previous, self.count, self.total = None, None, 0, 0

    def forward(self, x):
        if self.mean is None:
            self.mean = x.copy()
        self.mean += 0.25 * (x - self.mean)
        change = x if self.previous is None else x - self.previous
        self.previous, self.unread = x, x * 2  # the caller's buffer, which it then frees
        self.count += 1
        self.total += x[0]
        return self.mean, change, self.count, self.total


class Aliased:
    """Two names for one array, views of one buffer, and arrays that trade places."""

    def __init__(self):
        self.whole = np.arange(8.0)
        self.half = self.whole[::-2]
        self.front, self.back, self.twin = np.zeros(4), np.ones(4), np.ones(4)

    def forward(self, x):
        self.whole[:4] += x
        self.twin *= 0.5
        if x[0] > 0:
            self.front = self.twin = self.half + x
        self.front, self.back = self.back, self.front
        return self.half, self.front, self.back


class Cell:
    def __init__(self, scale):
        self.scale, self.h, self.steps, self.delays = scale, np.zeros(4), 0, (0, 0.0)

    def __call__(self, x):
        old, self.h = self.h, np.tanh(self.scale * x + self.h)
        self.steps += 1
        self.delays = x[0], self.delays[0]  # items of other types than at first
        return self.h - old / self.steps + self.delays[1]


class Stacked:
    """So many layers that they are picked at run time, with state that is also named directly."""

    def __init__(self):
        self.cells = [Cell(scale) for scale in np.linspace(0.5, 2, 7).tolist()]

    def forward(self, x):
        for cell in self.cells:
            x = cell(x)
        return x + self.cells[2].h


@dataclass
class Estimate:
    value: np.ndarray
    weight: float


class Rebuilt:
    def __init__(self):
        self.pair, self.recent, self.estimate = None, [], Estimate(np.zeros(4), 1.0)
        self.cache = {}

    def forward(self, x):
        h, c = (x * 0, x) if self.pair is None else self.pair
        self.pair = h + x, c * 0.5 - h
        self.recent = [*self.recent[-1:], x * 2]
        self.estimate = Estimate(self.estimate.value + x, self.estimate.weight / 2)
        self.cache["sum"] = self.cache.get("sum", 0.0) + x.sum()
        return c + sum(self.recent), self.estimate, self.cache["sum"]


class Lists:
    def __init__(self):
        self.ring, self.hidden, self.at = [0.0] * 3, [np.zeros(4), np.ones(4)], 0

    def forward(self, x):
        self.ring[self.at] = float(x[0])
        self.at = (self.at + 1) % 3
        for i in range(2):
            self.hidden[i] = self.hidden[i - 1] * 0.5 + x
        return sum(self.ring), self.hidden[0]


class Window:
    """Sizes that vary, within a bound."""

    def __init__(self):
        self.samples, self.rows = np.zeros(0), np.zeros((2, 4))
        self.latest = deque(maxlen=3)

    def forward(self, x):
        self.samples = np.concatenate([self.samples, x])[-10:]
        self.rows = np.vstack([self.rows, x])
        if len(self.rows) > 4:
            self.rows = self.rows[1:]
        self.latest.append(x)
        if x[0] < 0:
            self.latest.appendleft(self.latest.pop() * 2)
        if x[1] > 0 and len(self.latest) > 1:
            self.latest.popleft()
        recent = np.stack(self.latest).sum(axis=0) + self.latest[0]
        return (self.samples**2).mean(), self.rows.sum(axis=0), x[x > 0].sum(), recent


class Mode(Enum):
    IDLE = 0
    BUSY = 1


class Machine:
    def __init__(self):
        self.mode, self.label, self.level = Mode.IDLE, "low", 0

    def forward(self, token: int):
        if self.mode is Mode.IDLE and token > 0:
            self.mode = Mode.BUSY
        elif token < -2:
            self.mode = Mode.IDLE
        self.level += token * (2 if self.label == "high" else 1)
        self.label = "high" if self.mode is Mode.BUSY else "low"
        return self.level


@pytest.mark.parametrize("cls", [LazyAverage, Aliased, Stacked, Rebuilt, Lists, Window])
def test_state_follows_python(cls, tmp_path):
    check(cls(), VECTORS, tmp_path)


def test_enums_and_strings_in_the_state(tmp_path):
    check(Machine(), TOKENS, tmp_path)


class Tunable:
    def __init__(self):
        self.gain, self.is_muted, self.taps = 1, False, np.ones(4)

    def forward(self, x):
        return x * 0 if self.is_muted else x * self.gain * self.taps

    def tune(self, gain: float, taps):
        self.gain = gain
        self.taps[:] = taps

    def mute(self, is_muted: bool):
        self.is_muted = is_muted


def test_one_method_sees_what_another_wrote(tmp_path):
    (x,), (y,) = VECTORS[:2]
    calls = [(x,), ("tune", 2.5, y), (x,), ("mute", True), (x,), ("mute", False), (y,)]
    check(Tunable(), calls, tmp_path)


class Counting:
    def __init__(self):
        self.table, self.calls, self.refusals, self.last = np.arange(3.0), 0, 0, np.zeros(3)

    def forward(self, token: int):
        self.calls += 1
        self.last = self.last + token
        if token == -1:
            self.refusals += 1
            raise ValueError(f"bad token {token}")
        assert token != 1, "no ones"
        return self.table[token] + 6 // token, self.calls, self.refusals, self.last


def test_an_error_is_a_status_and_leaves_the_state_that_python_leaves(tmp_path):
    results = check(Counting(), [(2,), (3,), (-1,), (1,), (0,), (2,)], tmp_path)
    messages = [failed.message for failed in results[1:5]]
    line = Counting.forward.__code__.co_firstlineno + 7
    assert messages[0].startswith(f"test_native_state.py:{line}: IndexError")
    assert "ValueError" in messages[1]
    assert "AssertionError: no ones" in messages[2]
    assert "ZeroDivisionError" in messages[3]
    assert len({failed.status for failed in results[1:5]}) == 4


class Trimming:
    def __init__(self):
        self.recent = np.zeros(4)

    def forward(self, i: int):
        self.recent = np.append(self.recent, i)
        found = self.recent[i]
        self.recent = self.recent[1:]
        return found


def test_a_state_that_cannot_be_kept_is_never_used(tmp_path):
    program = Program(recursive.script(Trimming()), tmp_path, 4)
    first, raised, later = program([("forward", 4), ("forward", 5), ("forward", 4)])
    assert first == [4] and "IndexError" in raised.message
    assert later.status == 1 and "initialised again" in later.message
