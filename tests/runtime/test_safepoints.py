"""Python that runs in the middle of a plan sees its assignments, and the plan sees Python's."""

import signal
import threading
import warnings
from contextlib import contextmanager

import numpy as np
import pytest

import recursive
from recursive.slots import unwrap

FOR_EVER = 2_000_000_000
"""Trips that only a change from outside should cut short."""
STOP = False


@contextmanager
def handling(handler):
    """The timer starts again after each call, so the program moves on between any two."""

    def handle(*_):
        handler()
        signal.setitimer(signal.ITIMER_VIRTUAL, interval)

    interval, former = 0.004, signal.signal(signal.SIGVTALRM, handle)
    signal.setitimer(signal.ITIMER_VIRTUAL, interval)
    try:
        yield
    finally:
        interval = 0
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, former)


class Progress:
    def __init__(self):
        self.steps, self.stop = 0, False


class Simulation:
    limit = FOR_EVER

    def __init__(self):
        self.position, self.velocity, self.ticks = np.zeros(1), np.zeros(2), 0
        self.gain, self.stop, self.options, self.queue = 1.0, False, {"stop": False}, [0]
        self.phase = "idle"

    def is_done(self):
        return False

    def forward(self, n):
        self.phase = "running"
        for _ in range(n):
            self.position[0] += 1
            self.velocity = self.velocity + 1
            self.ticks += 1
            if self.ticks < 0:
                self.gain = 0.5
            if self.stop or STOP or self.options["stop"] or self.queue[0] or self.is_done():
                break
            if self.ticks > Simulation.limit:
                break

    def report(self, n):
        self.progress = progress = Progress()
        for _ in range(n):
            progress.steps += 1
            self.position[0] += 1
            if progress.stop or self.stop:
                break
        return progress


def native(cls=Simulation, method="forward", example=(3,)):
    fast = recursive.script(cls(), methods=[method], require_native=True)
    getattr(fast, method).prepare(*example)
    if type(example[0]) is int:
        getattr(fast, method).prepare(example[0] + 1)
    return fast, unwrap(fast)


def test_a_handler_sees_one_moment_and_keeps_what_it_took():
    (fast, model), seen = native(), []

    def look():
        if model.ticks:
            seen.append((model.phase, model.position[0], model.ticks, model.velocity))
            model.stop = len(seen) > 2

    with handling(look):
        fast(FOR_EVER)
    for phase, position, ticks, velocity in seen[:3]:
        assert (phase, position, *velocity) == ("running", ticks, ticks, ticks)
    assert model.ticks == model.position[0] < FOR_EVER


CHANGES = {
    "attribute": lambda model, patch: setattr(model, "stop", True),
    "global": lambda model, patch: patch.setitem(globals(), "STOP", True),
    "entry": lambda model, patch: model.options.update(stop=True),
    "item": lambda model, patch: model.queue.insert(0, 1),
    "class attribute": lambda model, patch: patch.setattr(Simulation, "limit", 0),
    "method": lambda model, patch: setattr(model, "is_done", lambda: True),
}


@pytest.mark.parametrize("what", CHANGES)
def test_a_loop_sees_what_a_handler_changes(what, monkeypatch):
    fast, model = native()

    def change():
        if model.ticks:
            model.gain, model.phase = 7.0, "stopped"
            CHANGES[what](model, monkeypatch)

    with handling(change):
        fast(FOR_EVER)
    assert 0 < model.ticks == model.position[0] < FOR_EVER
    assert (model.gain, model.phase) == (7.0, "stopped")


def test_an_assignment_is_not_made_again_over_a_newer_one():
    (fast, model), changes = native(), []

    def change():
        if model.ticks and not changes:
            model.phase = "seen"
            changes.append(model.ticks)
        elif changes:
            model.stop = True

    with handling(change):
        fast(FOR_EVER)
    assert model.phase == "seen"


def test_a_new_object_that_a_handler_takes_stays_the_same_object():
    (fast, model), taken = native(method="report"), []

    def look():
        if taken:
            model.stop = True
        elif hasattr(model, "progress"):
            taken.append(model.progress)

    with handling(look):
        result = fast.report(FOR_EVER)
    assert unwrap(result) is taken[0] is model.progress
    assert taken[0].steps == model.position[0]


def test_a_new_object_that_a_handler_changes():
    fast, model = native(method="report")
    with handling(lambda: hasattr(model, "progress") and setattr(model.progress, "stop", True)):
        assert fast.report(FOR_EVER).steps < FOR_EVER


def test_another_thread_follows_a_loop_and_stops_it():
    fast, model = native()
    worker = threading.Thread(target=fast, args=(FOR_EVER,))
    worker.start()
    while not model.ticks:
        pass
    model.stop = True
    worker.join()
    assert model.ticks < FOR_EVER


class Counting:
    def __init__(self):
        self.calls, self.weight = 0, np.ones((200, 200))

    def forward(self, x):
        y = x @ self.weight
        self.calls += 1
        return y


def test_threads_lose_no_count_to_a_large_product():
    x = np.ones((200, 200))
    fast, model = native(Counting, example=(x,))
    threads = [threading.Thread(target=lambda: [fast(x) for _ in range(40)]) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert model.calls == 120


class Summarising:
    def __init__(self):
        self.calls, self.gain = 0, 1.0

    def forward(self, x):
        self.calls += 1
        middle = np.nanmedian(x)
        return np.isnan(middle) * self.gain + self.calls


def test_python_that_a_library_calls_sees_and_changes_the_state():
    def run(call, model):
        def show(*_):
            model.gain, model.calls = 10.0 * model.calls, model.calls + 100

        with warnings.catch_warnings():
            warnings.simplefilter("always")
            warnings.showwarning = show
            return [call(x) for x in (np.ones(3), np.full(3, np.nan), np.ones(3))], model.calls

    fast, plain = recursive.script(Summarising()), Summarising()
    assert run(fast, unwrap(fast)) == run(plain.forward, plain)
    assert "python_call" in str(fast.graph_for(np.ones(3)))


class Crew:
    def __init__(self):
        self.members = [Progress() for _ in range(40)]

    def forward(self, n):
        for _ in range(n):
            for member in self.members:
                member.steps += 1
                if member.stop:
                    return True
        return False


def test_the_items_of_a_long_list_are_read_again():
    fast, crew = native(Crew)
    with handling(lambda: setattr(crew.members[7], "stop", crew.members[7].steps > 0)):
        assert fast(5_000_000)


def test_a_handler_makes_errors_of_warnings():
    def divide_when_told(model, n):
        for _ in range(n):
            model.position[0] += 1
            if model.velocity[0]:
                break
        return model.position / 0

    def change():
        if model.position[0]:
            warnings.simplefilter("error")
            model.velocity[0] = 1

    fast, model = recursive.script(divide_when_told, require_native=True), Simulation()
    fast.prepare(model, FOR_EVER)
    with warnings.catch_warnings(), handling(change), pytest.raises(RuntimeWarning):
        fast(model, FOR_EVER)


class Maze:
    def __init__(self, length):
        self.next = np.append(np.arange(1, length), -1)


class Mazes:
    def __init__(self):
        self.mazes, self.done = [Maze(9) for _ in range(20)], 0

    def forward(self, starts, ends):
        for i in range(len(starts)):
            total = 0.0
            for maze in self.mazes:
                node = starts[i]
                while maze.next[node] >= 0:
                    node = maze.next[node]
                total += node
            ends[i] = total
            self.done += 1


@pytest.mark.parametrize("is_in_place", [False, True])
def test_walks_that_were_taken_ahead_are_taken_again(is_in_place):
    starts, ends, changed_at = np.zeros(200_000, int), np.zeros(200_000), []
    fast, model = native(Mazes, example=(starts, ends))
    assert "scope" in str(fast.graph_for(starts, ends))

    def shorten():
        if model.done and not changed_at:
            changed_at.append(model.done)
            for maze in model.mazes:
                maze.next = maze.next if is_in_place else maze.next.copy()
                maze.next[2] = -1

    with handling(shorten):
        fast(starts, ends)
    (row,) = changed_at
    assert {*ends[:row]} == {20 * 8} and {*ends[row + 1 :]} == {20 * 2}


class Stages:
    def __init__(self):
        self.count, self.gain = 0, 0.5

    def forward(self, x):
        a, b, s, t = np.empty(len(x)), np.empty(len(x)), 0.0, 0.0
        for i in range(len(x)):
            a[i] = i
            self.count += 1
        for i in range(len(x)):
            a[i] = s = s * self.gain + a[i]
        for i in range(len(x)):
            b[i] = t = t * self.gain + a[i]
        return b[-1]


def test_joined_loops_do_not_go_back_past_an_assignment_that_was_made():
    x = np.zeros(6_000_000, bool)
    (fast, model), seen = native(Stages, example=(x,)), []
    with handling(lambda: seen.append(model.count)):
        fast(x)
    partial = [count for count in seen if 0 < count < len(x)]
    assert len(partial) == len(set(partial)) and model.count == len(x)
