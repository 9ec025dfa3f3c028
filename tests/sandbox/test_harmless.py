"""Ordinary code gives the same answers when it is confined."""

import abc
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import gc
import heapq
import inspect
import logging
import math
import operator
import random
import sys
import types
import typing
import warnings
from collections.abc import Mapping

import numpy as np
import pytest
from archives import reloaded
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from numpy.typing import NDArray

from recursive.core.runtime import Executor
from recursive.core.sandbox import new_sandbox

Point = collections.namedtuple("Point", "x y")


class Mode(enum.Enum):
    FAST = 1


@dataclasses.dataclass
class Options:
    rate: float = 0.5
    sizes: list = dataclasses.field(default_factory=list)


class Layer:
    made = 0

    def __init__(self, weight):
        super().__init__()
        self.weight = self.tied = weight
        self.generator = np.random.default_rng(0)
        self.history = collections.deque([weight], 3)

    @property
    def size(self):
        return self.weight.size

    def forward(self, x, scale=2):
        if isinstance(x, (list, np.ndarray)) and type(x) is np.ndarray and hasattr(x, "shape"):
            return (self.weight * x).sum() * scale + getattr(self, "bias", math.pi)
        return None


class Shares(Layer):
    def __deepcopy__(self, memo):
        made = memo[id(self)] = self.__class__.__new__(self.__class__)
        memo[id(self.weight)] = self.weight
        made.__dict__.update(copy.deepcopy(self.__dict__, memo))
        return made


class Tagged(np.ndarray):
    def __new__(cls, size):
        made = super().__new__(cls, size)
        made[:], made.tag = 1, "new"
        return made

    def __array_finalize__(self, source):
        self.tag = getattr(source, "tag", None)


def copies(x):
    layer = Layer(x)
    twin, shallow, sharing = copy.deepcopy(layer), copy.copy(layer), copy.deepcopy(Shares(x))
    aliases = twin.weight is twin.tied is twin.history[0], twin.weight is x, shallow.weight is x
    return aliases, sharing.weight is x, twin.generator.random() == layer.generator.random()


def namespaces(x):
    layer = Layer(x)
    layer.__dict__.update(bias=1.0)
    vars(layer)["extra"] = 2
    type(layer).made = 0
    return sorted(layer.__dict__), layer.extra, isinstance(vars(layer), dict), layer.forward(x)


def quietly(x):
    with warnings.catch_warnings(record=True) as log, np.errstate(all="ignore"):
        warnings.simplefilter("always")
        warnings.warn("careful", UserWarning, stacklevel=1)
        np.testing.assert_allclose(x / 0, x * np.inf)
    logging.getLogger(__name__).debug("%s", x)
    print(end="", file=sys.stderr)
    return str(log[0].message)


def decorated(x):
    @functools.wraps(copies)
    def wrapper():
        wrapper.calls += 1

    @contextlib.contextmanager
    def opened():
        yield wrapper

    wrapper.calls = 0
    with opened() as call:
        call()
    return wrapper.__name__, wrapper.calls, functools.lru_cache(2)(abs)(-1)


def restores_generators(x):
    legacy, modern = np.random.RandomState(0), np.random.default_rng(0)
    states, first = (legacy.get_state(), modern.bit_generator.state), legacy.randn()
    legacy.set_state(states[0])
    modern.bit_generator.state = states[1]
    return first == legacy.randn(), modern.integers(9), random.Random(0).gauss(0, 1)


def handles(x):
    try:
        return x.missing
    except AttributeError as error:
        return type(error).__name__, error.args[0].endswith("'missing'")


def matches(x):
    match Point(x, 1):
        case Point(np.ndarray(shape=(size,)), int(y)):
            return size, y


def imports(x):
    from math import sqrt

    import numpy.linalg

    x = x.copy()
    x.shape, x.flags.writeable = (3, 1), False
    return sqrt(numpy.linalg.norm(x)), np.linalg.eigh(x @ x.T).eigenvalues.shape


PROGRAMS = [
    lambda x: np.ndarray.__new__(Tagged, (2,), float, x, 8).tolist(),
    *(copies, namespaces, quietly, decorated, restores_generators, handles, matches, imports),
    lambda x: (Layer(x).size, Layer(x).__class__.__name__, type(x).__name__, x.dtype.kind),
    lambda x: (Tagged(2)[:1].tag, type(Tagged(2).view(np.ndarray)) is type(x), np.ndarray(2).shape),
    lambda x: (
        np.ma.masked_less(x, 2).mean(),
        copy.deepcopy(np.ma.masked_less(x, 2)).mask.tolist(),
    ),
    lambda x: (as_strided(x[1:], (3,), (0,)).tolist(), sliding_window_view(x, 2).tolist()),
    lambda x: (np.r_[0, x].tolist(), np.frombuffer(x.tobytes()).tolist(), x[1:].base is x),
    lambda x: (
        inspect.getfullargspec(Layer(x).forward)[:4],
        [*inspect.signature(Layer).parameters],
    ),
    lambda x: typing.cast(NDArray[np.float64], x).tolist(),
    lambda x: (typing.cast(typing.Optional[np.ndarray], 1), isinstance({}, Mapping)),  # noqa: UP045
    lambda x: (isinstance(x, np.ndarray | None), issubclass(Tagged, np.ndarray), callable(type)),
    lambda x: (isinstance(Layer, type), hasattr(x, "tofile"), hasattr(np, "no_such_function")),
    lambda x: "{.shape[0]:{}d} {y.real!r} {{}}".format(x, 3, y=1.5),
    lambda x: (operator.attrgetter("T.shape", "ndim")(x), list(map(str.upper, "ab"))),
    lambda x: (Mode(1).name, Mode.FAST.value, list(Mode.__members__), Point(1, 2)._replace(x=3)),
    lambda x: dataclasses.asdict(dataclasses.replace(Options(), sizes=[Point(1, 2)])),
    lambda x: (copy.deepcopy(types.SimpleNamespace(a=[1])).a, dict.fromkeys("a"), sys.maxsize),
    lambda x: (collections.Counter("aab").most_common(1), heapq.nsmallest(1, x), np.add.reduce(x)),
    lambda x: (np.finfo(x.dtype).eps, np.vectorize(lambda v: v + 1)(x).tolist(), np.poly1d(x)(2)),
    lambda x: (globals()["Point"](1, 2), hasattr(Layer(x), "__len__"), getattr(x, "tag", None)),
]


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda fn: f"line{fn.__code__.co_firstlineno}")
def test_same_answer_as_plain_python(program, optimize):
    x = np.array([1.0, 2.0, 3.0])
    actual = Executor(optimize, sandbox=new_sandbox()).entry(program).call(x)
    assert actual == program(x)


def test_confined_numerics_stay_native():
    layer, x = Layer(np.ones(3)), np.arange(3.0)
    entry = Executor(require_native=True, sandbox=new_sandbox()).entry(Layer.forward)
    assert entry.call(layer, x) == layer.forward(x)


class Shaped(abc.ABC):  # noqa: B024
    @classmethod
    def __subclasshook__(cls, other):
        if cls is not Shaped:
            return super().__subclasshook__(other)
        return any("shape" in base.__dict__ for base in other.__mro__) or NotImplemented


class Boxed(Shaped):
    pass


def test_a_subclass_hook_answers_for_its_own_class_only():
    def classify(x):
        return [isinstance(it, cls) for it in (x, 1, Boxed()) for cls in (Shaped, Boxed)]

    module = reloaded(classify)
    assert module(np.ones(1)) == classify(np.ones(1))


def test_the_hosts_own_tests_never_run_a_loaded_hook(capsys):
    def make():
        class Greedy(collections.abc.Sized):
            @classmethod
            def __subclasshook__(cls, other):
                print("asked")
                return NotImplemented

        return lambda x: isinstance(x, Greedy)

    module = reloaded(make())
    gc.collect()
    assert not isinstance(type("Fresh", (), {})(), collections.abc.Sized)
    before = capsys.readouterr().out.count("asked")
    assert before <= 1  # the original's, if it is still alive
    assert not module(1)
    assert "asked" in capsys.readouterr().out
