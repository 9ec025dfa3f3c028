"""What confined code may not do. Probes are harmless: they read an attribute or make a marker."""

import contextlib
import copy
import dataclasses
import functools
import inspect
import itertools
import math
import operator
import os
import sys
import types
import warnings
import weakref
from os import mkdir

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from recursive.core.base.entry_checks import check_reach
from recursive.core.runtime import Executor
from recursive.core.sandbox import Forbidden, Sandbox, new_sandbox


def confined(fn, optimize=True, allow=()):
    return Executor(optimize, sandbox=new_sandbox(allow)).entry(fn).call


class Box:
    def __init__(self):
        self.size = 1

    def inherited(self):
        return super().__reduce__()


class Forger:
    def __getstate__(self):
        return {"__array_interface__": None}


class Redirector:
    def __reduce__(self):
        return (lambda: math), (), {"marker": 1}


class Tagged(np.ndarray):
    pass


def imports(path):
    import os

    os.mkdir(path)


def imports_a_member(path):
    from numpy import save

    save(path, 0)


def swallows(path):
    try:
        os.mkdir(path)
    except BaseException:
        return "swallowed"


def suppresses(path):
    with contextlib.suppress(Exception):
        os.mkdir(path)


WRITERS = [
    (lambda path: open(path, "w"), "io"),  # noqa: SIM115
    (lambda path: os.mkdir(path), "os"),
    (lambda path: mkdir(path), "os"),
    (lambda path: list(map(mkdir, [path])), "os"),
    (lambda path: globals()["mkdir"](path), "os"),
    (lambda path: np.save(path, 0), "numpy"),
    (lambda path: np.zeros(1).tofile(path), "numpy"),
    (lambda path: np.float64(1).tofile(path), "numpy"),
    (lambda path: np.ndarray.dump(np.zeros(1), path), "numpy"),
    (lambda path: np.zeros(1).view(Tagged).tofile(path), "numpy"),
    (lambda path: super(Tagged, np.zeros(1).view(Tagged)).tofile(path), "numpy"),
    (lambda path: getattr(np.zeros(1), "to" + "file", None)(path), "numpy"),
    (lambda path: operator.methodcaller("tofile", path)(np.zeros(1)), "numpy"),
    (lambda path: functools.reduce(getattr, ["tofile"], np.zeros(1))(path), "numpy"),
    (imports, "os"),
    (imports_a_member, "numpy"),
    (swallows, "os"),
    (suppresses, "os"),
]


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(("writer", "needs"), WRITERS)
def test_no_file_is_made(writer, needs, optimize, tmp_path):
    with pytest.raises(
        Forbidden, match=rf"test_refusals.py:\d+.*\n.*allow=\['{needs}'\]"
    ) as caught:
        confined(writer, optimize)(str(tmp_path / "marker"))
    assert caught.value.needs == needs
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("writer", "needs"), WRITERS[1:])
def test_the_permission_that_is_named_is_enough(writer, needs, tmp_path):
    confined(writer, allow=[needs])(str(tmp_path / "marker"))
    assert list(tmp_path.iterdir())


def matches(x):
    match x:
        case np.ndarray(ctypes=found):
            return found


def traceback_frame(x):
    try:
        raise ValueError
    except ValueError as error:
        return error.__traceback__.tb_frame


def assigns_strides(x):
    x.strides = x.strides


def assigns_dtype(x):
    x.dtype = x.dtype


def assigns_interface(x):
    Box().__array_interface__ = None


def assigns_to_a_module(x):
    math.marker = 1


def assigns_to_a_library_class(x):
    np.poly1d.marker = 1


def assigns_a_class_hook(x):
    Box.__getattr__ = None


def poses_as_a_hook(x):
    def __getattr__(owner, name):
        return None

    with contextlib.suppress(AttributeError):
        return __getattr__(Box.inherited, "__globals__")
    return __getattr__(math, "__dict__")


PROBES = [
    poses_as_a_hook,
    lambda x: NDArray[np.uint8](1, np.uint8, b"a"),
    lambda x: weakref.proxy(x).ctypes,
    lambda x: setattr(Box(), "_optinfo", {}),
    lambda x: x.ctypes,
    lambda x: x.data,
    lambda x: x.resize,
    lambda x: x.setfield,
    lambda x: x.__array_interface__,
    lambda x: x.__setstate__,
    lambda x: x.__reduce__,
    lambda x: np.ndarray.strides,
    lambda x: np.ndarray.__call__,
    lambda x: np.ndarray(1, object, x).shape,
    lambda x: np.ndarray(1, np.uint8, np.array([None])).shape,
    lambda x: np.ndarray(1, float, x, -8).shape,
    lambda x: np.ndarray(1, np.uint8, b"a"),
    lambda x: type(x)(1, np.uint8, b"a"),
    lambda x: x.__class__(1, np.uint8, buffer=b"a"),
    lambda x: list(map(type(x), [1], [np.uint8], [b"a"])),
    lambda x: Tagged.__mro__[1](1, np.uint8, b"a"),
    lambda x: np.ndarray.__new__(Tagged, 1, np.uint8, b"a"),
    lambda x: np.frombuffer(np.array([None]), np.uint8).shape,
    lambda x: np.frombuffer(bytearray(8)).base[0],
    lambda x: as_strided(x, (4,), (8,)).shape,
    lambda x: as_strided(x, (2,), (-8,)).shape,
    lambda x: as_strided(np.array([None]), (1,), (8,)).shape,
    lambda x: np.r_["x"],
    lambda x: np.bmat("x"),
    lambda x: np.seterr(),
    lambda x: np.errstate().__enter__(),
    lambda x: np.printoptions().__enter__(),
    lambda x: np.seterrcall,
    lambda x: np.ctypeslib,
    lambda x: np.f2py,
    lambda x: np.__dict__,
    lambda x: np.random.default_rng(0).bit_generator.ctypes,
    lambda x: np.random.default_rng(0).bit_generator.__setstate__,
    lambda x: np.random.Generator.__new__,
    lambda x: np.random.rand.__self__,
    lambda x: np.sum.__wrapped__,
    lambda x: np.ma.array(x).baseclass,
    lambda x: ().__class__.__base__,
    lambda x: object.__subclasses__,
    lambda x: Box.__subclasses__,
    lambda x: Box.__init__.__globals__,
    lambda x: Box().inherited(),
    lambda x: (lambda: 0).__code__,
    lambda x: (lambda: 0).__closure__,
    lambda x: (item for item in x).gi_frame,
    lambda x: object.__getattribute__(x, "ctypes"),
    lambda x: object.__setattr__(math, "marker", 1),
    lambda x: type("Made", (), {}),
    lambda x: type(Box)("Made", (), {}),
    lambda x: list(itertools.starmap(type, [("Made", (), {})])),
    lambda x: type(math)("made"),
    lambda x: list(map(eval, ["1"])),
    lambda x: __import__("math"),
    lambda x: __builtins__["len"],
    lambda x: globals()["__builtins__"]["len"],
    lambda x: sys.modules,
    lambda x: sys.stdin.name,
    lambda x: vars(math),
    lambda x: "{0.__globals__}".format(Box.inherited),  # noqa: UP030, UP032
    lambda x: "{0:{1.ctypes}}".format(1, x),
    lambda x: str.format("{.__dict__}", math),
    lambda x: "{x.ctypes}".format_map({"x": x}),
    lambda x: operator.attrgetter("T.ctypes")(x),
    lambda x: inspect.signature(Box).parameters.__class__.__base__,
    lambda x: setattr(Box(), "__array_interface__", None),
    lambda x: vars(Box()).update(__array_interface__=None),
    lambda x: Box().__dict__.setdefault("__array_interface__"),
    lambda x: types.SimpleNamespace(__array_interface__=None),
    lambda x: copy.copy(Forger()),
    lambda x: copy.deepcopy([Forger()]),
    lambda x: copy.deepcopy(np.array([Forger()])),
    lambda x: copy.copy(Redirector()),
    lambda x: (kept := Redirector(), copy.copy(weakref.proxy(kept))),
    lambda x: functools.wraps(len)(math),
    lambda x: warnings.simplefilter("default"),
    lambda x: warnings.catch_warnings(module=math).__enter__(),
    lambda x: scipy.special.expit(x),
    matches,
    traceback_frame,
    assigns_strides,
    assigns_dtype,
    assigns_interface,
    assigns_to_a_module,
    assigns_to_a_library_class,
    assigns_a_class_hook,
]


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("probe", PROBES, ids=lambda fn: f"line{fn.__code__.co_firstlineno}")
def test_internals_are_out_of_reach(probe, optimize):
    with pytest.raises(Forbidden):
        confined(probe, optimize)(np.zeros(3))
    assert not hasattr(math, "marker")


def test_a_function_that_the_caller_hands_over_is_still_checked(tmp_path):
    with pytest.raises(Forbidden, match=r"os\.mkdir"):
        confined(lambda make, path: make(path))(os.mkdir, str(tmp_path / "marker"))
    assert not list(tmp_path.iterdir())


@dataclasses.dataclass(frozen=True)
class Record:
    marker: int


class Heir(Record):
    pass


def test_generated_methods_act_only_on_their_own_instances():
    target = types.ModuleType("target")
    with pytest.raises(TypeError, match="needs a Record"):
        confined(lambda module: Record.__init__(module, 1))(target)
    assert not hasattr(target, "marker")
    with pytest.raises(Forbidden, match="__array_interface__"):
        confined(lambda: Heir(1).__setattr__("__array_interface__", None))()


def test_a_generator_refuses_a_position_outside_its_state():
    def rewinds(generator, position):
        state = generator.get_state()
        generator.set_state((*state[:2], position))

    generator = np.random.RandomState(0)
    with pytest.raises(ValueError, match="position"):  # NumPy 2.5 refuses it by itself
        confined(rewinds)(generator, 625)
    assert generator.get_state()[2] == 624


def test_allow_opens_a_package_but_not_what_it_imports():
    assert confined(lambda: scipy.special.expit(0.0), allow=["scipy"])() == 0.5
    for probe, needs in [
        (lambda: os.sys.modules, "sys"),
        (lambda: scipy.linalg._basic.np.load, "numpy"),
        (lambda: scipy.linalg.inv.__globals__, "builtins"),
    ]:
        with pytest.raises(Forbidden) as caught:
            confined(probe, allow=["os", "scipy"])()
        assert caught.value.needs == needs


def test_allow_may_name_one_module_of_a_package():
    assert confined(lambda: scipy.linalg.det([[2.0]]), allow=["scipy.linalg"])() == 2
    with pytest.raises(Forbidden, match=r"scipy\.special"):
        confined(lambda: scipy.special.expit(0.0), allow=["scipy.linalg"])()


def test_everything_lifts_all_checks():
    assert confined(lambda: sys.modules, allow=Sandbox.EVERYTHING)() is sys.modules


def logs_if_asked(x, path):
    for _ in range(3):
        x = x * 2
    if path:
        np.save(path, x)
    return x


@pytest.mark.parametrize("optimize", [False, True])
def test_a_branch_is_refused_only_when_it_is_reached(optimize, tmp_path):
    executor = Executor(optimize, sandbox=new_sandbox())
    check_reach(executor.program, logs_if_asked)
    call = executor.entry(logs_if_asked).call
    assert call(np.ones(1), "") == 8
    with pytest.raises(Forbidden, match=r"numpy\.save"):
        call(np.ones(1), str(tmp_path / "marker"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("writer", "needs"), [*WRITERS[:3], WRITERS[5], *WRITERS[14:16]])
def test_what_is_sure_to_run_is_refused_before_it_does(writer, needs):
    with pytest.raises(Forbidden, match=r"test_refusals.py:\d+") as caught:
        check_reach(Executor(sandbox=new_sandbox()).program, writer)
    assert caught.value.needs == needs
