"""Quick code gives way to optimised code, and no result shows which of them has run."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import recursive
from recursive.core.backends.cpython import frame, lowering
from recursive.core.backends.llvm import jit, optimiser, osr, tiers
from recursive.core.support.locking import COMPILER

pytestmark = pytest.mark.skipif(not jit.has_quick_code(), reason="this machine has one tier")
X = np.linspace(0.1, 3, 24)


@pytest.fixture
def compiled(monkeypatch):
    """For each plan that LLVM has been given, what was made of it."""
    made, generate = [], optimiser.object_file

    def record(text, machine):
        if f"@{osr.RESUME}(" in text:
            made.append("resumption")
        elif '@"entry"' in text:
            made.append("quick" if machine.is_quick else "optimised")
        return generate(text, machine)

    tiers.finish_hot_code()
    monkeypatch.setattr(optimiser, "object_file", record)
    return made


@pytest.fixture
def frequent_pauses(monkeypatch):
    for module in (frame, lowering):
        monkeypatch.setattr(module, "SAFEPOINT_INTERVAL", 2000)


def test_a_hot_plan_is_soon_optimised_and_gives_the_same_bits(compiled):
    def layer(x):
        grid = np.tanh(x.reshape(4, 6) * 1.0625) @ np.exp(-x).reshape(6, 4)
        return np.sin(grid).astype(np.float32).sum(0) / np.log1p(x).mean()

    fast = recursive.script(layer, require_native=True)
    first = fast(X)
    assert compiled == ["quick"]
    assert {fast(X).tobytes() for _ in range(12 * tiers.MOST_PATIENCE)} == {first.tobytes()}
    assert compiled == ["quick", "optimised"]
    np.testing.assert_allclose(first, layer(X), rtol=1e-6)


def wander(x, n):
    small, best, steps, total = np.zeros(3), None, [], 0.25
    while len(steps) < n[0]:
        for i in range(n[1]):
            small[i % 3] += x[i % 24]
            if best is None or small[0] * 0.5 > best:
                best = small[0] - total
        x = x[::-1] * 0.75 + 0.5
        total += x[0]
        steps.append(total)
    return x, small, best, steps


def test_a_long_first_call_moves_to_optimised_code(compiled, frequent_pauses, monkeypatch):
    monkeypatch.setattr(tiers.QuickCode, "optimise", lambda _: None)  # so both calls start quick
    fast = recursive.script(wander, require_native=True)
    for counts in (np.array([3, 2000]), np.array([400, 0])):  # in the inner loop, then the outer
        np.testing.assert_equal(fast(X, counts), wander(X, counts))
    assert compiled.count("resumption") == 2


def test_ctrl_c_during_that_move_is_raised_with_the_state_written(frequent_pauses, monkeypatch):
    class Counter:
        def __init__(self):
            self.count = 0

        def forward(self, n):
            while self.count < n[0]:
                self.count += 3

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(osr, "resumption", interrupt)
    with pytest.raises(KeyboardInterrupt):
        (fast := recursive.script(Counter(), require_native=True))(np.array([10**6]))
    assert 0 < fast.count < 10**6


def decay(n):
    total = 0.0
    for i in range(n[0]):
        total = total * 0.5 + i
    return total


SHORT, LONG = np.array([2]), np.array([5000])


@pytest.fixture
def quick_decay(compiled, frequent_pauses):
    """It has run only as quick code, whatever other tests have made of its text."""
    tiers._quick.clear()
    tiers._recent.clear()
    (fast := recursive.script(decay, require_native=True))(SHORT)
    assert compiled == ["quick"]
    return fast


def check_until_hot(fast):
    assert fast(LONG) == decay(LONG)
    assert {fast(SHORT) for _ in range(12 * tiers.MOST_PATIENCE)} == {decay(SHORT)}


def test_quick_code_goes_on_if_the_optimiser_fails(quick_decay, monkeypatch):
    monkeypatch.setenv("RECURSIVE_VERIFY", "")
    monkeypatch.setattr(optimiser, "object_file", lambda *_: bytes(1 << 62))  # a MemoryError
    check_until_hot(quick_decay)


def test_no_call_waits_for_ever_for_the_optimiser(quick_decay, compiled, monkeypatch):
    monkeypatch.setattr(tiers, "_LONGEST_WAIT", 0.01)
    monkeypatch.setattr(tiers._thread, "start_new_thread", lambda *_: None)  # as if it were stuck
    check_until_hot(quick_decay)
    assert compiled == ["quick"]


def test_a_move_does_not_wait_for_the_compiler(quick_decay, compiled):
    with ThreadPoolExecutor(1) as caller, COMPILER:
        assert caller.submit(quick_decay, LONG).result(timeout=60) == decay(LONG)
    tiers.finish_hot_code()
    assert compiled == ["quick", "resumption", "optimised"]


def test_with_no_thread_to_be_had_the_caller_optimises(quick_decay, compiled, monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(tiers._thread, "start_new_thread", refuse)
    check_until_hot(quick_decay)
    assert compiled == ["quick", "resumption", "optimised"]


def test_a_plan_that_reads_the_sign_of_its_own_nan_has_one_tier(compiled):
    def signs(x):
        return np.copysign(2.0, -x[0] * x[1])

    assert recursive.script(signs, require_native=True)(X) == -2
    assert compiled == ["optimised"]


def test_large_kernels_never_run_as_quick_code(compiled):
    def total(x):
        return (np.exp(x) * 1.375).sum()

    fast, large = recursive.script(total, require_native=True), np.zeros(1 << 22)
    assert [fast(np.zeros(n)) for n in (2, 3)] == [2.75, 4.125]
    assert compiled == ["quick"] * 2
    assert fast(large) == total(large)
    assert compiled[2:] == ["optimised"]
    assert recursive.script(lambda x: np.exp(x * 1.375).sum())(large) == len(large)
    assert compiled[3:] == ["optimised"]


PROGRAM = """
import os, sys, threading, numpy as np, recursive
def scale(x): return x * 1.5 + 2
threading.stack_size(1 << 16)
fast = recursive.script(scale, require_native=True)
totals = {fast(np.ones(3)).sum() for _ in range(3)}
def go_on(): totals.update(fast(np.ones(3)).sum() for _ in range(1500))
(small := threading.Thread(target=go_on)).start()
small.join()
assert totals == {10.5}
if sys.argv[1] == "fork":
    if not (child := os.fork()):
        os._exit(int(fast(np.ones(4)).sum()))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 14
print("recursive.core.backends.llvm.capi" in sys.modules)
"""


def test_hot_code_survives_small_stacks_and_a_fork_and_is_on_the_disk_at_exit(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    environment = os.environ | {"RECURSIVE_CACHE_DIR": str(tmp_path), "RECURSIVE_VERIFY": ""}
    loads_llvm = [
        subprocess.check_output([sys.executable, program, mode], env=environment, timeout=60)
        for mode in ("fork", "exit")
    ]
    assert loads_llvm == [b"True\n", b"False\n"]
