"""A model with every kind of record in every form, from which the fixtures `*-kinds.rsm` come.

`report` uses each of them, and gives plain data whose `repr` does not vary between releases.
"""

import abc
import array
import collections
import contextlib
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import itertools
import logging
import operator
import pathlib
import random
import re
import threading
import types
import uuid
import weakref
from typing import (
    Any,
    Final,
    Generic,
    Literal,
    NamedTuple,
    Protocol,
    TypedDict,
    TypeVar,
    no_type_check,
    overload,
    runtime_checkable,
)

import numpy as np
from numpy.typing import ArrayLike, NDArray

import recursive
from recursive.core.frontend import support

ALLOW = ("pathlib",)
SERIES = ("Chebyshev", "Hermite", "HermiteE", "Laguerre", "Legendre", "Polynomial")
ALGORITHMS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
T = TypeVar("T")
calls = 0


class Mode(enum.IntFlag):
    FAST, EXACT = 1, 2


class Heading(NamedTuple):
    north: float = 0.5


@dataclasses.dataclass(order=True)
class Size:
    height: int = dataclasses.field(default=2, metadata={"unit": "m"})
    marks: list[int] = dataclasses.field(default_factory=list)


class Options(TypedDict):
    depth: int


@runtime_checkable
class Doubler(Protocol):
    def double(self, x): ...


class Stage(abc.ABC):
    __slots__ = ("gain",)

    @abc.abstractmethod
    def apply(self): ...


class Counting(type):
    def __len__(cls):
        return 7


@Stage.register
@functools.total_ordering
class Rank(Generic[T], metaclass=Counting):
    __constants__ = ("step",)
    step = 1

    def __lt__(self, other):
        return self.step < other

    @staticmethod
    def double(x):
        return 2 * x

    @classmethod
    def name(cls):
        return cls.__name__

    @functools.cached_property
    def lazy(self):
        return self.step + 1

    @property
    def next(self):
        return self.step + 2


class Tagged(np.ndarray):
    pass


@functools.singledispatch
def sort_of(x):
    return "other"


@sort_of.register
def _(x: int):
    return "int"


@contextlib.contextmanager
def lend(x):
    yield x


@functools.lru_cache(maxsize=4)
def square(x):
    return x * x


@np.errstate(divide="ignore")
def invert(x):
    return np.float64(1) / x


@overload
def echo(x: int) -> int: ...
@overload
def echo(x: str) -> str: ...
def echo(x, *, times=2):
    return x * times


def hinted(
    a: NDArray[np.float64] | None,
    b: Literal["b"],
    c: dict[str, Any],
    d: tuple[int, str],
    e: Options,
    f: Doubler,
    g: ArrayLike = (),
    h: np.ndarray[tuple[int, Literal[3]], Any] = None,
):
    return b


@no_type_check
def shape_of(x):
    match x:
        case Size(height, marks=[]):
            return height
        case {"a": first, **rest}:
            return {"first": first, **rest}
    try:
        return int(x)
    except [it for it in (ValueError,)][0]:  # noqa: C416, RUF015
        return None


class Cached:
    __version__ = "1.0"

    def __init__(self, size):
        self.size, self.squares = size, [n * n for n in range(size)]

    def __getstate__(self):
        return {"size": self.size}

    def __setstate__(self, state):
        self.__init__(state["size"])


class Ledger(dict):
    def __init__(self, unit):
        self.unit = unit

    def __reduce__(self):
        return Ledger, (self.unit,), {"unit": self.unit.upper()}, None, iter(self.items())


class Stack(list):
    def __reduce__(self):
        return new_stack, (), None, iter(self)


def new_stack():
    return Stack()


class Everything:
    limit: Final = 3

    def __init__(self):
        self.weight = recursive.Parameter(np.arange(6, dtype=np.float32).reshape(2, 3))
        self.layers, self.rank, self.size = recursive.ModuleList(), Rank(), Size()
        self.lock, self.log = threading.Lock(), logging.getLogger("kinds")
        self.parent, self.proxy = weakref.ref(self), weakref.proxy(self.rank)
        self.tagged, self.fixed = np.ones(1).view(Tagged), np.arange(2)
        self.tagged.tag, self.fixed.flags.writeable = "tag", False
        self.arrays = [
            self.weight[::-1, 1],
            np.array([None, (1,)], object),
            np.array(["a", "bc"], "T"),
            np.array([1, 2], ">i2"),
            np.ma.array([1, 2], mask=[0, 1]),
            np.float16(1.5),
        ]
        self.table = np.ones(2, [("a", "i2"), ("b", "f4", (2,))])
        self.plain = [
            *(1 << 70, float("inf"), 1j, b"a", bytearray(b"b"), range(1, 7, 2), slice(1, None)),
            *(fractions.Fraction(1, 3), decimal.Decimal("1.50"), array.array("h", [1, 2])),
            *(datetime.date(2020, 1, 2), datetime.time(3, 4), datetime.datetime(2020, 1, 2, 3)),
            *(datetime.timedelta(1, 2), re.compile("a+", re.I), KeyError("k"), Heading()),
            *({1, 2}, frozenset([3]), collections.deque([1], 4), collections.ChainMap({1: 2})),
            *(types.SimpleNamespace(a=1), types.MappingProxyType({1: 2}), self.size),
        ]
        self.plain += [uuid.UUID(int=5), datetime.timezone(datetime.timedelta(hours=1), "east")]
        self.cached, self.ledger, self.stack = Cached(3), Ledger("M"), Stack([1])
        self.ledger["a"] = 1
        self.twin, self.four = Rank(), square(2)
        self.twin.__dict__ = vars(self.rank)
        self.mappings = collections.OrderedDict(a=1), collections.defaultdict(list, a=[1])
        self.boxed = [type("Boxed", (type(it),), {})(it) for it in (1, 0.5, 1j, "a", b"a")]
        self.modes, self.file = (Mode.FAST, Mode.FAST | Mode.EXACT), pathlib.Path("a")
        self.iterators = iter([1, 2]), itertools.cycle("ab"), itertools.count(5, 2)
        self.getters = (
            operator.attrgetter("real"),
            operator.methodcaller("bit_length"),
            functools.partial(pow, 2),
            np.vectorize(square, otypes="d"),
            np.poly1d([1, 2]),
            *(getattr(np.polynomial, name)([1, 2]) for name in SERIES),
        )
        self.first, self.limits = operator.itemgetter(0), (np.finfo("f4"), np.iinfo("i1"))
        self.bits = [getattr(np.random, name)(1) for name in ALGORITHMS]
        self.draws = np.random.default_rng(1).random, np.random.RandomState(1).rand
        self.python, self.shared = random.Random(1), np.random.mtrand._rand
        self.step_of_traces = support.is_hidden
        offset = next(self.iterators[0])
        self.shift, self.bound = lambda x: x + offset, self.rank.name

    def forward(self, x):
        global calls
        calls += 1
        self.log.debug("called")
        return (self.weight @ x).tolist(), calls

    @recursive.export
    def report(self):
        with lend(self.limit) as limit:
            self.weight[0, 1] += limit
        return (
            [it.tolist() for it in (*self.arrays, self.table["b"])],
            (self.plain, [dict(it) for it in self.mappings], self.boxed, str(self.file)),
            ([int(it) for it in self.modes], [next(it) for it in self.iterators]),
            ([float(it(3)) for it in self.getters], self.first("xy"), self.shift(1), self.bound()),
            ([int(it.bits) for it in self.limits], self.tagged.tag, self.fixed.flags.writeable),
            ([int(it.random_raw()) for it in self.bits], [it() for it in self.draws]),
            (self.python.random(), self.shared.rand() < 1, self.parent() is self, len(self.layers)),
            (self.proxy.lazy, self.rank.next, self.rank >= 0, len(Rank), Rank[int].double(2)),
            (isinstance(self.rank, Stage), isinstance(self.rank, Doubler), self.size < Size(3)),
            (self.cached.squares, Cached.__version__, self.ledger, self.ledger.unit, self.stack),
            (sort_of(1), sort_of("a"), float(invert(0)), echo("a")),
            [shape_of(it) for it in (self.size, {"a": 1, "b": 2}, "a")],
            hinted(None, "b", {}, (1, "a"), {"depth": 1}, self.rank),
        )


def outcome(model):
    return repr([model.forward(np.arange(3.0)), model.report()])
