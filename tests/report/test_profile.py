"""`profile`. The heavy line of each call does a hundred times the work of the others."""

import contextlib
import io
import itertools
import math
import queue
import sys
import types

import numpy as np
import pytest

import recursive
from recursive import profile, script
from recursive.core.runtime import sampling

CALLS = []


class Model:
    def __init__(self):
        self.queue = [1.0]

    def forward(self, x):
        y = x[:8] + 1
        total = 0.0
        for value in x:
            total += math.sin(math.exp(math.cos(value))) ** value  # heavy
        return total + y[0]

    def fused(self, x):
        y = np.sin(np.exp(np.cos(np.tanh(np.log(np.arctan(np.exp(x)))))))  # heavy
        return y + 1

    def in_python(self, x):
        x[0] = self.queue.pop() + np.random.rand()
        CALLS.append(1)
        z = np.fft.fft(x[:8])
        y = (x + 1j) ** z[0]  # heavy
        return y, z


@pytest.fixture(autouse=True)
def _briefly(monkeypatch):
    monkeypatch.setattr(sampling, "_ENOUGH_SAMPLES", 300)


@pytest.mark.parametrize("name", ["forward", "fused", "in_python"])
def test_the_heavy_line_has_the_largest_share_and_nothing_changes(name):
    fast, x = script(Model()), np.linspace(0, 1, 50_000)
    stream, threads = np.random.get_state()[1:3], recursive.get_num_threads()
    report = profile(getattr(fast, name), x)
    lines = [line for it in report.to_dict()["functions"] for line in it["lines"]]
    heaviest = max(lines, key=lambda line: line["share"])
    assert heaviest["text"].endswith("# heavy"), report
    assert sum(line["share"] for line in lines) == pytest.approx(1)
    assert (shown := f"{heaviest['share']:.1%}") in str(report) and shown in report.to_html()
    assert (fast.queue, CALLS, x[0], recursive.get_num_threads()) == ([1.0], [], 0, threads)
    np.testing.assert_equal(np.random.get_state()[1:3], stream)


SETTINGS = types.ModuleType("settings")
SETTINGS.calls = 0
RNG, BYTES, TEXT, IDS = np.random.default_rng(0), bytearray(), io.StringIO(), itertools.count()


@script
def remember(seen=[]):  # noqa: B006
    seen.append(1)
    CALLS.append(1)


class Meddler:
    count, log = 0, []

    def __init__(self):
        self.ids, self.rows, self.inbox = itertools.count(), iter([1.0]), queue.Queue()
        self.scale = recursive.Parameter(np.ones(1))

    def forward(self, x, error):
        global CREATED
        CREATED = next(self.ids)
        Meddler.count += 1
        SETTINGS.calls += 1
        self.log.append(RNG.spawn(1))
        BYTES.append(1)
        TEXT.write("a")
        remember()
        print("called")
        x += 1
        if error and CREATED == 3:
            raise error

    def numbered(self):
        return next(IDS)

    def read(self):
        return next(self.rows)

    def receive(self):
        return self.inbox.get()


@pytest.mark.parametrize("error", [None, KeyboardInterrupt])
def test_all_that_the_call_reaches_is_put_back(error, capsys):
    fast, x, tracer = script(Meddler()), np.zeros(1), sys.gettrace()
    with pytest.raises(error) if error else contextlib.nullcontext():
        profile(fast, x, error)
    assert (Meddler.count, Meddler.log, SETTINGS.calls, x[0], next(fast.ids)) == (0, [], 0, 0, 0)
    assert (BYTES, TEXT.getvalue(), CALLS, remember.original.__defaults__) == (b"", "", [], ([],))
    assert RNG.bit_generator.seed_seq.n_children_spawned == 0 and "CREATED" not in globals()
    assert sys.gettrace() is tracer and capsys.readouterr().out == "called\n"


@pytest.mark.parametrize(
    ("name", "place"), [("numbered", "IDS"), ("read", "self.rows"), ("receive", "self.inbox")]
)
def test_what_cannot_be_put_back_is_refused(name, place):
    with pytest.raises(recursive.ArgumentError, match=f"`{place}` is .* cannot be put back"):
        profile(getattr(script(Meddler()), name))


def test_an_iterator_cannot_be_repeated():
    with pytest.raises(recursive.ArgumentError, match="pass a list"):
        profile(script(Model()), iter([1.0]))
