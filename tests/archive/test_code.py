"""Functions and classes mean the same once loaded."""

import abc
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import importlib
import logging
import os
import pickle
import subprocess
import sys
import traceback
from typing import Generic, NamedTuple, Protocol, TypedDict, TypeVar, overload, runtime_checkable

import numpy as np
import pytest
from archives import loaded, members_of, reloaded, saved

import recursive
from recursive import ArchiveError, ArgumentError, export, ignore, is_scripting, script, unused
from samples import EXAMPLES

T = TypeVar("T")
CALLS = 0
SCALE = 2


class Colour(enum.Enum):
    RED, GREEN = (1, "r"), (2, "g")
    SCARLET = RED

    def __init__(self, number, letter):
        self.letter = letter

    def shout(self):
        return self.letter.upper()


class Access(enum.IntFlag):
    READ, WRITE = 1, 2


class Point(NamedTuple):
    x: float
    y: float = 1.0

    def norm(self):
        return abs(self.x) + abs(self.y)


Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True, order=True)
class Key:
    rank: int
    label: str = dataclasses.field(default="k", compare=False)


@dataclasses.dataclass(slots=True)
class Batch:
    size: int = 1
    items: list = dataclasses.field(default_factory=list)
    seed: dataclasses.InitVar[int] = 0

    def __post_init__(self, seed):
        self.items.append(seed)


@dataclasses.dataclass
class Ranked(Batch):
    rank: int = dataclasses.field(default=3, kw_only=True)


class Shape(abc.ABC):
    made = 0

    def __init_subclass__(cls):
        Shape.made += 1

    @abc.abstractmethod
    def area(self): ...

    def describe(self):
        return "shape"


@functools.total_ordering
class Square(Shape):
    __slots__ = ("__side",)

    def __init__(self, side):
        self.__side = side

    def area(self):
        return self.__side**2

    def describe(self):
        return f"square {super().describe()}"

    @property
    def side(self):
        return self.__side

    @side.setter
    def side(self, value):
        self.__side = abs(value)

    @classmethod
    def unit(cls):
        return cls(cls.one())

    @staticmethod
    def one():
        return 1

    def __eq__(self, other):
        return self.side == other.side

    def __lt__(self, other):
        return self.side < other.side


@runtime_checkable
class HasArea(Protocol):
    def area(self): ...


class Stack(Generic[T]):
    @functools.cached_property
    def items(self):
        return []

    def __getattr__(self, name):
        return name.upper()


class Options(TypedDict):
    depth: int


class Tagged(np.ndarray):
    def __array_finalize__(self, parent):
        self.tag = getattr(parent, "tag", None)


class Overflow(ValueError):
    def __init__(self, amount):
        super().__init__(f"over by {amount}")
        self.amount = amount


class Meters(float):
    def doubled(self):
        return self * 2


class Registry(type):
    def describe(cls):
        return cls.__name__.lower()


class Plugin(metaclass=Registry):
    pass


def enums(colour=Colour.GREEN, access=Access.READ | Access.WRITE):
    found = Colour((1, "r")), Colour["SCARLET"].shout(), list(Colour), colour is Colour.GREEN
    return found, access, Access.READ in access, access + 1


def namedtuples(origin=Point(0.0)):  # noqa: B008
    return origin._replace(x=-2).norm(), Point(3), Point._fields, Pair(1, 2)._asdict()


TABLE = {Key(2): "two", Key(1): "one"}


def dataclasses_():
    ranked = copy.deepcopy(Ranked(2, rank=4))
    with contextlib.suppress(dataclasses.FrozenInstanceError):
        Key(1).rank = 2
        return None
    return TABLE[Key(1, "other")], sorted(TABLE), Batch(seed=5), ranked, ranked == Ranked(2, rank=4)


def classes():
    square = Square.unit()
    square.side = -3
    with contextlib.suppress(TypeError):
        return Shape()
    traits = isinstance(square, HasArea), isinstance(1, HasArea), square >= Square(2), Shape.made
    return square.area(), square.describe(), traits, Plugin.describe(), Options(depth=1)


def hooks():
    stack = Stack[int]()
    stack.items.append(1)
    return stack.items, stack.anything


TAGGED = np.arange(3).view(Tagged)
TAGGED.tag = "metres"


def subclasses_of_builtins(length=Meters(1.5)):  # noqa: B008
    try:
        raise Overflow(2)
    except ValueError as error:
        return TAGGED[1:].tag, (TAGGED + 1).tolist(), length.doubled(), error.amount, str(error)


def twice(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return 2 * fn(*args, **kwargs)

    return wrapper


@twice
@functools.lru_cache(maxsize=8)
def triangle(n, /, *, start=0):
    return sum(range(start, n + 1))


@contextlib.contextmanager
def noting(log):
    yield log.append("in")
    log.append("out")


@functools.singledispatch
def kind_of(value):
    return "thing"


kind_of.register(int, lambda value: "int")
clipped = np.vectorize(lambda x: min(x, 1), otypes=[float])


@np.errstate(divide="ignore")
def inverse(x):
    return 1 / x


def decorators():
    with noting(log := []):
        found = triangle(3, start=1), kind_of(1), kind_of(""), clipped([0, 2])
    return found, log, inverse(np.zeros(1))


def imports():
    from math import floor

    try:
        import no_such_module
    except ImportError:
        no_such_module = None
    return floor(1.5), no_such_module


@pytest.mark.parametrize(
    "fn",
    [enums, namedtuples, dataclasses_, classes, hooks, subclasses_of_builtins, decorators, imports],
)
def test_loaded_function_agrees_with_python(fn):
    assert repr(reloaded(fn, optimize=False)()) == repr(fn())


def count():
    global CALLS
    CALLS += SCALE


class Tally:
    def __init__(self):
        total = 0

        def add(amount):
            nonlocal total
            total += amount

        self.add, self.read = add, lambda: total

    def forward(self, amount):
        self.add(amount)
        count()
        return self.read(), CALLS


def test_cells_and_live_globals_stay_shared():
    module = reloaded(Tally())
    assert [module(1), module(5)] == [(1, 2), (6, 4)] and CALLS == 0
    module.add(1)
    assert module.read() == 7


def test_a_global_is_saved_as_it_is_now(monkeypatch):
    scaled = script(lambda x: x * SCALE)
    monkeypatch.setattr(sys.modules[__name__], "SCALE", 100)
    assert loaded(saved(scaled))(3) == scaled(3) == 300


class Typed:
    __overloads__ = {"size": ["of_text", "of_number"]}  # noqa: RUF012

    @overload
    def forward(self, x: int) -> int: ...
    @overload
    def forward(self, x: str) -> str: ...
    def forward(self, x):
        return x * 2

    def of_text(self, x: str):
        return len(x)

    def of_number(self, x):
        # type: (float) -> float
        return abs(x)

    @export
    def total(self, values: "list[int] | None" = None) -> int:
        return sum(values or ())

    @export
    def locate(self, point: Point, colour: Colour, key: Key, keys: list[Key]):
        return point.norm(), colour is Colour.RED, key in TABLE, keys[0].rank


def test_overloads_annotations_and_exports():
    module = reloaded(Typed())
    assert (module(2), module("a"), module.size("abc"), module.size(-1.0)) == (4, "aa", 3, 1.0)
    assert module.total.schema == script(Typed()).total.schema
    with pytest.raises(ArgumentError, match="no overload"):
        module(1.5)
    with pytest.raises(ArgumentError, match=r"values\[0\]: expected int"):
        module.total(["a"])
    assert reloaded(Typed(), check_types=False).total([1.5]) == 1.5


def test_arguments_of_the_original_classes_stand_for_the_remade_ones():
    arguments = Point(-2), Colour.RED, Key(1), [Key(5)]
    assert reloaded(Typed()).locate(*arguments) == (3.0, True, True, 5)


def divide(a, b):
    # A comment, so that the stored text has other lines.

    return [
        a,
        a // b,
    ]


def test_tracebacks_name_the_original_file_and_lines():
    with pytest.raises(ZeroDivisionError) as caught:
        reloaded(lambda b: divide(1, b))(0)
    last = traceback.extract_tb(caught.tb)[-1]
    assert (last.filename, last.name, last.line) == (__file__, "divide", "a // b,")


class Marked:
    @ignore
    def debug(self):
        return os.getpid()

    @unused
    def draft(self): ...

    async def fetch(self): ...

    def forward(self, flag):
        if not is_scripting():
            self.debug()
        return self.draft() if flag else 1

    def noisy(self, flag):
        return self.debug() if flag else 0


def test_what_is_not_compiled_raises_when_called():
    module = reloaded(Marked())
    assert module(False) == 1
    for use, cause in [
        (module.debug, "@ignore"),
        (module.fetch, "async"),
        (module.draft, "@unused"),
    ]:
        with pytest.raises(ArchiveError, match=cause):
            use()


def test_an_ignored_function_that_an_entry_reaches_blocks_saving():
    line = Marked.noisy.__code__.co_firstlineno + 1
    with pytest.raises(ArchiveError, match=rf"(?s)test_code.py:{line}: .*Marked.debug.*@ignore"):
        saved(script(Marked(), methods=["noisy"]))


PLOTTING = "def plot(): return f0()\n" + "".join(f"def f{n}(): f{n + 1}()\n" for n in range(600))
MODEL = """
import logging, threading
import huge_plots, tiny_maths
from . import settings

LOCK, LOG = threading.Lock(), logging.getLogger(__name__)

class Model:
    def forward(self, x, show=False):
        from .lazy import negate
        if show:
            huge_plots.plot()
        return negate(tiny_maths.square(x)) * settings.GAIN

    def locked(self):
        with LOCK:
            LOG.info("locked")
"""


def test_other_packages_are_stored_unless_they_are_huge(tmp_path, monkeypatch):
    (tmp_path / "shop").mkdir()
    sources = {
        "huge_plots": PLOTTING,
        "tiny_maths": "def square(x): return x * x\ndef cube(x): return x ** 3",
        "shop/__init__": "",
        "shop/model": MODEL,
        "shop/lazy": "def negate(x): return -x",
        "shop/settings": "GAIN, PASSWORD = 2, 'hunter2'",
    }
    for name, text in sources.items():
        (tmp_path / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    model = importlib.import_module("shop.model").Model()
    data = saved(script(model))
    with pytest.raises(ArchiveError, match=r"model.py:\d+: cannot save LOCK"):
        saved(script(model, methods=["locked"]))
    for name in ("huge_plots", "tiny_maths", "shop", "shop.model", "shop.lazy", "shop.settings"):
        del sys.modules[name]
    module = loaded(data)
    assert module(3) == -18 and not {"shop", "tiny_maths"} & set(sys.modules)
    assert len(members_of(data)) < 10 and b"hunter2" not in data and b"cube" not in data
    with pytest.raises(ArchiveError, match=r"(?s)model.py:12.*`huge_plots`, which is too large"):
        module(3, show=True)


def test_a_forbidden_call_is_refused_at_load_or_when_reached():
    with pytest.raises(ArchiveError, match=r"allow=\['os'\]"):
        reloaded(lambda: os.getpid())
    assert reloaded(lambda: os.getpid(), allow=["os"])() == os.getpid()
    cold = reloaded(lambda flag: os.getpid() if flag else logging.INFO)
    assert cold(False) == logging.INFO
    with pytest.raises(ArchiveError, match=r"allow=\['os'\]"):
        cold(True)


def test_a_branch_that_cannot_be_compiled_still_says_why():
    def cold(flag):
        if flag:

            class Local:
                pass

        return flag

    module = reloaded(cold)
    assert not module(False)
    with pytest.raises(recursive.CompileError, match=r"test_code.py:\d+: a class defined inside"):
        module(True)


RUN_SAMPLES = """
import importlib.util, pickle, sys, recursive
assert importlib.util.find_spec("samples") is None
for name in sys.argv[1:]:
    with open(f"{name}.io", "rb") as file:
        arguments, expected = pickle.load(file)
    assert repr(recursive.load(f"{name}.rsm")(*arguments)) == expected, name
"""


def test_each_sample_runs_in_a_process_that_cannot_import_it(tmp_path):
    for name, example in EXAMPLES.items():
        model, arguments = example(np.random.default_rng(0))
        recursive.save(module := script(model), tmp_path / f"{name}.rsm")
        pristine = copy.deepcopy(arguments)
        (tmp_path / f"{name}.io").write_bytes(pickle.dumps((pristine, repr(module(*arguments)))))
    subprocess.run([sys.executable, "-I", "-c", RUN_SAMPLES, *EXAMPLES], cwd=tmp_path, check=True)
