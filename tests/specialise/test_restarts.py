"""A wrong guess costs a new attempt only if something has relied on it."""

import numpy as np
import pytest
from differential import assert_same_behaviour

import recursive
from recursive.core.runtime import plans
from recursive.core.specialise import specialiser


class Log:
    def __init__(self):
        self.level, self.count, self.highs, self.lows = 0.0, 0, [1.0], [2.0]

    def updates(self, x):
        self.level = 0.5 * self.level + float(x[self.count])
        self.count += 1

    def appends(self, x):
        self.highs.append(float(x.max()))
        self.lows.append(float(x.min()))
        return self.highs[-2] - self.lows[-2]

    def collects(self, x):
        self.count += 1
        doubles = [2 * it for it in x]
        self.highs.append(float(len(doubles)))
        return doubles, [it + self.count for it in x]

    def reads_first(self, x):
        self.highs.append(float(len(self.highs) + len(self.lows)))
        self.lows.append(self.highs[-1])

    def extends_in_place(self, x):
        highs = self.highs
        for it in x:
            highs += [float(it)]
            highs += [0.0]
        return highs[0]


@pytest.mark.parametrize(
    ("method", "attempts"),
    [("updates", 1), ("appends", 1), ("collects", 1), ("reads_first", 2), ("extends_in_place", 2)],
)
def test_attempts(method, attempts, monkeypatch):
    def calls():
        return [(np.arange(40.0) + k,) for k in range(3)]

    assert assert_same_behaviour(Log, calls, method=method).fully_native
    made, attempt = [], specialiser._attempt
    monkeypatch.setattr(specialiser, "_attempt", lambda *it: made.append(it) or attempt(*it))
    getattr(recursive.script(Log(), methods=[method]), method).graph_for(*calls()[0])
    assert len(made) == attempts


def visits_cells(grid, total):
    for row, column in sorted({(0, 1), (1, 0), (2, 2)}):
        seen = {row}
        for k in range(len(grid)):
            total += grid[row, k] * grid[k, column]
        seen.add(column)
    return total


def test_a_region_takes_no_variable_of_a_loop_for_a_constant(monkeypatch):
    built, build = [], plans.build
    monkeypatch.setattr(plans, "build", lambda *args: built.append(args[0]) or build(*args))
    grid = np.arange(9.0).reshape(3, 3)
    assert recursive.script(visits_cells)(grid, np.float64(0)) == visits_cells(grid, np.float64(0))
    assert len(built) == 1
