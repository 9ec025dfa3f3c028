"""Arguments with parts, small sizes, long sums and changing types agree in ONNX, or are refused."""

import dataclasses
import io
import json
import types
import warnings

import numpy as np
import onnx
import pytest
from expression_tables import function_of, lines
from onnx_runs import Exported, assert_close, check
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from recursive import ExportError, script, to_onnx

X = np.array([1.0, -2.0, 3.0])
F32 = X.astype(np.float32)


def refusal(target, *example):
    with pytest.raises(ExportError) as caught:
        to_onnx(script(target), io.BytesIO(), example)
    assert all(place.span.source.path == __file__ for place in caught.value.places)
    return str(caught.value)


# Arguments


@dataclasses.dataclass
class Batch:
    rows: list
    training: bool
    scale = 2.0

    def first(self):
        return self.rows[0] * self.scale


class Slotted:
    __slots__ = ("bias", "count")

    def __init__(self, bias, count):
        self.bias, self.count = bias, count


def test_each_part_of_an_argument_is_an_input():
    def mixed(table, batch, *rest):
        total = table["x"] * table["more"]["n"] + batch.first() + sum(rest[0])
        return total + len(table["more"]) if batch.training else -total

    def arguments(k):
        table = {"x": X * k, "more": {"n": k, "unused": X, "none": None}}
        return table, Batch([X + k, X], k > 1), [X, X / k]

    assert check(mixed, arguments(1), arguments(2), arguments(3)).inputs == [
        *("table.x", "table.more.n", "table.more.unused", "batch.rows.0", "batch.rows.1"),
        *("batch.training", "rest.0.0", "rest.0.1"),
    ]


@pytest.mark.parametrize("cls", [Slotted, types.SimpleNamespace])
def test_an_object_as_an_argument_has_free_axes_and_may_be_written(cls):
    def step(it):
        it.count += 1
        return it.bias * it.count

    exported = Exported(script(step), (cls(bias=X, count=1),), {"it.bias": [0]})
    found = exported(np.ones(5), 4)
    assert_close(found["output"], np.full(5, 5.0))
    assert found["it.count.next"] == 5


def test_slots_that_are_one_string_or_private():
    class Single:
        __slots__ = "level"

    class Private(Single):
        __slots__ = ("__gain",)

        def __init__(self):
            self.level, self.__gain = X, 2.0

        def scaled(self):
            return self.level * self.__gain

    exported = Exported(script(lambda it: it.scaled()), (Private(),))
    assert exported.inputs == ["it._Private__gain", "it.level"]
    assert_close(exported(3.0, -X)["output"], -X * 3)


@pytest.mark.parametrize("length", [2, 70])
def test_numbers_in_a_list_are_inputs(length):
    def weighted(items):
        total = 0
        for k, item in enumerate(items):
            total += k * item
        return total

    check(weighted, ([3] * length,), ([*range(length)],))


def test_a_free_axis_of_an_item_that_is_picked_at_run_time():
    calls = ([X, X + 1], 0), ([np.ones(5), np.ones(2)], 1)
    check(lambda items, k: items[k] * 2, *calls, dynamic_axes={"items.0": 0, "items.1": 0})


def test_an_argument_that_holds_itself_is_refused():
    table = {"x": X}
    table["again"] = table
    assert "`table.again` is the same object as `table`" in refusal(lambda table: table["x"], table)


def test_an_invalid_model_is_not_written(monkeypatch, tmp_path):
    monkeypatch.setattr(onnx.helper, "make_node", _misspelling(onnx.helper.make_node))
    with pytest.raises(ExportError, match="would be invalid"):
        to_onnx(script(lambda x: np.tanh(x)), tmp_path / "model.onnx", X)
    assert not any(tmp_path.iterdir())


def _misspelling(make_node):
    return lambda op, *args, **kwargs: make_node(op.replace("Tanh", "Than"), *args, **kwargs)


def test_written_arguments_that_share_memory_are_refused():
    def shift(a, b):
        a += 1
        return b

    whole = np.arange(4.0)
    assert "`a` is written in place, and may share memory with `b`" in refusal(
        shift, whole[1:], whole[:-1]
    )


@pytest.mark.parametrize("order", ["C", "F"])
def test_the_order_of_the_example_decides_what_is_a_view(order):
    def poke(m):
        m.reshape(-1)[0] = 7
        m.T.reshape(-1)[1] = 8
        return m + 0

    check(poke, (np.zeros((2, 3), order=order),))


def test_a_mask_that_overlaps_its_target_is_refused():
    class Spreads:
        def __init__(self):
            self.flags = self.same = np.array([True, False, True, False])

        def forward(self, x):
            self.flags[1:][self.same[:-1]] = True
            return self.flags * x

    def marks(flags, mask):
        flags[mask] = False
        return flags

    assert "mask may overlap" in refusal(Spreads(), 1.0)
    check(marks, (X > 0, X > 2))


# Sizes

SMALL = """
    np.linspace(-1, 2, len(v)), np.linspace(0, 1, len(v), endpoint=False)
    m[:, ::3], m[:, 1::-4], windows(np.pad(v, 2), 3)[::4].sum(1)
    v[:2] * v[1:3], m[:, :2] + v[::2][:2], assigned(m, (slice(None), slice(2)), v[-2:][::2])
    v.mean(), m.var(1, ddof=1), np.einsum("ij,kj", m, m), np.polyval(v, m)
    np.convolve(v, [1, 2, 3, 5]), np.convolve(v, [1, 2, 3, 5], "same")
    np.convolve([1, 2], v, "valid"), np.correlate([1, 2], v, "full")
    np.correlate(v, [1, 2, 3, 5], "same"), np.correlate(v, [1, 2, 3])
    np.pad(v, 4, "reflect"), np.pad(m, (3, 5), "wrap"), np.pad(v, (5, 2), "symmetric")
    np.searchsorted(np.sort(v), [0.0, 1.0]), np.array([x for x in v if x > 0])
    np.interp([-1.0, 0.0, 0.5], np.arange(len(v)), v)
    np.linalg.solve(m.T @ m + np.eye(len(v)), v), np.linalg.det(np.diag(v)[::-1])
"""


@pytest.mark.parametrize("expression", lines(SMALL))
def test_small_sizes_of_a_free_axis(expression):
    def arguments(n):
        rng = np.random.default_rng(n)
        return rng.normal(size=n), rng.normal(size=(3, n)), *[None] * 5

    function = function_of([expression])
    exported = Exported(script(function), arguments(6), {"v": 0, "m": 1})
    for n in (0, 1, 2, 3, 6):
        try:
            with warnings.catch_warnings(action="ignore"):
                expected = function(*arguments(n))
        except ValueError:
            with pytest.raises(Exception, match="ONNXRuntimeError"):
                exported(*arguments(n))
        else:
            for pair in zip(exported(*arguments(n)).values(), expected, strict=True):
                assert_close(*pair, f"size {n}")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("free", [None, {"x": 0}])
def test_long_sums_do_not_drift(dtype, free):
    def sums(x):
        rows = x.reshape(-1, 2)
        return x.sum(), x.mean(), (x - x[::-1] / 2).var(), rows.T.sum(), rows.sum(0), x.cumsum()

    x = np.full(1_000_002, 0.1, dtype)
    x[::2] = 0.3
    found = Exported(script(sums), x, free)(x)
    for pair in zip(found.values(), sums(x), strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-6 if dtype == "float32" else 1e-13)


@pytest.mark.parametrize("free", [None, {"x": 0}])
def test_long_products_do_not_drift(free):
    def products(x):
        return x @ x, np.stack([x, x]) @ x, np.linalg.norm(x)

    x = np.full(500_000, 0.1, np.float32)
    found = Exported(script(products), x, free)(x)
    for pair in zip(found.values(), products(x.astype(float)), strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-6)


def test_an_exponent_that_turns_out_to_be_a_half():
    with np.errstate(invalid="ignore"):
        check(lambda x, p: x**p, (np.array([-np.inf, 4.0]), 2.0), (np.array([-np.inf, 4.0]), 0.5))


def test_a_median_of_any_values():
    check(lambda m: np.median(m, 1), (np.array([[1, np.nan, 2], [-0.0, 0, 5]]),))


def test_a_zero_keeps_its_sign_through_where():
    def inverses(x):
        picked = np.where(x == 0, x, x + 1), np.where(x != 0, 1, x), np.where(x == 0, x, 1)
        return [1 / y for y in (*picked, np.expm1(x), np.log1p(x))]

    with np.errstate(divide="ignore"):
        check(inverses, (np.array([-0.0, 0.0, 2.0]),))


# Errors


def test_an_except_that_could_recover_is_refused():
    def pick(x, k):
        return x[k]

    def recovers(x, k):
        try:
            return pick(x, k)
        except IndexError:
            return x[:1]

    def renames(x, k):
        try:
            return pick(x, k)
        except IndexError as error:
            raise KeyError("no such row") from error

    assert "cannot run the `except`" in refusal(recovers, X, np.array([1]))
    check(renames, (X, np.array([1])))


def test_a_check_fails_the_run_though_no_result_needs_what_it_guards():
    def looks(x, k):
        x[k]
        return [value for value in x if value > 0]

    exported = check(looks, (X, np.array([1])), (-abs(X), np.array([1])))
    with pytest.raises(InvalidArgument):
        exported(X, np.array([3]))


def test_an_int_result_that_a_float_cannot_hold_fails_the_run():
    exported = check(lambda n: n if n > 0 else 0.5, (3,), (-1,), (2**60,))
    with pytest.raises(InvalidArgument):
        exported(2**60 + 1)


# State


class Follows:
    def __init__(self, level):
        self.level = level

    def forward(self, x):
        self.level = self.level + x[0]
        return self.level


class Decays(Follows):
    def forward(self, x):
        self.level = max(self.level * 0.9, x[0])
        return self.level


class Lags(Follows):
    def forward(self, x):
        old, self.level = self.level, x[0]
        return old


class Precedes(Follows):
    def forward(self, x):
        before, self.level = self.level - 1, x[0]
        return before


class Times(Follows):
    def forward(self, x):
        self.level = x[0] if x[0] < 0 else self.level + 0.001
        return self.level


class Escapes(Follows):
    def forward(self, x):
        self.level = float(self.level) + 1e-9
        return self.level


class Truncates(Follows):
    def forward(self, x):
        self.level[0] = x[0] / 2
        self.level = self.level + x
        return self.level


@pytest.mark.parametrize(
    "model", [Follows(0), Follows(0.1), Decays(0.0), Lags(0.5), Escapes(np.float32(1))]
)
def test_state_that_loses_nothing_by_taking_one_type(model):
    check(model, (F32,), (-F32,), (F32 / 3,))


@pytest.mark.parametrize(
    ("model", "x"),
    [
        *((Lags(first), F32) for first in (0.1, 1e300, 2**24 + 1)),
        (Times(0.0), F32),
        (Lags(2**53 + 1), X),
        (Follows(np.array([2**53 + 1])), X),
        (Precedes(0), np.ones(2, np.uint8)),
        (Truncates(np.zeros(3, int)), X),
    ],
)
def test_state_that_would_be_narrowed_is_refused(model, x):
    assert "`level` is " in refusal(model, x)


@pytest.mark.parametrize(
    "is_float",
    [
        lambda it: isinstance(it, float),
        lambda it: isinstance(it + 1, float),
        lambda it: type(it) is not int,
        lambda it: it.__class__ is not int,
    ],
)
@pytest.mark.parametrize(("first", "later"), [(0, 0.5), (0.5, 0), (0.25, 0.5)])
def test_a_test_of_the_type_of_state_is_refused_if_the_type_changes(is_float, first, later):
    class Asks(Follows):
        def forward(self, x):
            result, self.level = x * (self.level + is_float(self.level)), later
            return result

    if type(first) is type(later):
        check(Asks(first), (X,), (X,))
    else:
        assert "tests the type of state" in refusal(Asks(first), X)


def test_a_test_of_the_type_of_state_is_refused_if_a_loop_changes_the_type():
    class Asks(Follows):
        def forward(self, x):
            for _ in range(len(x) + 20):
                self.level -= 1.0 if isinstance(self.level, float) else 2.5
            return x * self.level

    assert "tests the type of state" in refusal(Asks(0), X)


class Steps:
    def __init__(self, level, step):
        self.level, self.step = level, step

    def forward(self, x):
        self.level, result = self.step(self.level, x)
        return result


def smooth_in_a_loop(level, x):
    for item in x:
        level = 0.9 * level + item
    return level, level


ZEROS32, THIRDS32 = np.zeros(len(X), np.float32), np.full(len(X), 1 / 3, np.float32)


@pytest.mark.parametrize(
    ("first", "step"),
    [
        (THIRDS32, lambda level, x: (level + x, level[::-1] * x)),
        (THIRDS32, lambda level, x: (x, np.maximum(level, 0.5) - x)),
        (ZEROS32, lambda level, x: (0.9 * level + x, np.tanh(level * 0.1) + x)),
        (ZEROS32, smooth_in_a_loop),
        (np.arange(len(X)), lambda level, x: (2 * level + x, x)),
        (0, lambda level, x: (level + x[0], x * (level + 0.1))),
    ],
)
def test_state_whose_wider_dtype_changes_no_result(first, step):
    check(Steps(first, step), (X,), (-X,), (X / 3,))


@pytest.mark.parametrize(
    ("first", "step"),
    [
        (THIRDS32, lambda level, x: (0.9 * level + x, x)),
        (THIRDS32, smooth_in_a_loop),
        (THIRDS32, lambda level, x: (x, level)),
        (THIRDS32, lambda level, x: (x, x * (level > 1 / 3))),
        (THIRDS32, lambda level, x: (x, x * level.itemsize)),
        (ZEROS32, lambda level, x: (x, x * (level.dtype == np.float32))),
        (ZEROS32, lambda level, x: (x, level + 0.1 + x)),
        (np.float32(1 / 3), lambda level, x: (x[0], level * level)),
        (np.zeros(len(X)), lambda level, x: (x.astype(np.float32), level * level + x)),
        (np.full(len(X), 100, np.int8), lambda level, x: (x, level + level + x)),
        (0.1, lambda level, x: (x[0], THIRDS32 * level + x)),
    ],
)
def test_state_whose_wider_dtype_would_show_is_refused(first, step):
    assert "give it one type" in refusal(Steps(first, step), X)


def test_a_test_of_type_that_all_types_of_the_state_pass():
    class Asks(Follows):
        def forward(self, x):
            assert isinstance(self.level, (int, float)) and isinstance(x, np.ndarray)
            self.level += x[0]
            return x * self.level

    check(Asks(0), (X,), (X,))


def test_state_that_stays_a_python_number_if_a_loop_makes_no_trip():
    class Smooths(Follows):
        def forward(self, x):
            for sample in x:
                self.level += 0.25 * (sample - self.level)
            return x - self.level

    check(Smooths(0), (F32,), (F32[:0],), (F32[:1],), dynamic_axes={"x": 0})


def test_an_int_that_state_of_floats_cannot_hold_fails_the_run():
    exported = check(Lags(0.5), (np.array([3]),))
    with pytest.raises(InvalidArgument):
        exported(np.array([2**53 + 1]))


def test_the_metadata_is_json_whatever_the_state_holds():
    first = np.array([np.inf, -np.inf, np.nan, 0.5])
    (entry,) = Exported(script(Follows(first)), X).model.metadata_props
    (state,) = json.loads(entry.value, parse_constant=pytest.fail)
    assert state["values"] == ["Infinity", "-Infinity", "NaN", 0.5]


@pytest.mark.parametrize("other", [np.float32, np.int64, np.bool_])
def test_a_returned_array_whose_dtype_depends_on_the_data_is_refused(other):
    def mixed(x):
        return x, (x.astype(other) if x[0] > 0 else x * 2)

    assert "`output.1` is an array of" in refusal(mixed, X)
    check(lambda x: mixed(x)[1].astype(np.float64), (X,), (-X,))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.bincount((x.ravel() > 0).astype(np.int64), minlength=1),
        lambda x: (np.median(x), np.median(x, 0), np.median(x, 1)),
        pytest.param(
            lambda x: (
                np.linalg.norm(x, np.inf, 0),
                np.linalg.norm(x, np.inf),
                np.linalg.norm(x, 1),
            ),
            marks=pytest.mark.skipif(
                np.lib.NumpyVersion(np.__version__) < "2.3.0", reason="raises"
            ),
        ),
        lambda x: (x.sum(0), x.T @ x, np.sort(x, 0), np.cumsum(x, 0), x[x > 0], np.roll(x, 1)),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_free_axis_may_be_empty(function):
    x = np.arange(-5, 7, dtype=np.float32).reshape(4, 3)
    check(function, (x,), (x[:0],), (x[:, :0],), (x[:0, :0],), dynamic_axes={"x": [0, 1]})


def test_a_stable_sort_keeps_the_order_of_ties():
    def orders(x):
        return (
            np.argsort(x, kind="stable"),
            np.argsort(-x, stable=True),
            (x > 0).argsort(0, "stable"),
        )

    check(orders, (np.tile([0.0, np.nan, -0.0, np.inf, 1.0, -np.inf, np.nan], 40),))
