"""Compare a trace with plain Python, on inputs that it has not seen."""

import copy
import functools
import warnings

import numpy as np
from archives import loaded, saved

import recursive


def array(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def quietly(target, *examples, optimize=False):
    with warnings.catch_warnings():
        warnings.simplefilter("error", recursive.TracerWarning)
        return recursive.trace(target, examples, optimize=optimize)


def sourceless(text, name):
    exec(text, scope := {"np": np, "__name__": "typed_at_a_prompt"})
    return scope[name]


def assert_same(found, expected):
    assert type(found).__name__ == type(expected).__name__
    if isinstance(expected, dict):
        assert_same(list(found.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        assert len(found) == len(expected)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray | np.generic | float):
        np.testing.assert_allclose(found, expected, rtol=1e-6, strict=True)
    elif hasattr(expected, "__dict__"):
        assert_same(vars(found), vars(expected))
    else:
        assert found == expected


def check(target, *calls, optimize=False):
    """Trace on the first call. The trace, and a loaded copy, must then agree on all of them."""
    before = copy.deepcopy(calls[0])
    traced = quietly(target, *calls[0], optimize=optimize)
    assert_same(calls[0], before)
    compile(traced.code, "<code>", "exec")
    load = functools.partial(loaded, allow=["scipy"])
    copies = [traced, load(saved(load(saved(traced))))]
    for call in calls:
        inputs = copy.deepcopy(call)
        expected = getattr(target, "forward", target)(*inputs)
        for each in copies:
            given = copy.deepcopy(call)
            assert_same(each(*given), expected)
            assert_same(given, inputs)
    return traced
