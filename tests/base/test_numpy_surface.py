"""All of NumPy's numeric surface is library code, and compiled code gets NumPy's own answers.

The names come from NumPy itself. Each gets the first of `ARGUMENTS` that NumPy accepts. The calls
of one group go into one function, which runs as plain Python and scripted.
"""

import copy
import re
import runpy

import numpy as np
import pytest

import recursive
from recursive.core.objects.libraries import is_library

pytestmark = pytest.mark.filterwarnings("ignore")

RNG = np.random.default_rng(0)
SQUARE = RNG.uniform(0.1, 0.9, (3, 3))
VALUES = {
    "v": RNG.uniform(0.1, 0.9, 3),
    "m": SQUARE @ SQUARE.T + np.eye(3),
    "cube": RNG.normal(size=(2, 2, 2)),
    "i": np.array([2, 0, 1]),
    "b": np.array([True, False, True]),
    "octets": np.array([3, 200], np.uint8),
    "days": np.array(["2020-02-28", "2020-03-01"], "M8[D]"),
    "masked": np.ma.array(RNG.uniform(0.1, 0.9, (3, 3)), mask=np.eye(3)),
    "gappy": np.ma.array([0, 1, 2], mask=[False, True, False]),
    "series": np.polynomial.Chebyshev([1.0, 0.5, 2.0]),
}
ARGUMENTS = [
    *("m", "v", "i", "b", "3", "0.5", "octets", "days", "cube", ""),
    *("v, v", "m, m", "i, i", "m, 1", "v, 2", "m, 0.5", "3, 0.5", "3, 2", "b, v", "days, 1"),
    *("v, v, 2", "m, 0, 1", "v, v, v", "v, b, v", "v, i, v", "3, 2, 1", "1, 2, 3", "v, v, m"),
    *("v, v, (1, 2)", "v, v, v, cube", "v, v, v, (1, 2, 1)", "np.sum, 0, m", "np.sum, m, 0"),
    *("np.float32", "np.float32, np.int64", "np.add, (2, 2)", "np.sin, 2", "m, 9", "cube, 2"),
]
SPELLED_OUT = {
    "at": ["v, i, v", "i, i, i", "b, i, b"],
    "astype": ["v, np.float32", "np.float32"],
    "broadcast_to": ["v, (2, 3)"],
    "busday_offset": ["days[:1], 1"],
    "cast": ["series"],
    "busday_count": ["days, days"],
    "choose": ["i, m", "m"],
    "convert": [""],
    "default_rng": ["3"],
    "einsum": ["'ij,j', m, v"],
    "einsum_path": ["'ij,j', m, v"],
    "flatten_structured_array": ["masked.toflex()"],
    "fromflex": ["masked.toflex()"],
    "fromiter": ["v, float"],
    "fromstring": ["'1 2', sep=' '"],
    "getfield": ["np.float64"],
    **{f"has_same{part}": ["series"] for part in ("coef", "domain", "window")},
    "isdtype": ["np.float32, 'real floating'"],
    "mask_indices": ["3, np.triu"],
    "multinomial": ["5, [0.2, 0.8]"],
    "multivariate_hypergeometric": ["i, 2"],
    "multivariate_normal": ["v, m"],
    "piecewise": ["v, [b], [np.sin, 0]"],
    "put_along_axis": ["v, i, v, 0"],
    "ravel_multi_index": ["(i, i), (3, 3)"],
    "reduceat": ["v, i", "i, i", "b, i"],
    "reshape": ["m, 9", "9"],
    "setfield": ["1.0, np.float64"],
    "swapaxes": ["m, 0, 1", "0, 1"],
    "take_along_axis": ["v, i, 0"],
    "tensorinv": ["m, 1"],
    "to_device": ["'cpu'"],
    "unravel_index": ["i, (2, 2)"],
}
UNINITIALISED = {"empty", "empty_like", "masked_all", "masked_all_like"}
ALWAYS_RAISE = {"np.ldexp.accumulate", "np.ldexp.reduceat", "masked.resize"}
NOT_NUMERIC = {
    *("load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "tofile", "dump", "info", "test"),
    *("save", "savetxt", "savez", "savez_compressed", "show_config", "show_runtime", "get_include"),
    *("printoptions", "set_printoptions", "set_default_printstyle", "typename", "datetime_data"),
    *("seterr", "seterrcall", "setbufsize", "seed", "set_state", "spawn", "ids", "frompyfunc"),
    *("nested_iters", "tostring", "itemset", "newbyteorder"),
}


def public(owner, prefix):
    names = getattr(owner, "__all__", None) or dir(owner)
    members = {name: getattr(owner, name, None) for name in sorted(names) if name[0] != "_"}
    return {
        f"{prefix}.{name}": member
        for name, member in members.items()
        if callable(member) and not isinstance(member, type) and name not in NOT_NUMERIC
    }


def ufunc_methods():
    ufuncs = {name: fn for name, fn in public(np, "np").items() if type(fn) is np.ufunc}
    return {
        f"{name}.{method}": getattr(fn, method)
        for name, fn in ufuncs.items()
        if name == f"np.{fn.__name__}" and (fn.nin, fn.nout, fn.signature) == (2, 1, None)
        for method in ("reduce", "accumulate", "reduceat", "outer", "at")
    }


def array_methods():
    found = public(VALUES["m"], "m") | public(VALUES["masked"], "masked")
    for name in ("choose", "searchsorted"):  # these want integers, and one axis
        found[f"i.{name}"] = found.pop(f"m.{name}")
        found[f"gappy.{name}"] = found.pop(f"masked.{name}")
    return found


def polynomials():
    found = public(VALUES["series"], "series")
    for name in ("polynomial", "chebyshev", "legendre", "laguerre", "hermite", "hermite_e"):
        found |= public(getattr(np.polynomial, name), f"np.polynomial.{name}")
    return found


def constructors():
    scalars = {f"np.{cls.__name__}": cls for cls in np.sctypeDict.values()}
    series = {f"np.polynomial.{name}" for name in np.polynomial.__all__ if name[0].isupper()}
    others = {"np.poly1d", "np.matrix", "np.ma.MaskedArray", "np.ndindex", "np.ndenumerate"}
    numbers = {name for name, cls in scalars.items() if issubclass(cls, np.number)}
    return {name: eval(name) for name in sorted(numbers | series | others)}


GROUPS = {
    "numpy": lambda: public(np, "np"),
    "ufunc methods": ufunc_methods,
    "array methods": array_methods,
    "linalg and fft": lambda: public(np.linalg, "np.linalg") | public(np.fft, "np.fft"),
    "polynomial": polynomials,
    "constructors": constructors,
    "ma": lambda: public(np.ma, "np.ma"),
    "global random": lambda: public(np.random, "np.random"),
    "RandomState": lambda: public(np.random.RandomState(0), "legacy"),
    "Generator": lambda: public(np.random.default_rng(0), "generator"),
}


class Run:
    """Hands out new copies of the values, and notes each result with what became of them."""

    def __init__(self):
        self.notes, self.values = {}, {}
        self.sources = np.random.RandomState(1), np.random.default_rng(2)
        np.random.seed(3)

    @recursive.ignore
    def __getitem__(self, name):
        return self.values.setdefault((name, len(self.values)), copy.deepcopy(VALUES[name]))

    @recursive.ignore
    def __call__(self, name, result):
        self.notes[name] = describe([result, *self.values.values()])
        self.values.clear()


def describe(value):
    if isinstance(value, np.ma.MaskedArray):
        return type(value), describe(value.filled(0)), describe(np.ma.getmaskarray(value))
    if isinstance(value, np.ndarray | np.generic):
        data = repr(value.tolist()) if value.dtype.hasobject else value.tobytes()
        return type(value), value.dtype, value.shape, value.strides, data
    if isinstance(value, np.random.Generator):
        return describe(value.bit_generator.state)
    if isinstance(value, dict):
        return describe(list(value.items()))
    if isinstance(value, list | tuple) or hasattr(value, "__next__"):
        return type(value), [describe(item) for item in value]
    return type(value), repr(value)


def spell(callee, arguments):
    """The text of a call, in which each of the values is taken from `run`."""
    owner, _, name = callee.partition(".")
    if owner == "np" and name.startswith("ma."):
        arguments = re.sub(r"\bm\b", "masked", arguments)
    call = re.sub(
        rf"(?<![\w.'])({'|'.join(VALUES)})\b(?!')", r"run['\1']", f"{callee}({arguments})"
    )
    return f"{call}.shape" if callee.rpartition(".")[2] in UNINITIALISED else call


def first_accepted(callee):
    name = callee.rpartition(".")[2]
    run = Run()
    scope = {"np": np, "run": run, "legacy": run.sources[0], "generator": run.sources[1]}
    for arguments in [*SPELLED_OUT.get(name, ()), *ARGUMENTS]:
        try:
            eval(call := spell(callee, arguments), scope)
        except Exception:
            continue
        return call
    return None


@pytest.mark.parametrize("group", GROUPS)
def test_every_call_gives_numpys_answer(group, tmp_path):
    members = {name: it for name, it in GROUPS[group]().items() if name not in ALWAYS_RAISE}
    assert [name for name, member in members.items() if not is_library(member)] == []
    calls = {name: first_accepted(name) for name in members}
    assert not (unspelled := [name for name, call in calls.items() if call is None]), unspelled

    lines = ["import numpy as np", "def calls(run):", "    legacy, generator = run.sources"]
    lines += [f"    run({name!r}, {call})" for name, call in calls.items()]
    lines.append(
        "    run('streams', (np.random.get_state(), legacy.get_state(), generator.random()))"
    )
    (path := tmp_path / "surface.py").write_text("\n".join(lines))
    function = runpy.run_path(str(path))["calls"]

    function(expected := Run())
    recursive.script(function, optimize=False)(actual := Run())
    assert len(actual.notes) == len(members) + 1
    assert [name for name, note in expected.notes.items() if actual.notes[name] != note] == []
