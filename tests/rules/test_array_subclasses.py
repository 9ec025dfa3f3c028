"""Memory maps and ordinary subclasses of `ndarray` are native, and keep NumPy's classes."""

import copy
import io
import itertools
import sys

import numpy as np
import pytest

import recursive


class Tagged(np.ndarray):
    def __array_finalize__(self, obj):
        if obj is None:
            return
        self.unit = getattr(obj, "unit", "none")

    @property
    def first(self):
        return self[0]

    def doubled(self):
        return self * 2


class Preferred(Tagged):
    __array_priority__ = 5.0


class Counted(np.ndarray):
    def __array_finalize__(self, obj):
        self.steps = getattr(obj, "steps", 0) + 1


class Clipped(np.ndarray):
    def __add__(self, other):
        return np.minimum(np.asarray(self) + other, 1.0)


def data(seed=0):
    return np.random.default_rng(seed).integers(1, 9, (6, 3)).astype(float)


@pytest.fixture
def makers(tmp_path):
    numbers = itertools.count()

    def mapped(seed=0):
        np.save(path := tmp_path / f"{next(numbers)}.npy", data(seed))
        return np.load(path, mmap_mode="r+")

    def tagged(seed=0, cls=Tagged):
        array = data(seed).view(cls)
        array.unit = f"unit {seed}"
        return array

    return {
        "mapped": mapped,
        "copied": lambda seed=0: mapped(seed).copy(),
        "tagged": tagged,
        "preferred": lambda seed=0: tagged(seed, Preferred),
    }


def facts(value, arguments):
    """All that could tell two results apart, given in terms of the arguments."""
    if isinstance(value, tuple | list):
        return type(value), [facts(item, arguments) for item in value]
    if not isinstance(value, np.ndarray):
        return type(value), value
    attributes = {
        name: [it is getattr(given, name, ...) for given in arguments]
        if name in ("_mmap", "filename")
        else it
        for name, it in getattr(value, "__dict__", {}).items()
    }
    relations: list[object] = [(value is it, np.shares_memory(value, it)) for it in arguments]
    if type(value) is not np.ndarray:
        relations.append(value.flags.owndata)
    return type(value), value.dtype, value.tolist(), value.flags.writeable, attributes, relations


def assert_same(function, make, is_native=True):
    fast, ours, theirs = recursive.script(function), (make(0), make(1)), (make(0), make(1))
    found, wanted = fast(*ours), function(*theirs)
    assert facts([found, ours], ours) == facts([wanted, theirs], theirs)
    report = recursive.explain(fast, *ours)
    assert report.fully_native == is_native, report.graph_breaks


def views(x, y):
    flat = x.reshape(-1)
    return x, x[1], x[1:, ::2], x.T, x[2, 1], x[:0], flat[2:], x[[0, 2]], np.asarray(x), x[...]


def arithmetic(x, y):
    plain = np.ones(3)
    return x * 2, plain - y, x + y, -y, y @ plain, x.T @ y, x > y, abs(x), np.sqrt(y)[1]


def reductions(x, y):
    return x.sum(), x.max(axis=0), np.sum(y, 1), float(x.min()), len(x), x.shape, x[y > 4]


def plain_copies(x, y):
    return np.array(y), np.concatenate([x, y])


def copies(x, y):
    return x.copy(), y.astype(np.float32), np.zeros_like(x), copy.copy(x), np.dot(x.T, y)


def writes(x, y):
    x[0] = y[1]
    x[2, 1] += 1
    x *= 2
    return x, np.add(x, 1, out=y)


def recurrence(x, y):
    level, previous, total = np.zeros(3), None, 0.0
    for i, row in enumerate(x):
        level = level + row * y[i]
        if previous is not None:
            total += previous.sum()
        previous = row
    return level, previous, total


def choice(x, y):
    picked = x if x[0, 0] > y[0, 0] else y[1:]
    return picked, x if y[0, 0] > 0 else np.ones((6, 3)), type(picked) is np.ndarray


def side_exit(x, y):
    kept, count = None, 1
    for i in range(len(x)):
        kept = x[i] if i else y[i] * 2
        count = count * 2**20
    return kept, count


def gathered(x, y):
    rows = []
    for i in range(int(x[0, 0]) % 3 + 2):
        rows.append(y[i])
    return rows


def windows(x, y):
    total = 0.0
    for i in range(len(x) - 1):
        total += float(np.dot(x[i : i + 2, 0], np.ones(2)))
    return total


@pytest.mark.parametrize("kind", ["mapped", "tagged"])
@pytest.mark.parametrize(
    "function",
    [
        views,
        arithmetic,
        reductions,
        plain_copies,
        writes,
        recurrence,
        choice,
        side_exit,
        gathered,
        windows,
    ],
)
def test_results_are_numpys(function, kind, makers):
    assert_same(function, makers[kind])


@pytest.mark.parametrize("kind", ["mapped", "tagged"])
def test_a_copy_owns_its_data(kind, makers):
    assert_same(copies, makers[kind], is_native=False)
    made = recursive.script(copies)(makers[kind](), makers[kind]())[0]
    made.resize(20)
    assert made.base is None and made.tolist() == [*data().flat, 0, 0]


@pytest.mark.parametrize("kind", ["mapped", "tagged"])
def test_the_base_of_a_view(kind, makers):
    def parts(x):
        return x[1], x.T[1:], x[:, ::2]

    fast, whole = recursive.script(parts, require_native=True), makers[kind]()
    for x in (whole, whole[1:]):
        assert all(a.base is b.base for a, b in zip(fast(x), parts(x), strict=True))
    before = sys.getrefcount(whole), sys.getrefcount(whole.base)
    for _ in range(10):
        fast(whole)
    assert (sys.getrefcount(whole), sys.getrefcount(whole.base)) == before


def chosen_twice(x):
    new = x * 2
    return new, new if x[0, 0] > 0 else x * 3


def latest_row(x):
    row = best = x[0]
    for i in range(int(x[0, 0] > 0) + 2):
        row = x[i]
        if row[0] > 0:
            best = row
    return row, best


def kept_over_an_exit(x):
    row, best, count = x[0], x[0] + 1, 1
    for i in range(int(x[0, 0] > 0) + 4):
        row = x[i] + 1
        if row[0] > 0:
            best = row
        count = count * 2**14 if i else count * 2**8
    return row, best, count


@pytest.mark.parametrize("function", [chosen_twice, latest_row, kept_over_an_exit])
def test_two_names_for_one_array_give_one_instance(function, makers):
    first, second, *_ = recursive.script(function, require_native=True)(makers["tagged"]())
    assert first is second and type(first) is Tagged


def test_a_copy_of_a_map_has_no_file(makers):
    assert_same(views, makers["copied"])


def test_priority_decides_the_class(makers):
    assert_same(arithmetic, makers["preferred"])
    assert_same(plain_copies, makers["preferred"], is_native=False)  # a join has no parent


def test_what_the_subclass_adds(makers):
    def members(x, y):
        return x.unit, (y * 2).unit, x.first, y.doubled(), hasattr(x, "other")

    assert_same(members, makers["tagged"])


def test_python_changes_an_attribute_in_mid_call(makers):
    @recursive.ignore
    def relabel(array, unit):
        array.unit = unit

    def relabelled(x, y):
        early, other = x * 2, y * 2
        relabel(x, "late")
        relabel(other, "own")
        return early, x * 2, other, other + 1

    assert_same(relabelled, makers["tagged"], is_native=False)


def test_an_empty_slice_of_a_map_is_plain(makers):
    def last_prefix(x, count):
        prefix = x
        for i in range(count):
            prefix = x[:i]
        return prefix

    fast, x = recursive.script(last_prefix), makers["mapped"]()
    for count in [*range(4)] * 12:
        assert facts(fast(x, count), [x]) == facts(last_prefix(x, count), [x])
    assert recursive.explain(fast, x, 3).fully_native


@pytest.mark.parametrize("kind", ["mapped", "tagged"])
def test_as_state(kind, makers):
    class Model:
        def __init__(self):
            self.table, self.parts = makers[kind](), [makers[kind](i) for i in range(40)]
            self.latest = None

        def forward(self, i):
            self.latest = self.table[i] * self.parts[i][0, 0]
            return self.latest, self.table[i:]

    model = Model()
    fast = recursive.script(model)
    for i in range(3):
        found, wanted = fast(i), model.forward(i)
        assert facts(found, [fast.table]) == facts(wanted, [model.table])
        assert found[0] is fast.latest
    assert recursive.explain(fast, 1).fully_native


def test_classes_with_behaviour_of_their_own():
    def total(x, y):
        return x[0, 0] + y[1, 1]

    def chain(x, y):
        return (x + 1) * 2

    assert_same(total, lambda seed: data(seed).view(Counted))
    assert_same(chain, lambda seed: data(seed).view(Counted), is_native=False)
    assert_same(chain, lambda seed: data(seed).view(Clipped))
    assert_same(chain, lambda seed: np.ma.masked_less(data(seed), 0), is_native=False)


def halves(x):
    if len(x) == 1:
        return x[0]
    return halves(x[: len(x) // 2]) + halves(x[len(x) // 2 :])


@pytest.mark.parametrize("kind", ["mapped", "tagged"])
def test_other_routes(kind, makers):
    def spread(x):
        return float(np.percentile(x[1:], 50)), x[1:]

    def loss(w, x):
        return (w * np.asarray(x)).sum()

    x, long = makers[kind](), makers[kind]().reshape(-1)
    recursive.save(recursive.script(choice), stream := io.BytesIO())
    loaded = recursive.load(io.BytesIO(stream.getvalue()))
    for fast, plain, args in [
        (recursive.script(halves), halves, (long,)),
        (recursive.script(spread), spread, (x,)),
        (recursive.script(views), views, (x, x)),
        (loaded, choice, (x, x)),
    ]:
        for _ in range(3):
            assert facts(fast(*args), args) == facts(plain(*args), args)
    assert recursive.grad(loss)(2.0, x) == data().sum()


def test_a_plan_tells_the_kinds_of_array_apart(makers):
    fast = recursive.script(views)
    for x in [make() for make in makers.values()] * 2 + [data()]:
        assert facts(fast(x, x), [x]) == facts(views(x, x), [x])


def test_a_read_only_map_stays_so(makers):
    x = np.load(makers["mapped"]().filename, mmap_mode="r")
    with pytest.raises(ValueError, match="read-only"):
        recursive.script(writes)(x, x)


def test_a_property_that_is_copied_sees_every_step():
    class Deep(Tagged):
        @property
        def unit(self):
            return self.depth

        @unit.setter
        def unit(self, _):
            self.depth = getattr(self.base, "depth", 0) + 1

    assert_same(lambda x, y: x[1:].T[1:], lambda seed: data(seed).view(Deep), is_native=False)


def test_a_default_list_is_shared_with_the_next_result():
    class Noted(np.ndarray):
        def __array_finalize__(self, obj):
            self.notes = getattr(obj, "notes", [])

    def twice(x):
        y = x * 2
        return y, y + 1

    del (x := data().view(Noted)).notes
    for y, z in (twice(x), recursive.script(twice, require_native=True)(x)):
        assert y.notes is z.notes


def test_the_base_of_a_view_of_a_temporary():
    def rows(x):
        doubled = x * 2
        return doubled[0], doubled, (x + 1)[1]

    x = data().view(Tagged)
    for function in (rows, recursive.script(rows, require_native=True)):
        row, doubled, other = function(x)
        assert row.base is doubled and type(other.base) is Tagged
        assert other.base.tolist() == (data() + 1).tolist()
