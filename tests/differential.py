"""Runs the same calls on plain Python, the base tier and native code, and compares what shows.

    assert_same_behaviour(Filter, lambda: [(np.ones(3),), (np.ones((2, 3)).T,)])

After each call it compares the result or the exception's type, the arguments, the attributes, and
every earlier result: exact types, values (a zero's sign too), dtypes, shapes, memory order,
writeability, which objects are the same one, and which arrays share memory.
"""

import collections
import contextlib
import itertools
import math
import types
import warnings
from dataclasses import dataclass
from unittest import mock

import numpy as np
from numpy.lib.array_utils import byte_bounds

import recursive
from recursive.core.analysis import costs
from recursive.core.backends.llvm.arrays import stencils
from recursive.core.objects.instances import attributes
from recursive.core.passes import memory
from recursive.core.passes.kernels import fusion, piecewise, tiling
from recursive.core.rules.numpy import gathers
from recursive.core.runtime import plan_cache
from recursive.slots import unwrap

_WITHOUT_IDENTITY = (int, str, bytes, range, slice, np.dtype, types.NoneType)


@dataclass(frozen=True)
class Summary:
    fully_native: bool
    """What `explain` said of the first call."""
    raised: list
    """For each call, the type of its exception, or None."""


def assert_same_behaviour(target, calls, *, method="forward", rtol=0.0, **options):
    """`target` is a function, or a class (or `partial`) that makes a model from no arguments.

    `calls()` makes a fresh list of argument tuples for each tier. `rtol` is for floats that went
    through reductions or maths functions. `options` go to `script`.
    """
    is_function = isinstance(target, types.FunctionType)

    def scripted(optimize):
        if is_function:
            return recursive.script(target, optimize=optimize, **options), None
        module = recursive.script(target(), methods=[method], optimize=optimize, **options)
        return getattr(module, method), unwrap(module)

    model = None if is_function else target()
    expected = observe(target if is_function else getattr(model, method), model, calls())
    compare("optimize=False", observe(*scripted(False), calls()), expected, rtol)
    entry, state = scripted(True)
    arguments = calls()
    fully_native = recursive.explain(entry, *arguments[0]).fully_native
    with mock.patch.object(plan_cache, "WARM_UP", 0):  # so that a few calls reach every region
        compare("optimize=True", observe(entry, state, arguments), expected, rtol)
    return Summary(fully_native, [facts["raised"] for facts in expected])


@contextlib.contextmanager
def everything_is_large():
    """Give arrays of a few elements the tiles, bands and threads that large ones get."""
    with (
        mock.patch.multiple(costs, WORTH_THREADS=1, STREAMED_BYTES=1, STREAMED_SIDE=2),
        mock.patch.object(tiling, "SMALLEST_START", 1),
        mock.patch.multiple(memory, MAX_STACK_ARRAY=16, LARGE_BYTES=24),
        mock.patch.object(fusion, "MIN_STAGED", 2),
        mock.patch.multiple(piecewise, SMALLEST_JOIN=1, LONG=1),
        mock.patch.object(gathers, "MANY", 0),
        mock.patch.multiple(stencils, BAND_BYTES=1, BANDS_IN_GROUP=3),
    ):
        yield


def observe(function, state, calls):
    """For each call, all that can be seen after it, as `{place: fact}`."""
    results, observations = [], []
    for arguments in calls:
        error = None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # native code gives no floating-point warnings
            warnings.simplefilter("error", recursive.CompilerWarning)
            try:
                results.append(function(*arguments))
            except Exception as raised:
                results.append(None)
                error = raised
        facts = Facts(error)
        facts.add("self", state)
        facts.add("arguments", calls[: len(results)])
        facts.add("results", results)
        observations.append(facts)
    return observations


class Facts(dict):
    """`label` gives what stands for a class or a function, where each run has its own.

    `identity` gives one number for all the forms that an object has.
    """

    def __init__(self, error, label=lambda definition: definition, identity=id):
        super().__init__(raised=None if error is None else type(error))
        self.error, self._label, self._identity = error, label, identity
        self._seen, self._arrays = {}, []

    def add(self, place, value):
        value = unwrap(value)
        self[f"type of {place}"] = self._label(type(value))
        if isinstance(value, (float, complex, np.generic)):
            self[place] = np.array(value)
        elif isinstance(value, tuple):
            self._add_items(place, enumerate(value))
        elif isinstance(value, (type, types.FunctionType)):
            self[place] = self._label(value)
        elif isinstance(value, _WITHOUT_IDENTITY):
            self[place] = value
        elif (key := self._identity(value)) in self._seen:
            self[f"identity of {place}"] = self._seen[key][0]
        else:
            self._seen[key] = place, value
            self[f"identity of {place}"] = place
            self._add_contents(place, value)

    def _add_contents(self, place, value):
        if isinstance(value, np.ndarray):
            self._add_array(place, value)
        elif isinstance(value, dict):
            self._add_items(place, value.items())
        elif isinstance(value, (list, collections.deque)):
            self._add_items(place, enumerate(value))
        elif isinstance(value, set):
            self[place] = set(value)
        elif isinstance(value, np.random.Generator):
            self.add(f"{place}.state", value.bit_generator.state)
        elif isinstance(value, np.random.RandomState):
            self.add(f"{place}.state", value.get_state())
        elif not isinstance(value, (types.MethodType, np.ufunc)):
            held = dict(attributes(value))
            if held.get("training") is True:  # what conversion gives a module that has none
                del held["training"]
            self[f"attributes of {place}"] = list(held)
            for name, item in held.items():
                self.add(f"{place}.{name}", item)

    def _add_items(self, place, items):
        items = list(items)
        self[f"keys of {place}"] = [key for key, _ in items]
        for key, item in items:
            self.add(f"{place}[{key!r}]", item)

    def _add_array(self, place, array):
        self[f"dtype and shape of {place}"] = array.dtype, array.shape
        if array.dtype == object:  # each run has its own
            self._add_items(place, enumerate(array.flat))
        else:
            self[place] = np.array(array)
        self[f"writeability of {place}"] = array.flags.writeable
        self[f"memory order of {place}"] = _memory_order(array)
        start, end = byte_bounds(array)
        self[f"what shares memory with {place}"] = [
            other
            for other, held, low, high in self._arrays
            if low < end and start < high and np.shares_memory(array, held)
        ]
        self._arrays.append((place, array, start, end))


def _memory_order(array):
    """The axes from slowest to fastest, without those whose stride means nothing."""
    axes = [axis for axis, size in enumerate(array.shape) if size > 1 and array.size]
    order = sorted(axes, key=lambda axis: -abs(array.strides[axis])) if len(axes) > 1 else axes
    return order, {"C": array.flags.c_contiguous, "F": array.flags.f_contiguous}


def compare(tier, actual, expected, rtol=0.0):
    for number, (found, wanted) in enumerate(zip(actual, expected, strict=True)):
        for place in dict.fromkeys(itertools.chain(wanted, found)):
            ours, theirs = found.get(place, "absent"), wanted.get(place, "absent")
            if ours is not theirs and not _agree(ours, theirs, rtol):
                raise AssertionError(
                    f"{tier}, after call {number}: {place} differs\n"
                    f"compiled: {ours!r}\n  Python: {theirs!r}"
                ) from (found.error or wanted.error)


def _agree(ours, theirs, rtol):
    if not (isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray)):
        return type(ours) is type(theirs) and ours == theirs
    if (ours.dtype, ours.shape, ours.tobytes()) == (theirs.dtype, theirs.shape, theirs.tobytes()):
        return True
    if theirs.dtype.kind not in "fc":
        return np.array_equal(ours, theirs)
    if rtol:
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=math.ulp(0))
        return np.allclose(ours, theirs, rtol, rtol * scale, equal_nan=True)
    signs_agree = (np.signbit(ours.real) == np.signbit(theirs.real)) | np.isnan(theirs)
    return np.array_equal(ours, theirs, equal_nan=True) and signs_agree.all()
