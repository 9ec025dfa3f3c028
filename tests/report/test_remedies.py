"""Each remedy is given for some code, and following it leaves that code's loops native."""

import contextlib
import functools
import math
import random
import warnings
from typing import Final

import numpy as np
import pytest

import recursive
from recursive.core.support.remedies import Remedy

X, GRID = np.arange(1.0, 201.0), np.ones((200, 3))
RNG = np.random.default_rng(0)
RECORDS = np.zeros(200, [("price", "f8"), ("count", "i4")])
CASES = []
calls = 0


def case(remedy, *args, then=None):
    """The class has the code `before` and `after` the remedy. `then` replaces the arguments."""

    def register(cls):
        CASES.append(pytest.param(remedy, cls, args, then or args, id=cls.__name__))
        return cls

    return register


def total(x):
    result = 0.0
    for i in range(len(x)):
        result += x[i]
    return result


class Summing:
    def before(self, x):
        return total(x)

    after = before


for name, remedy, given, converted in [
    ("Half", Remedy.DTYPE, X.astype(np.float16), X.astype(np.float32)),
    ("Swapped", Remedy.DTYPE, X.astype(">f8"), X.astype(">f8").astype(np.float64)),
    ("Objects", Remedy.DTYPE, X.astype(object), X),
    ("Complex", Remedy.COMPLEX, X + 1j, (X + 1j).real),
    ("Fields", Remedy.FIELDS, RECORDS, np.ascontiguousarray(RECORDS["price"])),
    ("Masked", Remedy.AS_ARRAY, np.ma.array(X), np.asarray(np.ma.array(X))),
]:
    case(remedy, given, then=(converted,))(type(name, (Summing,), {}))


def square(value):
    return value * value


@case(Remedy.UNIGNORE, X)
class Ignored:
    ignored = staticmethod(recursive.ignore(lambda value: value * value))

    def before(self, x):
        return total([self.ignored(value) for value in x])

    def after(self, x):
        return total([square(value) for value in x])


@case(Remedy.UNCACHE, X)
class Memoised(Ignored):
    ignored = staticmethod(functools.lru_cache(square))


@case(Remedy.LOOP, 50)
class Recursive:
    def before(self, n):
        return {"steps": 0 if n <= 0 else 1 + self.before(n - 1)["steps"]}

    def after(self, n):
        stack, count, steps = np.full(100, n), 1, 0
        while count:
            count -= 1
            if stack[count] > 0:
                stack[count] -= 1
                count, steps = count + 1, steps + 1
        return {"steps": steps}


@case(Remedy.ARRAY, dict.fromkeys(range(5000), 1.0), then=(np.ones(5000),))
class LongDict:
    def before(self, table):
        return sum(table.values())

    def after(self, table):
        return total(table)


@case(Remedy.ONE_TYPE, X)
class ManyTypes:
    def before(self, x):
        return np.array([0 if value > 3 else 0.5 for value in x])

    def after(self, x):
        return np.array([0.0 if value > 3 else 0.5 for value in x])


@case(Remedy.PRESET, X)
class SometimesSet:
    def before(self, x):
        found = {}
        if x[0] > 1:
            found["large"] = 1.0
        return found

    def after(self, x):
        found = {"large": 0.0}
        if x[0] > 1:
            found["large"] = 1.0
        return found


@case(Remedy.PREALLOCATE, X)
class Growing:
    def before(self, x):
        kept = [value for value in x if value > 3]
        return (*kept,)

    def after(self, x):
        kept, count = np.empty(len(x)), 0
        for value in x:
            if value > 3:
                kept[count] = value
                count += 1
        return kept[:count]


@case(Remedy.CONSTANT, GRID)
class Axis:
    axis: Final = 1

    def before(self, x):
        return x.sum(axis=int(x[0, 0]))

    def after(self, x):
        return x.sum(axis=self.axis)


@case(Remedy.IN_BRANCHES, X)
class Chosen:
    def before(self, x):
        step = (lambda v: v + x[1]) if x[0] > 1 else (lambda v: v * x[2])
        return step(2.0)

    def after(self, x):
        return 2.0 + x[1] if x[0] > 1 else 2.0 * x[2]


@case(Remedy.SEED, [[] for _ in range(100)], then=([[1.0] for _ in range(100)],))
class Empty:
    def before(self, buckets):
        result = 0.0
        for bucket in buckets:
            for item in bucket:
                result += item
        return result

    after = before


@case(Remedy.CONTIGUOUS, GRID[:4])
class Transposed:
    def before(self, x):
        return np.kron(x.T, x)

    def after(self, x):
        return np.kron(np.ascontiguousarray(x.T), x)


@case(Remedy.CONSUME, X)
class Zipped:
    def before(self, x):
        return sum(a * b for a, b in zip((v * 2 for v in x), x, strict=False))

    def after(self, x):
        return sum(a * b for a, b in zip([v * 2 for v in x], x, strict=False))


@case(Remedy.COPY, X)
class Changing:
    def before(self, x):
        table = {"a": x[0]}
        for key in table:
            table[key + "'"] = 1.0
        return table

    def after(self, x):
        table = {"a": x[0]}
        for key in list(table):
            table[key + "'"] = 1.0
        return table


@case(Remedy.ROWS, [{"w": 1.0} for _ in range(100)], then=(np.ones((100, 1)),))
class Picked:
    def before(self, rows):
        for row in rows:
            row["w"] *= 2

    def after(self, rows):
        for row in rows:
            row[0] *= 2


class Point:
    def __init__(self, x):
        self.x = x


class Interned(Point):
    def __new__(cls, x):
        return super().__new__(cls)


@case(Remedy.PLAIN_CLASS, X)
class Making:
    def before(self, x):
        return sum(Interned(value).x for value in x)

    def after(self, x):
        return sum(Point(value).x for value in x)


@case(Remedy.TEST_FIRST, 2.0)
class Catching:
    def before(self, x):
        try:
            size = x.size
        except AttributeError:
            size = 1
        return size

    def after(self, x):
        return x.size if hasattr(x, "size") else 1


@case(Remedy.OWN_FUNCTION, X, contextlib.nullcontext())
class Managed:
    def before(self, x, manager):
        with manager:
            for i in range(len(x)):
                x[i] = abs(x[i])

    def after(self, x, manager):
        with manager:
            self.inner(x)

    def inner(self, x):
        for i in range(len(x)):
            x[i] = abs(x[i])


@case(Remedy.LOCAL, X)
class Cached:
    @functools.cached_property
    def gain(self):
        return 2.0

    def before(self, x):
        for i in range(len(x)):
            x[i] * self.gain

    def after(self, x):
        gain = self.gain
        for i in range(len(x)):
            x[i] * gain


@case(Remedy.NO_TEXT, X)
class Printing:
    def before(self, x):
        for value in x:
            print(value)

    def after(self, x):
        print(total(x))


@case(Remedy.FLAGS, np.arange(200))
class Seen:
    def before(self, x):
        seen = set()
        for value in x:
            seen.add(value)

    def after(self, x):
        seen = np.zeros(x.max() + 1, bool)
        for value in x:
            seen[value] = True


@case(Remedy.ATTRIBUTE, X)
class Global:
    def __init__(self):
        self.calls = 0

    def before(self, x):
        global calls
        for _ in x:
            calls += 1

    def after(self, x):
        for _ in x:
            self.calls += 1


@case(Remedy.IMPORT, X)
class Importing:
    def before(self, x):
        import cmath

        return cmath.pi * x

    def after(self, x):
        return math.pi * x


@case(Remedy.GENERATOR, X)
class Drawing:
    def before(self, x):
        for i in range(len(x)):
            x[i] + random.gauss(0, 1)

    def after(self, x):
        for i in range(len(x)):
            x[i] + RNG.normal(0, 1)


@case(Remedy.SPLIT, X)
class DrawingInOneStep:
    def before(self, x):
        return sum(RNG.normal(0, 1) for _ in x)

    def after(self, x):
        result = 0.0
        for _ in x:
            result += RNG.normal(0, 1)
        return result


@case(Remedy.BATCH, X, then=(RNG.poisson(5, size=200),))
class RareDistribution:
    def before(self, x):
        for i in range(len(x)):
            x[i] + RNG.poisson(5)

    def after(self, draws):
        return total(draws)


@case(Remedy.REPHRASE, GRID[:3])
class Form:
    def before(self, x):
        return np.diagonal(x[None])

    def after(self, x):
        return np.diagonal(x)


@case(Remedy.REWRITE, X)
class Unlisted:
    def before(self, x):
        return np.trapezoid(x)

    def after(self, x):
        return np.sum(x[1:] + x[:-1]) / 2


@case(Remedy.DEFINE, X)
class Undefined:
    def before(self, x):
        return x * globals_not_yet_defined if x[0] > 0 else x  # noqa: F821

    def after(self, x):
        return x * calls if x[0] > 0 else x


def explained(cls, method, args):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", recursive.CompilerWarning)
        return recursive.explain(getattr(recursive.script(cls(), methods=[method]), method), *args)


@pytest.mark.parametrize(("remedy", "cls", "args", "then"), CASES)
def test_the_remedy_works(remedy, cls, args, then):
    assert explained(cls, "before", args).graph_breaks[0].remedy is remedy
    after = explained(cls, "after", then)
    if remedy not in (Remedy.LOCAL, Remedy.NO_TEXT, Remedy.OWN_FUNCTION):
        assert after.fully_native, str(after)
    lines = [line for function in after.to_dict()["functions"] for line in function["lines"]]
    loops = [line["mark"] for line in lines if line["text"].lstrip().startswith("for ")]
    assert "numpy" not in loops, str(after)
