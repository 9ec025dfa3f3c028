# ruff: noqa
# fmt: off
"""Python's statements and expressions, awkward on purpose, for comparison with Python itself.

Each case takes `log` and a small integer. `log(x)` records `x` and returns it, and `log.spy(x)`
gives an object as true as `x` that records what is done to it.
"""

import collections
import contextlib
import dataclasses

CASES = []
COUNTER = 0


def case(function):
    CASES.append(function)
    return function


class Log(list):
    def __call__(self, value):
        self.append(repr(value))
        return value

    def spy(self, value):
        return Spy(self, value)


class Spy:
    def __init__(self, log, value):
        self.log, self.value = log, value

    def __repr__(self):
        return f"spy({self.value})"

    def __bool__(self):
        self.log(("bool", self.value))
        return bool(self.value)

    def __lt__(self, other):
        self.log(("lt", self.value, other.value))
        return Spy(self.log, self.value < other.value)

    def __iter__(self):
        self.log(("iter", self.value))
        return iter(range(self.value))

    def __getitem__(self, key):
        return self.log(("get", key))

    def __setitem__(self, key, value):
        self.log(("set", key, value))

    def __delitem__(self, key):
        self.log(("del", key))

    def __enter__(self):
        return self.log(("enter", self.value))

    def __exit__(self, kind, error, traceback):
        self.log(("exit", self.value, kind))
        return bool(self.value)


@dataclasses.dataclass
class Point:
    x: object
    y: object


class Base:
    def size(self, n):
        return n + 1

    @classmethod
    def make(cls):
        return cls.__name__


class _Derived(Base):
    __scale = 3

    def size(self, __n):
        self.__last = [self.__scale * __i for __i in range(__n)]
        return super().size(__n), (lambda other: super().size(0))(self), __class__.__name__, vars(self)

    @classmethod
    def make(cls):
        return super().make() + "!"


def echo(*args, **kwargs):
    return args, kwargs


def run(function, n):
    """All that can be seen of one call."""
    log = Log()
    try:
        return repr(function(log, n)), log
    except Exception as error:
        return type(error), str(error), repr(error.__cause__), repr(error.__context__), log


# Expressions

@case
def arithmetic(log, n):
    return log(n) + log(2) * -n ** 2 - ~n, (-1) ** n, -1 ** n, n // 2 % 3 << 1 >> 1 | 8 & 12 ^ 1, +n, 6 / n

@case
def literals(log, n):
    return -0.0, 1e999, -1e999, 2j, -2j, 0x_ff, b"a" b"\x00", "a" 'b\n' r"\d", ..., None, (), (1,), -(1), 1 .real

@case
def and_or_values(log, n):
    a, b, c = log.spy(n & 1), log.spy(n & 2), log.spy(0)
    return a and b, a or b or c, a and b or c, (a or b) and c, (a or b) or c, a or b and c, not (a and b)

@case
def and_or_conditions(log, n):
    a, b, c = log.spy(n & 1), log.spy(n & 2), log.spy(0)
    if (a and b) or not (b or c):
        log("first")
    if a if b else c or a:
        log("second")
    while a and c:
        pass
    return [1 for _ in "x" if a or b], 1 if not a and not b else 2

@case
def chained_comparisons(log, n):
    a, b, c = log.spy(1), log.spy(n), log.spy(3)
    if a < b < c:
        log("inside")
    return a < log(b) < c, 0 <= n < 2 != n, n in (1, 2), n not in [0], n is None, n is not None

@case
def displays(log, n):
    s = log.spy(n)
    return [log(1), *s, log(2)], (*s, log(3)), {log(4), *s, 5}, {log(6): log(7), **{n: 8}, log(6): 9}, {8 * n, 0, 32}, {0, 8, 16}, {*()}

@case
def double_star_needs_a_mapping(log, n):
    return {**[(1, 2)]}

@case
def subscripts(log, n):
    s = log.spy(0)
    return s[log(1):log(2):log(3)], s[:, n, ::2, ...], s[n,], s[()], s[*range(n), 1:], s[(1, 2)], s[:]

@case
def formatted_strings(log, n):
    text = "é"
    return (f"{n}", f"", f"{{{n:>{n + 2}}}}\t\N{DEGREE SIGN}\x41" "{x}", f"{text!r:6}{text!a}{text!s}",
            f"{n = }{text=!s}{n=:03}", rf"\n{n}", f'''{n}"
{ {1: 2}[1] }''', f"{n:}", f"{(lambda: n)()}{n != 1}")

@case
def call_order(log, n):
    return echo(log(1), key=log(2), *log.spy(n), **log({"z": 0})), echo(*log.spy(n), log(3), *log.spy(1))

@case
def stars_expand_at_once(log, n):
    items, options = [1, 2, 3], {"a": 1, "b": 2}
    return echo(*items, items.pop()), echo(**options, c=options.pop("a")), echo(*items, last=items.pop())

@case
def repeated_keyword(log, n):
    return echo(a=1, **{"a" if n else "b": 2})

@case
def walrus(log, n):
    pair = n + (n := n + 1), n
    both = (x := log(1)) + (x := log(2))
    n += (n := 10)
    return pair, both, x, n, [last := i for i in range(3)], last, (n, (n := 0) if n > 12 else -1, n)

@case
def walrus_in_generator(log, n):
    found = any((hit := i) > 1 for i in range(n))
    return found, hit

@case
def normalised_names(log, n):
    µ = n
    return μ


# Assignments

@case
def swaps(log, n):
    a, b, c = n, 10, 20
    for _ in range(n):
        a, b, c = b, c, a
        a, b = b, a + b
    a, a = log(1), log(a)
    return a, b, c

@case
def unpacking(log, n):
    first, *middle, (x, [y, *_]) = *range(n), (1, (2, 3))
    (a, b), a = (1, 2), 3
    c, d, c = range(3)
    [] = ()
    return first, middle, x, y, a, b, c, d

@case
def target_order(log, n):
    s = log.spy(0)
    log(s)[log(1)] = i = s[i] = log(2)
    i, s[i] = 5, 6
    log(s)[log(3)] += log((4,))
    items = alias = [n]
    items += [1]
    point = Point(1, 2)
    log(point).x *= log(5)
    return alias, point

@case
def aliases_keep_old_values(log, n):
    a = [n]
    b = a
    a = a + [1]
    c = a = d = b + a
    a = None
    return a, b, c, d

@case
def annotations_are_not_evaluated(log, n):
    x: undefined = n
    COUNTER: int
    return x if n else COUNTER

@case
def deletes(log, n):
    s, point, x = log.spy(0), Point(1, 2), 1
    del s[1], (s[2:], point.x)
    for i in range(n):
        log(x)
        if i == 1:
            del x
    return vars(point), x

@case
def deleting_frees(log, n):
    import weakref
    point = Point(1, 2)
    reference = weakref.ref(point)
    log(reference() is None)
    if n:
        del point
    else:
        point = None
    return reference() is None

@case
def maybe_unbound(log, n):
    if n & 1:
        x = 1
    for i in range(n - 1):
        pass
    log(x)
    return i

@case
def global_statement(log, n):
    global COUNTER, SCRATCH
    COUNTER = n
    before = COUNTER, (COUNTER := COUNTER + 1), globals()["COUNTER"]
    SCRATCH = 1
    del SCRATCH
    return before, SCRATCH if n == 3 else None

@case
def imports(log, n):
    import math, os.path
    import xml.dom as dom
    from collections import abc, deque as Queue
    try:
        from math import nothing
    except ImportError as error:
        log(error.name)
    return math.pi, os.__name__, dom.__name__, abc.__name__, Queue([n])


# Loops

@case
def loop_else(log, n):
    for i in range(3):
        if i == n:
            break
        if i == 1:
            continue
        log(i)
    else:
        i = "exhausted"
    while n:
        n -= 1
        if n == 2:
            break
    else:
        n = "done"
    return i, n

@case
def else_jumps_to_outer_loop(log, n):
    total = 0
    for i in range(5):
        j = 0
        while j < i:
            j += 1
            if j == 2 and n == 1:
                break
        else:
            total += 10
            if i == n:
                continue
            if i == 3:
                break
        for k in range(i):
            total += k
        else:
            if total > 35:
                break
            continue
        log("never")
    return total, i, j

@case
def endless_loop(log, n):
    previous = None
    while True:
        if n > 4:
            return previous, n
        previous, n = n, n + 2

@case
def loop_rebinds_its_iterable(log, n):
    items = [1, 2, 3]
    for n in items:
        items = [n]
        n += 1
    for items in items:
        pass
    return items, n

@case
def comprehensions(log, n):
    i = "outer"
    rows = [[i * j for j in range(i) if j != 1 if i] for i in range(n + 1)]
    return i, rows, {log(k): log(v) for k, v in zip("ab", rows)}, {j for i in rows for j in i}, [i for i in i]

@case
def generator_expressions(log, n):
    lazy = (log(i * n) for i in log.spy(2) for _ in log.spy(1))
    log("made")
    n += 1
    return list(lazy), sum(x for x in range(n) if x), lazy.__name__


# Functions

@case
def late_binding(log, n):
    shared = [lambda: i for i in range(3)]
    fixed = [lambda i=i: i for i in range(3)]
    rounds = [[lambda: j for j in range(k + 1)] for k in range(2)]
    return [f() for f in shared + fixed], [f() for row in rounds for f in row]

@case
def nonlocal_statement(log, n):
    def outer():
        def inner():
            nonlocal n
            n += 1
            return n
        return inner
    return n + outer()() + n

@case
def emptied_cell(log, n):
    def read():
        return x
    if n:
        x = 1
    if n == 2:
        del x
    return read()

@case
def cell_assigned_to_itself(log, n):
    def clear():
        nonlocal n
        del n
    if n:
        clear()
    n = n

@case
def parameters(log, n):
    def f(a, b=log(1), /, c=log(2), *rest, d, e=log(3), **more):
        return a, b, c, rest, d, e, more
    return f(0, d=4), f(1, 2, 3, 4, d=5, a=6), f.__name__, f(*range(n), d=0)

@case
def decorators(log, n):
    def tag(name):
        log(name)
        return lambda f: lambda: (name, f())
    @tag("outer")
    @tag("inner")
    def f(x=log("default")):
        return x
    return f()

@case
def local_recursion(log, n):
    def factorial(k):
        return 1 if k < 2 else k * factorial(k - 1)
    return factorial(n + 2)

@case
def generators(log, n):
    def inner():
        try:
            got = yield 1
            log(got)
            yield
        finally:
            log("closed")
        return n
    def outer():
        log((yield from inner()))
        yield [(yield 2), (yield 3)]
    g = outer()
    seen = [next(g)] + [g.send(i) for i in range(n + 1)]
    g.close()
    return seen

@case
def generator_that_never_yields(log, n):
    def empty():
        return
        yield
    return list(empty())

@case
def methods(log, n):
    return _Derived().size(n), _Derived.make()


# Exceptions

@case
def handlers(log, n):
    stage = 0
    try:
        stage = 1
        [{}.pop, [].pop, int, lambda: 1 / 0][n]()
        stage = 2
    except log(IndexError):
        log(("index", stage))
    except (KeyError, TypeError) as error:
        log(type(error))
    else:
        stage += 10
    finally:
        log(stage)
    return stage

@case
def exception_name_is_unbound_afterwards(log, n):
    error = None
    try:
        1 / n
    except ZeroDivisionError as error:
        pass
    return error

@case
def bad_handler(log, n):
    try:
        1 / n
    except 3:
        pass

@case
def raises(log, n):
    try:
        raise KeyError(n)
    except KeyError as error:
        if n == 0:
            raise
        if n == 1:
            raise ValueError from error
        if n == 2:
            raise ValueError("plain") from None
        raise TypeError

@case
def finally_overrides(log, n):
    x = 0
    for i in range(4):
        try:
            x += 1
            if i == n:
                break
            if i == 1:
                raise KeyError
            continue
        finally:
            x *= 2
            if i == 1:
                continue
    try:
        return x
    finally:
        x = -1
        if n == 3:
            return x

@case
def retry(log, n):
    tries = 0
    while True:
        try:
            try:
                tries += 1
                result = 1 / (tries > n)
            finally:
                log(tries)
        except:
            continue
        break
    return result, tries

@case
def with_statement(log, n):
    x = "before"
    with log.spy(n & 1) as (_, a), log.spy(0):
        x = "inside"
        1 / (n & 2)
        x = "after"
    for i in range(2):
        with log.spy(0):
            if i:
                return x, a
            continue

@case
def swallowed_before_assignment(log, n):
    with contextlib.suppress(ZeroDivisionError):
        x = 1 / n
    return x

@case
def raising_assertion_error(log, n):
    assert log.spy(n) or log.spy(0), log("message")
    assert n > 1


# Patterns

SUBJECTS = [0, None, True, "ab", b"a", (), [1], (1, 2), [1, 2, 3, 4], collections.deque([5, 6]), {},
            {"k": 1, "z": 2}, collections.defaultdict(int, a=1), Point(0, 1), Point(2, [3]), 2.5, -1]

@case
def patterns(log, n):
    for subject in SUBJECTS:
        match subject:
            case None | True:
                log("singleton")
            case 0 | -1 | 1 + 2j:
                log("value")
            case []:
                log("empty")
            case [x] | (1, x) if x > n:
                log(("short", x))
            case [1, *rest, last] if n:
                log((rest, last))
            case [first, *_, last]:
                log((first, last))
            case {"k": 1 as one, **others}:
                log((one, others))
            case {"missing": _}:
                log("never")
            case {}:
                log(("mapping", subject))
            case Point(0, y=y) | Point(_, [y]):
                log(("point", y))
            case str(text) | bytes(text):
                log(text)
            case float():
                log("float")
            case other:
                log(("other", other))
    return x

@case
def failed_pattern_binds_nothing(log, n):
    x = "old"
    match n, n:
        case x, 1:
            log("matched")
        case (2, x) if False:
            pass
    match n:
        case 3 as n if (n := 0):
            pass
        case 3:
            log("the subject is kept")
        case _:
            pass
    return x, n

@case
def locals_lists_what_is_bound(log, n, *rest, **flag):
    seen = [COUNTER for COUNTER in range(2)]
    if n > 1:
        late = n * 2
    captured = lambda: seen
    del captured
    for step in range(n):
        log([(k, v) for k, v in locals().items() if k != "log"])
    if n == 3:
        del flag
    return list(vars()), COUNTER

@case
def locals_called_twice(log, n):
    first = locals()
    first["extra"] = first["n"] = -1
    later = n
    second = locals()
    return first is second, list(first), list(second), second["n"], n

@case
def bad_class_pattern(log, n):
    match Point(1, 2):
        case Point(1, 2, 3) if n:
            pass
