"""Compiling spends its time only where that makes code faster."""

import os
import subprocess
import sys

import numpy as np
import pytest

import recursive
from recursive.core.backends.llvm import jit, optimiser


@pytest.fixture
def modules(monkeypatch):
    """The text of each module that is loaded."""
    texts, load = [], jit.Translation.load

    def record(translation, *exports, **options):
        texts.append(translation._text)
        return load(translation, *exports, **options)

    monkeypatch.setattr(jit.Translation, "load", record)
    return texts


def straight(x):
    return np.tanh(x) * 2 + x.sum()


def over_arrays(x):
    for _ in range(100):
        x = np.tanh(x)
    return x


def over_scalars(x):
    for i in range(1, len(x)):
        x[i] += x[i - 1]
    return x


def running_total(x):
    return x.cumsum()


def nested(x):
    for _ in range(100):
        over_scalars(x)[:] /= 50
    return x


def over_objects(x):
    items = []
    for value in x:
        items.append(value * 2)
    return items


def moving_data(x):
    out = np.empty(len(x))
    for i in range(len(x)):
        out[i] = x[i]
    return out


@pytest.mark.parametrize(
    ("function", "is_full"),
    [
        *((it, True) for it in (over_scalars, running_total, nested)),
        *((it, False) for it in (straight, over_arrays, over_objects, moving_data)),
    ],
)
def test_only_loops_over_scalars_get_all_the_passes(modules, function, is_full):
    result = recursive.script(function, require_native=True)(np.linspace(0, 1, 50))
    np.testing.assert_allclose(result, function(np.linspace(0, 1, 50)))
    assert (f" {optimiser.HOT} " in modules[-1]) == is_full


def test_the_helpers_that_a_plan_is_the_first_to_need_are_one_module(modules):
    def flatten(x):
        return x.ravel()[::2], x + x

    fast = recursive.script(flatten, require_native=True)
    fast(np.ones(3))
    modules.clear()
    view, doubled = fast(np.ones((2,) * 7, np.uint16))
    assert (view.sum(), doubled.sum()) == (64, 256)
    library, _ = modules
    assert library.count("\ndefine ") > 2


def test_a_first_result_imports_nothing_that_it_does_not_use(tmp_path):
    (program := tmp_path / "program.py").write_text(
        "import sys, numpy as np, recursive\n"
        "def double(x): return [x[i] * 2 for i in range(len(x))][1] + x\n"
        "before = set(sys.modules)\n"
        "assert recursive.script(double, require_native=True)(np.ones(2)).sum() == 6\n"
        "print(*set(sys.modules) - before)\n"
    )
    environment = os.environ | {"RECURSIVE_CACHE_DIR": ""}
    imported = subprocess.check_output([sys.executable, program], env=environment, text=True)
    ours = "core.drawing", "core.autodiff", "core.backends.onnx", "report", "tracing", "exporting"
    assert set(imported.split()) & {"numpy.ma", *(f"recursive.{it}" for it in ours)} == set()
