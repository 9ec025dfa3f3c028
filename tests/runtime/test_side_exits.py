"""Leaving native code midway: no effect is lost or done twice, and errors look like Python's."""

import _thread
import threading
import time
import traceback

import numpy as np
import pytest
from differential import assert_same_behaviour

import recursive
from recursive.slots import unwrap


class Stage:
    def __init__(self):
        self.product, self.steps = 1, 0

    def step(self, factor, out, i):
        self.steps += 1
        out[i] += 1
        self.product *= factor
        return self.product % 7


class Growth:
    def __init__(self):
        self.stage, self.log = Stage(), []

    def forward(self, factors, out):
        total = 0
        for repeat in range(2):
            for i, factor in enumerate(factors):
                total += self.stage.step(int(factor), out, i) * (repeat + 1)
                self.log.append(total)
        return total


@pytest.mark.parametrize("factor", [2, 2**9, 2**20, 2**62])
@pytest.mark.parametrize("room", [6, 4])
def test_overflow_or_error_in_an_inlined_call_inside_loops(factor, room):
    summary = assert_same_behaviour(Growth, lambda: [(np.full(6, factor), np.zeros(room))] * 2)
    assert summary.fully_native
    assert summary.raised == [IndexError if room < 6 else None] * 2


class Account:
    def __init__(self, opening):
        self.opened = True
        self.balance = opening * opening


def open_account(opening):
    return Account(opening), sum(opening * i for i in range(5))


def test_exit_inside_a_constructor_gives_the_object():
    assert assert_same_behaviour(open_account, lambda: [(3,), (4,), (2**62,)]).fully_native


def read_past(x, n):
    total = 0.0
    for i in range(n):
        total += element(x, i)
    return total


def element(x, i):
    return x[i]  # the failing line


def test_traceback_has_the_users_lines_and_numpys_message():
    scripted = recursive.script(read_past, require_native=True)
    scripted(np.ones(3), 2), scripted(np.ones(3), 3)
    with pytest.raises(IndexError, match="index 3 is out of bounds for axis 0") as caught:
        scripted(np.ones(3), 5)
    lines = [frame.line for frame in traceback.extract_tb(caught.tb) if frame.filename == __file__]
    assert lines[1:] == ["total += element(x, i)", "return x[i]  # the failing line"]


class Spinner:
    def __init__(self):
        self.turns, self.stopped = 0, False

    def forward(self, limit):
        try:
            while self.turns != limit:
                self.turns += 2
        finally:
            self.stopped = True


def test_interrupt_stops_a_native_loop_and_keeps_its_state(interruptible):
    spinner = recursive.script(Spinner(), require_native=True, example_inputs=(-1,))
    state, seen = unwrap(spinner), []

    def interrupt_once_it_spins():
        while not state.turns:
            time.sleep(0.001)
        seen.append(state.turns)
        _thread.interrupt_main()

    with pytest.raises(KeyboardInterrupt):
        threading.Thread(target=interrupt_once_it_spins, daemon=True).start()
        spinner(-1)
    assert spinner.turns >= seen[0] > 0
    assert spinner.stopped


def divide(x, y):
    return x / y


def test_errstate_raise_is_honoured():
    scripted = recursive.script(divide)
    assert scripted(np.ones(2), np.zeros(2)).tolist() == [np.inf] * 2
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        scripted(np.ones(2), np.zeros(2))


def or_default(x, i):
    try:
        return x[i] * 2
    except IndexError:
        return 0.0


def test_plan_that_keeps_exiting_stays_right():
    scripted = recursive.script(or_default)
    x = np.arange(3.0)
    assert [scripted(x, i) for i in range(300)] == [or_default(x, i) for i in range(300)]


def size_or_one(value):
    try:
        return len(value)
    except TypeError:
        return 1


def scaled_by_size(x, value):
    return x * size_or_one(value)


def scaled_by_rank(x, value):
    try:
        rank = value.ndim
    except AttributeError:
        rank = 0
    return x * rank


@pytest.mark.parametrize("function", [scaled_by_size, scaled_by_rank])
def test_an_error_that_is_always_handled_is_a_cut_and_no_exit(function):
    x, compiled = np.ones(3), recursive.script(function)
    assert_same_behaviour(function, lambda: [(x, 2.0), (x, x), (x, 2.0), (x, None)])
    report = recursive.explain(compiled, x, 2.0)
    assert not report.raises and "always ends in its handler" in report.graph_breaks[0].reason
    assert recursive.explain(compiled, x, x).fully_native


def test_an_error_that_is_always_translated_still_raises():
    def size(value):
        try:
            return len(value)
        except TypeError as error:
            raise ValueError("no size") from error

    assert recursive.explain(recursive.script(size), 2.0).raises
