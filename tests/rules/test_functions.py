"""NumPy's functions, compiled, against NumPy.

Each row of a table is an expression. Those of one table compile as one function, over the
arguments that `arguments` makes for a dtype, a layout and a size.
"""

import numpy as np
import pytest
from differential import assert_same_behaviour
from expression_tables import arguments, compare, function_of, lines

import recursive
from recursive.core.ops.arrays import DIM

NATIVE = {
    "joins": """
        np.concatenate((m, m * 2, m[:1]))
        np.concatenate([t, t], axis=-1)
        np.concatenate((m, i), axis=None)
        np.concatenate((v, v[:0], [1.5]))
        np.stack([m, m + 1], axis=1)
        np.stack((v[0], v[1]))
        np.vstack((v, m))
        np.hstack((v, 1, i))
        np.column_stack((v, m.T))
        np.append(m, 2.5)
        np.stack(rows(m), axis=-1)
        np.concatenate(prefixes(v))
        np.hstack(rows(v))
        np.split(m, 3)
        np.array_split(v, 2)
        np.split(t, [1, 3], axis=2)
    """,
    "linalg": """
        np.linalg.solve(s, v)
        np.linalg.solve(s[::-1], m.T)
        np.linalg.inv(s)
        np.linalg.det(s[::-1])
        np.linalg.slogdet(s[::-1])
        np.linalg.cholesky(s)
        np.linalg.norm(t)
        np.linalg.norm(m, axis=1, keepdims=True)
        np.linalg.norm(v, np.inf)
        np.linalg.norm(t, 1, 0)
    """,
    "contractions": """
        np.einsum("ij,kj", m, m)
        np.einsum("ij,jk->ki", m, s, optimize=True)
        np.einsum("ij,ij->i", m, m)
        np.einsum("ii->i", s)
        np.einsum("ii", s)
        np.einsum("abc->ca", t)
        np.einsum("i,ij,j", v, s, v)
        np.einsum("...j,j->...", t, v)
        np.einsum("abj,bj->ab", t, m[:1])
        np.einsum("aij,akj->aik", t, t, optimize=True)
        np.einsum("chwij,oij->ohw", windows(t, (2, 2), (1, 2)), t[:, :2, :2], optimize=True)
        np.tensordot(t, m)
        np.tensordot(t, t, ([0, 2], [0, 2]))
        np.tensordot(v, v, 1)
        np.inner(t, m)
    """,
    "matrices": """
        np.trace(m, 1)
        np.diag(v, -1)
        np.diag(m)
        np.tri(n, 3, 1)
        np.tril(t, 1)
        np.triu(m)
        np.cross(m.T, v[:3])
        np.kron(m.copy(), v.copy())
        np.subtract.outer(m, v)
        changed(np.fill_diagonal, m, 7)
    """,
    "rearranging": """
        np.pad(t, ((0, 0), (1, 2), (n, 1)))
        np.pad(m, 1, constant_values=((1, 2), (3, 4)))
        np.pad(m, (1, 2), "edge")
        np.pad(v, (2, 1), "wrap")
        np.pad(m, 2, mode="reflect")
        np.pad(v, (0, 3), mode="symmetric")
        np.roll(m, n + 1)
        np.roll(t, (1, -2), (0, 2))
        np.tile(m.copy(), (2, 1, n))
        np.repeat(m, 2)
        t.repeat(n, axis=1)
    """,
    "gathers": """
        v[i]
        m[:, i]
        m[[0, 2], 1:]
        m[j, i[:2]]
        t[0, :, i]
        t[:, 1, i]
        t[:, None, j, ..., i[:2]]
        t[j, :, i]
        m[m > 0]
        t[:, m > 0]
        m[..., v > 0]
        v[[]]
        np.take(m, i)
        t.take(j, axis=1)
        np.take(m, 1, 1)
        np.take_along_axis(m, m.argmax(1)[:, None], 1)
        np.where(m > 0)
        np.flatnonzero(t)
        np.count_nonzero(m)
        np.count_nonzero(t, axis=1)
        np.unravel_index(m.argmax(), m.shape)
    """,
    "scatters": """
        assigned(v, i, 3)
        assigned(v, [1, 1, 0], v[:3])
        assigned(m, (slice(None), i), m[:, :1])
        assigned(t, (0, slice(None), i), m[:, 0])
        assigned(m, m > 0, 0)
        assigned(m, m > 0, m[m > 0] * 2)
        assigned(t, (slice(None), m > 0), 1)
        overlapped(v)
        changed(np.add.at, v, i, v[i])
        changed(np.put_along_axis, m, m.argmin(1)[:, None], 9, 1)
        changed(np.copyto, m, v)
    """,
    "series": """
        np.cumsum(m)
        t.cumsum(1)
        np.cumprod(m, axis=0)
        np.diff(m, 2)
        np.diff(m > 0, axis=0)
        np.convolve(v, v[:2])
        np.convolve(v, m[0], "same")
        np.correlate(v, v[:3])
        np.polyval(v, m)
        np.polyval([1, 2], v[0])
        np.linspace(-1, 0.3, n)
        np.linspace(0, n, 7, endpoint=False)
        np.arange(0.1, n, 0.7)
        np.bincount(i % 3, minlength=n)
        np.bincount(i % 3, v[i])
    """,
    "sorting": """
        np.sort(t, 1)
        np.argsort(m, axis=None)
        np.argsort(m > 0, kind="stable")
        np.median(v)
        np.median(t, axis=2)
        np.searchsorted(np.sort(v), m, "right")
        np.sort(v).searchsorted(0.1)
        np.interp(m, np.sort(v), s[0], right=2)
    """,
    "options": """
        np.array(t, order="F", subok=True)
        m.copy("F")
        np.zeros_like(t, order="C")
        np.full((2, n), 1.5, order="F")
        m.flatten("F")
        np.arange(1, stop=n, step=2)
        np.cumsum(m, 1, out=np.cumsum(m, 0).copy())
        np.dot(m, v, out=m[:, 0] * 2)
        np.max(m, out=None)
        np.subtract(m, v, out=m * 2, where=v > 0)
        np.maximum.accumulate(m, 1)
        np.unravel_index(i % 3 + 2, m.shape)
        np.linalg.norm(m, 1)
        np.linalg.norm(t, np.inf, (2, 0))
        np.linalg.norm(v[0])
    """,
    "shorthands": """
        np.fliplr(t)
        np.flipud(v)
        np.iscomplexobj(m)
        np.zeros(2, np.result_type(m, 1.0))
        v[0].copy().T.conj()
        v[0].reshape(1, -1)
        s[np.diag_indices_from(s)]
        np.meshgrid(v, i, m[:, 0])
        np.meshgrid(v, i, indexing="ij")
        np.cov(m)
        np.cov(m, rowvar=False, bias=True)
        np.nansum(np.where(m > 1, np.nan, np.floor(m)), 0)
        np.ma.getmask(m) is np.ma.nomask
    """,
    "formulas": """
        np.round(m / 3, 2)
        (v[0] / 3).round()
        np.nan_to_num(np.where(m > 1, np.inf, np.where(m < 0, np.nan, m)), nan=2)
        np.isclose(m, v, atol=1)
        np.isclose(v[0], 0.5)
        np.allclose(m, m + 1e-9)
        np.array_equal(m, m.copy())
        np.array_equal(v, i)
        np.ptp(t, axis=1)
        np.average(m, 1, abs(v) + 1)
        np.average(t)
        np.cumsum([[1, 2], [3, n]], 0).tolist()
    """,
}
LARGE = """
    np.sort(np.where(t > 3, np.nan, t // 9 * 0), 1)
    np.argsort(t // 9)
    np.argsort(m > 0, 0, stable=True)
    np.sort(t.astype(np.int8), None)
    np.searchsorted(np.sort(v // 2), t // 2)
    np.searchsorted(np.sort(v // 2), t // 2, "right")
    t[t > 0]
    s[s > -99999]
    np.flatnonzero(np.sort(t, None) > 0)
    np.flatnonzero(s > 99999)
    np.linalg.solve(s[::-1], m.T)
    np.linalg.inv(s)
    np.linalg.slogdet(s[::-1])
    np.linalg.cholesky(s)
    np.linalg.eigh(s)
    np.linalg.eigvalsh(s[:1, :1])
"""
AWKWARD = """
    np.reshape(m, shape=-1)
    np.reshape(m, newshape=-1)
    np.take(v, np.abs(i[:4]).astype(np.uint64))
    np.array(-np.inf * abs(v[0])) ** 0.5
    np.array(v[0] > 0) ** 2
    np.concatenate((m, v))
    np.stack(rows(m[:0]))
    np.stack(prefixes(v))
    np.linalg.solve(s * 0, v)
    np.linalg.inv(np.arange(9.0).reshape(3, 3))
    np.linalg.det(s * np.nan)
    np.linalg.cholesky(-s)
    np.linalg.inv(np.ones((20, 20)))
    np.linalg.cholesky(-np.eye(20))
    np.linalg.eigh(s * np.nan)
    np.einsum("ij,ij", m, s)
    np.einsum("ij,jk", m[:, :0], s[:0])
    np.pad(v, -n)
    np.pad(v, 9, "reflect")
    v[i + n]
    m[v > 0]
    m[m > 99]
    v[v]
    store(m, (0, np.append(i, n)), 0)
    np.sort(np.append(v, np.nan))
    np.argsort(m > 0)
    np.median(v[:0])
    np.searchsorted(v, m)
    np.bincount(i)
    np.average(v, weights=v * 0)
    np.convolve(v, [np.inf, 1])
    np.cumsum(m[:0], 0)
    np.signbit(np.einsum("i,j", v * 0, v))
    np.signbit(np.sort(v * 0))
"""


@pytest.mark.parametrize("table", NATIVE)
def test_native_functions_match_numpy_as_dtypes_layouts_and_sizes_change(table, side_exits):
    expressions = lines(NATIVE[table])
    function = function_of(expressions)
    scripted = recursive.script(function, require_native=True)
    other = [("float32", "F", 5), ("int32", "strided", 6)][list(NATIVE).index(table) % 2]
    for description in [("float64", "C", 4), other]:
        assert isinstance(compare(scripted, function, expressions, *description), tuple)
    assert not side_exits
    graph = scripted.graph_for(*arguments(*other))
    assert any(node.op is DIM for node in graph.body.walk()), "sizes should now be unknown"


@pytest.mark.parametrize("expression", lines(AWKWARD))
def test_errors_and_awkward_values_match_numpy(expression):
    function = function_of([expression])
    compare(recursive.script(function), function, [expression], "float64", "C", 4)


def mark(target, indices):
    target[2:][indices] = 3


def test_an_assignment_that_overwrites_its_own_indices():
    def calls():
        shared = np.arange(10)
        return [(np.arange(10), np.arange(8)), (shared, shared[:8])]

    assert assert_same_behaviour(mark, calls).fully_native


def raised(x, exponent):
    return x**exponent


@pytest.mark.parametrize(("dtype", "cls"), [("float32", np.float64), ("int8", np.int64)])
def test_a_power_has_numpys_dtype_whatever_the_exponents_value(dtype, cls):
    exponents = [*map(cls, (3, 2, 1, 0, 0.5, -1)), np.array(cls(2))]
    assert_same_behaviour(raised, lambda: [(np.array([1, 4], dtype), p) for p in exponents])
    expressions = [f"v.astype('{dtype}') ** np.{cls.__name__}({p})" for p in (0, 1, 2)]
    function = function_of(expressions)
    compare(recursive.script(function), function, expressions, "float64", "C", 4)


def test_a_size_at_which_numpy_is_faster_is_left_to_it():
    function = function_of(["np.median(np.tile(v, 100))"])
    scripted = recursive.script(function)
    report = recursive.explain(scripted, *arguments("float64", "C", 100))
    assert "faster in NumPy" in str(report)
    for size in (4, 5, 100):
        compare(scripted, function, ["np.median"], "float64", "C", size)


@pytest.mark.parametrize(("dtype", "layout"), [("float64", "C"), ("float32", "F")])
def test_numpys_own_routines_serve_large_arrays_ties_and_nans(dtype, layout, side_exits):
    expressions = lines(LARGE)
    function = function_of(expressions)
    scripted = recursive.script(function, require_native=True)
    assert isinstance(compare(scripted, function, expressions, dtype, layout, 67), tuple)
    assert not side_exits


def test_a_plan_that_keeps_meeting_ties_is_replaced_by_one_that_can_take_them(side_exits):
    function = function_of(["np.argsort(m > 0)"])
    scripted = recursive.script(function, require_native=True)
    for _ in range(40):
        compare(scripted, function, ["ties"], "float64", "C", 4)
    assert 0 < len(side_exits) < 20
